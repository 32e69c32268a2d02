//! The table properties that a user can set with an option, and that this writer honours.

use std::collections::BTreeMap;

use merge_core::{Error, Result};

use super::encoding::{CODEC, CODEC_NAMES};

pub(crate) const APPEND_ONLY: &str = "delta.appendOnly";
pub(crate) const AUTO_COMPACT: &str = "delta.autoOptimize.autoCompact";
pub(crate) const CHANGE_FEED: &str = "delta.enableChangeDataFeed";
pub(crate) const CHECKPOINT_INTERVAL: &str = "delta.checkpointInterval";
pub(crate) const COLUMN_MAPPING: &str = "delta.columnMapping.mode";
pub(crate) const DELETION_VECTORS: &str = "delta.enableDeletionVectors";
pub(crate) const INDEXED_COLUMNS: &str = "delta.dataSkippingNumIndexedCols";

/// Properties to give every table that is written.
#[derive(Debug, Clone, Default)]
pub(crate) struct Properties(pub(crate) BTreeMap<&'static str, String>);

impl Properties {
    pub(crate) fn set(&mut self, name: &str, value: &str) -> Result<()> {
        let known = [
            APPEND_ONLY,
            AUTO_COMPACT,
            CHANGE_FEED,
            CHECKPOINT_INTERVAL,
            CODEC,
            COLUMN_MAPPING,
            DELETION_VECTORS,
            INDEXED_COLUMNS,
        ];
        let Some(property) = known.into_iter().find(|known| known.eq_ignore_ascii_case(name)) else {
            return Err(Error::unknown_name("Delta option", name, known));
        };
        let value = value.to_lowercase();
        let (is_valid, expected) = match property {
            CHECKPOINT_INTERVAL => (value.parse::<i32>().is_ok_and(|interval| interval > 0), "a number above 0"),
            CODEC => (CODEC_NAMES.contains(&value.as_str()), "snappy, zstd, gzip, lz4, lz4_raw or uncompressed"),
            COLUMN_MAPPING => (matches!(value.as_str(), "name" | "id"), "name or id"),
            INDEXED_COLUMNS => (value.parse::<i32>().is_ok_and(|count| count >= -1), "a number, or -1 for all"),
            _ => (value.parse::<bool>().is_ok(), "true or false"),
        };
        if !is_valid {
            return Err(Error::usage(format!("`{value}` is no value for {property}"), format!("give {expected}")));
        }
        self.0.insert(property, value);
        Ok(())
    }
}
