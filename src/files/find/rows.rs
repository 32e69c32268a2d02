//! Rows that a program hands over in place of files.

use std::iter::Peekable;
use std::sync::Arc;

use arrow::datatypes::Field;
use merge_core::{Chunk, Result};
use parking_lot::Mutex;

type Chunks = Box<dyn Iterator<Item = Result<Chunk>> + Send>;

/// An input that is in memory, or that a program makes as it is asked. Like a pipe, it can be read once.
#[derive(Clone, derive_more::Debug)]
#[debug("Rows")]
pub struct Rows {
    chunks: Arc<Mutex<Peekable<Chunks>>>,
    pub(crate) are_records: bool,
}

impl Rows {
    /// The rows of a data frame, whose chunks all have the same columns. The iterator may block.
    pub fn of_frame(chunks: impl Iterator<Item = Result<Chunk>> + Send + 'static) -> Self {
        Self { chunks: Arc::new(Mutex::new((Box::new(chunks) as Chunks).peekable())), are_records: false }
    }

    /// Rows that may each leave members out, as JSON objects do. Those cells are [unchanged](Chunk::with_unchanged).
    pub fn of_records(chunks: impl Iterator<Item = Result<Chunk>> + Send + 'static) -> Self {
        Self { are_records: true, ..Self::of_frame(chunks) }
    }

    /// Those of the next chunk. It blocks.
    pub(crate) fn columns(&self) -> Result<Vec<Field>> {
        let mut chunks = self.chunks.lock();
        chunks.next_if(Result::is_err).transpose()?;
        let fields = chunks.peek().into_iter().flatten().flat_map(|chunk| chunk.rows().schema_ref().fields());
        Ok(fields.map(|field| Field::clone(field)).collect())
    }

    /// It blocks.
    pub(crate) fn next_chunk(&self) -> Result<Option<Chunk>> {
        self.chunks.lock().next().transpose()
    }
}
