//! Merges batches and change feeds into tables, with the same meaning on every destination.
//!
//! ```no_run
//! use mergesink::Write;
//!
//! #[derive(serde::Serialize)]
//! struct Order {
//!     id: i64,
//!     status: &'static str,
//! }
//!
//! # async fn example() -> mergesink::Result<()> {
//! let orders = Write::upsert("orders").key(["id"]);
//! let sink = mergesink::open("lake").await?;
//! let report = sink.write_rows(&orders, &[Order { id: 1, status: "paid" }]).await?;
//! assert_eq!(report.tables[0].received, 1);
//! # Ok(()) }
//! ```
//!
//! Each connector is a Cargo feature. So are the readers of [`files`], whole jobs in [`job`], and the command, [`cli`].
//! To write a connector, depend on `merge-core` and [register](Connectors::register) it here.

#![cfg_attr(
    not(all(feature = "cli", feature = "delta", feature = "kinetica", feature = "source-postgres")),
    allow(dead_code, unused_imports)
)]

mod builtin;
#[cfg(feature = "cli")]
pub mod cli;
mod connectors;
#[cfg(feature = "files")]
pub mod files;
#[cfg(feature = "job")]
pub mod job;

#[cfg(feature = "delta")]
pub use connector_delta as delta;
#[cfg(feature = "iceberg")]
pub use connector_iceberg as iceberg;
#[cfg(feature = "kinetica")]
pub use connector_kinetica as kinetica;
pub use merge_core::{
    Alteration, Altered, Atomicity, BatchStream, ByteSpelling, Capabilities, CellDifference, Chunk, Column,
    ColumnDifferences, DecimalMark, Duplicates, Erased, Error, ErrorKind, Feature, Input, KeyDifferences, Lookup,
    Memory, Mode, Names, NullKeys, OnError, PastWrite, Prefer, Reject, Report, Result, SchemaPolicy, Seconds, Sink,
    Status, StreamPosition, StreamWriter, TableDef, TableKind, TableReport, TableStatus, Task, ValueType, Verification,
    Write, arrow,
};
#[cfg(feature = "expr")]
pub use merge_expr::Sql;

#[cfg(feature = "cli")]
#[doc(hidden)]
pub use crate::builtin::compact::{Upkeep, compact};
pub use crate::connectors::{Answer, Connectors, Options};

/// Opens the destination at `url` with the connectors that are compiled in. A path means Delta tables.
///
/// # Errors
/// No connector takes the URL, or the connector cannot open it.
pub async fn open(url: &str) -> Result<Sink> {
    Connectors::new().open(url, Options::new()).await
}

/// The manual's Rust, which `cargo test` compiles.
#[cfg(all(doctest, feature = "job"))]
#[doc = concat!(include_str!("../docs/library.md"), include_str!("../docs/streams.md"))]
struct Manual;
