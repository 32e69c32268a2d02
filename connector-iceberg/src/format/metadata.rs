//! A table's metadata. Whatever this writer does not know is kept as it is.

use std::collections::{BTreeMap, HashMap};

use chrono::Utc;
use merge_core::{Error, Result};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value, json};
use uuid::Uuid;

use super::partition::{FIRST_FIELD_ID, Spec};
use super::schema::Schema;
use crate::error::damaged;

/// The branch that readers see.
pub(crate) const MAIN: &str = "main";

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct Metadata {
    pub(crate) format_version: u8,
    pub(crate) table_uuid: String,
    pub(crate) location: String,
    #[serde(default)]
    pub(crate) last_sequence_number: i64,
    pub(crate) last_updated_ms: i64,
    pub(crate) last_column_id: i32,
    pub(crate) current_schema_id: i32,
    pub(crate) schemas: Vec<Schema>,
    pub(crate) default_spec_id: i32,
    pub(crate) partition_specs: Vec<Spec>,
    pub(crate) default_sort_order_id: i64,
    pub(crate) sort_orders: Vec<Value>,
    #[serde(default, deserialize_with = "or_empty")]
    pub(crate) properties: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) current_snapshot_id: Option<i64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) next_row_id: Option<i64>,
    #[serde(default, deserialize_with = "or_empty")]
    pub(crate) refs: BTreeMap<String, Reference>,
    #[serde(default, deserialize_with = "or_empty")]
    pub(crate) snapshots: Vec<Snapshot>,
    #[serde(default, deserialize_with = "or_empty")]
    pub(crate) snapshot_log: Vec<Value>,
    #[serde(default, deserialize_with = "or_empty")]
    pub(crate) metadata_log: Vec<Value>,
    #[serde(default, deserialize_with = "or_empty")]
    pub(crate) statistics: Vec<Value>,
    #[serde(default, deserialize_with = "or_empty")]
    pub(crate) partition_statistics: Vec<Value>,
    #[serde(flatten)]
    pub(super) other: Map<String, Value>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct Snapshot {
    pub(crate) snapshot_id: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) parent_snapshot_id: Option<i64>,
    /// Those from before an upgrade to format 2 have none.
    #[serde(default)]
    pub(crate) sequence_number: i64,
    pub(crate) timestamp_ms: i64,
    pub(crate) manifest_list: String,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) summary: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) schema_id: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) first_row_id: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) added_rows: Option<i64>,
    #[serde(flatten)]
    pub(crate) other: Map<String, Value>,
}

/// A branch or a tag.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct Reference {
    pub(crate) snapshot_id: i64,
    #[serde(rename = "type")]
    pub(crate) kind: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) min_snapshots_to_keep: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) max_snapshot_age_ms: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) max_ref_age_ms: Option<i64>,
}

fn or_empty<'de, D: Deserializer<'de>, T: Default + Deserialize<'de>>(json: D) -> Result<T, D::Error> {
    Option::deserialize(json).map(Option::unwrap_or_default)
}

impl Metadata {
    /// That of an empty table, which has no location yet.
    pub(crate) fn new(schema: Schema, last_column_id: i32, spec: Spec, format_version: u8) -> Self {
        let last_partition_id = FIRST_FIELD_ID - 1 + spec.fields.len() as i32;
        Self {
            format_version,
            table_uuid: Uuid::new_v4().to_string(),
            last_updated_ms: Utc::now().timestamp_millis(),
            last_column_id,
            schemas: vec![schema],
            partition_specs: vec![spec],
            sort_orders: vec![json!({"order-id": 0, "fields": []})],
            next_row_id: (format_version >= 3).then_some(0),
            other: Map::from_iter([("last-partition-id".to_owned(), last_partition_id.into())]),
            ..Self::default()
        }
    }

    /// Reads the JSON that was found at a `location`, and refuses a table that we cannot use.
    pub(crate) fn parse(json: &[u8], location: &str) -> Result<Self> {
        #[derive(Deserialize)]
        #[serde(rename_all = "kebab-case")]
        struct Start {
            format_version: u64,
        }
        let Start { format_version } = serde_json::from_slice(json).map_err(|error| damaged(location, error))?;
        if !(2..=3).contains(&format_version) {
            let remedy = match format_version {
                1 => "upgrade it, as with ALTER TABLE t SET TBLPROPERTIES ('format-version' = '2')",
                _ => "use a table of version 2 or 3",
            };
            return Err(Error::unsupported(format!("the table has Iceberg's format version {format_version}"), remedy));
        }
        let mut metadata: Self = serde_json::from_slice(json).map_err(|error| damaged(location, error))?;
        if metadata.properties.contains_key("encryption.key-id") {
            return Err(Error::unsupported("the table is encrypted", "use a table without encryption.key-id"));
        }
        // Java writes -1 for none.
        let current = metadata.current_snapshot_id.filter(|id| *id != -1);
        metadata.current_snapshot_id = metadata.refs.get(MAIN).map(|main| main.snapshot_id).or(current);
        if let Some(snapshot_id) = metadata.current_snapshot_id {
            let main = Reference { snapshot_id, kind: "branch".to_owned(), ..Reference::default() };
            metadata.refs.entry(MAIN.to_owned()).or_insert(main);
            if metadata.current_snapshot().is_none() || current.is_some_and(|id| id != snapshot_id) {
                return Err(damaged(location, "it lacks its current snapshot"));
            }
        }
        Ok(metadata)
    }

    fn lacks(&self, what: String) -> Error {
        damaged(&format!("{}/metadata", self.location), format!("the metadata has no {what}"))
    }

    pub(crate) fn property(&self, name: &str) -> Option<&str> {
        self.properties.get(name).map(String::as_str)
    }

    pub(crate) fn schema(&self) -> Result<&Schema> {
        self.schema_of(self.current_schema_id)
    }

    pub(crate) fn schema_of(&self, id: i32) -> Result<&Schema> {
        self.schemas.iter().find(|own| own.schema_id == id).ok_or_else(|| self.lacks(format!("schema {id}")))
    }

    /// All schemas, with the current one last.
    pub(crate) fn schema_history(&self) -> Vec<Schema> {
        let mut schemas = self.schemas.clone();
        schemas.sort_by_key(|own| (own.schema_id == self.current_schema_id, own.schema_id));
        schemas
    }

    pub(crate) fn spec_of(&self, id: i32) -> Result<&Spec> {
        self.partition_specs
            .iter()
            .find(|own| own.spec_id == id)
            .ok_or_else(|| self.lacks(format!("partition spec {id}")))
    }

    /// The fields that must keep their ids, each with what depends on it. Java cannot read a spec that has lost its source.
    pub(super) fn used_field_ids(&self) -> Result<Vec<(i32, &'static str)>> {
        let partitions = self.partition_specs.iter().flat_map(|spec| &spec.fields).filter_map(|field| field.source_id);
        let order = self.sort_orders.iter().filter(|order| order["order-id"] == self.default_sort_order_id);
        let order = order.filter_map(|order| order["fields"].as_array()).flatten();
        let sorted = order.filter_map(|field| Some((field["source-id"].as_i64()? as i32, "sort order")));
        let identifiers = self.schema()?.identifier_field_ids.iter().map(|id| (*id, "identifier"));
        Ok(partitions.map(|id| (id, "partition spec")).chain(sorted).chain(identifiers).collect())
    }

    /// The name of a branch beside the main one. It is read by the current schema too.
    pub(super) fn other_branch(&self) -> Option<&str> {
        self.refs.iter().find(|(name, own)| own.kind == "branch" && *name != MAIN).map(|(name, _)| name.as_str())
    }

    pub(crate) fn snapshot(&self, id: i64) -> Option<&Snapshot> {
        self.snapshots.iter().rfind(|own| own.snapshot_id == id)
    }

    pub(crate) fn current_snapshot(&self) -> Option<&Snapshot> {
        self.snapshot(self.current_snapshot_id?)
    }

    /// A snapshot and those that it was built on, newest first, as far as none has expired.
    pub(crate) fn ancestors(&self, id: Option<i64>) -> Vec<&Snapshot> {
        let by_id: HashMap<i64, &Snapshot> = self.snapshots.iter().map(|own| (own.snapshot_id, own)).collect();
        let find = |id: Option<i64>| by_id.get(&id?).copied();
        std::iter::successors(find(id), |child| find(child.parent_snapshot_id)).take(by_id.len()).collect()
    }
}
