//! A table's Parquet files: finding keys in them, reading them, and writing new ones. Everything here blocks.

mod changes;
mod new_files;
mod output;
mod pages;
mod parquet_file;
mod prune;
mod reader;
mod reuse;
mod rewrite;
pub(crate) mod scan;
mod search;
mod sieve;
mod survivors;
mod threads;
mod windows;

pub(crate) use self::changes::{CHANGE_TYPE, ChangeReader};
pub(crate) use self::new_files::{FILE_BYTES, NewFiles};
pub(crate) use self::output::Output;
#[cfg(feature = "spark")]
pub(crate) use self::parquet_file::holds_nan;
pub(crate) use self::parquet_file::is_ours;
pub(crate) use self::reader::{OpenFile, one_after_another};
pub(crate) use self::rewrite::{FileDeletes, Replacer, rewrite};
pub(crate) use self::scan::scan;
pub(crate) use self::search::{FileHits, Keys, are_same_rows, project};
pub(crate) use self::survivors::LostKeys;
pub(crate) use self::threads::concurrently;
pub(crate) use self::windows::{UNPLANNED_MEMORY, in_windows, rows_per_item, window_bytes};
