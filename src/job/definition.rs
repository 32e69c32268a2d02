//! What a job is to write, whether flags, a job file or a program said so.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use merge_core::{Error, Result, Write};

use super::lines::Lines;
use super::options::JobOptions;
use crate::connectors::{Answer, AtUrl, Options};
use crate::files::{Meter, Progress, ReadOptions, Rows, with_own_markers};

/// Files to write to the tables of one destination, in one write or as a stream.
#[derive(derive_more::Debug)]
#[non_exhaustive]
#[debug("Job({options:?})")]
pub struct Job {
    /// The destination's URL.
    pub to: String,
    /// The destination's own options.
    pub destination_options: Options,
    /// The options that hold for all tables.
    pub options: JobOptions,
    /// The tables, in the order of the report.
    pub tables: Vec<TableJob>,
    /// See [`Sink::with_memory_limit`](crate::Sink::with_memory_limit).
    pub memory_limit: Option<usize>,
    /// The connector's own work, which is done before the tables are written.
    pub(crate) loads: Vec<AtUrl<Answer>>,
    pub(crate) meter: Meter,
    /// If it is of a job file.
    pub(crate) lines: Option<Lines>,
}

/// One table of a job, and its input.
#[derive(derive_more::Debug)]
#[non_exhaustive]
pub struct TableJob {
    /// What to do with the rows.
    pub write: Write,
    /// Files, folders, patterns, cloud URLs, `-` for standard input, or one Delta table or database's URL.
    #[debug("{} inputs", input.len())]
    pub input: Vec<PathBuf>,
    /// Rows in memory, in place of those.
    pub(crate) rows: Option<Rows>,
    /// How they are read.
    pub read: ReadOptions,
    /// Counted as the input is read.
    pub(crate) blank_rows: Arc<AtomicU64>,
    /// Its position in its job file.
    pub(crate) entry: Option<usize>,
}

impl Job {
    /// A job for the destination at the URL `to`, with no option.
    pub fn new(to: impl Into<String>, tables: Vec<TableJob>) -> Self {
        Self {
            to: to.into(),
            destination_options: Options::new(),
            options: JobOptions::default(),
            tables,
            memory_limit: None,
            loads: Vec::new(),
            meter: Meter::default(),
            lines: None,
        }
    }

    /// Has the job tell `progress` how far it has got.
    #[must_use]
    pub fn with_progress(self, progress: Arc<dyn Progress>) -> Self {
        Self { meter: Meter(Some(progress)), ..self }
    }

    /// The error in the words of the job's file, if it has one.
    pub(crate) fn explain(&self, error: Error) -> Error {
        let Some(lines) = &self.lines else { return error };
        let is_meant =
            |table: &&TableJob| error.table().is_some_and(|name| name == table.write.table || self.tables.len() == 1);
        let entry = self.tables.iter().find(is_meant).and_then(|table| table.entry);
        lines.explain(error, entry)
    }

    pub(crate) fn writes(&self) -> impl Iterator<Item = &Write> {
        self.tables.iter().map(|table| &table.write)
    }
}

impl TableJob {
    /// A write of the files of `input`. A feed's format brings its own op column and markers.
    ///
    /// # Errors
    /// The write cannot follow such a feed.
    pub fn new(
        mut write: Write,
        input: impl IntoIterator<Item = impl Into<PathBuf>>,
        read: ReadOptions,
    ) -> Result<Self> {
        if let Some(format) = read.format.filter(|format| format.is_feed()) {
            write = with_own_markers(write, format)?;
        }
        Ok(Self {
            write,
            input: input.into_iter().map(Into::into).collect(),
            rows: None,
            read,
            blank_rows: Arc::default(),
            entry: None,
        })
    }
}
