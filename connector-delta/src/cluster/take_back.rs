//! Takes a MERGE back whose record has lost a race. Its rows were judged by what the table remembered before that, and
//! a redo would let them stand.

use std::collections::HashMap;
use std::sync::Arc;

use merge_core::Result;
use merge_lake::storage::UncommittedFiles;
use merge_lake::table::Races;
use serde_json::json;

use crate::format::DataFile;
use crate::log::{Commit, Definition, Log};

/// Undoes what this `version` did to the files. Returns false if its files have changed since, or
/// must not be removed.
pub(super) fn take_back(log: &Log, version: u64) -> Result<bool> {
    let (Some(before), Some(merged)) = (log.at(Some(version - 1))?, log.at(Some(version))?) else { return Ok(false) };
    let commit = Commit {
        operation: ("UPDATE", json!({})),
        added: only_in(before.files()?, merged.files()?),
        removed: only_in(merged.files()?, before.files()?),
        changes_data: true,
        ..Commit::default()
    };
    let (uncommitted, mut races) = (UncommittedFiles::new(Arc::clone(&log.storage)), Races::default());
    while let Some(latest) = log.latest()? {
        let (now, then) = (latest.files()?, merged.files()?);
        // A row that comes back could meet another writer's row of the same key. Rows that only go cannot.
        let has_changed = match commit.added.is_empty() {
            true => !only_in(&commit.removed, now).is_empty(),
            false => now.len() != then.len() || !only_in(now, then).is_empty(),
        };
        if has_changed || latest.metadata != merged.metadata || latest.metadata.is_enabled("delta.appendOnly") {
            break;
        }
        if commit.write(Some(&latest), &Definition::unchanged(&latest), &uncommitted)? {
            return Ok(true);
        }
        races.lost()?;
    }
    Ok(false)
}

/// The `files` that the `others` lack, or have with other hidden rows.
fn only_in(files: &[DataFile], others: &[DataFile]) -> Vec<DataFile> {
    let vectors: HashMap<_, _> = others.iter().map(|file| (&file.path, &file.deletion_vector)).collect();
    files.iter().filter(|file| vectors.get(&file.path) != Some(&&file.deletion_vector)).cloned().collect()
}
