//! Reading a table's Parquet files: finding keys in them, and fetching chosen rows or all.

mod prune;
mod reader;
pub mod scan;
mod search;
mod threads;
mod windows;

pub(crate) use self::prune::Pruner;
pub(crate) use self::reader::rows_except;
pub use self::reader::{OpenFile, one_after_another};
pub(crate) use self::search::{FileHits, Keys, are_same_rows, project};
pub use self::threads::concurrently;
pub(crate) use self::threads::{rewriting, slowest_first};
pub use self::windows::UNPLANNED_MEMORY;
pub(crate) use self::windows::{rows_per_item, window_bytes};
