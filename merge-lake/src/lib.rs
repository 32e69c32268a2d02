//! What mergesink's connectors for table formats share: finding keys in Parquet files, and replacing their rows.
//!
//! A format describes a version of its table as a [`Snapshot`](table::Snapshot). A
//! [`TableWrite`](write::TableWrite) applies a change set to that, and returns the
//! [file changes](write::FileChanges) for the format to commit. Everything here blocks.
//!
//! **Unstable.** Anything here may change or go in any release.

pub mod compact;
pub mod files;
mod pages;
pub mod read;
pub mod record;
pub mod storage;
pub mod table;
pub mod vacuum;
pub mod write;
