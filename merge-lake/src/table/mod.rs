//! A table as its format describes it: its files, its columns, and what it remembers.

mod bitmap;
mod races;
mod snapshot;
mod stored_values;

pub use self::bitmap::{framed, of_framed, of_portable};
pub use self::races::{Races, conflict};
pub use self::snapshot::{Bounds, DataFile, Layout, Snapshot, Tracking};
pub(crate) use self::stored_values::Conversion;
pub use self::stored_values::{Calendar, in_microseconds};
