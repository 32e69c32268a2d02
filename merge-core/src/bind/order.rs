//! Compares the places of events: by their sequence, or in a history by their time.

use std::cmp::Ordering;
use std::collections::HashSet;

use arrow::array::{ArrayRef, AsArray, RecordBatch, new_null_array};
use arrow::compute::SortOptions;
use arrow::datatypes::DataType;
use arrow::row::{RowConverter, Rows, SortField};

use crate::cast::{Reading, TypeGuess, as_sequence, cast_exactly, comparable, show_value};
use crate::contract::{Column, Error, Result};
use crate::input::Spool;
use crate::spec::{LOG_POSITION, Prefer};

/// The columns that order events, and which end of them is the later one. NULL is the earliest in any case.
#[derive(Clone)]
pub(crate) struct Order {
    pub(crate) columns: Vec<Column>,
    pub(crate) prefer: Prefer,
}

/// One place in an order. The later is the greater.
#[derive(Clone)]
pub(crate) struct Position {
    /// One value for each column of the order.
    pub(crate) values: Vec<ArrayRef>,
    /// What [`Order::sortable`] makes of them.
    pub(crate) bytes: Vec<u8>,
}

/// The column as one that orders events.
pub(super) fn in_order(column: Column) -> Column {
    if column.name() == LOG_POSITION { column } else { as_sequence(column) }
}

/// Refuses a sequence that mixes text with numbers or dates, since a stray word would outrank them all. Texts of one
/// length are codes.
pub(super) fn check_one_kind(spool: &Spool, column: usize) -> Result<()> {
    let (mut ordered, mut other, mut lengths) = (None, None, HashSet::new());
    for index in 0..spool.len() {
        let chunk = spool.chunk(index)?;
        for (row, text) in
            cast_exactly(chunk.rows.column(column), &DataType::Utf8)?.as_string::<i32>().iter().enumerate()
        {
            let Some(text) = text else { continue };
            lengths.insert(text.len());
            let is_text =
                matches!(TypeGuess::of_one(text), TypeGuess::Text) && Reading::default().moment(text).is_none();
            let example = if is_text { &mut other } else { &mut ordered };
            example.get_or_insert_with(|| format!("{text:?} at {}", chunk.origin.locate(row)));
        }
    }
    let (Some(ordered), Some(other), 2..) = (ordered, other, lengths.len()) else { return Ok(()) };
    Err(Error::input(
        format!("the sequence has {ordered} but {other}, and would be ordered as text"),
        "correct the value, name a missing one with --null-string, or give the table a column of the right type",
    )
    .in_column(spool.schema.field(column).name()))
}

impl Order {
    /// Each row as bytes that compare as its place does.
    pub(crate) fn sortable(&self, values: &[ArrayRef]) -> Result<Rows> {
        let options = SortOptions { descending: self.prefer == Prefer::Lower, nulls_first: true };
        let fields = self.columns.iter().map(|column| SortField::new_with_options(column.data_type().clone(), options));
        let values: Vec<ArrayRef> = values
            .iter()
            .zip(&self.columns)
            .map(|(values, column)| comparable(values, &in_order(column.clone())))
            .collect();
        Ok(RowConverter::new(fields.collect())?.convert_columns(&values)?)
    }

    /// The order's columns among the rows, in its types. One that they lack is NULL.
    pub(crate) fn values_in(&self, rows: &RecordBatch) -> Result<Vec<ArrayRef>> {
        let values = self.columns.iter().map(|column| match rows.column_by_name(column.name()) {
            Some(values) => cast_exactly(values, column.data_type()),
            None => Ok(new_null_array(column.data_type(), rows.num_rows())),
        });
        values.collect()
    }

    pub(crate) fn position(&self, values: &[ArrayRef], row: usize) -> Result<Position> {
        let values: Vec<ArrayRef> = values.iter().map(|values| values.slice(row, 1)).collect();
        Ok(Position { bytes: self.sortable(&values)?.row(0).data().to_vec(), values })
    }

    /// The earliest and the latest place of the rows that `count`.
    pub(crate) fn extremes(
        &self,
        values: &[ArrayRef],
        counts: impl Fn(usize) -> bool,
    ) -> Result<Option<[Position; 2]>> {
        let sortable = self.sortable(values)?;
        let rows = || (0..sortable.num_rows()).filter(|&row| counts(row));
        let ends = rows().min_by_key(|&row| sortable.row(row)).zip(rows().max_by_key(|&row| sortable.row(row)));
        ends.map(|(first, last)| Ok([self.position(values, first)?, self.position(values, last)?])).transpose()
    }

    pub(crate) fn names(&self) -> Vec<String> {
        self.columns.iter().map(|column| column.name().to_owned()).collect()
    }
}

impl Position {
    /// Its values for a message, without the NULLs of a place that only the first column gives.
    pub(crate) fn show(&self) -> String {
        let given = self.values.iter().take_while(|value| value.is_valid(0));
        given.map(|value| show_value(value, 0)).collect::<Vec<_>>().join(", ")
    }
}

impl Ord for Position {
    fn cmp(&self, other: &Self) -> Ordering {
        self.bytes.cmp(&other.bytes)
    }
}

impl PartialOrd for Position {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Position {
    fn eq(&self, other: &Self) -> bool {
        self.bytes == other.bytes
    }
}

impl Eq for Position {}
