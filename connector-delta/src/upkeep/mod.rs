//! Work on a table that changes no row: compaction, vacuum and purge.

pub(crate) mod compact;
pub(crate) mod due;
pub(crate) mod purge;
mod record_files;
pub(crate) mod vacuum;
