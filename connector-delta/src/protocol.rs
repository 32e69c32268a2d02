//! Decides whether this writer can honour a table's protocol, and raises it for a feature that a user asks for.

use merge_core::{Error, ErrorKind, Result};
use serde::{Deserialize, Serialize};

use crate::log::{Metadata, Version};
use crate::properties::DELETION_VECTORS;
use crate::schema;

/// The log's `protocol` action.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Protocol {
    min_reader_version: u32,
    min_writer_version: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    reader_features: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    writer_features: Option<Vec<String>>,
}

/// The features that each writer version before 7 brought.
const LEGACY_FEATURES: [(u32, &str); 7] = [
    (2, "appendOnly"),
    (2, "invariants"),
    (3, "checkConstraints"),
    (4, "changeDataFeed"),
    (4, "generatedColumns"),
    (5, "columnMapping"),
    (6, "identityColumns"),
];

impl Protocol {
    /// What every Delta reader and writer understands.
    pub(crate) fn plain() -> Self {
        Self { min_reader_version: 1, min_writer_version: 2, reader_features: None, writer_features: None }
    }

    fn features(&self) -> Vec<String> {
        let implied = LEGACY_FEATURES.iter().filter(|(version, _)| *version <= self.min_writer_version);
        self.writer_features.clone().unwrap_or_else(|| implied.map(|(_, feature)| (*feature).to_owned()).collect())
    }

    pub(crate) fn has(&self, feature: &str) -> bool {
        self.features().iter().any(|listed| listed == feature)
    }

    /// The protocol that a table needs for this metadata.
    pub(crate) fn raised_for(&self, metadata: &Metadata) -> Self {
        let mut raised = self.clone();
        if metadata.is_enabled(crate::properties::APPEND_ONLY) && !raised.has("appendOnly") {
            match &mut raised.writer_features {
                Some(features) => features.push("appendOnly".to_owned()),
                None => raised.min_writer_version = 2,
            }
        }
        if metadata.is_enabled(DELETION_VECTORS) {
            raised.add_reader_feature("deletionVectors");
        }
        if schema::has_naive_timestamp(&metadata.schema_string) {
            raised.add_reader_feature("timestampNtz");
        }
        raised
    }

    fn add_reader_feature(&mut self, feature: &str) {
        if self.has(feature) {
            return;
        }
        let implied = if self.min_reader_version == 2 { vec!["columnMapping".to_owned()] } else { Vec::new() };
        self.reader_features.get_or_insert(implied).push(feature.to_owned());
        self.writer_features = Some([self.features(), vec![feature.to_owned()]].concat());
        (self.min_reader_version, self.min_writer_version) = (3, 7);
    }
}

fn maps_columns(metadata: &Metadata) -> bool {
    metadata.property("delta.columnMapping.mode").is_some_and(|mode| !mode.eq_ignore_ascii_case("none"))
}

fn unsupported(feature: &str, verb: &str) -> Error {
    Error::new(
        ErrorKind::Unsupported,
        format!("the table uses the Delta feature {feature}, with which mergesink cannot {verb}"),
    )
    .with_remedy("use a table without it, or an engine that has it, such as Spark")
}

/// The kernel refuses the reader features that it does not know. This one it leaves to its caller.
pub(crate) fn check_readable(version: &Version) -> Result<()> {
    if maps_columns(&version.metadata) { Err(unsupported("columnMapping", "read")) } else { Ok(()) }
}

/// Refuses a table that this writer would damage. A feature that is listed and unused is no obstacle.
pub(crate) fn check_writable(protocol: &Protocol, metadata: &Metadata) -> Result<()> {
    if protocol.min_writer_version > 7 {
        return Err(unsupported(&format!("set of writer version {}", protocol.min_writer_version), "write"));
    }
    let column_metadata = schema::metadata_keys(&metadata.schema_string);
    let any_column_has = |prefix: &str| column_metadata.iter().any(|key| key.starts_with(prefix));
    for feature in protocol.features() {
        let is_obstacle = match feature.as_str() {
            "appendOnly" | "deletionVectors" | "domainMetadata" | "inCommitTimestamp" | "timestampNtz" => false,
            "typeWidening" | "v2Checkpoint" | "vacuumProtocolCheck" | "variantType" => false,
            "allowColumnDefaults" => any_column_has("CURRENT_DEFAULT"),
            "changeDataFeed" => metadata.is_enabled("delta.enableChangeDataFeed"),
            "checkConstraints" => metadata.configuration.keys().any(|key| key.starts_with("delta.constraints.")),
            "columnMapping" => maps_columns(metadata),
            "generatedColumns" => any_column_has("delta.generationExpression"),
            "icebergCompatV1" => metadata.is_enabled("delta.enableIcebergCompatV1"),
            "icebergCompatV2" => metadata.is_enabled("delta.enableIcebergCompatV2"),
            "identityColumns" => any_column_has("delta.identity."),
            "invariants" => any_column_has("delta.invariants"),
            _ => true,
        };
        if is_obstacle {
            return Err(unsupported(&feature, "write"));
        }
    }
    Ok(())
}
