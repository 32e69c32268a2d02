//! How many rows a change set inserted, updated and deleted.

use serde::Serialize;

/// The table rows that a change set inserted, updated and deleted.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, derive_more::AddAssign)]
#[non_exhaustive]
pub struct Counts {
    /// Rows added.
    pub inserted: u64,
    /// Rows that an update reached, whether or not a value differed.
    pub updated: u64,
    /// Rows removed, by a delete or by clearing the table.
    pub deleted: u64,
}

impl Counts {
    /// Counts, in the order of the fields.
    pub fn new(inserted: u64, updated: u64, deleted: u64) -> Self {
        Self { inserted, updated, deleted }
    }
}
