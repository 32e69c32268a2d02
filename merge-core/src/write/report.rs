//! What a write did, table by table.

use std::ops::AddAssign;
use std::time::Duration;

use serde::Serialize;
use serde_json::Value;
use tracing::warn;

use super::batch::{Batch, Staged};
use crate::bind::Binding;
use crate::contract::{Column, Counts, Destination, Result, TableDef};
use crate::events::Reject;
use crate::spec::{LOG_POSITION, LOG_TIME};

/// Whether a table took the batch.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Default)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Status {
    /// The batch was committed.
    Applied,
    /// The table had this batch id already, and was left alone.
    #[default]
    AlreadyApplied,
    /// The counts are those that the write would have had.
    DryRun,
}

/// The time that each phase of a write took, in all of its attempts. In JSON, each is a number of seconds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, derive_more::AddAssign)]
#[non_exhaustive]
pub struct Seconds {
    /// Reading the input.
    #[serde(serialize_with = "as_seconds")]
    pub read: Duration,
    /// Casting and ordering the rows.
    #[serde(serialize_with = "as_seconds")]
    pub prepare: Duration,
    /// Waiting for locks, reading stored rows, and sending or writing the changes.
    #[serde(serialize_with = "as_seconds")]
    pub stage: Duration,
    /// Committing all tables of the write. On a database, this runs the statements.
    #[serde(serialize_with = "as_seconds")]
    pub commit: Duration,
}

fn as_seconds<S: serde::Serializer>(time: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_f64(time.as_micros() as f64 / 1e6)
}

/// What a write did to one table.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Default)]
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
    /// Input rows passed over for their marker: one that is mapped to `skip`, or in a merge an unknown one.
    pub unknown_marker: u64,
    /// Input rows passed over as older than the stored row.
    pub stale: u64,
    /// Input rows that a filter left out.
    pub filtered: u64,
    /// Input rows passed over as updates that `update_when` is not true of.
    pub unmet_updates: u64,
    /// Rows that its look-ups added to other tables.
    pub placeholders: u64,
    /// Bad input rows that were set aside.
    pub rejected: u64,
    /// Keys of the batch that changed nothing. A lower bound where the table holds a key several
    /// times, or where one batch both deletes keys and deletes and re-inserts others.
    pub unchanged_keys: u64,
    /// Whether the write created the table.
    pub created: bool,
    /// Incoming columns that the table lacks and that were dropped, as the write asked.
    pub dropped_columns: Vec<String>,
    /// Columns that the write added to an existing table.
    pub added_columns: Vec<String>,
    /// Columns that an overwrite took out of the table, to replace them or for good.
    pub removed_columns: Vec<String>,
    /// Columns that the write gave a wider type.
    pub widened_columns: Vec<String>,
    /// Sequence columns that the table lacks. Its record keeps their values, unless the feed is in order.
    pub unstored_sequence: Vec<String>,
    /// Input rows of a stream that were dropped as at or below the stored position. They are not `received`.
    pub replayed: u64,
    /// Bad cells that became NULL.
    pub nulled: u64,
    /// Numbers and times that lost digits.
    pub rounded: u64,
    /// Texts that were cut.
    pub truncated: u64,
    /// The name and type of each column that was created, added or widened. The type is in a table definition's form.
    pub new_types: Vec<(String, Value)>,
    /// The version that the write made, if the table has versions. For a stream, the last.
    pub version: Option<u64>,
    /// The time that each phase took.
    pub seconds: Seconds,
    /// The rows that are counted as `rejected`. A sink that has a memory limit and saves them lists the first 10,000.
    #[serde(skip)]
    pub rejects: Vec<Reject>,
}

impl TableReport {
    /// The report of a table that was left alone.
    #[doc(hidden)]
    pub fn untouched(table: String) -> Self {
        Self { table, ..Self::default() }
    }

    /// The same report once the table has taken the batch.
    pub(super) fn applied(self, batch: &Batch, staged: &Staged, counts: Counts, destination: &dyn Destination) -> Self {
        let Batch { binding, summary, plan, .. } = batch;
        let (losses, unknown_marker) = (&summary.losses, summary.passed_over);
        if unknown_marker > 0 && binding.write.passes_unknown_markers_over() {
            warn!(table = self.table, rows = unknown_marker, "passed over rows whose marker is not i, u or d");
        }
        let name = |column: &Column| column.name().to_owned();
        let created = plan.creates() && destination.has_tables();
        let new_columns = if created { plan.table().columns() } else { plan.new_columns() };
        let new_types = new_columns.iter().chain(plan.widened_columns());
        Self {
            dropped_columns: binding.dropped.clone(),
            new_types: new_types.map(|column| (name(column), spelt_type(column))).collect(),
            filtered: self.received - batch.row_count,
            unmet_updates: staged.unmet,
            rejected: losses.rejects.len() as u64,
            nulled: losses.nulled,
            rounded: losses.rounded,
            truncated: losses.truncated,
            inserted: counts.inserted,
            updated: counts.updated,
            deleted: counts.deleted,
            unknown_marker,
            stale: staged.tally.stale_rows,
            unchanged_keys: staged.tally.unchanged_keys(counts),
            created,
            added_columns: plan.new_columns().iter().map(name).collect(),
            removed_columns: plan.dropped_columns().to_vec(),
            widened_columns: plan.widened_columns().into_iter().map(name).collect(),
            unstored_sequence: unstored_sequence(binding),
            ..self
        }
    }
}

/// The sequence columns that the table lacks, though a table could have them.
fn unstored_sequence(binding: &Binding) -> Vec<String> {
    let mut names = binding.names(binding.roles.sequence.iter().filter(|column| !binding.is_stored(**column)));
    names.retain(|name| {
        ![LOG_POSITION, LOG_TIME].contains(&name.as_str()) && binding.write.op_column.as_ref() != Some(name)
    });
    names
}

/// The column's type as a table definition would spell it.
fn spelt_type(column: &Column) -> Value {
    match column.max_length() {
        Some(length) if column.data_type().is_string() => format!("varchar({length})").into(),
        _ => TableDef::type_json(column.data_type()).unwrap_or_else(|| column.data_type().to_string().into()),
    }
}

/// Adds a later write to the same table.
impl AddAssign for TableReport {
    fn add_assign(&mut self, later: Self) {
        if later.status == Status::Applied {
            self.status = Status::Applied;
        }
        self.version = later.version.or(self.version);
        self.seconds += later.seconds;
        self.received += later.received;
        self.inserted += later.inserted;
        self.updated += later.updated;
        self.deleted += later.deleted;
        self.unknown_marker += later.unknown_marker;
        self.stale += later.stale;
        self.filtered += later.filtered;
        self.unmet_updates += later.unmet_updates;
        self.placeholders += later.placeholders;
        self.rejected += later.rejected;
        self.unchanged_keys += later.unchanged_keys;
        self.replayed += later.replayed;
        self.nulled += later.nulled;
        self.rounded += later.rounded;
        self.truncated += later.truncated;
        self.rejects.extend(later.rejects);
        self.new_types.retain(|(name, _)| later.new_types.iter().all(|(other, _)| other != name));
        self.new_types.extend(later.new_types);
        self.created |= later.created;
        for (names, mut more) in [
            (&mut self.dropped_columns, later.dropped_columns),
            (&mut self.added_columns, later.added_columns),
            (&mut self.removed_columns, later.removed_columns),
            (&mut self.widened_columns, later.widened_columns),
            (&mut self.unstored_sequence, later.unstored_sequence),
        ] {
            more.retain(|name| !names.contains(name));
            names.extend(more);
        }
    }
}

/// What a write did.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// One entry per table, in the order given.
    pub tables: Vec<TableReport>,
}
