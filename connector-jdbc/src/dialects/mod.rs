//! What differs between databases, with a file for each. A dialect holds facts and SQL, and opens no connection.

mod choice;
mod location;
mod mysql;
mod portable;
mod postgres;
mod selection;
mod snowflake;
mod sql_server;
mod sqlite;
#[cfg(test)]
mod tests;
mod types;
mod vendor;

pub(crate) use self::choice::{choose, named, of_product};
pub(crate) use self::location::{ForeignKey, Interference, Location, Parsed, Side, Staged, StoredColumn};
pub(crate) use self::portable::Portable;
pub(crate) use self::selection::{Selection, SourceColumn};
pub(crate) use self::vendor::{COMMON_TYPES, Pages, Vendor};
