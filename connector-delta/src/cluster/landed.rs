//! Finds a MERGE's commit in the table's log, which knows the outcome even when the engine's answer was lost.

use merge_core::{Counts, Result};
use serde_json::Value;

use crate::error::log_error;
use crate::log::Log;
use crate::storage::commit_name;

pub(super) struct Landed {
    pub(super) counts: Counts,
    pub(super) batch_names: Vec<String>,
}

/// The commit after version `since` whose operation holds the `mark`.
pub(super) fn find(log: &Log, since: u64, mark: &str) -> Result<Option<Landed>> {
    for version in since + 1.. {
        let Some(entry) = log.storage.read_all(&commit_name(version))? else { break };
        let actions: Result<Vec<Value>, _> = serde_json::Deserializer::from_slice(&entry).into_iter().collect();
        let actions = actions.map_err(log_error)?;
        let mut infos = actions.iter().map(|action| &action["commitInfo"]);
        let Some(info) = infos.find(|info| info["operationParameters"].to_string().contains(mark)) else { continue };
        // Spark writes its numbers as text.
        let count = |name: &str| {
            let number = &info["operationMetrics"][format!("numTargetRows{name}")];
            number.as_u64().or_else(|| number.as_str()?.parse().ok()).unwrap_or_default()
        };
        return Ok(Some(Landed {
            counts: Counts::new(count("Inserted"), count("Updated"), count("Deleted")),
            batch_names: actions.iter().filter_map(|action| Some(action["txn"]["appId"].as_str()?.into())).collect(),
        }));
    }
    Ok(None)
}
