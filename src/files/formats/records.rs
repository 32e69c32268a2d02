//! Gathers records, whose members may differ from one to the next, into columns.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanBufferBuilder, RecordBatch, RecordBatchOptions, StringBuilder};
use arrow::datatypes::{DataType, Field, Schema};
use merge_core::kit::{Hint, MOST_COLUMNS, cast_exactly};
use merge_core::{Chunk, Error, Input, Result};
use twox_hash::XxHash64;

use super::chunks::{CHUNK_BYTES, CHUNK_ROWS};
use crate::files::bytes::Source;

/// One member of a record.
#[derive(Clone)]
pub(crate) struct Cell<'a> {
    pub(crate) name: Cow<'a, str>,
    pub(crate) text: Option<Cow<'a, str>>,
    /// The type that the text is of, where the input says.
    pub(crate) data_type: Option<DataType>,
}

struct Column {
    name: String,
    data_type: Option<DataType>,
    texts: StringBuilder,
    is_absent: BooleanBufferBuilder,
    /// The number of the last record that had it.
    seen_in: u64,
    is_top_level: bool,
}

pub(crate) struct Records<'a> {
    source: &'a Source,
    columns: Vec<Column>,
    positions: HashMap<String, usize>,
    lines: Vec<u64>,
    texts: StringBuilder,
    faults: Vec<(usize, String)>,
    /// The hash of each of a feed's events. Their values depend on the table's types, and so cannot stand for them.
    fingerprints: Vec<u64>,
    bytes: usize,
    count: u64,
    /// The columns of the record that is being added.
    places: Vec<usize>,
}

impl<'a> Records<'a> {
    pub(crate) fn new(source: &'a Source) -> Self {
        Self {
            source,
            columns: Vec::new(),
            positions: HashMap::new(),
            lines: Vec::new(),
            texts: StringBuilder::new(),
            faults: Vec::new(),
            fingerprints: Vec::new(),
            bytes: 0,
            count: 0,
            places: Vec::new(),
        }
    }

    /// Adds the whole record, or none of it.
    pub(crate) fn push(&mut self, line: u64, text: &str, cells: &[Cell]) -> Result<()> {
        self.meet(line, cells)?;
        for (cell, &place) in cells.iter().zip(&self.places) {
            let column = &mut self.columns[place];
            column.catch_up(self.lines.len());
            column.texts.append_option(cell.text.as_deref());
            column.is_absent.append(false);
            self.bytes += cell.text.as_ref().map_or(0, |text| text.len());
        }
        if self.source.reading.keeps_texts {
            self.texts.append_value(text);
            self.bytes += text.len();
        }
        if self.source.format.has_events() {
            self.fingerprints.push(XxHash64::oneshot(0, text.trim().as_bytes()));
        }
        self.lines.push(line);
        Ok(())
    }

    /// Adds a record that could not be read, if such are set aside.
    pub(crate) fn push_fault(&mut self, line: u64, text: &str, error: Error) -> Result<()> {
        if !self.source.reading.keeps_texts {
            return Err(error);
        }
        self.faults.push((self.lines.len(), error.to_string()));
        self.push(line, text, &[])
    }

    /// Learns a record's columns and their types.
    pub(crate) fn meet(&mut self, line: u64, cells: &[Cell]) -> Result<()> {
        self.count += 1;
        self.places.clear();
        for Cell { name, data_type, .. } in cells {
            // Records mostly have their members in one order, which spares the hashing.
            let next = self.places.last().map_or(0, |last| last + 1);
            let known = self.columns.get(next).is_some_and(|column| column.name == *name).then_some(next);
            let place = known.or_else(|| self.positions.get(&**name).copied()).unwrap_or(self.columns.len());
            if place == MOST_COLUMNS {
                let cause = format!("the objects have over {MOST_COLUMNS} different members");
                return Err(self.source.error_at(line, cause, "nest them in one member"));
            }
            if place == self.columns.len() {
                self.positions.insert(name.to_string(), place);
                let (texts, is_absent) = (StringBuilder::with_capacity(0, 0), BooleanBufferBuilder::new(0));
                self.columns.push(Column {
                    name: name.to_string(),
                    data_type: None,
                    texts,
                    is_absent,
                    seen_in: 0,
                    is_top_level: false,
                });
            }
            let column = &mut self.columns[place];
            if std::mem::replace(&mut column.seen_in, self.count) == self.count {
                return Err(self.source.error_at(line, format!("the object has `{name}` twice"), "remove one of them"));
            }
            if data_type.is_some() && *data_type != column.data_type {
                column.data_type.clone_from(data_type);
            }
            self.places.push(place);
        }
        Ok(())
    }

    pub(crate) fn has_column(&self, name: &str) -> bool {
        self.positions.contains_key(name)
    }

    /// Gives a column the hint that it is a member of the row itself.
    pub(crate) fn mark_top_level(&mut self, name: &str) {
        if let Some(&position) = self.positions.get(name) {
            self.columns[position].is_top_level = true;
        }
    }

    pub(crate) fn is_full(&self) -> bool {
        self.bytes + 4 * self.columns.len() * self.lines.len() >= CHUNK_BYTES || self.lines.len() >= CHUNK_ROWS
    }

    /// The columns of all records so far.
    pub(crate) fn fields(&self) -> Vec<Field> {
        self.columns.iter().map(|column| column.field(column.data_type.as_ref())).collect()
    }

    /// The records since the last call, if any. A member that a record lacks is NULL, or else `unchanged`.
    pub(crate) fn take(&mut self, marks_unchanged: bool) -> Result<Option<Chunk>> {
        if self.lines.is_empty() {
            return Ok(None);
        }
        self.bytes = 0;
        let lines = std::mem::take(&mut self.lines);
        let (fields, values): (Vec<Field>, _) =
            self.columns.iter_mut().map(|column| column.finish(lines.len())).unzip();
        let schema = Arc::new(Schema::new(fields));
        let rows = RecordBatch::try_new_with_options(
            schema,
            values,
            &RecordBatchOptions::new().with_row_count(Some(lines.len())),
        )?;
        let mut chunk = Chunk::of_lines(rows, &self.source.found.name, lines);
        if self.source.reading.keeps_texts {
            chunk = chunk.with_texts(None, self.texts.finish(), std::mem::take(&mut self.faults))?;
        }
        if self.source.format.has_events() {
            chunk = chunk.with_fingerprints(std::mem::take(&mut self.fingerprints))?;
        }
        for column in &mut self.columns {
            let is_absent = column.is_absent.finish();
            if marks_unchanged && is_absent.count_set_bits() > 0 {
                chunk = chunk.with_unchanged(&column.name, is_absent)?;
            }
        }
        Ok(Some(chunk))
    }
}

impl Column {
    fn catch_up(&mut self, rows: usize) {
        let missing = rows - self.is_absent.len();
        if missing > 0 {
            self.texts.append_nulls(missing);
            self.is_absent.append_n(missing, true);
        }
    }

    fn field(&self, data_type: Option<&DataType>) -> Field {
        let typed = data_type.map(|data_type| Field::new(&self.name, data_type.clone(), true));
        let field = typed.unwrap_or_else(|| Input::literal_field(&self.name));
        if self.is_top_level { Hint::TopLevel.on(field) } else { field }
    }

    /// The values of so many rows. If one is not of the column's type, as `infinity` is not, they stay text for the
    /// write to judge.
    fn finish(&mut self, rows: usize) -> (Field, ArrayRef) {
        self.catch_up(rows);
        let texts: ArrayRef = Arc::new(self.texts.finish());
        match self.data_type.as_ref().and_then(|data_type| cast_exactly(&texts, data_type).ok()) {
            Some(values) => (self.field(Some(values.data_type())), values),
            None => (self.field(None), texts),
        }
    }
}
