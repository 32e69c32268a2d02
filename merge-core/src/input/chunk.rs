//! A record batch of the input, with the place that each of its rows came from.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, AsArray, BooleanArray, RecordBatch, RecordBatchOptions, StringArray, new_null_array};
use arrow::buffer::{BooleanBuffer, ScalarBuffer};
use arrow::compute::FilterBuilder;
use arrow::datatypes::{DataType, Field, Schema};

use crate::contract::{Error, Result};

/// A record batch that knows its place in a file, so that an error can point there.
#[derive(Debug, Clone)]
pub struct Chunk {
    pub(crate) rows: RecordBatch,
    pub(crate) origin: Origin,
    /// By column name, the cells that the rows do not bring.
    pub(crate) unchanged: HashMap<String, BooleanBuffer>,
    /// Each row as its file spells it.
    pub(crate) texts: Option<StringArray>,
    /// The rows that could not be read, each with the cause.
    pub(crate) faults: Vec<(usize, String)>,
    /// Whether the texts may hold columns that were left out of the rows.
    pub(crate) has_skipped_columns: bool,
    pub(crate) has_fixed_columns: bool,
    /// What the rows are known by, in place of their values.
    pub(crate) fingerprints: Option<ScalarBuffer<u64>>,
    /// Once it is shaped: its rows as they came, the rows that have become deletes, and those that are bad.
    pub(crate) given: Option<RecordBatch>,
    pub(crate) deletes: Vec<usize>,
    pub(crate) refusals: Vec<(usize, Arc<Error>)>,
}

impl Chunk {
    /// Rows of a binary file, of which `rows_before` came earlier.
    pub fn of_file(rows: RecordBatch, file: &str, rows_before: u64) -> Self {
        Self { origin: Origin { file: Some(file.into()), rows_before, ..Origin::default() }, ..rows.into() }
    }

    /// Rows of a text file, with the line that each starts on.
    pub fn of_lines(rows: RecordBatch, file: &str, lines: Vec<u64>) -> Self {
        let breaks =
            lines.iter().enumerate().filter(|&(row, line)| row == 0 || lines[row - 1].checked_add(1) != Some(*line));
        let lines = Some(breaks.map(|(row, line)| (row as u64, *line)).collect());
        Self { origin: Origin { file: Some(file.into()), lines, ..Origin::default() }, ..rows.into() }
    }

    /// Marks the NULL cells of a column that the rows do not bring. An update keeps the value that such
    /// a cell had, and an insert takes the default.
    ///
    /// # Errors
    /// There is no such column, or `cells` has another length.
    pub fn with_unchanged(mut self, column: &str, cells: BooleanBuffer) -> Result<Self> {
        let values = self.rows.column_by_name(column).filter(|values| values.len() == cells.len());
        let values = values.ok_or_else(|| {
            Error::usage(format!("the chunk has no column `{column}` of {} rows", cells.len()), "mark one cell per row")
        })?;
        if let Some(nulls) = values.logical_nulls() {
            let cells = &cells & &!nulls.inner();
            self.unchanged.entry(column.to_owned()).and_modify(|known| *known = &*known | &cells).or_insert(cells);
        }
        Ok(self)
    }

    /// Keeps each row's own text, and its file's header, for the [`Reject`](crate::Reject) that it may become.
    /// `faults` are the rows that could not be read, each with the cause. Their cells should be NULL.
    ///
    /// # Errors
    /// There is not one text for each row, or a fault is in no row.
    pub fn with_texts(
        mut self,
        header: Option<&str>,
        texts: StringArray,
        faults: Vec<(usize, String)>,
    ) -> Result<Self> {
        if texts.len() != self.rows.num_rows() || faults.iter().any(|(row, _)| *row >= texts.len()) {
            return Err(Error::usage("the texts or the faults do not fit the chunk's rows", "give each row one text"));
        }
        (self.origin.header, self.texts, self.faults) = (header.map(Into::into), Some(texts), faults);
        Ok(self)
    }

    /// Says that columns were left out of the rows on purpose. A rejects table then gets none of their values,
    /// although the [texts](Self::with_texts) hold them.
    #[must_use]
    pub fn with_skipped_columns(self) -> Self {
        Self { has_skipped_columns: true, ..self }
    }

    /// Says that the rows have all columns of their source, as under a header, and not only the members that some
    /// records happen to have. A stream then refuses them if they lack a tracked column.
    #[must_use]
    pub fn with_fixed_columns(self) -> Self {
        Self { has_fixed_columns: true, ..self }
    }

    /// Has each row known by a hash of its source, and not by its values, when a repeated batch is compared with the
    /// first. That is for rows that are decoded by the table's types, which may have changed since.
    ///
    /// # Errors
    /// There is not one for each row.
    pub fn with_fingerprints(self, fingerprints: Vec<u64>) -> Result<Self> {
        if fingerprints.len() != self.rows.num_rows() {
            return Err(Error::usage("the fingerprints do not fit the chunk's rows", "give each row one"));
        }
        Ok(Self { fingerprints: Some(fingerprints.into()), ..self })
    }

    /// Marks every cell of a column that is NULL throughout as [unchanged](Self::with_unchanged).
    ///
    /// # Errors
    /// There is no such column.
    pub fn without_column(self, column: &str) -> Result<Self> {
        let cells = BooleanBuffer::new_set(self.rows.num_rows());
        self.with_unchanged(column, cells)
    }

    /// The rows.
    pub fn rows(&self) -> &RecordBatch {
        &self.rows
    }

    /// The same rows of the same file, with other columns. An array that stays keeps its unchanged cells, under any name.
    ///
    /// # Errors
    /// There are more or fewer rows.
    pub fn with_rows(self, rows: RecordBatch) -> Result<Self> {
        if rows.num_rows() != self.rows.num_rows() {
            return Err(Error::usage("the chunk has another number of rows", "make a new chunk"));
        }
        let kept = self.unchanged.into_iter().filter_map(|(name, cells)| {
            let values = self.rows.column_by_name(&name)?;
            let position = rows.columns().iter().position(|other| Arc::ptr_eq(other, values))?;
            Some((rows.schema_ref().field(position).name().clone(), cells))
        });
        Ok(Self { unchanged: kept.collect(), rows, ..self })
    }

    /// The first `count` rows, or all if there are fewer, and the rest.
    pub fn split_at(&self, count: usize) -> (Self, Self) {
        let count = count.min(self.rows.num_rows());
        let slice = |start: usize, length: usize| Self {
            rows: self.rows.slice(start, length),
            origin: Origin { rows_before: self.origin.rows_before + start as u64, ..self.origin.clone() },
            fingerprints: self.fingerprints.as_ref().map(|all| all.slice(start, length)),
            texts: self.texts.as_ref().map(|texts| texts.slice(start, length)),
            faults: (self.faults.iter())
                .filter_map(|(row, cause)| Some((row.checked_sub(start).filter(|row| *row < length)?, cause.clone())))
                .collect(),
            unchanged: self.unchanged.iter().map(|(name, cells)| (name.clone(), cells.slice(start, length))).collect(),
            has_skipped_columns: self.has_skipped_columns,
            has_fixed_columns: self.has_fixed_columns,
            ..self.rows.slice(0, 0).into()
        };
        (slice(0, count), slice(count, self.rows.num_rows() - count))
    }

    /// The rows that it `keeps`, which must include those that could not be read. It has not been shaped yet.
    pub(super) fn filter(&self, keeps: &BooleanArray) -> Result<Self> {
        let (kept, predicate) = (keeps.values(), FilterBuilder::new(keeps).optimize().build());
        let texts = self.texts.as_ref().map(|texts| predicate.filter(texts)).transpose()?;
        let rank = |row: usize| kept.slice(0, row).count_set_bits();
        Ok(Self {
            rows: predicate.filter_record_batch(&self.rows)?,
            origin: Origin { kept: Some(kept.clone()), ..self.origin.clone() },
            unchanged: self.unchanged.iter().map(|(name, cells)| (name.clone(), kept_cells(cells, keeps))).collect(),
            texts: texts.map(|texts| texts.as_string().clone()),
            faults: self.faults.iter().map(|(row, cause)| (rank(*row), cause.clone())).collect(),
            fingerprints: None,
            ..self.clone()
        })
    }

    pub(super) fn with_columns_of(mut self, schema: &Schema) -> Result<Self> {
        let (own, count) = (self.rows.schema(), self.rows.num_rows());
        let (mut fields, mut columns) = (Vec::new(), Vec::new());
        for name in schema.fields().iter().map(|field| field.name()) {
            let values = self.rows.column_by_name(name).cloned().unwrap_or_else(|| {
                self.unchanged.insert(name.clone(), BooleanBuffer::new_set(count));
                new_null_array(&DataType::Null, count)
            });
            fields.push(Field::new(name, values.data_type().clone(), true));
            columns.push(values);
        }
        if schema.fields().iter().filter(|field| own.index_of(field.name()).is_ok()).count() < own.fields().len() {
            return Err(Error::schema("a batch has two columns of one name", "rename one of them"));
        }
        let options = RecordBatchOptions::new().with_row_count(Some(count));
        Ok(Self { rows: RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), columns, &options)?, ..self })
    }
}

pub(super) fn kept_cells(cells: &BooleanBuffer, keeps: &BooleanArray) -> BooleanBuffer {
    keeps.values().set_indices().map(|row| cells.value(row)).collect()
}

impl From<RecordBatch> for Chunk {
    fn from(rows: RecordBatch) -> Self {
        Self {
            rows,
            origin: Origin::default(),
            unchanged: HashMap::new(),
            texts: None,
            faults: Vec::new(),
            has_skipped_columns: false,
            has_fixed_columns: false,
            fingerprints: None,
            given: None,
            deletes: Vec::new(),
            refusals: Vec::new(),
        }
    }
}

/// Where a chunk's rows came from.
#[derive(Debug, Clone, Default)]
pub(crate) struct Origin {
    pub(crate) file: Option<Arc<str>>,
    pub(crate) rows_before: u64,
    /// The number of the first row among all of the input's, once that is spooled.
    pub(crate) first_in_input: u64,
    pub(crate) header: Option<Arc<str>>,
    /// The first row of each run of consecutive lines, counted as `rows_before` is, and its line.
    lines: Option<Arc<[(u64, u64)]>>,
    /// Which of those rows are left, unless all are.
    kept: Option<BooleanBuffer>,
}

impl Origin {
    /// A row's line, or its number where there are no lines.
    pub(crate) fn number(&self, row: usize) -> u64 {
        let row = self.kept.as_ref().and_then(|kept| kept.set_indices().nth(row)).unwrap_or(row);
        let (row, runs) = (self.rows_before + row as u64, self.lines.as_deref().unwrap_or_default());
        let run = runs[..runs.partition_point(|run| run.0 <= row)].last();
        run.map_or(row + 1, |(first_row, line)| line + (row - first_row))
    }

    /// A row's place in words, such as `feed.csv line 7`.
    pub(crate) fn locate(&self, row: usize) -> String {
        let place = format!("{} {}", if self.lines.is_some() { "line" } else { "row" }, self.number(row));
        match &self.file {
            Some(file) => format!("{file} {place}"),
            None => place,
        }
    }
}
