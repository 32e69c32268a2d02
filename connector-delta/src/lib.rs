//! The Delta Lake connector of mergesink, for tables on a file system, S3, Azure or Google Cloud Storage.
//!
//! It merges keys first: statistics rule out files, row groups and pages, only the key columns of
//! the rest are decoded, and the rows hit are hidden by a deletion vector where the table enables
//! them, or left out of a rewritten file where it does not.
//!
//! ```no_run
//! use connector_delta::DeltaLake;
//! use merge_core::Sink;
//!
//! let lake = DeltaLake::new("lake")?.option("delta.enableDeletionVectors", "true")?;
//! let sink = Sink::new(lake);
//! # Ok::<(), merge_core::Error>(())
//! ```

#[cfg(feature = "spark")]
mod cluster;
mod data;
mod destination;
mod error;
mod format;
mod log;
mod scratch;
mod source;
mod storage;
mod upkeep;
mod write;

#[cfg(feature = "spark")]
#[doc(hidden)]
pub use crate::cluster::gaps as gaps_of_cluster;
pub use crate::destination::DeltaLake;
#[doc(hidden)]
pub use crate::source::DeltaSource;
pub use merge_lake::compact::Compaction;
pub use merge_lake::vacuum::{Vacuum, Vacuumed};
