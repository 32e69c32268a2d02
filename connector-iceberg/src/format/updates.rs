//! The changes that a commit makes to a table's metadata, as a REST catalog takes them.

use std::collections::{BTreeMap, HashSet};

use serde::Serialize;
use serde_json::{Value, json};

use super::metadata::{MAIN, Metadata, Reference, Snapshot};
use super::schema::Schema;

#[derive(Debug, Clone, Serialize)]
#[serde(tag = "action", rename_all = "kebab-case", rename_all_fields = "kebab-case")]
pub(crate) enum Update {
    UpgradeFormatVersion {
        format_version: u8,
    },
    AddSchema {
        schema: Schema,
        last_column_id: i32,
    },
    /// With -1, the one that was added last. A catalog may give that another id.
    SetCurrentSchema {
        schema_id: i32,
    },
    AddSnapshot {
        snapshot: Snapshot,
    },
    SetSnapshotRef {
        ref_name: String,
        #[serde(flatten)]
        reference: Reference,
    },
    RemoveSnapshotRef {
        ref_name: String,
    },
    RemoveSnapshots {
        snapshot_ids: Vec<i64>,
    },
    SetProperties {
        updates: BTreeMap<String, String>,
    },
    RemoveProperties {
        removals: Vec<String>,
    },
}

impl Update {
    /// Those that make a `schema` the current one, whatever its id.
    pub(crate) fn of_schema(metadata: &Metadata, mut schema: Schema, last_column_id: i32) -> Vec<Self> {
        let is_same =
            |own: &&Schema| own.fields == schema.fields && own.identifier_field_ids == schema.identifier_field_ids;
        // A catalog gives a schema that the table has had its old id, which the snapshot must name.
        if let Some(known) = metadata.schemas.iter().find(is_same) {
            return vec![Self::SetCurrentSchema { schema_id: known.schema_id }];
        }
        schema.schema_id = metadata.schemas.iter().map(|own| own.schema_id).max().unwrap_or(0) + 1;
        vec![Self::AddSchema { schema, last_column_id }, Self::SetCurrentSchema { schema_id: -1 }]
    }

    /// Those that set some properties to numbers, and remove the ones that have none.
    pub(crate) fn of_numbers(properties: BTreeMap<String, Option<i64>>) -> Vec<Self> {
        let removals: Vec<String> = properties.iter().filter(|own| own.1.is_none()).map(|own| own.0.clone()).collect();
        let updates: BTreeMap<_, _> =
            properties.into_iter().filter_map(|(name, own)| Some((name, own?.to_string()))).collect();
        let removing = (!removals.is_empty()).then_some(Self::RemoveProperties { removals });
        removing.into_iter().chain((!updates.is_empty()).then_some(Self::SetProperties { updates })).collect()
    }
}

impl Metadata {
    /// The metadata after some `updates`, as a catalog would make it.
    pub(crate) fn with(&self, updates: &[Update]) -> Self {
        let mut new = self.clone();
        updates.iter().cloned().for_each(|update| new.apply(update));
        new
    }

    fn apply(&mut self, update: Update) {
        match update {
            Update::UpgradeFormatVersion { format_version } => {
                self.format_version = format_version;
                self.next_row_id.get_or_insert(0);
            }
            Update::AddSchema { schema, last_column_id } => {
                self.last_column_id = last_column_id;
                self.schemas.retain(|own| own.schema_id != schema.schema_id);
                self.schemas.push(schema);
            }
            Update::SetCurrentSchema { schema_id } => {
                let last = self.schemas.last().filter(|_| schema_id == -1);
                self.current_schema_id = last.map_or(schema_id, |schema| schema.schema_id);
            }
            Update::AddSnapshot { snapshot } => {
                (self.last_sequence_number, self.last_updated_ms) = (snapshot.sequence_number, snapshot.timestamp_ms);
                self.next_row_id = snapshot.first_row_id.zip(snapshot.added_rows).map(|(first, count)| first + count);
                self.snapshots.push(snapshot);
            }
            Update::SetSnapshotRef { ref_name, reference } => {
                if ref_name == MAIN {
                    self.current_snapshot_id = Some(reference.snapshot_id);
                    self.snapshot_log
                        .push(json!({"snapshot-id": reference.snapshot_id, "timestamp-ms": self.last_updated_ms}));
                }
                self.refs.insert(ref_name, reference);
            }
            Update::RemoveSnapshotRef { ref_name } => drop(self.refs.remove(&ref_name)),
            Update::RemoveSnapshots { snapshot_ids } => self.remove_snapshots(&snapshot_ids.into_iter().collect()),
            Update::SetProperties { updates } => self.properties.extend(updates),
            Update::RemoveProperties { removals } => {
                removals.iter().for_each(|name| drop(self.properties.remove(name)))
            }
        }
    }

    fn remove_snapshots(&mut self, ids: &HashSet<i64>) {
        let is_removed = |entry: &Value| entry["snapshot-id"].as_i64().is_some_and(|id| ids.contains(&id));
        self.snapshots.retain(|own| !ids.contains(&own.snapshot_id));
        self.statistics.retain(|own| !is_removed(own));
        self.partition_statistics.retain(|own| !is_removed(own));
        // A log with a gap would send time travel to a snapshot that was not the current one.
        self.snapshot_log.drain(..self.snapshot_log.iter().rposition(is_removed).map_or(0, |last| last + 1));
    }
}
