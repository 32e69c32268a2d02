//! Writing a table's Parquet files: new ones, and those that take the place of files which lose rows.

mod new_files;
mod output;
mod parquet_file;
mod reuse;
mod rewrite;

pub use self::new_files::by_values;
pub(crate) use self::new_files::{FILE_BYTES, NewFiles};
pub use self::output::{FileFormat, FinishedFile, Output, codec_named, extension};
pub use self::parquet_file::{holds_nan, is_ours};
pub use self::rewrite::{FileDeletes, RowHider};
pub(crate) use self::rewrite::{Replacer, rewrite};
