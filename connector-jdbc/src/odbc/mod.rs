//! What every database is reached through: its URL as a connection string, and the calls of an ODBC driver.

mod address;
mod calls;
mod connection_string;
mod describe;
pub(crate) mod encode;
mod failure;
mod tuning;

pub(crate) use self::address::{Access, Address, Product};
pub(crate) use self::calls::{Driver, Odbc, Settings, Timeouts};
pub(crate) use self::connection_string::ConnectionString;
pub(crate) use self::describe::DriverColumn;
pub(crate) use self::encode::Packing;
pub(crate) use self::failure::{Broken, classify, is_denied};
