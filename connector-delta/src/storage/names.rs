//! The names of a table's own files and folders.

pub(crate) const LOG_FOLDER: &str = "_delta_log";

/// How the name of a folder starts that holds rows staged for a cluster.
pub(crate) const STAGE_PREFIX: &str = "_mergesink_stage_";

/// The last part of a path.
pub(crate) fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

pub(crate) fn commit_name(version: u64) -> String {
    format!("{LOG_FOLDER}/{version:020}.json")
}

/// The version of a commit's name.
pub(crate) fn commit_number(name: &str) -> Option<u64> {
    name.strip_prefix(LOG_FOLDER)?.strip_prefix('/')?.strip_suffix(".json")?.parse().ok()
}
