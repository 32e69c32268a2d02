//! Finds commits that a broken copy has emptied or cut short. Everything here blocks.
//!
//! The kernel takes such a commit for one that changed little or nothing. Its rows would be missing from reads and
//! from the next checkpoint, and a vacuum would delete their files.

use delta_kernel::Snapshot;
use merge_core::{Error, Result};
use merge_lake::storage::{Listed, Storage};
use serde_json::Value;

use crate::storage::{commit_name, commit_number};

/// The check of every read and write. It costs no request, since the kernel has listed the sizes.
pub(crate) fn check_sizes(snapshot: &Snapshot) -> Result<()> {
    let mut commits = snapshot.log_segment().listed.ascending_commit_files.iter();
    commits.find(|commit| commit.location.size == 0).map_or(Ok(()), |empty| Err(damaged(empty.version, "is empty")))
}

/// The check before a vacuum. A checkpoint may have been made from a damaged commit, so the earlier ones count too.
pub(crate) fn check_commits(storage: &dyn Storage, listed: &[Listed]) -> Result<()> {
    for (number, file) in listed.iter().filter_map(|file| Some((commit_number(&file.name)?, file))) {
        // A commit may have expired since the listing.
        if storage.read_all(&file.name)?.is_some_and(|entry| !is_whole(&entry)) {
            return Err(damaged(number, if file.size == 0 { "is empty" } else { "is cut off" }));
        }
    }
    Ok(())
}

/// A cut between two lines shows only in our own commits, which start by counting their files.
fn is_whole(entry: &[u8]) -> bool {
    let actions: Result<Vec<Value>, _> = serde_json::Deserializer::from_slice(entry).into_iter().collect();
    let Ok([first, rest @ ..]) = actions.as_deref() else { return false };
    let info = &first["commitInfo"];
    if !info["engineInfo"].as_str().is_some_and(|engine| engine.starts_with("mergesink/")) {
        return true;
    }
    let promised = info["operationMetrics"]["numTargetFilesAdded"].as_str().and_then(|count| count.parse().ok());
    promised <= Some(rest.iter().filter(|action| action.get("add").is_some()).count())
}

fn damaged(version: u64, how: &str) -> Error {
    Error::destination(
        format!("the table's log is damaged: {} {how}", commit_name(version)),
        r#"restore that file from a copy; or, to give up that commit's changes for good, replace its text with {"commitInfo":{}}"#,
    )
}
