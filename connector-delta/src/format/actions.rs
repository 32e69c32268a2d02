//! The log's actions that describe a table and its files.

use std::collections::BTreeMap;

use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::deletion_vector::DeletionVector;

/// The `metaData` action. Whatever this writer does not know is kept as it is.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Metadata {
    pub(crate) schema_string: String,
    pub(crate) partition_columns: Vec<String>,
    pub(crate) configuration: BTreeMap<String, String>,
    #[serde(flatten)]
    pub(crate) other: serde_json::Map<String, Value>,
}

impl Metadata {
    pub(crate) fn property(&self, name: &str) -> Option<&str> {
        self.configuration.get(name).map(String::as_str)
    }

    pub(crate) fn is_enabled(&self, name: &str) -> bool {
        self.property(name).is_some_and(|value| value.eq_ignore_ascii_case("true"))
    }
}

/// A file's value for each partition column, as text, by the column's stored name.
pub(crate) type PartitionValues = BTreeMap<String, Option<String>>;

/// The `add` action. The path stays as the log spells it, since a `remove` must repeat it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct DataFile {
    pub(crate) path: String,
    pub(crate) size: u64,
    pub(crate) modification_time: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) stats: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) deletion_vector: Option<DeletionVector>,
    /// The kernel's scan has them in a struct of their own.
    #[serde(flatten)]
    pub(crate) constants: Constants,
}

/// What stays with a file when it is added again with another deletion vector.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct Constants {
    pub(crate) partition_values: PartitionValues,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) tags: Option<BTreeMap<String, Option<String>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) base_row_id: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) default_row_commit_version: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) clustering_provider: Option<String>,
}

impl DataFile {
    pub(crate) fn hidden_count(&self) -> u64 {
        self.deletion_vector.as_ref().map_or(0, |vector| vector.cardinality)
    }
}

/// The paths of a file and of its deletion vector, without the log's escapes.
pub(crate) fn names(path: &str, vector: Option<&DeletionVector>) -> impl Iterator<Item = String> + use<> {
    let logged = [Some(path.to_owned()), vector.and_then(DeletionVector::path)];
    logged.into_iter().flatten().map(|logged| percent_decode_str(&logged).decode_utf8_lossy().into_owned())
}
