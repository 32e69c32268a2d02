//! A write to one table, from its snapshot to its commit. Everything here blocks.

mod gather;
mod merge;
mod new_rows;
mod new_table;
mod past;
mod read_cache;
mod transaction;
mod view;

pub(crate) use self::past::read_past;
pub(crate) use self::transaction::TableTransaction;
#[cfg(feature = "spark")]
pub(crate) use self::view::View;
