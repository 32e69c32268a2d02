//! The bad rows that a write sets aside, and the count of the cells that it changes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use arrow::array::{ArrayRef, AsArray, RecordBatch, StructArray};
use arrow::datatypes::DataType;

use super::reject::{InTable, Reject};
use super::reject_list::{RejectLog, Rejects};
use crate::cast::cast_exactly;
use crate::contract::{Error, Result};
use crate::input::Chunk;
use crate::spec::{OnError, Write};

/// What was set aside or changed.
#[derive(Clone, Default, derive_more::AddAssign)]
pub(crate) struct Losses {
    pub(crate) rejects: Rejects,
    pub(crate) nulled: u64,
    pub(crate) rounded: u64,
    pub(crate) truncated: u64,
}

/// What a write did to a cell.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Change {
    Nulled,
    Rounded,
    Truncated,
}

/// The faults of one chunk's rows.
pub(crate) struct Faults<'a> {
    write: &'a Write,
    log: &'a RejectLog,
    pub(crate) of_rows: BTreeMap<usize, Error>,
    pub(crate) changes: Vec<(usize, Change)>,
}

impl<'a> Faults<'a> {
    pub(crate) fn new(write: &'a Write, log: &'a RejectLog) -> Self {
        Self { write, log, of_rows: BTreeMap::new(), changes: Vec::new() }
    }

    /// Keeps a row's first fault, or fails the write with it.
    pub(crate) fn add(&mut self, row: usize, error: Error) -> Result<()> {
        let limit = self.write.reject_limit();
        if self.write.on_error == OnError::Abort {
            return Err(error);
        }
        if !self.of_rows.contains_key(&row) && self.log.count.fetch_add(1, Ordering::Relaxed) >= limit {
            let cause = format!(
                "more than {limit} rows are bad, among them {}",
                self.of_rows.values().next().unwrap_or(&error)
            );
            return Err(Error::bad_row(cause, "or raise --max-rejects"));
        }
        self.of_rows.entry(row).or_insert(error);
        Ok(())
    }

    /// Changes count in the rows that are `written`. `dropped` are the incoming columns that the table does not take.
    pub(crate) fn into_losses(
        self,
        chunk: &Chunk,
        dropped: &[String],
        is_written: impl Fn(usize) -> bool,
    ) -> Result<Losses> {
        let count =
            |kind| self.changes.iter().filter(|(row, change)| *change == kind && is_written(*row)).count() as u64;
        let given = chunk.given.as_ref().unwrap_or(&chunk.rows);
        let fields = given.schema_ref().fields();
        let loaded: Vec<usize> = (0..fields.len()).filter(|&column| !dropped.contains(fields[column].name())).collect();
        let leaves_columns_out = chunk.has_skipped_columns || loaded.len() < fields.len();
        let rejects = self.of_rows.into_iter().map(|(row, error)| {
            let line_rejected = match &chunk.texts {
                Some(texts) => texts.value(row).to_owned(),
                None => as_json(&given.slice(row, 1))?,
            };
            let in_table = if self.write.rejects_table.is_none() || !leaves_columns_out {
                InTable::WholeLine
            } else if loaded.is_empty() || chunk.faults.iter().any(|(unread, _)| *unread == row) {
                InTable::Nothing
            } else {
                InTable::Loaded(as_json(&given.slice(row, 1).project(&loaded)?)?)
            };
            Ok(Reject {
                file_name: chunk.origin.file.as_deref().map(str::to_owned),
                line_number: chunk.origin.number(row),
                line_rejected,
                in_table,
                error_message: error.to_string().into_boxed_str().into(),
                header: chunk.origin.header.clone(),
            })
        });
        Ok(Losses {
            rejects: Rejects::new(rejects.collect::<Result<_>>()?, self.log)?,
            nulled: count(Change::Nulled),
            rounded: count(Change::Rounded),
            truncated: count(Change::Truncated),
        })
    }
}

/// An instant beyond the calendar has only its ticks, unless it is an infinity.
fn as_json(row: &RecordBatch) -> Result<String> {
    let members = row.schema_ref().fields().iter().zip(row.columns()).map(|(field, value)| {
        let ticks = |_| arrow::compute::cast(value, &DataType::Int64);
        let value = match value.data_type().is_temporal() {
            true => cast_exactly(value, &DataType::Utf8).or_else(ticks)?,
            false => Arc::clone(value),
        };
        Ok((field.name().as_str(), value))
    });
    let object: ArrayRef = Arc::new(StructArray::try_from(members.collect::<Result<Vec<_>>>()?)?);
    Ok(cast_exactly(&object, &DataType::Utf8)?.as_string::<i32>().value(0).to_owned())
}
