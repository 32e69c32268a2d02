//! Type 2: reads each key's versions, has them rebuilt with its new events, and writes the difference.
//!
//! The change set is keyed by the key and `valid_from`, so it is an ordinary one.

mod adopt;
mod end_gap;
mod lower;
mod moments;
mod notes;
mod presence;
mod rebuild;
mod stamps;
mod times;
mod versions;

pub(crate) use self::adopt::{DBT_ID, adopt};
pub(super) use self::lower::lower;
pub(crate) use self::presence::{Presence, Spans, beginning_of_time};
pub(super) use self::stamps::Stamps;
