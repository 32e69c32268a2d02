//! Collects one column's cells. Arrow's builder calls `memcpy` for each, which takes longer than finding the cell.

use arrow::array::{NullBufferBuilder, StringArray};
use arrow::buffer::OffsetBuffer;
use merge_core::Result;

const SHORT: usize = 16;

pub(crate) struct Column {
    values: Vec<u8>,
    offsets: Vec<i32>,
    null_rows: Vec<usize>,
}

impl Column {
    pub(crate) fn with_capacity(rows: usize, bytes: usize) -> Self {
        let mut offsets = Vec::with_capacity(rows + 1);
        offsets.push(0);
        Self { values: Vec::with_capacity(bytes + SHORT), offsets, null_rows: Vec::new() }
    }

    /// Adds the first `length` of the bytes.
    #[inline]
    pub(crate) fn push(&mut self, bytes: &[u8], length: usize) {
        let end = self.values.len() + length;
        match bytes.first_chunk::<SHORT>() {
            Some(short) if length <= SHORT => self.values.extend_from_slice(short),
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
