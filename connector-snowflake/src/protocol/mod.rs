//! The HTTP protocol of Snowflake's drivers: sessions, statements and their results.

mod account;
mod connection;
pub(crate) mod failure;
pub(crate) mod http;
mod rows;

pub(crate) use self::account::{ATTEMPTS, Account};
pub(crate) use self::connection::Connection;
pub(crate) use self::failure::{COLUMN_EXISTS, DENIED, EXISTS, HIDDEN, MISSING, conflict, unexpected};
pub(crate) use self::rows::Page;
