//! A write to one table, from its snapshot to its commit. Everything here blocks.

mod new_table;
mod transaction;

pub(crate) use self::transaction::TableTransaction;
