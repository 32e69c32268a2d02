//! The three ways to number a column, as types that cannot be mixed up.

use std::ops::{Index, IndexMut};

use arrow::array::{ArrayRef, RecordBatch};

use crate::contract::{Column, Table};

/// A column's position in the input.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct InputIndex(pub(crate) usize);

/// A column's position in the table.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct TableIndex(pub(crate) usize);

/// A column's position among the bound ones, which are those of the batch once it is cast.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct BoundIndex(pub(crate) usize);

impl BoundIndex {
    /// The indexes of the first `count` columns.
    pub(crate) fn first(count: usize) -> impl Iterator<Item = Self> + Clone {
        (0..count).map(Self)
    }

    /// The same columns as Arrow numbers them.
    pub(crate) fn positions(columns: &[Self]) -> Vec<usize> {
        columns.iter().map(|column| column.0).collect()
    }
}

impl Index<TableIndex> for Table {
    type Output = Column;

    fn index(&self, column: TableIndex) -> &Column {
        &self.columns[column.0]
    }
}

impl Index<BoundIndex> for RecordBatch {
    type Output = ArrayRef;

    fn index(&self, column: BoundIndex) -> &ArrayRef {
        self.column(column.0)
    }
}

impl<T> Index<BoundIndex> for Vec<T> {
    type Output = T;

    fn index(&self, column: BoundIndex) -> &T {
        &self[column.0]
    }
}

impl<T> IndexMut<BoundIndex> for Vec<T> {
    fn index_mut(&mut self, column: BoundIndex) -> &mut T {
        &mut self[column.0]
    }
}
