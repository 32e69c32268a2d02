//! What the command is to write, whether flags or a job file said so.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressState, ProgressStyle};
use merge_core::{Error, ErrorKind, OnError, Result, Sink, TableDef, TableReport, Write};
use serde_json::json;
use tokio::task::spawn_blocking;

use super::feed::Feed;
use super::rejects::RejectFile;
use super::stream::{self, Stop};
use crate::Options;
use crate::files::{self, Format, ReadOptions};

#[derive(Default)]
pub(super) struct Job {
    pub(super) to: String,
    pub(super) options: Options,
    pub(super) tables: Vec<TableJob>,
    pub(super) stream: Option<stream::Settings>,
    pub(super) skips_other_sources: bool,
    pub(super) rejects: Option<PathBuf>,
    /// They run before the tables are written.
    #[cfg(feature = "kinetica")]
    pub(super) loads: Vec<super::kinetica::Task>,
}

pub(super) struct TableJob {
    pub(super) write: Write,
    pub(super) input: Vec<PathBuf>,
    pub(super) read: ReadOptions,
    /// Of Debezium's events, the source table that this one takes.
    pub(super) source: Option<String>,
    /// Counted as the input is read.
    pub(super) blank_rows: Arc<AtomicU64>,
}

/// What a job did to one of its tables.
#[derive(serde::Serialize)]
pub(super) struct Outcome<'a> {
    #[serde(skip)]
    pub(super) write: &'a Write,
    #[serde(flatten)]
    pub(super) report: TableReport,
    pub(super) blank_rows: u64,
    pub(super) reject_file: Option<String>,
}

impl Job {
    pub(super) fn validate(&self) -> Result<()> {
        for TableJob { write, read, source, .. } in &self.tables {
            write.validate()?;
            read.validate().map_err(|error| error.in_table(write.table()))?;
            if source.is_some() && read.format != Some(Format::Debezium) {
                return Err(Error::usage("only Debezium's events have a source", "give --format debezium")
                    .in_table(write.table()));
            }
            if read.limit.is_some() && self.stream.is_some() {
                return Err(Error::usage("a stream has no row limit", "leave --limit out"));
            }
            if read.limit.is_some() && WriteOptions::of(write).delete_missing {
                return Err(Error::usage("a snapshot would delete the rows past the limit", "leave --limit out"));
            }
        }
        if self.rejects.is_some() && self.skipping().next().is_none() {
            return Err(Error::usage("--rejects needs rows to set aside", "give --on-error skip"));
        }
        // A second reading would be empty, and an overwrite would then empty its table.
        if Feed::all_of(self).iter().flat_map(|feed| feed.input).filter(|path| *path == Path::new("-")).count() > 1 {
            return Err(Error::usage("standard input is named twice", "save it to a file first"));
        }
        Ok(())
    }

    pub(super) async fn run(&self, mut sink: Sink, shows_progress: bool, stop: &Stop) -> Result<Vec<Outcome<'_>>> {
        let mut reject_file = None;
        // A dry run writes one only if it is named.
        if self.rejects.is_some() || self.skipping().any(|write| !write.dry_run) {
            let named = self.rejects.clone();
            let is_beside_table = named.is_none() && self.skipping().all(|write| write.rejects_table.is_some());
            let inputs: Vec<PathBuf> = self.tables.iter().flat_map(|table| table.input.clone()).collect();
            let file = spawn_blocking(move || RejectFile::new(named.as_deref(), is_beside_table, &inputs)).await??;
            let file = Arc::clone(reject_file.insert(Arc::new(file)));
            sink = sink.keeping_rejects(move |rejects| file.keep(rejects));
        }
        let reports = match self.stream {
            Some(settings) => stream::run(self, &sink, settings, stop).await?.tables.into_iter().enumerate().collect(),
            None => {
                let progress = if shows_progress { progress_bar() } else { ProgressBar::hidden() };
                let reports = self.write_once(&sink, &progress).await;
                progress.finish_and_clear();
                reports?
            }
        };
        let reject_file = reject_file.filter(|file| file.is_used()).map(|file| file.path.display().to_string());
        let outcome = |(position, report): (usize, TableReport)| Outcome {
            write: &self.tables[position].write,
            blank_rows: self.tables[position].blank_rows.load(Ordering::Relaxed),
            reject_file: reject_file.clone().filter(|_| report.rejected > 0),
            report,
        };
        Ok(reports.into_iter().map(outcome).collect())
    }

    /// Each report comes with its table's position.
    async fn write_once(&self, sink: &Sink, progress: &ProgressBar) -> Result<Vec<(usize, TableReport)>> {
        let mut inputs = Vec::new();
        for feed in Feed::all_of(self) {
            inputs.extend(feed.open(sink, progress).await?);
        }
        inputs.sort_by_key(|(position, _)| *position);
        let (positions, writes): (Vec<usize>, _) = inputs
            .into_iter()
            .map(|(position, input)| (position, (self.tables[position].write.clone(), input)))
            .unzip();
        Ok(positions.into_iter().zip(sink.write_all(writes).await?.tables).collect())
    }

    /// The writes that set bad rows aside.
    fn skipping(&self) -> impl Iterator<Item = WriteOptions> {
        self.tables.iter().map(|table| WriteOptions::of(&table.write)).filter(WriteOptions::sets_rows_aside)
    }
}

/// The options of a write that the command acts on too. A `Write` has only setters under these names.
#[derive(serde::Deserialize, Default)]
pub(super) struct WriteOptions {
    pub(super) key: Vec<String>,
    pub(super) sequence: Vec<String>,
    pub(super) batch_id: Option<String>,
    pub(super) upsert: bool,
    pub(super) rejects_table: Option<String>,
    delete_missing: bool,
    dry_run: bool,
    on_error: OnError,
}

impl WriteOptions {
    pub(super) fn of(write: &Write) -> Self {
        serde_json::from_value(json!(write)).unwrap_or_default()
    }

    pub(super) fn sets_rows_aside(&self) -> bool {
        self.on_error != OnError::Abort
    }
}

/// Draws on standard error, and only if that is a terminal.
fn progress_bar() -> ProgressBar {
    let step = |state: &ProgressState, text: &mut dyn std::fmt::Write| {
        let _ = text.write_str(if state.len() > Some(0) && state.fraction() > 0.999 { "writing" } else { "reading" });
    };
    let style = ProgressStyle::with_template("{spinner} {step} {wide_bar} {bytes}/{total_bytes} {elapsed}");
    let bar =
        ProgressBar::new(0).with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()).with_key("step", step));
    if !bar.is_hidden() {
        bar.enable_steady_tick(Duration::from_millis(100));
    }
    bar.with_finish(ProgressFinish::AndClear)
}

pub(super) fn write_from_json(options: serde_json::Value) -> Result<Write> {
    serde_json::from_value(options).map_err(|error| Error::new(ErrorKind::Usage, error.to_string()))
}

pub(super) fn read_table_def(path: &Path) -> Result<TableDef> {
    files::read_text(path)?.parse()
}
