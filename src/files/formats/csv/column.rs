//! Collects one column's cells. Arrow's builder calls `memcpy` for each, which takes longer than finding the cell.

use arrow::array::{NullBufferBuilder, StringArray};
use arrow::buffer::OffsetBuffer;
use merge_core::Result;

/// The two sizes in which cells are copied, whatever follows them.
const SHORT: usize = 16;
const LONG: usize = 64;

pub(crate) struct Column {
    values: Vec<u8>,
    offsets: Vec<i32>,
    null_rows: Vec<usize>,
    /// After one long cell all are copied so, since choosing for each would cost more.
    has_long_cell: bool,
}

impl Column {
    pub(crate) fn with_capacity(rows: usize, bytes: usize) -> Self {
        let mut offsets = Vec::with_capacity(rows + 1);
        offsets.push(0);
        Self { values: Vec::with_capacity(bytes + LONG), offsets, null_rows: Vec::new(), has_long_cell: false }
    }

    /// Adds the first `length` of the bytes.
    #[inline(always)]
    pub(crate) fn push(&mut self, bytes: &[u8], length: usize) {
        let end = self.values.len() + length;
        self.has_long_cell |= length > SHORT;
        match (bytes.first_chunk::<LONG>(), self.has_long_cell) {
            (Some(long), false) => self.values.extend_from_slice(&long[..SHORT]),
            (Some(long), true) if length <= LONG => self.values.extend_from_slice(long),
            _ => self.values.extend_from_slice(&bytes[..length]),
        }
        self.values.truncate(end);
        // A chunk ends long before 2 GB.
        self.offsets.push(end as i32);
    }

    pub(crate) fn push_null(&mut self) {
        self.null_rows.push(self.offsets.len() - 1);
        self.push(&[], 0);
    }

    /// Leaves room for as much again, since the next chunk will be much like this one.
    pub(crate) fn take(&mut self) -> Result<StringArray> {
        let (rows, mut nulls) = (self.offsets.len() - 1, NullBufferBuilder::new(0));
        let full = std::mem::replace(self, Self::with_capacity(rows * 33 / 32, self.values.len() * 33 / 32));
        nulls.append_n_non_nulls(rows);
        full.null_rows.iter().for_each(|row| nulls.set_bit(*row, false));
        Ok(StringArray::try_new(OffsetBuffer::new(full.offsets.into()), full.values.into(), nulls.finish())?)
    }
}
