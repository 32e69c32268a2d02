//! The file that a commit adds to the record.

use std::collections::HashSet;
use std::ops::Range;

use bytes::Bytes;
use merge_core::{Entries, RecordQuery, RecordUpdate, Result};
use parquet::errors::ParquetError;
use parquet::file::metadata::{KeyValue, ParquetMetaDataReader};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;
use serde::{Deserialize, Serialize};
use tracing::warn;

use super::pointer::{Pointer, RecordFolder};
use super::run::{Run, record_error, text_bytes};
use crate::storage::{Storage, UncommittedFiles};

/// Past this size, a head's entries go into a run.
const HEAD_BYTES: u64 = 8 << 10;
/// A run is at least so many times as large as the one before it, which keeps them few.
const GROWTH: u64 = 4;

/// The record as one commit has left it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Head {
    #[serde(skip)]
    folder: RecordFolder,
    entries: Entries,
    /// The newest first. An entry hides those of its key in the runs after it.
    runs: Vec<Run>,
    /// The keys whose entries the runs may still have, but no longer need. None of the ranges is within another.
    #[serde(default)]
    expired: Vec<Range<String>>,
}

impl Head {
    /// The head of a `pointer`, or else an empty one. So is one that is missing: a table may have been copied without
    /// its hidden folders.
    pub fn read(storage: &dyn Storage, folder: RecordFolder, pointer: Option<Pointer>) -> Result<Self> {
        let empty = Self { folder, ..Self::default() };
        let Some(name) = pointer.map(|pointer| folder.head_file(pointer)) else { return Ok(empty) };
        let Some(bytes) = storage.read_all(&name)? else {
            warn!("{storage}/{name} is missing, so the table knows its batches only by their ids");
            return Ok(empty);
        };
        let json = if folder.is_all_parquet {
            from_footer(&bytes).map_err(|error| record_error(&name, error))?
        } else {
            bytes
        };
        Ok(Self { folder, ..serde_json::from_slice(&json).map_err(|error| record_error(&name, error))? })
    }

    /// Whether it has no entries, as one that is missing.
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty() && self.runs.is_empty()
    }

    /// The files of its runs.
    pub fn run_files(&self) -> impl Iterator<Item = String> {
        self.runs.iter().map(|run| run.file(self.folder))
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
            for (key, value) in run.select(storage, self.folder, Some(&query))? {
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
                let mut older = next.runs.remove(0).select(uncommitted.storage(), self.folder, None)?;
                older.retain(|key, _| !is_expired(key));
                older.append(&mut merged);
                merged = older;
            }
            if next.runs.is_empty() {
                next.expired.clear();
            }
            let run = Run::write(uncommitted, self.folder, pointer, &merged)?;
            files.insert(run.file(self.folder));
            next.runs.insert(0, run);
        }
        for (key, value) in recalled {
            next.entries.entry(key.clone()).or_insert_with(|| value.clone());
        }
        let name = self.folder.head_file(pointer);
        let json = serde_json::to_string(&next).map_err(|error| record_error(&name, error))?;
        let bytes = if self.folder.is_all_parquet { in_footer(json) } else { Ok(json.into()) };
        uncommitted.write(&name, &bytes.map_err(|error| record_error(&name, error))?)?;
        files.insert(name);
        Ok((pointer, files))
    }
}

/// A Parquet file without rows, whose footer has a head's JSON.
fn in_footer(json: String) -> Result<Vec<u8>, ParquetError> {
    let schema =
        parse_message_type("message record { required binary key (STRING); required binary value (STRING); }")?;
    let mut writer = SerializedFileWriter::new(Vec::new(), schema.into(), Default::default())?;
    writer.append_key_value_metadata(KeyValue::new("mergesink.head".to_owned(), json));
    writer.into_inner()
}

fn from_footer(file: &Bytes) -> Result<Bytes, ParquetError> {
    let footer = ParquetMetaDataReader::new().parse_and_finish(file)?;
    let json = footer.file_metadata().key_value_metadata().and_then(|entries| entries.first()?.value.clone());
    Ok(json.unwrap_or_default().into())
}
