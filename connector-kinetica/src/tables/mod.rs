//! The server's tables: their types, their catalog and their records.

pub(crate) mod catalog;
mod decode;
mod encode;
pub(crate) mod records;
pub(crate) mod types;

pub(crate) use self::catalog::{Location, StoredTable, quote};
pub(crate) use self::types::StoredColumn;
