//! Runs one table's statements, and finds out why one failed, or whether a MERGE has landed.

use arrow::array::RecordBatch;
use merge_core::{Counts, Error, ErrorKind, Result};
use merge_lake::table::conflict;

use super::client::{Session, Wanted};
use super::sql::{self, GUARD_FAILED};
use super::stage::Stage;
use crate::log::{Log, actions_of};

/// How Delta on Spark and Sail say that they lost a race. Sail can also trip over a commit made while it lists the log.
const LOST_RACE: [&str; 6] = [
    "DELTA_CONCURRENT_",
    "DELTA_METADATA_CHANGED",
    "DELTA_PROTOCOL_CHANGED",
    "Failed to commit transaction: 0",
    "Missing commit file",
    "not active in Delta snapshot",
];

pub(super) struct Runner {
    pub(super) session: Session,
    pub(super) wanted: Wanted,
    /// The table's folder or URL.
    pub(super) location: String,
}

impl Runner {
    pub(super) fn target(&self) -> String {
        sql::at_path("delta", &self.location)
    }

    pub(super) fn run(&self, sql: String, stage: Option<&Stage>) -> Result<Vec<RecordBatch>> {
        self.session.run(sql, &self.wanted).map_err(|error| self.explain(error, stage))
    }

    fn explain(&self, error: Error, stage: Option<&Stage>) -> Error {
        let said = error.to_string();
        let cannot_read = |column: &str, relation: String| {
            let tried = self.session.run(format!("SELECT {column} FROM {relation} LIMIT 0"), &self.wanted);
            tried.err().filter(|error| error.kind() == ErrorKind::Destination)
        };
        if error.kind() != ErrorKind::Destination || error.remedy().is_some() {
            error
        } else if said.contains(&GUARD_FAILED.concat()) {
            conflict("changed rows that the write had read")
        } else if LOST_RACE.iter().any(|words| said.contains(words)) {
            conflict(&format!("committed while the cluster was at work ({error})"))
        } else if let Some(why) = stage.and_then(|stage| cannot_read("shape", stage.relation())) {
            Error::destination(
                format!("the cluster cannot read the stage in {}: {why}", self.location),
                "give --to a folder or URL that the cluster reaches by the same name, with its own credentials",
            )
        } else if let Some(why) = cannot_read("*", self.target()) {
            Error::destination(
                format!("the cluster cannot open the Delta table: {why}"),
                "Spark needs the package delta-spark with its extension and catalog",
            )
        } else {
            error.with_remedy("if the engine lacks a feature of the table, write without the option `engine`")
        }
    }
}

pub(super) struct Landed {
    pub(super) version: u64,
    pub(super) counts: Counts,
    pub(super) batch_names: Vec<String>,
}

/// The commit after version `since` whose operation holds the `mark`.
pub(super) fn find_landed(log: &Log, since: u64, mark: &str) -> Result<Option<Landed>> {
    for version in since + 1.. {
        let Some(actions) = actions_of(log.storage.as_ref(), version)? else { break };
        let mut infos = actions.iter().map(|action| &action["commitInfo"]);
        let Some(info) = infos.find(|info| info["operationParameters"].to_string().contains(mark)) else { continue };
        // Spark writes its numbers as text.
        let count = |name: &str| {
            let number = &info["operationMetrics"][format!("numTargetRows{name}")];
            number.as_u64().or_else(|| number.as_str()?.parse().ok()).unwrap_or_default()
        };
        return Ok(Some(Landed {
            version,
            counts: Counts::new(count("Inserted"), count("Updated"), count("Deleted")),
            batch_names: actions.iter().filter_map(|action| Some(action["txn"]["appId"].as_str()?.into())).collect(),
        }));
    }
    Ok(None)
}
