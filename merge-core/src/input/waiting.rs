//! The chunks of an input whose columns are known only once all of it has been read.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use futures::{StreamExt, stream};

use super::chunk::Chunk;
use super::rows::Input;
use super::spill::{SpillFile, Spilled};
use super::spool::{column_bytes, own_bytes};
use crate::contract::Result;
use crate::destinations::blocking;

/// Where a chunk's rows and its texts are in the file.
type Places = (u64, Option<Spilled>);

/// Collects chunks for [`Input::from_chunks`], in memory up to a limit and past that in a temporary file.
pub struct WaitingChunks {
    /// A chunk that was spilled has no rows and no texts.
    chunks: Vec<(Chunk, Option<Places>)>,
    room: usize,
    file: Arc<SpillFile>,
}

impl WaitingChunks {
    pub(crate) fn new(memory: usize) -> Self {
        Self { chunks: Vec::new(), room: memory, file: Arc::default() }
    }

    /// Adds the next chunk. It blocks.
    ///
    /// # Errors
    /// The temporary file cannot be written.
    pub fn push(&mut self, mut chunk: Chunk) -> Result<()> {
        let texts = chunk.texts.clone().map(|texts| Arc::new(texts) as ArrayRef);
        self.room = self.room.saturating_sub(own_bytes(&chunk.rows) + texts.as_ref().map_or(0, column_bytes));
        let mut places = None;
        if self.room == 0 && chunk.rows.num_columns() > 0 {
            places = Some((self.file.write_batch(&chunk.rows)?, texts.map(|own| self.file.write(&own)).transpose()?));
            (chunk.rows, chunk.texts) = (RecordBatch::new_empty(chunk.rows.schema()), None);
        }
        self.chunks.push((chunk, places));
        Ok(())
    }

    /// Drops the chunks so far.
    pub fn clear(&mut self) {
        self.chunks.clear();
    }

    /// Whether it has no chunk.
    pub fn is_empty(&self) -> bool {
        self.chunks.is_empty()
    }

    /// The input that [`Input::from_chunks`] would make of them.
    pub fn into_input(self) -> Input {
        let like = Input::from_chunks(self.chunks.iter().map(|(chunk, _)| chunk.clone()).collect());
        let schema = Arc::clone(&like.schema);
        let chunks = stream::iter(self.chunks).then(move |(mut chunk, places)| {
            let (file, schema) = (Arc::clone(&self.file), Arc::clone(&schema));
            blocking(move || {
                if let Some((rows, texts)) = places {
                    chunk.rows = file.read_batch(rows)?;
                    chunk.texts = texts.map(|own| file.read(&own)).transpose()?.map(|own| own.as_string().clone());
                }
                chunk.with_columns_of(&schema)
            })
        });
        Input { chunks: chunks.boxed(), ..like }
    }
}
