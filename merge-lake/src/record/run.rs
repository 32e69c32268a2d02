//! A run: older entries of a record, in Parquet and in the order of their keys.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch, StringBuilder};
use arrow::datatypes::{DataType, Field, Schema};
use merge_core::kit::redact_reply;
use merge_core::{Entries, Error, RecordQuery, Result};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::basic::Compression;
use parquet::file::metadata::RowGroupMetaData;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use serde::{Deserialize, Serialize};
use tracing::warn;

use super::pointer::{Pointer, RecordFolder};
use crate::storage::{Storage, UncommittedFiles, append};

/// A look-up decodes the one group that may have its key.
const GROUP_BYTES: u64 = 96 << 10;

pub(super) fn text_bytes<'a>(entries: impl IntoIterator<Item = (&'a String, &'a String)>) -> u64 {
    entries.into_iter().map(|(key, value)| (key.len() + value.len()) as u64).sum()
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Run {
    /// That of the head that it was written with.
    pointer: Pointer,
    bytes: u64,
    /// The length of its keys and values.
    pub(super) text_bytes: u64,
}

impl Run {
    pub(super) fn write(
        uncommitted: &UncommittedFiles,
        folder: RecordFolder,
        pointer: Pointer,
        entries: &Entries,
    ) -> Result<Self> {
        let properties = WriterProperties::builder()
            .set_compression(Compression::SNAPPY)
            .set_dictionary_enabled(false)
            .set_statistics_enabled(EnabledStatistics::None)
            .set_column_statistics_enabled("key".into(), EnabledStatistics::Chunk);
        let (name, schema) = (
            folder.file(pointer, "run"),
            Arc::new(Schema::new(["key", "value"].map(|name| Field::new(name, DataType::Utf8, false)).to_vec())),
        );
        let failed = |error| record_error(&name, error);
        let mut writer =
            ArrowWriter::try_new(Vec::new(), Arc::clone(&schema), Some(properties.build())).map_err(failed)?;
        let (mut file, mut rest) = (uncommitted.create(&name)?, entries.iter().peekable());
        while rest.peek().is_some() {
            let (mut keys, mut values, mut bytes) = (StringBuilder::new(), StringBuilder::new(), 0);
            while let Some((key, value)) = rest.next_if(|_| bytes < GROUP_BYTES) {
                keys.append_value(key);
                values.append_value(value);
                bytes += text_bytes([(key, value)]);
            }
            let group =
                RecordBatch::try_new(Arc::clone(&schema), vec![Arc::new(keys.finish()), Arc::new(values.finish())])?;
            writer.write(&group).and_then(|()| writer.flush()).map_err(failed)?;
            append(file.as_mut(), &std::mem::take(writer.inner_mut()))?;
        }
        writer.finish().map_err(failed)?;
        append(file.as_mut(), writer.inner())?;
        uncommitted.finish(file.as_mut())?;
        Ok(Self { pointer, bytes: writer.bytes_written() as u64, text_bytes: text_bytes(entries) })
    }

    pub(super) fn file(&self, folder: RecordFolder) -> String {
        folder.file(self.pointer, "run")
    }

    /// Its entries for the query, or else all of them.
    pub(super) fn select(
        &self,
        storage: &dyn Storage,
        folder: RecordFolder,
        query: Option<&RecordQuery>,
    ) -> Result<Entries> {
        match self.read(storage, folder, query) {
            Err(_) if storage.stamp(&self.file(folder))?.is_none() => {
                warn!("{storage}/{} is missing, so the table knows some batches only by their ids", self.file(folder));
                Ok(Entries::new())
            }
            entries => entries,
        }
    }

    fn read(&self, storage: &dyn Storage, folder: RecordFolder, query: Option<&RecordQuery>) -> Result<Entries> {
        let keys: Option<BTreeSet<&str>> = match query {
            Some(RecordQuery::Keys(keys)) => Some(keys.iter().map(String::as_str).collect()),
            _ => None,
        };
        let wants_any = |least: &str, most: &str| match (query, &keys) {
            (_, Some(keys)) => keys.range(least..).next().is_some_and(|key| *key <= most),
            (Some(RecordQuery::Range(range)), _) => range.start.as_str() <= most && least < range.end.as_str(),
            _ => true,
        };
        let is_wanted = |group: &RowGroupMetaData| {
            let bounds = group.column(0).statistics().map(|bounds| [bounds.min_bytes_opt(), bounds.max_bytes_opt()]);
            match bounds.map(|bounds| bounds.map(|bytes| str::from_utf8(bytes?).ok())) {
                Some([Some(least), Some(most)]) => wants_any(least, most),
                _ => true,
            }
        };
        let (name, whole) = (self.file(folder), 0..self.bytes);
        let file = storage.open(&name, self.bytes, if query.is_none() { std::slice::from_ref(&whole) } else { &[] })?;
        let reader = ParquetRecordBatchReaderBuilder::try_new(file).map_err(|error| record_error(&name, error))?;
        let groups = reader.metadata().row_groups().iter().enumerate().filter(|(_, group)| is_wanted(group));
        let (groups, mut entries) = (groups.map(|(number, _)| number).collect(), Entries::new());
        for rows in reader.with_row_groups(groups).build().map_err(|error| record_error(&name, error))? {
            let rows = rows.map_err(|error| record_error(&name, error))?;
            let texts = |column: usize| {
                rows.columns()
                    .get(column)
                    .and_then(|texts| texts.as_string_opt::<i32>())
                    .into_iter()
                    .flatten()
                    .flatten()
            };
            let wanted = texts(0).zip(texts(1)).filter(|(key, _)| wants_any(key, key));
            entries.extend(wanted.map(|(key, value)| (key.to_owned(), value.to_owned())));
        }
        Ok(entries)
    }
}

pub(super) fn record_error(file: &str, error: impl Display) -> Error {
    Error::destination(
        format!("the file {file} of the table's record cannot be used: {}", redact_reply(&error.to_string(), [])),
        "restore it, or remove it and lose what it remembered",
    )
}
