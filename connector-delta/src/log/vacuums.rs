//! Keeps a vacuum and a running write apart.
//!
//! To a vacuum, the files that a write has not committed yet are strays. So it commits before it deletes any, and
//! such a write learns of it when it tries to commit.

use std::time::{Duration, SystemTime};

use merge_core::Result;
use merge_lake::table::conflict;
use serde_json::{Value, json};

use super::restore::actions_of;
use super::retention::CLOCK_MARGIN;
use super::version::Version;

const START: &str = "VACUUM START";

/// The operation of a vacuum's commit, as Spark and delta-rs log it too.
pub(crate) fn operation(retention: Duration, of_table: Duration) -> (&'static str, Value) {
    let [specified, default] = [retention, of_table].map(|time| time.as_millis().to_string());
    (START, json!({"specifiedRetentionMillis": specified, "defaultRetentionMillis": default}))
}

pub(super) fn is_start(operation: &str) -> bool {
    operation == START
}

/// Fails with a conflict if a vacuum after `base` may delete files that were made since a write `began`.
pub(crate) fn check_none_between(base: &Version, latest: &Version, began: SystemTime) -> Result<()> {
    let age = began.elapsed().unwrap_or_default() + CLOCK_MARGIN;
    let is_short_vacuum = |action: &Value| {
        let parameters = &action["commitInfo"]["operationParameters"];
        let millis = |name: &str| parameters[name].as_u64().or_else(|| parameters[name].as_str()?.parse().ok());
        let retention = millis("specifiedRetentionMillis").or_else(|| millis("defaultRetentionMillis"));
        action["commitInfo"]["operation"] == START && Duration::from_millis(retention.unwrap_or_default()) < age
    };
    for version in base.number() + 1..=latest.number() {
        if actions_of(latest.storage.as_ref(), version)?.is_none_or(|actions| actions.iter().any(is_short_vacuum)) {
            return Err(conflict("vacuumed the table"));
        }
    }
    Ok(())
}
