//! Says which upkeep a table is due for.

use merge_core::Result;

use super::compact::{self, Compaction};
use super::vacuum::{self, Vacuum, Vacuumed};
use crate::format::Statistics;
use crate::log::Log;

/// A compaction is due once it would save so many files, or take out this share of the rows.
const SPARE_FILES: u64 = 100;
const HIDDEN_PERCENT: u64 = 20;

pub(crate) fn upkeep_due(log: &Log) -> Result<Vec<String>> {
    let Some(latest) = log.latest()? else { return Ok(Vec::new()) };
    let rows: u64 = latest.files()?.iter().filter_map(|file| Statistics::of(file).num_records).sum();
    let Compaction { removed_files, added_files, hidden_rows, .. } = compact::compact(log, latest, true)?;
    let mut due = Vec::new();
    if removed_files.saturating_sub(added_files) >= SPARE_FILES {
        due.push(format!("`mergesink compact` would join {removed_files} files into {added_files}"));
    }
    if hidden_rows > 0 && hidden_rows * 100 >= rows * HIDDEN_PERCENT {
        due.push(format!("`mergesink compact` would take out {hidden_rows} hidden rows"));
    }
    let vacuumed = vacuum::vacuum(log, &Vacuum { dry_run: true, ..Vacuum::default() })?;
    if let Some(Vacuumed { files, bytes, .. }) = vacuumed.filter(|vacuumed| !vacuumed.files.is_empty()) {
        due.push(format!("`mergesink compact --vacuum` would delete {} files of {bytes} bytes", files.len()));
    }
    Ok(due)
}
