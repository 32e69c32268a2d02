//! Finds out whether another engine has restored or replaced a table, and so undone writes whose `txn` actions stay.

use crate::error::log_error;
use std::collections::{BTreeSet, HashSet};

use merge_core::Result;
use merge_lake::record::Pointer;
use merge_lake::storage::Storage;
use serde_json::Value;

use crate::storage::{POINTER_NAME, commit_name};

/// How far back a table without a record is searched. It may be of format 1, or have a long log of other writers'.
const COMMITS_WITHOUT_POINTER: u64 = 100;

/// Writes of ours whose rows are gone.
pub(super) struct Undone {
    /// The version that the table was taken back to. `None` if it was replaced.
    pub(super) back_to: Option<u64>,
    /// The `appId` of each `txn` action of those writes.
    pub(super) names: BTreeSet<String>,
}

/// The actions of a commit, unless the log has let go of it.
pub(crate) fn actions_of(storage: &dyn Storage, version: u64) -> Result<Option<Vec<Value>>> {
    let Some(entry) = storage.read_all(&commit_name(version))? else { return Ok(None) };
    serde_json::Deserializer::from_slice(&entry).into_iter().collect::<Result<_, _>>().map(Some).map_err(log_error)
}

fn info(actions: &[Value]) -> &Value {
    actions.iter().find_map(|action| action.get("commitInfo")).unwrap_or(&Value::Null)
}

fn txn_names(actions: &[Value]) -> impl Iterator<Item = &str> {
    actions.iter().filter_map(|action| action["txn"]["appId"].as_str())
}

/// What has been undone since our last commit, which wrote the `pointer` or put it back.
pub(super) fn undone(storage: &dyn Storage, pointer: Option<Pointer>, latest: u64) -> Result<Option<Undone>> {
    let since = pointer.map_or(latest.saturating_sub(COMMITS_WITHOUT_POINTER), Pointer::version);
    for version in (since + 1..=latest).rev() {
        let Some(actions) = actions_of(storage, version)? else { break };
        let operation = info(&actions)["operation"].as_str().unwrap_or_default();
        if txn_names(&actions).any(|name| name == POINTER_NAME) {
            break;
        } else if operation == "RESTORE" || operation.contains("REPLACE TABLE") {
            return before(storage, version, &actions, operation == "RESTORE");
        }
    }
    Ok(None)
}

/// Goes back from a commit that restores or replaces, and collects our `txn` actions on the way. A restore to a time
/// names no version. That is then the last one with the same files.
fn before(storage: &dyn Storage, version: u64, actions: &[Value], restores: bool) -> Result<Option<Undone>> {
    let named = &info(actions)["operationParameters"]["version"];
    let named = named.as_u64().or_else(|| named.as_str()?.parse().ok());
    let (mut names, mut differing) = (BTreeSet::from([POINTER_NAME.to_owned()]), HashSet::new());
    toggle_files(&mut differing, actions);
    for earlier in (0..version).rev() {
        if restores && named.map_or(differing.is_empty(), |named| named == earlier) {
            return Ok(Some(Undone { back_to: Some(earlier), names }));
        }
        let Some(actions) = actions_of(storage, earlier)? else { break };
        toggle_files(&mut differing, &actions);
        // A cluster's MERGE has our batch id, and a mark of ours in its condition.
        let info = info(&actions);
        if txn_names(&actions).any(|name| name == POINTER_NAME)
            || info["engineInfo"].as_str().is_some_and(|engine| engine.starts_with("mergesink/"))
            || info["operationParameters"].to_string().contains(MERGE_MARK)
        {
            names.extend(txn_names(&actions).map(str::to_owned));
        }
    }
    if restores {
        tracing::warn!(
            "the log no longer shows what the RESTORE of version {version} undid, so every batch still counts as applied"
        );
        return Ok(None);
    }
    Ok(Some(Undone { back_to: None, names }))
}

/// Adds each file that the actions add or remove to the set, or takes it out if it is there.
fn toggle_files(files: &mut HashSet<String>, actions: &[Value]) {
    for file in actions.iter().filter_map(|action| action.get("add").or(action.get("remove"))) {
        let vector = &file["deletionVector"];
        let id = format!("{} {} {}", file["path"], vector["pathOrInlineDv"], vector["offset"]);
        if !files.remove(&id) {
            files.insert(id);
        }
    }
}

/// How the mark starts by which a MERGE on a cluster is known as ours.
pub(crate) const MERGE_MARK: &str = "mergesink_";
