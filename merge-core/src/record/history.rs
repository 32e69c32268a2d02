//! The writes that a table has had.

use chrono::{DateTime, TimeDelta, Utc};
use serde::{Deserialize, Serialize};

use super::keys::{decode, first_write_key};
use super::step::Step;
use crate::contract::{Counts, Destination, RecordQuery, Result, redact};
use crate::input::Spool;
use crate::spec::{Mode, Write};

/// A folder may have thousands of files, and an entry should stay small.
const MOST_INPUTS: usize = 5;

/// One write that a table has had.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PastWrite {
    /// When it was made, by the writer's clock.
    pub time: DateTime<Utc>,
    /// Its batch id.
    pub batch_id: Option<String>,
    /// Its batch number, or the position that it took a stream to.
    pub batch_number: Option<u64>,
    /// Its mode. A task has none.
    pub mode: Option<Mode>,
    /// The first five files that its rows came from.
    pub inputs: Vec<String>,
    /// How many such files there were.
    pub input_count: usize,
    /// Input rows.
    pub received: u64,
    /// Table rows added.
    pub inserted: u64,
    /// Table rows updated.
    pub updated: u64,
    /// Table rows removed.
    pub deleted: u64,
    /// Bad input rows that were set aside.
    pub rejected: u64,
    /// The version that it made, if the table has versions.
    pub version: Option<u64>,
    /// Whether it took its batch back, or replaced that.
    #[serde(default)]
    pub repair: Option<Repair>,
    /// What it was, if it brought no batch. Its mode then means nothing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub task: Option<Task>,
}

/// A change to a table that brings no batch.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, derive_more::Display)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Task {
    /// It renamed, dropped or retyped columns.
    #[display("alter")]
    Alter,
    /// It removed some keys for good.
    #[display("erase")]
    Erase,
}

/// What a write did to an earlier batch of its id.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Repair {
    /// It took the batch back.
    Undo,
    /// It replaced the batch, or put it in before a later one.
    Redo,
}

/// A write's entry in the record.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct WriteEntry {
    #[serde(flatten)]
    pub(crate) write: PastWrite,
    /// What it has kept for a repair.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) step: Option<Step>,
}

impl PastWrite {
    /// A write that is about to commit.
    pub(crate) fn new(write: &Write, spool: &Spool, rejected: usize) -> Self {
        let files = spool.files();
        Self {
            time: Utc::now(),
            batch_id: write.batch_name(),
            batch_number: write.batch_number,
            mode: Some(write.mode),
            inputs: files.iter().take(MOST_INPUTS).map(|file| redact(file).into_owned()).collect(),
            input_count: files.len(),
            received: spool.rows,
            inserted: 0,
            updated: 0,
            deleted: 0,
            rejected: rejected as u64,
            version: None,
            repair: write.redo.then_some(Repair::Redo),
            task: None,
        }
    }

    /// A task that is about to commit.
    pub(crate) fn of_task(task: Task) -> Self {
        Self {
            time: Utc::now(),
            batch_id: None,
            batch_number: None,
            mode: None,
            inputs: Vec::new(),
            input_count: 0,
            received: 0,
            inserted: 0,
            updated: 0,
            deleted: 0,
            rejected: 0,
            version: None,
            repair: None,
            task: Some(task),
        }
    }

    /// The name of its task, or of its mode.
    pub fn operation(&self) -> String {
        self.task.map(|task| task.to_string()).or(self.mode.map(|mode| mode.to_string())).unwrap_or_default()
    }

    pub(crate) fn committed(&self, counts: Counts, version: Option<u64>) -> Self {
        Self { inserted: counts.inserted, updated: counts.updated, deleted: counts.deleted, version, ..self.clone() }
    }
}

/// The latest writes, up to a `limit`, the last one first. It reads ever longer stretches of time, so that it needs
/// only a small part of a long history.
pub(crate) async fn read_history(destination: &dyn Destination, table: &str, limit: usize) -> Result<Vec<PastWrite>> {
    let (now, mut end, mut writes) = (Utc::now(), "x".to_owned(), Vec::new());
    let starts = [1, 30, 24 * 10].map(|hours| now - TimeDelta::hours(hours));
    for start in starts.into_iter().chain([DateTime::UNIX_EPOCH]).map(first_write_key) {
        let entries = destination.read_record(table, &RecordQuery::Range(start.clone()..end)).await?;
        for key in entries.keys().rev() {
            writes.extend(decode::<PastWrite>(&entries, key)?);
        }
        if writes.len() >= limit {
            break;
        }
        end = start;
    }
    // Writers that race may commit in another order than that of their clocks.
    writes.sort_by_key(|write| std::cmp::Reverse(write.version));
    writes.truncate(limit);
    Ok(writes)
}

/// Every write of the history with its key, in the order of their commits.
pub(crate) async fn read_writes(destination: &dyn Destination, table: &str) -> Result<Vec<(String, WriteEntry)>> {
    let entries = destination.read_record(table, &RecordQuery::Range("w".to_owned().."x".to_owned())).await?;
    let mut writes = Vec::new();
    for key in entries.keys() {
        writes.extend(decode::<WriteEntry>(&entries, key)?.map(|entry| (key.clone(), entry)));
    }
    writes.sort_by_key(|(_, entry)| entry.write.version);
    Ok(writes)
}
