//! The table properties that this writer heeds.

use merge_core::{Error, Result};
use merge_lake::files::codec_named;
use parquet::basic::Compression;

use super::metadata::Metadata;

pub(crate) const MERGE_MODE: &str = "write.merge.mode";
pub(crate) const CODEC: &str = "write.parquet.compression-codec";
pub(crate) const DATA_PATH: &str = "write.data.path";
pub(crate) const METADATA_PATH: &str = "write.metadata.path";
pub(crate) const METRICS: &str = "write.metadata.metrics.default";
pub(crate) const DELETES_OLD_METADATA: &str = "write.metadata.delete-after-commit.enabled";
pub(crate) const OLD_METADATA_FILES: &str = "write.metadata.previous-versions-max";
pub(crate) const MERGES_MANIFESTS: &str = "commit.manifest-merge.enabled";
pub(crate) const MANIFESTS_TO_MERGE: &str = "commit.manifest.min-count-to-merge";
pub(crate) const SNAPSHOT_AGE: &str = "history.expire.max-snapshot-age-ms";
pub(crate) const SNAPSHOTS_TO_KEEP: &str = "history.expire.min-snapshots-to-keep";
pub(crate) const REFERENCE_AGE: &str = "history.expire.max-ref-age-ms";
pub(crate) const COLLECTS_GARBAGE: &str = "gc.enabled";
pub(crate) const AUTO_COMPACT: &str = "mergesink.auto-compact";

const MODES: &[&str] = &["copy-on-write", "merge-on-read"];
const BOOLEANS: &[&str] = &["true", "false"];
const NUMBERS: &[&str] = &[];

/// Those that an option sets, each with its values.
pub(crate) const SETTABLE: [(&str, &[&str]); 11] = [
    (MERGE_MODE, MODES),
    ("write.update.mode", MODES),
    ("write.delete.mode", MODES),
    (CODEC, &["zstd", "snappy", "gzip", "uncompressed"]),
    (DELETES_OLD_METADATA, BOOLEANS),
    (OLD_METADATA_FILES, NUMBERS),
    (MERGES_MANIFESTS, BOOLEANS),
    (MANIFESTS_TO_MERGE, NUMBERS),
    (SNAPSHOT_AGE, NUMBERS),
    (SNAPSHOTS_TO_KEEP, NUMBERS),
    (AUTO_COMPACT, BOOLEANS),
];

/// The property with the longest text that a column was declared to take. Iceberg has no such limit, so only we keep to it.
pub(crate) fn length_property(field_id: i32) -> String {
    format!("mergesink.max-length.{field_id}")
}

/// The parts of a property such as `write.metadata.metrics.column.NAME` before and after the `column`'s name, if it is
/// about that column or one of its members.
pub(crate) fn around_column<'a>(property: &'a str, column: &str) -> Option<(&'a str, &'a str)> {
    const MARK: &str = ".column.";
    let (before, path) =
        property.split_at(property.find(MARK).filter(|_| property.starts_with("write."))? + MARK.len());
    path.strip_prefix(column).filter(|rest| rest.is_empty() || rest.starts_with('.')).map(|after| (before, after))
}

/// Checks the value of one of the [`SETTABLE`].
pub(crate) fn check(name: &str, value: &str) -> Result<()> {
    let remedy = match SETTABLE.iter().find(|(known, _)| *known == name) {
        Some((_, [])) if !value.parse::<i64>().is_ok_and(|number| number > 0) => "give a number from 1".to_owned(),
        Some((_, values @ [_, ..])) if !values.contains(&value) => format!("give one of {}", values.join(", ")),
        _ => return Ok(()),
    };
    Err(Error::usage(format!("`{value}` is no value for {name}"), remedy))
}

impl Metadata {
    pub(crate) fn number(&self, name: &str) -> Option<i64> {
        self.property(name)?.trim().parse().ok()
    }

    pub(crate) fn is(&self, name: &str, value: &str) -> bool {
        self.property(name).is_some_and(|own| own.eq_ignore_ascii_case(value))
    }

    /// Zstandard is what Java and pyiceberg give a new table.
    pub(crate) fn codec(&self) -> Compression {
        let named = self.property(CODEC).and_then(codec_named).filter(|codec| *codec != Compression::LZ4);
        named.unwrap_or(Compression::ZSTD(Default::default()))
    }

    /// The location of new data files, ending in a slash.
    pub(crate) fn data_folder(&self) -> String {
        self.folder(DATA_PATH, "data")
    }

    /// The same for manifests and metadata.
    pub(crate) fn metadata_folder(&self) -> String {
        self.folder(METADATA_PATH, "metadata")
    }

    fn folder(&self, property: &str, usual: &str) -> String {
        match self.property(property) {
            Some(path) => format!("{}/", path.trim_end_matches('/')),
            None => format!("{}/{usual}/", self.location.trim_end_matches('/')),
        }
    }
}
