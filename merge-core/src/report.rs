//! What a write did, table by table.

use std::ops::AddAssign;

use serde::Serialize;

/// The table rows that a change set inserted, updated and deleted.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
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

impl AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        self.inserted += other.inserted;
        self.updated += other.updated;
        self.deleted += other.deleted;
    }
}

/// Whether a table took the batch.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Status {
    /// The batch was committed.
    Applied,
    /// The table had this batch id already, and was left alone.
    AlreadyApplied,
}

/// What a write did to one table.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct TableReport {
    /// The table's name.
    pub table: String,
    /// Whether the table took the batch.
    pub status: Status,
    /// Input rows.
    pub received: u64,
    /// Table rows added, net of the batch.
    pub inserted: u64,
    /// Table rows updated, net of the batch.
    pub updated: u64,
    /// Table rows removed, net of the batch.
    pub deleted: u64,
    /// Input rows passed over because their marker was not `i`, `u` or `d`.
    pub unknown_marker: u64,
    /// Input rows passed over as older than the stored row. No option passes any over yet.
    pub stale: u64,
    /// Bad input rows that were set aside. No option sets any aside yet: a bad row fails the write.
    pub rejected: u64,
    /// Keys of the batch that changed nothing. A lower bound where the table holds a key several
    /// times, or where one batch both deletes keys and deletes and re-inserts others.
    pub unchanged_keys: u64,
    /// Whether the write created the table.
    pub created: bool,
    /// Incoming columns that the table lacks and that were dropped, as the write asked.
    pub dropped_columns: Vec<String>,
}

/// What a write did.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// One entry per table, in the order given.
    pub tables: Vec<TableReport>,
}
