//! Reads the stored rows of some keys, by a join with the stage that those have been loaded into.

use arrow::array::RecordBatch;
use arrow::compute::take;
use arrow::datatypes::{DataType, Field};

use super::shape::Shape;
use super::statements::Statements;
use crate::contract::{Column, Error, ErrorKind, Result};

/// Keys of one shape that are staged for a read.
#[derive(Debug)]
pub struct KeyLookup {
    /// The shape's number in the stage.
    pub number: usize,
    /// The key columns, and which of them are NULL.
    pub shape: Shape,
    /// The keys, in the order in which they were staged.
    pub keys: RecordBatch,
    /// The `n` of the first. An earlier read may have staged keys of the same shape.
    pub first_row: u64,
}

impl KeyLookup {
    /// The query for the stored rows' `columns`, and the columns that it gives. `read` is the expression that selects
    /// a column, given its own. [`with_asked_keys`] makes the answer of its rows.
    pub fn select(
        &self,
        statements: &Statements,
        columns: &[String],
        read: impl Fn(&Column, &str) -> String,
    ) -> (String, Vec<Column>) {
        let others = columns.iter().filter(|name| self.keys.column_by_name(name).is_none());
        let mut selected: Vec<Column> = others.filter_map(|name| statements.table.column(name).cloned()).collect();
        let stored = |column: &Column| read(column, &format!("t.{}", statements.dialect.quote(column.name())));
        let mut expressions: Vec<String> = selected.iter().map(stored).collect();
        let position = Column::new(Field::new("", DataType::UInt32, true));
        expressions.push(read(&position, &format!("(s.n - {})", self.first_row)));
        selected.push(position);
        let matches = statements.select_matches(self.number, &self.shape, &expressions);
        (format!("{matches} AND s.n >= {}", self.first_row), selected)
    }
}

/// The largest value of an identity column, from the text that a query gave.
///
/// # Errors
/// It is no 64-bit integer.
pub fn parse_maximum(text: Option<&str>, column: &str) -> Result<Option<i64>> {
    let unreadable = |_| Error::new(ErrorKind::BadRow, "the largest identity is no 64-bit integer").in_column(column);
    text.map(|maximum| maximum.parse().map_err(unreadable)).transpose()
}

/// The `columns` of stored rows, with their keys as they were asked for, however a collation lets the table
/// spell them. `found` has the other columns, and last the position in `keys` that each row matched.
///
/// # Errors
/// A column is missing, or a position is out of range.
pub fn with_asked_keys(found: &RecordBatch, keys: &RecordBatch, columns: &[String]) -> Result<RecordBatch> {
    let positions =
        found.columns().last().ok_or_else(|| Error::new(ErrorKind::Destination, "a lookup has no columns"))?;
    let checked = Some(arrow::compute::TakeOptions { check_bounds: true });
    let column = |name: &String| match keys.column_by_name(name) {
        Some(key) => take(key, positions, checked.clone()),
        None => Ok(found.column(found.schema_ref().index_of(name)?).clone()),
    };
    let columns = columns.iter().map(|name| Ok((name, column(name)?, true))).collect::<Result<Vec<_>>>()?;
    Ok(RecordBatch::try_from_iter_with_nullable(columns)?)
}
