//! Collects the rows that a database spells as text, and gives them their types.

use std::sync::Arc;

use arrow::array::{ArrayBuilder, ArrayRef, BinaryBuilder, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Schema};

use crate::cast::{cast_exactly, cast_stored};
use crate::contract::{Error, Result};

const BATCH_ROWS: usize = 32 << 10;
const BATCH_BYTES: usize = 8 << 20;

/// Columns of text that grow by a cell at a time.
#[derive(Debug)]
pub struct TextRows {
    columns: Vec<BinaryBuilder>,
    bytes: usize,
}

impl TextRows {
    /// So many columns, with no row.
    pub fn new(columns: usize) -> Self {
        Self { columns: (0..columns).map(|_| BinaryBuilder::new()).collect(), bytes: 0 }
    }

    /// Adds a cell to the column at this position.
    #[inline]
    pub fn push(&mut self, column: usize, text: Option<&[u8]>) {
        self.bytes += text.map_or(0, <[u8]>::len) + size_of::<i32>();
        self.columns[column].append_option(text);
    }

    /// The number of rows.
    pub fn len(&self) -> usize {
        self.columns.first().map_or(0, ArrayBuilder::len)
    }

    /// Whether there is no row.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether they make a batch.
    pub fn is_full(&self) -> bool {
        self.len() >= BATCH_ROWS || self.bytes >= BATCH_BYTES
    }

    /// Takes the columns out.
    ///
    /// # Errors
    /// A text is not UTF-8.
    pub fn take(&mut self) -> Result<Vec<ArrayRef>> {
        self.bytes = 0;
        let finish = |column: &mut BinaryBuilder| {
            let room = BinaryBuilder::with_capacity(column.len(), column.values_slice().len());
            match StringArray::try_from_binary(std::mem::replace(column, room).finish()) {
                Ok(texts) => Ok(Arc::new(texts) as ArrayRef),
                Err(_) => Err(Error::input("the source has sent text that is not UTF-8", "correct it there")),
            }
        };
        self.columns.iter_mut().map(finish).collect()
    }
}

/// The `texts` in the types of the `schema`. A column with a value that does not fit, such as a decimal's NaN, stays text.
/// The write then judges each value by its table's column.
///
/// # Errors
/// The columns differ in length.
pub fn typed(schema: &Schema, texts: Vec<ArrayRef>) -> Result<RecordBatch> {
    let columns = schema.fields().iter().zip(texts).map(|(field, texts)| {
        // A time past 24 hours has a place in its type, and `infinity` has none.
        let cast = if matches!(field.data_type(), DataType::Time64(_)) { cast_stored } else { cast_exactly };
        (field.name(), cast(&texts, field.data_type()).unwrap_or(texts), true)
    });
    Ok(RecordBatch::try_from_iter_with_nullable(columns)?)
}
