//! A write to one table, from its snapshot to its commit. Everything here blocks.

mod definition;
mod hiding;
mod transaction;

pub(crate) use self::transaction::TableTransaction;
