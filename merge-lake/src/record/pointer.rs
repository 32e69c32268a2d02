//! The number by which a commit names its files of the record, and the names of those.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// Names a head: the version that it was written for, and 32 random bits, since writers race for a version.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Pointer(pub i64);

impl Pointer {
    pub(super) fn new(version: u64) -> Self {
        Self((version << 32 | u64::from(Uuid::new_v4().as_fields().0)).cast_signed())
    }

    /// The version that it was written for.
    pub fn version(self) -> u64 {
        self.0.cast_unsigned() >> 32
    }
}

/// Where a format keeps the files of a record.
#[derive(Debug, Clone, Copy, Default)]
pub struct RecordFolder {
    /// Its path below the table.
    pub path: &'static str,
    /// Whether every file is Parquet, and is named so. Some stores take no other kind among a table's files.
    pub is_all_parquet: bool,
}

impl RecordFolder {
    /// The pointer in the name of a head or a run.
    pub fn pointer_of(self, name: &str) -> Option<Pointer> {
        let (version, rest) = name.strip_prefix(self.path)?.strip_prefix('/')?.split_once('-')?;
        let random = u32::from_str_radix(rest.split('.').next()?, 16).ok()?;
        Some(Pointer(version.parse::<i64>().ok()? << 32 | i64::from(random)))
    }

    pub(super) fn file(self, pointer: Pointer, kind: &str) -> String {
        let extension = if self.is_all_parquet { ".parquet" } else { "" };
        format!("{}/{:020}-{:08x}.{kind}{extension}", self.path, pointer.version(), pointer.0 as u32)
    }

    /// The name of a head.
    pub fn head_file(self, pointer: Pointer) -> String {
        self.file(pointer, "head")
    }
}
