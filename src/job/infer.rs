//! Finds the table that a write would create.

use std::sync::Arc;

use merge_core::{Error, Memory, Result, Sink};
use serde_json::{Value, json};

use super::definition::{Job, TableJob};
use crate::files::{Format, Meter, Progress};

impl TableJob {
    /// The table that this write would create, in the JSON form of a [`TableDef`](crate::TableDef).
    ///
    /// # Errors
    /// The input cannot be read, or has no columns.
    pub async fn infer(mut self, progress: Option<Arc<dyn Progress>>) -> Result<Value> {
        if self.read.format == Some(Format::Debezium) {
            let remedy = "see their table with `mergesink write --dry-run`";
            return Err(Error::usage("Debezium's events need a key to be read", remedy));
        }
        self.write = self.write.dry_run(true);
        let job = Job { meter: Meter(progress), ..Job::new("", vec![self]) };
        job.validate()?;
        let reports = job.write_once(&Sink::new(Memory::new())).await?;
        let types = reports.into_iter().flat_map(|(_, report)| report.new_types);
        let fields = types.map(|(name, spelt)| json!({"name": name, "type": spelt, "nullable": true, "metadata": {}}));
        Ok(json!({"type": "struct", "fields": fields.collect::<Value>()}))
    }
}
