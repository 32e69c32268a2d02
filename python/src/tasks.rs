//! The requests that the package makes, and the library's work for each.

use std::path::PathBuf;
use std::sync::Arc;

use merge_core::kit::{Declared, Entry, Reach, redact};
use mergesink::files::{Progress, ReadOptions, Rows};
use mergesink::job::{Job, JobOptions, JobReport, Overrides, slot_status};
use mergesink::{Alteration, Connectors, Error, ErrorKind, Options, Result, Sink, Upkeep, Write};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::wording::in_python;

/// A table of a destination.
#[derive(Clone, Deserialize)]
pub(crate) struct Place {
    pub(crate) to: String,
    pub(crate) table: String,
    pub(crate) options: Options,
}

impl Place {
    pub(crate) async fn open(&self) -> Result<Sink> {
        Connectors::new().open(&self.to, self.options.clone()).await
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Request {
    Write(JobRequest),
    Verify(JobRequest),
    Erase(JobRequest),
    Infer(JobRequest),
    History { place: Place, limit: Option<usize> },
    Status { place: Place, source: Option<String> },
    Undo { place: Place, batch_id: String, batch_number: Option<u64>, dry_run: bool },
    Alter { place: Place, alteration: Alteration },
    Compact { place: Place, upkeep: Upkeep },
}

/// A job file, or else the entries of a job's tables with the options that hold for all.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct JobRequest {
    file: Option<PathBuf>,
    /// For a replication, its source's URL and tables.
    replication: Option<(String, Vec<String>)>,
    tables: Vec<Entry>,
    shared: Entry,
    overrides: Overrides,
    memory_limit: Option<String>,
}

/// What a task gets from its call, and what it tells that of itself.
pub(crate) struct Context {
    pub(crate) rows: Vec<Option<Rows>>,
    pub(crate) progress: Arc<dyn Progress>,
    /// Told once the task is known to be a stream.
    pub(crate) on_stream: Box<dyn Fn() + Send>,
    /// Whether a repeat can apply no row twice.
    pub(crate) is_repeatable: bool,
    /// Whether it may fail after it has committed something.
    pub(crate) commits_midway: bool,
}

pub(crate) fn parse<T: serde::de::DeserializeOwned>(request: &str) -> Result<T> {
    serde_json::from_str(request).map_err(|error| {
        let cause = error.to_string();
        let cause = cause.rsplit_once(" at line ").map_or(cause.as_str(), |(cause, _)| cause);
        Error::usage(format!("an argument does not have its type ({cause})"), "correct it")
    })
}

impl Request {
    /// Does the task. Once `stop` is ready, a stream commits what it has and ends.
    pub(crate) async fn run(self, context: &mut Context, stop: impl Future<Output = ()>) -> Result<Value> {
        let connectors = &Connectors::new();
        Ok(match self {
            Self::Write(request) => {
                let job = request.into_job(context, connectors)?;
                let is_stream = job.options.is_stream();
                let has_id = |write: &Write| write.batch_id.is_some() && !write.reapply;
                let is_watched =
                    |input: &[PathBuf]| is_stream && input.iter().any(|path| path.is_dir() || path.is_file());
                let has_position = |read: &ReadOptions| job.options.replicate || read.cursor.is_some() || read.changes;
                context.is_repeatable = job
                    .tables
                    .iter()
                    .all(|table| has_id(&table.write) || is_watched(&table.input) || has_position(&table.read));
                context.commits_midway = is_stream;
                if is_stream {
                    mergesink::cli::return_freed_memory_soon();
                    (context.on_stream)();
                }
                describe(&job.run_until(connectors, stop).await?)
            }
            Self::Verify(request) => json!(request.into_job(context, connectors)?.verify(connectors).await?),
            Self::Erase(request) => json!(request.into_job(context, connectors)?.erase(connectors).await?),
            Self::Infer(request) => {
                let table = request.into_job(context, connectors)?.tables.pop();
                let table = table.ok_or_else(|| Error::new(ErrorKind::Internal, "the request has no table"))?;
                table.infer(Some(Arc::clone(&context.progress))).await?
            }
            Self::History { place, limit } => {
                json!(place.open().await?.history(&place.table, limit.unwrap_or(usize::MAX)).await?)
            }
            Self::Status { place, source } => {
                let mut status = json!(place.open().await?.status(&place.table).await?);
                if let Some(from) = source {
                    status["replication"] =
                        slot_status(&from, (&place.to, place.options), &place.table, connectors).await?;
                }
                status
            }
            Self::Undo { place, batch_id, batch_number, dry_run } => {
                json!({"tables": place.open().await?.undo(&place.table, &batch_id, batch_number, dry_run).await?.tables})
            }
            Self::Alter { place, alteration } => json!(place.open().await?.alter(&place.table, &alteration).await?),
            Self::Compact { place, upkeep } => {
                mergesink::compact(&place.to, &place.table, place.options, &upkeep, connectors).await?.json
            }
        })
    }
}

impl JobRequest {
    fn into_job(self, context: &mut Context, connectors: &Connectors) -> Result<Job> {
        let Self { file, replication, mut tables, mut shared, overrides, memory_limit } = self;
        let of_runs = || Write::OPTIONS.iter().chain(JobOptions::OPTIONS).filter(|option| option.reach == Reach::Run);
        if let Some(name) = overrides.flags.keys().find(|name| of_runs().all(|option| option.name != *name)) {
            return Err(Error::unknown_name("option of a run", name, of_runs().map(|option| option.name)));
        }
        let mut job = match file {
            Some(path) => Job::from_file_with(&path, overrides, connectors)?,
            None if let Some((from, tables)) = replication => {
                Job::of_replication(&from, &overrides.to.unwrap_or_default(), overrides.options, &tables, shared)?
            }
            None => {
                let mut top = Entry::new();
                for entry in tables.iter_mut().chain([&mut shared]) {
                    for (name, value) in JobOptions::OPTIONS.iter().filter_map(|own| entry.shift_remove_entry(own.name))
                    {
                        if top.insert(name.clone(), value.clone()).is_some_and(|other| other != value) {
                            return Err(Error::usage(
                                format!("`{name}` has two values"),
                                "give it once, for all tables",
                            ));
                        }
                    }
                }
                top.extend([("tables".to_owned(), json!(tables)), ("defaults".to_owned(), json!(shared))]);
                Job::from_keys(top, std::mem::take(&mut context.rows), overrides, connectors)?
            }
        };
        if let Some(size) = memory_limit.or_else(|| std::env::var("MERGESINK_MEMORY_LIMIT").ok()) {
            let bytes = mergesink::cli::memory_limit(&size);
            job.memory_limit = Some(bytes.map_err(|remedy| Error::usage("`memory_limit` is no size", remedy))?);
            mergesink::cli::return_freed_memory_soon();
        }
        Ok(job.with_progress(Arc::clone(&context.progress)))
    }
}

/// The report as `--json` prints it, with its text and its rejects.
fn describe(report: &JobReport) -> Value {
    let lines: Vec<String> = report.lines().iter().map(|line| in_python(&redact(line))).collect();
    let rejects = report.tables.iter().flat_map(|table| {
        let name = &table.report.table;
        table.report.rejects.iter().map(move |own| {
            json!([name, own.file_name, own.line_number, own.line_rejected, in_python(&own.error_message)])
        })
    });
    let mut described = json!(report);
    (described["lines"], described["rejects"]) = (json!(lines), rejects.collect());
    described
}
