//! The number by which a commit names its files of the record.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

const RECORD_FOLDER: &str = "_mergesink";

/// Names a head: the version that it was written for, and 32 random bits, since writers race for a version.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Pointer(pub i64);

impl Pointer {
    pub(super) fn new(version: u64) -> Self {
        Self((version << 32 | u64::from(Uuid::new_v4().as_fields().0)).cast_signed())
    }

    /// The pointer in the name of a head or a run.
    pub fn of_file(name: &str) -> Option<Self> {
        let (version, rest) = name.strip_prefix(RECORD_FOLDER)?.strip_prefix('/')?.split_once('-')?;
        Some(Self(
            version.parse::<i64>().ok()? << 32 | i64::from(u32::from_str_radix(rest.split('.').next()?, 16).ok()?),
        ))
    }

    /// The version that it was written for.
    pub fn version(self) -> u64 {
        self.0.cast_unsigned() >> 32
    }

    pub(super) fn file(self, extension: &str) -> String {
        format!("{RECORD_FOLDER}/{:020}-{:08x}.{extension}", self.version(), self.0 as u32)
    }

    /// The name of its head.
    pub fn head_file(self) -> String {
        self.file("head")
    }
}
