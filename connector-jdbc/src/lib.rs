//! The SQL database connector of mergesink. It takes JDBC URLs, and runs on ODBC drivers with no JVM.
//!
//! A write fills a temporary stage by the database's fastest safe route and applies it with
//! set-based statements. All of its tables and their batch ids commit in one transaction.
//!
//! ```no_run
//! use connector_jdbc::Database;
//! use merge_core::Sink;
//!
//! let database = Database::new("jdbc:postgresql://localhost/shop", [("user", "app")])?;
//! let sink = Sink::new(database);
//! # Ok::<(), merge_core::Error>(())
//! ```

mod destination;
mod dialects;
mod odbc;
mod scratch;
mod source;
mod tables;
mod write;

pub use crate::destination::Database;
#[doc(hidden)]
pub use crate::source::Extractor;
