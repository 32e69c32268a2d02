//! The options that hold for a whole job. Flags and the keys at the top of a job file are derived from this declaration.

use std::time::Duration;

use merge_core::{Error, Result};

merge_core::declare_options! {
    /// The options that hold for a whole job. Each is a field to read, and a method to set.
    #[derive(Debug)]
    pub struct JobOptions {}

    "Bad rows" {
        /// The file that rejected rows are added to.
        rejects: Option<String> = value("FILE").default("rejects-TIME.csv"),
    }

    "Reading" {
        /// Pass over a feed's events of other tables, instead of refusing them.
        skip_other_sources: bool,
    }

    "Streaming" {
        /// Read standard input or watch a folder without end, and commit as the rows come.
        stream: bool = per_run(),
        /// Commit after this many rows.
        batch_size: Option<u64> = value("ROWS").default("100000").per_run(),
        /// Commit when a row has waited this long, such as 500ms or 2m.
        flush_interval: Option<String> = value("TIME").default("5s").per_run(),
        /// Stream the folder's new files or the database's changes until now, and then end.
        until_idle: bool = per_run(),
    }

    "Replication" {
        /// Copy the tables from PostgreSQL, and then follow their changes.
        replicate: bool,
        /// The name of the slot and of its publication.
        slot: Option<String> = value("NAME").default("one for this destination").per_run(),
        /// Copy these tables, or all, from their source again.
        copy_again: Vec<String> = value("TABLES").comma_separated().per_run(),
        /// Remove the slot and its publication from the source, and leave the tables as they are.
        drop as drop_slot: bool = per_run(),
    }
}

impl Default for JobOptions {
    fn default() -> Self {
        Self::with_defaults()
    }
}

/// When a stream commits, and when it ends.
#[derive(Clone, Copy)]
pub(crate) struct StreamSettings {
    pub(crate) batch_size: u64,
    pub(crate) flush_interval: Duration,
    pub(crate) until_idle: bool,
}

impl JobOptions {
    /// The options of jobs, writes and readers that a replication takes for all of its tables. A job file has the others.
    #[doc(hidden)]
    pub const OF_REPLICATION: [&str; 22] = [
        "batch_size",
        "copy_again",
        "drop",
        "flush_interval",
        "input_options",
        "is_current",
        "key",
        "max_rejects",
        "names",
        "on_error",
        "open_end",
        "rejects",
        "rejects_table",
        "round",
        "schema",
        "skip_columns",
        "slot",
        "soft_delete",
        "truncate_strings",
        "until_idle",
        "valid_from",
        "valid_to",
    ];

    /// Whether the job is a stream.
    pub fn is_stream(&self) -> bool {
        self.stream || self.until_idle || self.replicate
    }

    /// `None` if the job is no stream.
    pub(crate) fn stream_settings(&self) -> Result<Option<StreamSettings>> {
        if !self.is_stream() {
            if self.batch_size.is_some() || self.flush_interval.is_some() {
                return Err(Error::usage(
                    "--batch-size and --flush-interval cut a stream",
                    "give --stream, or leave them out",
                ));
            }
            return Ok(None);
        }
        self.settings().map(Some)
    }

    /// The same for a job that is known to be one.
    pub(crate) fn settings(&self) -> Result<StreamSettings> {
        if self.batch_size == Some(0) {
            return Err(Error::usage("the batch size is no number of rows", "give 1 or more"));
        }
        let interval = self.flush_interval.as_deref().unwrap_or("5s");
        // A plain number counts seconds.
        let flush_interval =
            humantime::parse_duration(interval).or_else(|_| humantime::parse_duration(&format!("{interval}s")));
        let flush_interval = flush_interval
            .map_err(|_| Error::usage("the flush interval is no length of time", "give one such as 500ms, 5s or 2m"))?;
        Ok(StreamSettings {
            batch_size: self.batch_size.unwrap_or(100_000),
            flush_interval,
            until_idle: self.until_idle,
        })
    }
}
