//! Turns a table's messages into rows with markers.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanBufferBuilder, RecordBatch, StringBuilder, TimestampMicrosecondArray};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};
use merge_core::kit::{FEED_MARKER, LOG_TIME, TextRows, typed};
use merge_core::{Chunk, Error, Result};

use super::messages::{Cell, Description, read_rows};
use super::stretch::{Messages, TIME};
use crate::read::Columns;
use crate::wire::Fields;

/// The columns of a table's rows, and those that follow them.
pub(super) fn schema_of(columns: &Columns, has_markers: bool, has_times: bool) -> SchemaRef {
    let time = DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()));
    let more =
        [(has_markers, FEED_MARKER, DataType::Utf8), (has_times, LOG_TIME, time)].into_iter().filter(|own| own.0);
    let more = more.map(|(_, name, data_type)| Arc::new(Field::new(name, data_type, true)));
    Arc::new(Schema::new(columns.schema.fields().iter().cloned().chain(more).collect::<Vec<_>>()))
}

/// The `rows` with one more column.
pub(super) fn with_column(rows: &RecordBatch, name: &str, values: ArrayRef) -> Result<RecordBatch> {
    let own = rows.schema_ref().fields().iter().map(|field| field.name().as_str()).zip(rows.columns().iter().cloned());
    Ok(RecordBatch::try_from_iter_with_nullable(
        own.chain([(name, values)]).map(|(name, values)| (name, values, true)),
    )?)
}

pub(super) fn times(microseconds: Vec<i64>) -> ArrayRef {
    Arc::new(TimestampMicrosecondArray::from(microseconds).with_timezone("UTC"))
}

type ErrorOfColumn = dyn Fn(&str) -> Error + Send;

/// How one table's changes are read.
pub(super) struct Reading {
    pub(super) columns: Columns,
    /// The positions of the key's columns. Without any, all changes are inserts, and get no marker.
    pub(super) key: Vec<usize>,
    /// For a history, the time before which no change is dated.
    pub(super) earliest: Option<i64>,
    /// Whether the table has the large values that an update leaves out: if it keeps its key, and if it gets another.
    pub(super) has_large_values: [bool; 2],
    /// The error where it has not.
    pub(super) lost_value: Box<ErrorOfColumn>,
}

/// A table's changes, a chunk at a time.
pub(super) struct Changes {
    messages: Messages,
    rows: Rows,
}

/// The chunk that is being built.
struct Rows {
    reading: Reading,
    /// For each column, its position in the messages' rows. One that was added later has none.
    sources: Vec<Option<usize>>,
    time: i64,
    texts: TextRows,
    markers: StringBuilder,
    times: Vec<i64>,
    /// For each column, the rows that leave it unchanged.
    unchanged: Vec<Vec<usize>>,
}

impl Changes {
    pub(super) fn new(messages: Messages, reading: Reading) -> Self {
        let width = reading.columns.schema.fields().len();
        let rows = Rows {
            reading,
            sources: vec![None; width],
            time: 0,
            texts: TextRows::new(width),
            markers: StringBuilder::new(),
            times: Vec::new(),
            unchanged: vec![Vec::new(); width],
        };
        Self { messages, rows }
    }

    fn next_chunk(&mut self) -> Result<Option<Chunk>> {
        let mut body = Vec::new();
        while !self.rows.texts.is_full() {
            let Some(tag) = self.messages.next(&mut body)? else { break };
            self.rows.add(tag, Fields(&body))?;
        }
        (!self.rows.texts.is_empty()).then(|| self.rows.take()).transpose()
    }
}

impl Iterator for Changes {
    type Item = Result<Chunk>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_chunk().transpose()
    }
}

impl Rows {
    fn add(&mut self, tag: u8, mut fields: Fields) -> Result<()> {
        match tag {
            TIME => self.time = fields.u64()?.cast_signed(),
            b'R' => {
                let names = Description::parse(fields)?.names;
                self.sources =
                    self.reading.columns.names().iter().map(|name| names.iter().position(|own| own == name)).collect();
            }
            b'T' => self.push("t", &[]),
            _ => {
                let [old, mut new] = read_rows(fields)?;
                if tag == b'D' { self.push("d", &old) } else { self.push_new(&old, &mut new)? }
            }
        }
        Ok(())
    }

    /// Adds an insert or an update. The `old` row has the key if that has changed, and with a full identity all cells.
    fn push_new<'a>(&mut self, old: &[Cell<'a>], new: &mut [Cell<'a>]) -> Result<()> {
        for (own, earlier) in new.iter_mut().zip(old) {
            if let (Cell::Unchanged, Cell::Text(_)) = (*own, earlier) {
                *own = *earlier;
            }
        }
        let is_other = |&column: &usize| self.cell(old, column) != self.cell(new, column);
        let has_new_key = !old.is_empty() && self.reading.key.iter().any(is_other);
        if !self.reading.has_large_values[usize::from(has_new_key)]
            && let Some(column) = (0..self.sources.len()).find(|&column| self.cell(new, column) == Cell::Unchanged)
        {
            return Err((self.reading.lost_value)(self.reading.columns.schema.field(column).name()));
        }
        if has_new_key {
            self.push("-U", old);
        }
        self.push(if has_new_key { "+U" } else { "u" }, new);
        Ok(())
    }

    fn cell<'a>(&self, row: &[Cell<'a>], column: usize) -> Cell<'a> {
        self.sources[column].and_then(|position| row.get(position).copied()).unwrap_or(Cell::Null)
    }

    fn push(&mut self, marker: &str, row: &[Cell]) {
        let number = self.texts.len();
        for column in 0..self.sources.len() {
            let cell = self.cell(row, column);
            if cell == Cell::Unchanged {
                self.unchanged[column].push(number);
            }
            self.texts.push(column, if let Cell::Text(text) = cell { Some(text) } else { None });
        }
        self.markers.append_value(marker);
        self.times.extend(self.reading.earliest.map(|earliest| earliest.max(self.time)));
    }

    fn take(&mut self) -> Result<Chunk> {
        let (columns, markers) = (&self.reading.columns, self.markers.finish());
        let mut rows = typed(&columns.schema, columns.plain(self.texts.take()?))?;
        if !self.reading.key.is_empty() {
            rows = with_column(&rows, FEED_MARKER, Arc::new(markers))?;
        }
        if self.reading.earliest.is_some() {
            rows = with_column(&rows, LOG_TIME, times(std::mem::take(&mut self.times)))?;
        }
        let (count, mut chunk) = (rows.num_rows(), Chunk::from(rows));
        for (name, unchanged) in
            columns.names().into_iter().zip(&mut self.unchanged).filter(|(_, rows)| !rows.is_empty())
        {
            let mut cells = BooleanBufferBuilder::new(count);
            cells.append_n(count, false);
            unchanged.drain(..).for_each(|row| cells.set_bit(row, true));
            chunk = chunk.with_unchanged(name, cells.finish())?;
        }
        Ok(chunk)
    }
}
