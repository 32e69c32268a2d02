//! What a vacuum is asked, and what it answers.

use std::collections::BTreeMap;
use std::time::Duration;

use merge_core::{Error, Result};
use serde::Serialize;

/// How to vacuum a table.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Vacuum {
    /// How long files are kept after they left the table. By default the table's own time.
    pub retention: Option<Duration>,
    /// Allows a time shorter than the default. Readers that have run for longer may then lose files, and such writes start again.
    pub force: bool,
    /// Only lists the files.
    pub dry_run: bool,
}

/// What a vacuum removed, or would remove.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Vacuumed {
    /// Their paths below the table, in order.
    pub files: Vec<String>,
    /// Their size.
    pub bytes: u64,
    /// The retention time that applied.
    pub retention_seconds: u64,
    /// The snapshots of an Iceberg table that have expired.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expired_snapshots: Option<u64>,
}

impl Vacuum {
    /// Refuses a time that is shorter than the one for which a table keeps `what`, unless that is forced.
    #[doc(hidden)]
    pub fn check(&self, own_retention: Duration, what: &str) -> Result<()> {
        if self.force || self.dry_run || self.retention.is_none_or(|retention| retention >= own_retention) {
            return Ok(());
        }
        Err(Error::usage(
            format!(
                "the table keeps {what} for {} hours, and readers may count on that",
                own_retention.as_secs() / 3600
            ),
            "if none has run for longer than the shorter time, add --force",
        ))
    }
}

impl Vacuumed {
    /// The answer for these `files` with their sizes.
    #[doc(hidden)]
    pub fn new(files: BTreeMap<String, u64>, retention: Duration) -> Self {
        let bytes = files.values().sum();
        Self {
            files: files.into_keys().collect(),
            bytes,
            retention_seconds: retention.as_secs(),
            expired_snapshots: None,
        }
    }
}
