//! Runs one table's statements, and finds out why one failed.

use arrow::array::RecordBatch;
use merge_core::{Error, ErrorKind, Result};

use super::client::{Session, Wanted};
use super::sql::{self, GUARD_FAILED};
use super::stage::Stage;
use crate::error::conflict;

/// How Delta on Spark and Sail say that they lost a race. Sail can also trip over a commit made while it lists the log.
const LOST_RACE: [&str; 5] = [
    "DELTA_CONCURRENT_",
    "DELTA_METADATA_CHANGED",
    "DELTA_PROTOCOL_CHANGED",
    "Failed to commit transaction: 0",
    "Missing commit file",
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
            Error::new(ErrorKind::Destination, format!("the cluster cannot read the stage in {}: {why}", self.location))
                .with_remedy(
                    "give --to a folder or URL that the cluster reaches by the same name, with its own credentials",
                )
        } else if let Some(why) = cannot_read("*", self.target()) {
            Error::new(ErrorKind::Destination, format!("the cluster cannot open the Delta table: {why}"))
                .with_remedy("Spark needs the package delta-spark with its extension and catalog")
        } else {
            error.with_remedy("if the engine lacks a feature of the table, write without the option `engine`")
        }
    }
}
