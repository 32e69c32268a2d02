//! A connection to the server: its address, its encryption, its login and its messages.

mod address;
mod connection;
mod failure;
mod fields;
mod login;
mod password;
mod socket;
mod tls;

pub use self::address::Address;
pub(crate) use self::connection::{Connection, ResultColumn, literal, quote};
pub(crate) use self::failure::code_of;
pub(crate) use self::fields::{Fields, protocol_error};
pub(crate) use self::login::Purpose;
