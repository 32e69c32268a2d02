//! The Apache Iceberg connector of mergesink, for tables of format versions 2 and 3 in a SQLite or a REST catalog.
//!
//! It searches keys as the Delta connector does. The rows that it finds are left out of rewritten files, or in a
//! merge-on-read table hidden by position deletes or deletion vectors.
//!
//! ```no_run
//! use connector_iceberg::Iceberg;
//! use merge_core::Sink;
//!
//! let url = "iceberg+sqlite:catalog.db?warehouse=lake";
//! let sink = Sink::new(Iceberg::new(url, [("write.merge.mode", "merge-on-read")])?);
//! # Ok::<(), merge_core::Error>(())
//! ```

mod catalog;
mod destination;
mod error;
mod format;
mod scratch;
mod settings;
mod table;
mod upkeep;
mod write;

pub use merge_lake::compact::Compaction;
pub use merge_lake::vacuum::{Vacuum, Vacuumed};

pub use crate::destination::Iceberg;
