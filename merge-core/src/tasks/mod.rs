//! The handle that callers hold, and what it does to a table beside writing: verify, erase, alter and forget.

mod alter;
mod erase;
mod erased_rejects;
mod forget;
mod plain_rows;
mod retype;
mod sink;
mod upkeep;
mod verification;
mod verify;

pub use self::alter::{Alteration, Altered};
pub use self::erase::Erased;
pub use self::forget::Forgotten;
pub use self::sink::Sink;
pub use self::verification::{CellDifference, ColumnDifferences, KeyDifferences, Verification};
