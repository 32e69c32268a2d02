//! The Snowflake connector of mergesink. It speaks the drivers' HTTP protocol, and needs no native library.
//!
//! A write uploads Parquet to a temporary stage, copies it into temporary tables, and applies those with one
//! MERGE per table. All of its tables and their batch ids commit in one transaction.
//!
//! It is tested on an emulator and on scripted servers, and has not met a real account.
//!
//! ```no_run
//! use connector_snowflake::Snowflake;
//! use merge_core::Sink;
//!
//! # async fn example() -> merge_core::Result<()> {
//! let url = "snowflake://acme-main/shop/public?warehouse=loading";
//! let sink = Sink::new(Snowflake::open(url, [("user", "loader"), ("private_key_file", "loader.p8")]).await?);
//! # Ok(()) }
//! ```

mod destination;
mod login;
mod protocol;
mod scratch;
mod tables;
mod upload;
mod write;

pub use crate::destination::Snowflake;
#[doc(hidden)]
pub use crate::scratch::ScratchSchemas;
