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

mod actions;
mod checkpoint;
#[cfg(feature = "spark")]
mod cluster;
mod commit;
mod compact;
mod damage;
mod definition;
mod deletion_vector;
mod destination;
mod identity;
mod layout;
mod log;
mod mapping;
mod merge;
mod new_files;
mod new_rows;
mod new_table;
mod old_checkpoint;
mod output;
mod pages;
mod parquet_file;
mod partition;
mod places;
mod properties;
mod protocol;
mod prune;
mod reader;
mod recalled;
mod retention;
mod reuse;
mod rewrite;
mod row_tracking;
mod schema;
mod search;
mod session;
mod statistics;
mod storage;
mod stored_values;
mod table_write;
mod vacuum;
mod view;

pub use crate::compact::Compaction;
pub use crate::destination::DeltaLake;
pub use crate::vacuum::{Vacuum, Vacuumed};
