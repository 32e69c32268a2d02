//! Sets of keys and of rows, as a repair picks and compares them. Everything here blocks.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, DynComparator, RecordBatch, UInt32Array, make_comparator};
use arrow::compute::{SortOptions, concat_batches, filter_record_batch, take};
use arrow::datatypes::{Schema, SchemaRef};

use crate::cast::{comparable, show_value};
use crate::contract::{Action, Column, Error, KeyIndex, Part, Result, Table, distinct_rows};
use crate::destinations::with_columns_of;

/// How many keys or rows a refusal names.
const MOST_NAMED: usize = 10;

pub(super) fn schema_of<'a>(columns: impl IntoIterator<Item = &'a Column>) -> SchemaRef {
    Arc::new(Schema::new(columns.into_iter().map(Column::nullable_field).collect::<Vec<_>>()))
}

/// All of the rows as one batch with these columns.
pub(super) fn joined(rows: &[RecordBatch], schema: &SchemaRef) -> Result<RecordBatch> {
    let rows = rows.iter().map(|rows| with_columns_of(schema, rows)).collect::<Result<Vec<_>>>()?;
    Ok(concat_batches(schema, &rows)?)
}

/// The `columns` of the rows, each in one spelling for a value.
pub(super) fn by_meaning(rows: &RecordBatch, columns: &[Column]) -> Result<Vec<ArrayRef>> {
    let own = with_columns_of(&schema_of(columns), rows)?;
    Ok(columns.iter().zip(own.columns()).map(|(column, values)| comparable(values, column)).collect())
}

/// Some keys, or all that there are.
pub(super) struct Keys {
    pub(super) columns: Vec<Column>,
    some: Option<(RecordBatch, KeyIndex)>,
}

impl Keys {
    pub(super) fn all(columns: Vec<Column>) -> Self {
        Self { columns, some: None }
    }

    /// The keys that the rows have.
    pub(super) fn of(columns: Vec<Column>, rows: &[RecordBatch]) -> Result<Self> {
        let keys = distinct_rows(&joined(rows, &schema_of(&columns))?)?;
        let index = KeyIndex::of(&by_meaning(&keys, &columns)?)?.0;
        Ok(Self { columns, some: Some((keys, index)) })
    }

    /// `None` stands for all.
    pub(super) fn listed(&self) -> Option<&RecordBatch> {
        self.some.as_ref().map(|(keys, _)| keys)
    }

    /// Whether each of these keys is among them.
    pub(super) fn has(&self, key: &[ArrayRef]) -> Result<Vec<bool>> {
        let mut is_found = vec![self.some.is_none(); key.first().map_or(0, |values| values.len())];
        if let Some((_, index)) = &self.some {
            index.find(key)?.into_iter().for_each(|(row, _)| is_found[row] = true);
        }
        Ok(is_found)
    }

    /// Whether the key of each row is among them.
    pub(super) fn has_rows(&self, rows: &RecordBatch) -> Result<Vec<bool>> {
        self.has(&by_meaning(rows, &self.columns)?)
    }

    /// The rows whose key is among them, or with `is_wanted` false the others.
    pub(super) fn select(&self, rows: &RecordBatch, is_wanted: bool) -> Result<RecordBatch> {
        let wanted: BooleanArray = self.has_rows(rows)?.into_iter().map(|has| Some(has == is_wanted)).collect();
        Ok(filter_record_batch(rows, &wanted)?)
    }

    /// The keys for a message.
    pub(super) fn show(&self) -> String {
        self.listed()
            .map_or_else(|| "all keys".to_owned(), |keys| show_rows(keys, &Vec::from_iter(0..keys.num_rows() as u32)))
    }
}

/// The first few of these rows for a message, such as `id = "1"; id = "2"`.
pub(super) fn show_rows(rows: &RecordBatch, picks: &[u32]) -> String {
    let show = |&row: &u32| {
        let cells = rows.schema_ref().fields().iter().zip(rows.columns());
        cells
            .map(|(field, values)| format!("{} = {}", field.name(), show_value(values, row as usize)))
            .collect::<Vec<_>>()
            .join(", ")
    };
    let named = picks.iter().take(MOST_NAMED).map(show).collect::<Vec<_>>().join("; ");
    match picks.len().saturating_sub(MOST_NAMED) {
        0 => named,
        more => format!("{named}; and {more} more"),
    }
}

pub(super) fn changed_by_others(what: &str) -> Error {
    Error::input(
        format!("another writer has changed {what} since the batch, so the result cannot be known"),
        "take that change back first, or correct the rows with an ordinary write",
    )
}

/// Rows with all of a table's columns, whose cells can be compared and written.
pub(super) struct Cells<'a> {
    pub(super) table: &'a Table,
    pub(super) rows: RecordBatch,
    comparators: Vec<Option<DynComparator>>,
}

impl<'a> Cells<'a> {
    pub(super) fn new(table: &'a Table, rows: &[RecordBatch]) -> Result<Self> {
        let rows = joined(rows, &schema_of(table.columns()))?;
        let comparator = |values: &ArrayRef| make_comparator(values, values, SortOptions::default()).ok();
        Ok(Self { comparators: by_meaning(&rows, table.columns())?.iter().map(comparator).collect(), table, rows })
    }

    pub(super) fn position(&self, name: &str) -> Option<usize> {
        self.table.columns().iter().position(|column| column.name() == name)
    }

    pub(super) fn is_null(&self, column: usize, row: u32) -> bool {
        self.rows.column(column).is_null(row as usize)
    }

    /// Values that cannot be compared count as equal.
    pub(super) fn compare(&self, columns: &[usize], left: u32, right: u32) -> Ordering {
        let mut orders = columns
            .iter()
            .filter_map(|&column| Some(self.comparators[column].as_ref()?(left as usize, right as usize)));
        orders.find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
    }

    /// The rows of each distinct value of the columns, in the order of their first rows.
    pub(super) fn groups(&self, columns: &[Column]) -> Result<Vec<Vec<u32>>> {
        let (index, numbers) = KeyIndex::of(&by_meaning(&self.rows, columns)?)?;
        let mut groups = vec![Vec::new(); index.len()];
        (0..).zip(numbers).for_each(|(row, number)| groups[number as usize].push(row));
        Ok(groups)
    }

    /// A part with these columns, each with the rows that its cells come from. It updates those that are not in the `key`.
    pub(super) fn part(&self, action: Action, cells: Vec<(usize, UInt32Array)>, key: &[String]) -> Result<Part> {
        let name = |column: usize| self.table.columns()[column].name();
        let updated: Vec<String> =
            cells.iter().map(|(column, _)| name(*column).to_owned()).filter(|name| !key.contains(name)).collect();
        let columns =
            cells.iter().map(|(column, rows)| Ok((name(*column), take(self.rows.column(*column), rows, None)?, true)));
        Ok(Part::new(action, RecordBatch::try_from_iter_with_nullable(columns.collect::<Result<Vec<_>>>()?)?, &updated))
    }

    /// The appends of rows that each have the source of every cell, or none where the column gets its default.
    pub(super) fn appends(&self, mut rows: Vec<Vec<Option<u32>>>) -> Result<Vec<Part>> {
        let shape = |row: &Vec<Option<u32>>| row.iter().map(Option::is_none).collect::<Vec<_>>();
        rows.sort_by_cached_key(shape);
        let part = |alike: &[Vec<Option<u32>>]| {
            let columns = (0..alike[0].len()).filter(|&column| alike[0][column].is_some());
            self.part(
                Action::Append,
                columns.map(|column| (column, alike.iter().map(|row| row[column]).collect())).collect(),
                &[],
            )
        };
        rows.chunk_by(|left, right| shape(left) == shape(right)).map(part).collect()
    }

    /// The delete of the rows that have the `key` of these.
    pub(super) fn delete(&self, rows: Vec<u32>, key: &[String]) -> Result<Option<Part>> {
        let columns =
            key.iter().filter_map(|name| self.position(name)).map(|column| (column, UInt32Array::from(rows.clone())));
        let part = self.part(Action::Delete, columns.collect(), key)?;
        Ok((!rows.is_empty()).then_some(Part::new(Action::Delete, distinct_rows(part.rows())?, &[])))
    }
}
