//! Work on a table that changes no row: compaction and vacuum.

pub(crate) mod compact;
pub(crate) mod due;
mod record_files;
pub(crate) mod vacuum;

pub use self::compact::Compaction;
pub use self::vacuum::{Vacuum, Vacuumed};
