//! Decides whether this writer can honour a table's protocol, and raises it for a feature that a user asks for.

use merge_core::{Error, Result};
use serde::{Deserialize, Serialize};

use super::actions::Metadata;
use super::properties::{APPEND_ONLY, CHANGE_FEED, COLUMN_MAPPING, DELETION_VECTORS};
use super::schema;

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

const OTHER_FORMATS: &str = "delta.universalFormat.enabledFormats";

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

    /// Adds the feature that a property needs, if that is switched on.
    pub(crate) fn raise_for(&mut self, property: &str, metadata: &Metadata) {
        match property {
            APPEND_ONLY if metadata.is_enabled(property) => self.add_feature("appendOnly"),
            CHANGE_FEED if metadata.is_enabled(property) => self.add_feature("changeDataFeed"),
            COLUMN_MAPPING => self.add_feature("columnMapping"),
            DELETION_VECTORS if metadata.is_enabled(property) => self.add_feature("deletionVectors"),
            _ => {}
        }
    }

    /// Keeps to the numbered versions where one has the feature, since more engines know those.
    pub(crate) fn add_feature(&mut self, feature: &str) {
        if feature == "columnMapping" {
            // Writer version 6 implies it, even where readers need not know it.
            self.min_reader_version = self.min_reader_version.max(2);
        }
        if self.has(feature) {
            return;
        }
        match LEGACY_FEATURES.iter().find(|(_, legacy)| *legacy == feature && self.writer_features.is_none()) {
            Some((version, _)) => self.min_writer_version = *version,
            None => {
                self.writer_features = Some([self.features(), vec![feature.to_owned()]].concat());
                self.min_writer_version = 7;
            }
        }
        match feature {
            "appendOnly" | "changeDataFeed" => {}
            "columnMapping" if self.min_reader_version < 3 => {}
            _ => {
                let implied = if self.has("columnMapping") { vec!["columnMapping".to_owned()] } else { Vec::new() };
                self.reader_features.get_or_insert(implied).push(feature.to_owned());
                self.min_reader_version = 3;
            }
        }
    }
}

pub(crate) fn unsupported(feature: &str) -> Error {
    Error::unsupported(
        format!("the table uses the Delta feature {feature}, which mergesink lacks"),
        "use a table without it, or an engine that has it, such as Spark",
    )
}

/// Refuses a table that any commit or vacuum of ours could damage. A feature that is listed and unused is no obstacle.
pub(crate) fn check_known(protocol: &Protocol, metadata: &Metadata) -> Result<()> {
    if protocol.min_writer_version > 7 {
        return Err(unsupported(&format!("set of writer version {}", protocol.min_writer_version)));
    }
    // Spark renews the other formats' metadata after each commit. Hudi's needs no feature in the protocol.
    if let Some(formats) = metadata.property(OTHER_FORMATS).filter(|formats| !formats.trim().is_empty()) {
        return Err(unsupported(&format!("UniForm ({OTHER_FORMATS} = {formats})")));
    }
    let has_property = |prefix: &str| metadata.configuration.keys().any(|key| key.starts_with(prefix));
    let is_obstacle = |feature: &String| match feature.strip_suffix("-preview").unwrap_or(feature) {
        "appendOnly" | "changeDataFeed" | "clustering" | "columnMapping" | "deletionVectors" | "domainMetadata" => {
            false
        }
        "identityColumns" | "inCommitTimestamp" | "rowTracking" | "timestampNtz" | "typeWidening" => false,
        "v2Checkpoint" | "vacuumProtocolCheck" => false,
        // It restricts only the cleaning up of old commits and checkpoints.
        "checkpointProtection" => false,
        // A column of such a type is refused when the schema is read.
        "variantShredding" | "variantType" => false,
        // See `check_defaults` and `Rules`.
        "allowColumnDefaults" | "checkConstraints" | "generatedColumns" | "invariants" => false,
        "collations" => schema::column_with(&metadata.schema_string, "__COLLATIONS").is_some(),
        "coordinatedCommits" => has_property("delta.coordinatedCommits.commitCoordinator"),
        "icebergCompatV1" => metadata.is_enabled("delta.enableIcebergCompatV1"),
        "icebergCompatV2" => metadata.is_enabled("delta.enableIcebergCompatV2"),
        "icebergCompatV3" => metadata.is_enabled("delta.enableIcebergCompatV3"),
        "materializePartitionColumns" => !metadata.partition_columns.is_empty(),
        _ => true,
    };
    protocol.features().into_iter().find(is_obstacle).map_or(Ok(()), |feature| Err(unsupported(&feature)))
}

/// Refuses a table whose columns have defaults, which this writer would leave NULL.
pub(crate) fn check_defaults(protocol: &Protocol, metadata: &Metadata) -> Result<()> {
    let column =
        protocol.has("allowColumnDefaults").then(|| schema::column_with(&metadata.schema_string, "CURRENT_DEFAULT"));
    column.flatten().map_or(Ok(()), |column| Err(unsupported("allowColumnDefaults").in_column(&column)))
}
