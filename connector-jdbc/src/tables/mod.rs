//! Connections that know their dialect, and the tables that they find and read.

pub(crate) mod catalog;
mod connection;
pub(crate) mod decode;
mod parse;
mod worker;

pub(crate) use self::connection::Connection;
pub(crate) use self::parse::parse;
pub(crate) use self::worker::{Pool, Worker};
