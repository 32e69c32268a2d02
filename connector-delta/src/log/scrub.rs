//! Takes the values of deleted rows out of a log: statistics, partition values and the conditions of old operations.
//!
//! Old commits are rewritten and not removed, since a slow writer could otherwise commit under one's number. They still
//! name a file for each that is gone, so a reader of an old version fails and does not miss rows. Everything here blocks.

use std::collections::HashSet;

use merge_core::Result;
use merge_lake::storage::{Listed, file_name};
use serde_json::Value;

use super::expiry::{list_log, version_of};
use super::restore::actions_of;
use super::version::Version;
use super::{checkpoint, retention};
use crate::format::{DeletionVector, actions, protocol};
use crate::storage::{commit_name, commit_number};

const OF_FILES: [&str; 3] = ["add", "remove", "cdc"];

/// Refuses a log that must keep its old checkpoints, or that can get no new one.
pub(crate) fn check(version: &Version) -> Result<()> {
    if version.protocol.has("checkpointProtection") {
        return Err(protocol::unsupported("checkpointProtection"));
    }
    retention::check_checkpoints(&version.snapshot, &version.metadata)
}

/// The names, without their folders, of all files that the log knows of.
pub(crate) fn logged_names(version: &Version, listed: &[Listed]) -> Result<HashSet<String>> {
    let mut names = HashSet::new();
    let mut add = |actions: Vec<Value>| {
        for file in actions.iter().flat_map(|action| OF_FILES.iter().filter_map(|kind| action.get(kind))) {
            let vector: Option<DeletionVector> = serde_json::from_value(file["deletionVector"].clone()).ok();
            let paths = actions::names(file["path"].as_str().unwrap_or_default(), vector.as_ref());
            names.extend(paths.map(|path| file_name(&path).to_owned()));
        }
    };
    add(version.removes()?);
    for number in listed.iter().filter_map(|file| commit_number(&file.name)) {
        add(actions_of(version.storage.as_ref(), number)?.unwrap_or_default());
    }
    Ok(names)
}

/// Leaves the log, up to this version, with nothing of the files that the version lacks.
pub(crate) fn scrub(version: &Version) -> Result<()> {
    let (storage, number) = (version.storage.as_ref(), version.number());
    let live: HashSet<&str> = version.files()?.iter().map(|file| file.path.as_str()).collect();
    let listed = list_log(storage)?;
    let own = checkpoint::write_without_removes(version)?;
    let is_summary = |file: &&Listed| {
        let is_old = version_of(&file.name).is_some_and(|own| own <= number) && commit_number(&file.name).is_none();
        is_old && file.name != own || file.name.contains("/_sidecars/")
    };
    storage.remove(&listed.iter().filter(is_summary).map(|file| file.name.clone()).collect::<Vec<_>>())?;
    for number in listed.iter().filter_map(|file| commit_number(&file.name)).filter(|own| *own < number) {
        let Some(before) = actions_of(storage, number)? else { continue };
        let after: Vec<Value> = before.iter().cloned().map(|action| scrubbed(action, &live)).collect();
        if after != before {
            let entry: String = after.iter().map(|action| format!("{action}\n")).collect();
            storage.replace(&commit_name(number), entry.into())?;
        }
    }
    Ok(())
}

fn scrubbed(mut action: Value, live: &HashSet<&str>) -> Value {
    if let Some(Value::Object(info)) = action.get_mut("commitInfo") {
        let is_ours = info.get("engineInfo").and_then(Value::as_str).is_some_and(|own| own.starts_with("mergesink/"));
        if let (Some(Value::Object(parameters)), false) = (info.get_mut("operationParameters"), is_ours) {
            parameters.retain(|name, _| !name.to_lowercase().contains("predicate") && name != "replaceWhere");
        }
    }
    for kind in OF_FILES {
        let Some(Value::Object(file)) = action.get_mut(kind) else { continue };
        let Some(path) = file.get("path").and_then(Value::as_str).filter(|path| !live.contains(path)) else { continue };
        let name = file_name(path).to_owned();
        file.insert("path".to_owned(), name.into());
        file.retain(|member, _| !["stats", "stats_parsed", "partitionValues_parsed"].contains(&member.as_str()));
        if let Some(Value::Object(values)) = file.get_mut("partitionValues") {
            values.values_mut().for_each(|value| *value = Value::Null);
        }
    }
    action
}
