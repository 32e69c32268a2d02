//! Gives the files of a commit their row ids and commit versions, in a table that tracks rows.

use merge_core::Result;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::version::Version;
use crate::error::log_error;
use crate::format::{DataFile, Statistics};

const DOMAIN: &str = "delta.rowTracking";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Domain {
    row_id_high_water_mark: i64,
}

pub(crate) fn assigns_ids(base: &Version) -> bool {
    base.protocol.has("rowTracking") && !base.metadata.is_enabled("delta.rowTrackingSuspended")
}

/// For the commit that follows `base`. Returns the action that records the highest id, if there is a new one.
pub(crate) fn assign(base: &Version, files: &mut [DataFile]) -> Result<Option<Value>> {
    let before = base.domain::<Domain>(DOMAIN)?.map_or(-1, |domain| domain.row_id_high_water_mark);
    let mut highest = before;
    for file in files {
        file.constants.default_row_commit_version.get_or_insert(base.number().cast_signed() + 1);
        if file.constants.base_row_id.is_none() {
            let after = Statistics::of(file).num_records.and_then(|rows| highest.checked_add_unsigned(rows));
            file.constants.base_row_id = highest.checked_add(1);
            highest = after.ok_or_else(|| log_error("its row ids are used up"))?;
        }
    }
    let configuration = json!(Domain { row_id_high_water_mark: highest }).to_string();
    let action = json!({"domainMetadata": {"domain": DOMAIN, "configuration": configuration, "removed": false}});
    Ok((highest > before).then_some(action))
}
