//! A write to one table, from its snapshot to the file changes that its format commits.

mod gather;
mod matching;
mod merge;
mod new_rows;
mod past;
mod read_cache;
mod spilled;
mod table_write;
mod view;

pub use self::new_rows::{Outputs, RowFiller};
pub use self::past::read_past;
pub use self::table_write::{FileChanges, TableWrite};
pub use self::view::View;
