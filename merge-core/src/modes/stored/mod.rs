//! The stored rows that a batch's keys have.

mod bucket_rows;
mod rows;

pub(crate) use self::bucket_rows::divide;
pub(super) use self::bucket_rows::{Held, of_bucket};
pub(super) use self::rows::{Stored, batch_keys, check_keys_are_new, other_spelling};
