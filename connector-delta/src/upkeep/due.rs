//! Says which upkeep a table is due for.

use merge_core::Result;
use merge_lake::vacuum::{Vacuum, Vacuumed};

use super::vacuum;
use crate::log::Log;

pub(crate) fn upkeep_due(log: &Log) -> Result<Vec<String>> {
    let Some(latest) = log.latest()? else { return Ok(Vec::new()) };
    let mut due = merge_lake::compact::due(latest.as_ref())?;
    let mut how = Vacuum::default();
    how.dry_run = true;
    let vacuumed = vacuum::vacuum(log, &how)?;
    if let Some(Vacuumed { files, bytes, .. }) = vacuumed.filter(|vacuumed| !vacuumed.files.is_empty()) {
        due.push(format!("`mergesink compact --vacuum` would delete {} files of {bytes} bytes", files.len()));
    }
    Ok(due)
}
