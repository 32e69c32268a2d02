//! The file that a commit adds to the record.

use std::collections::HashSet;
use std::ops::Range;

use merge_core::{Entries, RecordQuery, RecordUpdate, Result};
use serde::{Deserialize, Serialize};
use tracing::warn;

use super::pointer::Pointer;
use super::run::{Run, record_error, text_bytes};
use crate::storage::{Storage, UncommittedFiles};

/// Past this size, a head's entries go into a run.
const HEAD_BYTES: u64 = 8 << 10;
/// A run is at least so many times as large as the one before it, which keeps them few.
const GROWTH: u64 = 4;

/// The record as one commit has left it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Head {
    entries: Entries,
    /// The newest first. An entry hides those of its key in the runs after it.
    runs: Vec<Run>,
    /// The keys whose entries the runs may still have, but no longer need. None of the ranges is within another.
    #[serde(default)]
    expired: Vec<Range<String>>,
}

impl Head {
    /// One that is missing is empty: a table may have been copied without its hidden folders.
    pub fn read(storage: &dyn Storage, pointer: Pointer) -> Result<Self> {
        let Some(json) = storage.read_all(&pointer.head_file())? else {
            warn!("{storage}/{} is missing, so the table knows its batches only by their ids", pointer.head_file());
            return Ok(Self::default());
        };
        serde_json::from_slice(&json).map_err(|error| record_error(&pointer.head_file(), error))
    }

    /// The files of its runs.
    pub fn run_files(&self) -> impl Iterator<Item = String> {
        self.runs.iter().map(Run::file)
    }

    /// Its entries for a query.
    pub fn select(&self, storage: &dyn Storage, query: &RecordQuery) -> Result<Entries> {
        let (mut found, mut query) = (query.select(&self.entries), query.clone());
        for run in &self.runs {
            if let RecordQuery::Keys(keys) = &mut query {
                keys.retain(|key| !found.contains_key(key));
                if keys.is_empty() {
                    break;
                }
            }
            for (key, value) in run.select(storage, Some(&query))? {
                found.entry(key).or_insert(value);
            }
        }
        Ok(found)
    }

    /// Writes the head that follows this one, for the commit of `version`. Returns its pointer and its files. The
    /// entries that were `recalled` are copied into it, since the next write is likely to ask for them too.
    pub fn write_next(
        &self,
        uncommitted: &UncommittedFiles,
        version: u64,
        (entries, update): (Entries, Option<&RecordUpdate>),
        recalled: &Entries,
    ) -> Result<(Pointer, HashSet<String>)> {
        let (pointer, mut files) = (Pointer::new(version), HashSet::new());
        let (mut next, is_compaction) = (self.clone(), update.is_some_and(RecordUpdate::is_compaction));
        for range in update.into_iter().flat_map(RecordUpdate::expired) {
            next.expired.retain(|own| own.start < range.start || range.end < own.end);
            next.expired.push(range.clone());
        }
        let is_expired = |key: &String| next.expired.iter().any(|range| range.contains(key));
        next.entries.extend(entries);
        next.entries.retain(|key, _| !is_expired(key));
        let is_recalled = |key: &String| recalled.contains_key(key);
        if text_bytes(next.entries.iter().filter(|(key, _)| !is_recalled(key))) > HEAD_BYTES || is_compaction {
            let mut merged: Entries = next.entries.extract_if(.., |key, _| !is_recalled(key)).collect();
            while next.runs.first().is_some_and(|run| run.text_bytes < GROWTH * text_bytes(&merged) || is_compaction) {
                let mut older = next.runs.remove(0).select(uncommitted.storage(), None)?;
                older.retain(|key, _| !is_expired(key));
                older.append(&mut merged);
                merged = older;
            }
            if next.runs.is_empty() {
                next.expired.clear();
            }
            let run = Run::write(uncommitted, pointer, &merged)?;
            files.insert(run.file());
            next.runs.insert(0, run);
        }
        for (key, value) in recalled {
            next.entries.entry(key.clone()).or_insert_with(|| value.clone());
        }
        let json = serde_json::to_vec(&next).map_err(|error| record_error(&pointer.head_file(), error))?;
        uncommitted.write(&pointer.head_file(), &json)?;
        files.insert(pointer.head_file());
        Ok((pointer, files))
    }
}
