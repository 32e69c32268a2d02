//! Runs a job: its connector's own work, and then its tables, once or as a stream. A trial run infers a table.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use merge_core::kit::blocking;
use merge_core::{Error, Memory, Result, Sink, TableReport, Write};
use serde_json::{Value, json};
use tokio::sync::watch;
use tracing::warn;

use super::definition::{Job, TableJob};
use super::feed::Feed;
use super::rejects::RejectFile;
use super::sources::{Origin, Purpose, drop_slot, replicate};
use super::stream::{Stop, run_stream};
use super::summary::{JobReport, TableOutcome};
use crate::connectors::{Answer, Connectors, Sources, with_expressions};
use crate::files::{Format, Meter, Progress};

/// A replication runs beside other work for months, so one large transaction must not take half of the machine.
const REPLICATION_MEMORY: usize = 2 << 30;

impl Job {
    /// Runs the job. A stream ends only with its input, or by its option `until_idle`.
    ///
    /// # Errors
    /// The options contradict each other, or those of any write.
    pub async fn run(&self, connectors: &Connectors) -> Result<JobReport> {
        self.run_until(connectors, std::future::pending()).await
    }

    /// The same, but once `stop` is ready, a stream commits what it has and ends.
    ///
    /// # Errors
    /// As for [`run`](Self::run).
    pub async fn run_until(&self, connectors: &Connectors, stop: impl Future<Output = ()>) -> Result<JobReport> {
        self.validate().map_err(|error| self.explain(error))?;
        if self.options.drop {
            let removed_slot = drop_slot(self, connectors).await?;
            if removed_slot.is_none() {
                warn!(
                    "the source has no slot for this destination; name another of its pg_replication_slots with --slot"
                );
            }
            return Ok(JobReport { loads: Vec::new(), tables: Vec::new(), removed_slot });
        }
        let mut loads = Vec::new();
        for load in &self.loads {
            let Answer { json, text } = load(self.to.clone(), self.destination_options.clone()).await?;
            self.meter.tell(|progress| progress.step_done(&text));
            loads.push(json);
        }
        let advise = connectors.find(&self.to)?.advise;
        let sink = connectors.open(&self.to, self.destination_options.clone()).await?;
        let (ask_to_stop, stopped) = watch::channel(false);
        let relay = async {
            stop.await;
            ask_to_stop.send_replace(true);
            std::future::pending().await
        };
        tokio::select! {
            biased;
            never = relay => never,
            tables = self.write(sink, connectors.sources, &stopped) => {
                let tables = tables.map_err(|error| self.explain(advise(error, &self.destination_options)))?;
                Ok(JobReport { loads, tables, removed_slot: None })
            }
        }
    }

    pub(crate) fn validate(&self) -> Result<()> {
        self.options.stream_settings()?;
        self.validate_replication()?;
        for table @ TableJob { write, read, .. } in &self.tables {
            if let Some(origin) = Origin::of(self, table)? {
                origin.validate().map_err(|error| error.in_table(&write.table))?;
                continue;
            }
            write.validate_all_but_key()?;
            read.validate().map_err(|error| error.in_table(&write.table))?;
            if read.limit.is_some() && self.options.is_stream() {
                return Err(Error::usage("a stream has no row limit", "leave --limit out"));
            }
            if read.omitted_is_null && self.options.is_stream() {
                let cause = "--omitted-is-null goes by the members of a whole batch, and a stream is cut anywhere";
                return Err(Error::usage(cause, "have the producer write null, or write without --stream"));
            }
            if read.limit.is_some() && write.delete_missing {
                return Err(Error::usage("a snapshot would delete the rows past the limit", "leave --limit out"));
            }
        }
        if self.options.rejects.is_some() && !self.writes().any(Write::sets_rows_aside) {
            return Err(Error::usage("--rejects needs rows to set aside", "give --on-error skip"));
        }
        // A second reading would be empty, and an overwrite would then empty its table.
        if Feed::all_of(self).iter().flat_map(|feed| feed.input).filter(|path| *path == Path::new("-")).count() > 1 {
            return Err(Error::usage("standard input is named twice", "save it to a file first"));
        }
        Ok(())
    }

    fn validate_replication(&self) -> Result<()> {
        let options = &self.options;
        if !options.replicate && (options.drop || options.slot.is_some()) {
            return Err(Error::usage("--slot and --drop are for a replication", "leave them out"));
        }
        let origins: Vec<Origin> = self.tables.iter().filter_map(|table| Origin::of(self, table).ok()?).collect();
        match options.copy_again.iter().find(|name| !origins.iter().any(|origin| origin.is_copied_by(name))) {
            Some(name) => Err(Error::usage(
                format!("--copy-again names `{name}`, which is no table that follows its source's changes"),
                "check the name; a cursor starts again with --truncate",
            )),
            None => Ok(()),
        }
    }

    async fn write(&self, mut sink: Sink, sources: Sources, stop: &Stop) -> Result<Vec<TableOutcome>> {
        if let Some(bytes) = self.memory_limit.or(self.options.replicate.then_some(REPLICATION_MEMORY)) {
            sink = sink.with_memory_limit(bytes);
        }
        let reject_file = self.reject_file().await?;
        if let Some(file) = reject_file.clone() {
            sink = sink.keeping_rejects(move |rejects| file.keep(rejects));
        }
        let reports = match self.options.stream_settings()? {
            Some(_) if self.options.replicate => {
                replicate(self, &sink, sources, stop).await?.into_iter().enumerate().collect()
            }
            Some(settings) => run_stream(self, &sink, settings, stop).await?.tables.into_iter().enumerate().collect(),
            None => self.write_once(&sink, sources).await?,
        };
        let reject_file = reject_file.filter(|file| file.is_used()).map(|file| file.path.display().to_string());
        let outcome = |(position, report): (usize, TableReport)| TableOutcome {
            write: self.tables[position].write.clone(),
            is_stream: self.options.is_stream(),
            blank_rows: self.tables[position].blank_rows.swap(0, Ordering::Relaxed),
            reject_file: if report.rejected > 0 { reject_file.clone() } else { None },
            report,
        };
        Ok(reports.into_iter().map(outcome).collect())
    }

    /// The file for the rows that are set aside, if any may be. A dry run writes one only if it is named.
    async fn reject_file(&self) -> Result<Option<Arc<RejectFile>>> {
        let (named, skipping) =
            (self.options.rejects.clone(), || self.writes().filter(|write| write.sets_rows_aside()));
        if named.is_none() && skipping().all(|write| write.dry_run) {
            return Ok(None);
        }
        let is_beside_table = named.is_none() && skipping().all(|write| write.rejects_table.is_some());
        let inputs: Vec<PathBuf> = self.tables.iter().flat_map(|table| table.input.clone()).collect();
        Ok(Some(
            blocking(move || RejectFile::new(named.as_ref().map(Path::new), is_beside_table, &inputs)).await?.into(),
        ))
    }

    /// Writes all tables in one write. Each report comes with its table's position.
    pub(crate) async fn write_once(&self, sink: &Sink, sources: Sources) -> Result<Vec<(usize, TableReport)>> {
        let mut inputs = Vec::new();
        for feed in Feed::all_of(self) {
            inputs.extend(feed.open(sink, sources, Purpose::Write).await?);
        }
        inputs.sort_by_key(|(position, ..)| *position);
        let (positions, writes): (Vec<usize>, _) =
            inputs.into_iter().map(|(position, write, input)| (position, (write, input))).unzip();
        Ok(positions.into_iter().zip(sink.write_all(writes).await?.tables).collect())
    }
}

impl TableJob {
    /// The table that this write would create, in the JSON form of a [`TableDef`](crate::TableDef).
    ///
    /// # Errors
    /// The input cannot be read, or has no columns.
    pub async fn infer(mut self, progress: Option<Arc<dyn Progress>>) -> Result<Value> {
        if self.read.format.is_some_and(Format::is_feed) {
            let remedy = "see their table with `mergesink write --dry-run`";
            return Err(Error::usage("a feed's events need a key to be read", remedy));
        }
        self.write = self.write.dry_run(true);
        let job = Job { meter: Meter(progress), ..Job::new("", vec![self]) };
        job.validate()?;
        let reports = job.write_once(&with_expressions(Sink::new(Memory::new())), Connectors::new().sources).await?;
        let types = reports.into_iter().flat_map(|(_, report)| report.new_types);
        let fields = types.map(|(name, spelt)| json!({"name": name, "type": spelt, "nullable": true, "metadata": {}}));
        Ok(json!({"type": "struct", "fields": fields.collect::<Value>()}))
    }
}
