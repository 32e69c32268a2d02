//! Keeps a write's input, because a redo cannot read a stream twice.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayData, ArrayRef, AsArray, RecordBatch, make_array, new_null_array};
use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use futures::TryStreamExt;

use super::chunk::{Chunk, Origin};
use super::piles::in_windows;
use super::rows::{Input, Provenance, is_untyped};
use super::spill::{SpillFile, Spilled};
use crate::cast::{TypeGuess, common_type};
use crate::contract::{Error, Result};
use crate::destinations::blocking;

/// About what following a row by its key needs beside its cells: its step, its key and the index of that.
pub(crate) const BYTES_PER_ROW: usize = 48;

/// The input as it arrived: in memory up to a limit, and past that in a temporary file.
pub(crate) struct Spool {
    pub(crate) schema: SchemaRef,
    pub(crate) provenance: Provenance,
    pub(crate) rows: u64,
    /// What each column's values look like, if it is untyped text throughout. They are looked at as they come,
    /// beside the reader and before any are spilled.
    pub(crate) guesses: Vec<Option<TypeGuess>>,
    /// The columns in which some chunk has had a value, while the types are open.
    have_values: Vec<bool>,
    /// A chunk that was spilled lacks its columns and its texts, which follow it in that order.
    chunks: Vec<(Chunk, Vec<Spilled>)>,
    /// What all chunks would need in memory, and what each would.
    pub(crate) bytes: usize,
    sizes: Vec<usize>,
    file: SpillFile,
    /// What makes its chunks, if it is made of another spool and has none of its own.
    source: Option<Box<dyn ChunkSource>>,
}

/// Makes chunks of those of another spool.
pub(super) trait ChunkSource: Send + Sync {
    fn base(&self) -> &Spool;

    /// The chunk at this position, with the columns of `schema`. Those that are not `wanted` may be NULL.
    fn chunk(&self, index: usize, schema: &Schema, wanted: Option<&[usize]>) -> Result<Chunk>;
}

impl Spool {
    pub(crate) async fn fill(mut input: Input, memory_limit: usize) -> Result<Self> {
        let guesses = input.schema.fields().iter().map(|field| is_untyped(field).then_some(TypeGuess::NoValue));
        let (guesses, file) = (guesses.collect(), SpillFile::default());
        let mut spool = Self {
            schema: input.schema,
            provenance: input.provenance,
            rows: 0,
            guesses,
            have_values: Vec::new(),
            chunks: Vec::new(),
            bytes: 0,
            sizes: Vec::new(),
            file,
            source: None,
        };
        while let Some(chunk) = input.chunks.try_next().await? {
            spool = blocking(move || spool.add(chunk, memory_limit).map(|()| spool)).await?;
        }
        Ok(spool)
    }

    pub(super) fn of_source(
        source: Box<dyn ChunkSource>,
        schema: Schema,
        guesses: Vec<Option<TypeGuess>>,
        sizes: Vec<usize>,
        rows: u64,
    ) -> Self {
        Self {
            schema: schema.into(),
            provenance: source.base().provenance,
            rows,
            guesses,
            have_values: Vec::new(),
            chunks: Vec::new(),
            bytes: sizes.iter().sum(),
            sizes,
            file: SpillFile::default(),
            source: Some(source),
        }
    }

    fn add(&mut self, mut chunk: Chunk, memory_limit: usize) -> Result<()> {
        chunk.origin.first_in_input = self.rows;
        if chunk.origin.file.is_none() {
            chunk.origin.rows_before = self.rows;
        }
        self.check_columns(&chunk.rows, &chunk.origin)?;
        if chunk.rows.num_rows() == 0 {
            return Ok(());
        }
        self.rows += chunk.rows.num_rows() as u64;
        if self.provenance.has_open_types {
            self.widen_types(&chunk.rows);
        }
        for (guess, values) in self.guesses.iter_mut().zip(chunk.rows.columns()) {
            if guess.is_some_and(|guess| !matches!(guess, TypeGuess::Text)) && !values.data_type().is_null() {
                let own = values.as_string_opt::<i32>().map(TypeGuess::of_column);
                *guess = guess.zip(own).map(|(guess, own)| guess.and(own));
            }
        }
        let texts = chunk.texts.clone().map(|texts| Arc::new(texts) as ArrayRef);
        let columns: Vec<ArrayRef> = chunk.rows.columns().iter().cloned().chain(texts).collect();
        let size = columns.iter().map(column_bytes).sum();
        self.sizes.push(size);
        self.bytes = self.bytes.saturating_add(size);
        let mut spilled = Vec::new();
        if self.bytes > memory_limit && chunk.rows.num_columns() > 0 {
            spilled = columns.iter().map(|values| self.file.write(values)).collect::<Result<_>>()?;
            (chunk.rows, chunk.texts) = (RecordBatch::new_empty(chunk.rows.schema()), None);
        }
        self.chunks.push((chunk, spilled));
        Ok(())
    }

    pub(crate) fn len(&self) -> usize {
        self.sizes.len()
    }

    /// The bytes that a chunk needs in memory.
    pub(super) fn size(&self, index: usize) -> usize {
        self.sizes[index]
    }

    /// The files that the rows came from, in order.
    pub(crate) fn files(&self) -> Vec<&str> {
        if let Some(source) = &self.source {
            return source.base().files();
        }
        let mut files: Vec<&str> = self.chunks.iter().filter_map(|(chunk, _)| chunk.origin.file.as_deref()).collect();
        files.dedup();
        files
    }

    /// Runs of chunks that have about so many `bytes` together.
    pub(crate) fn windows(&self, bytes: usize) -> Vec<Range<usize>> {
        let of_row = self.bytes / (self.rows as usize).max(1);
        // The rows' keys are followed, which is most of what narrow ones need.
        let sizes = self.sizes.iter().map(|size| size + size / of_row.max(1) * BYTES_PER_ROW);
        in_windows(sizes.enumerate(), bytes).iter().map(|chunks| chunks[0]..chunks[0] + chunks.len()).collect()
    }

    /// The chunk at this position. It blocks if the chunk was spilled.
    pub(crate) fn chunk(&self, index: usize) -> Result<Chunk> {
        self.read(index, None)
    }

    /// The same for a reader of only some columns. The others may be NULL, and the texts may be missing.
    pub(crate) fn columns(&self, index: usize, wanted: &[usize]) -> Result<Chunk> {
        self.read(index, Some(wanted))
    }

    fn read(&self, index: usize, wanted: Option<&[usize]>) -> Result<Chunk> {
        if let Some(source) = &self.source {
            return source.chunk(index, &self.schema, wanted);
        }
        let (chunk, spilled) = &self.chunks[index];
        let (own, is_wanted) = (chunk.rows.schema_ref().fields(), |at| wanted.is_none_or(|own| own.contains(&at)));
        if spilled.is_empty() {
            let texts = if wanted.is_none() { chunk.texts.clone() } else { None };
            return Ok(Chunk { texts, ..chunk.clone() });
        }
        let next = self.chunks.get(index + 1).map_or(self.rows, |(next, _)| next.origin.first_in_input);
        let nulls = new_null_array(&DataType::Null, (next - chunk.origin.first_in_input) as usize);
        let read = |(at, column)| if is_wanted(at) { self.file.read(column) } else { Ok(Arc::clone(&nulls)) };
        let mut columns = spilled.iter().enumerate().map(read).collect::<Result<Vec<_>>>()?;
        let texts = columns.split_off(own.len()).pop().and_then(|texts| texts.as_string_opt().cloned());
        let field = |(at, own): (usize, &FieldRef)| match is_wanted(at) {
            true => Arc::clone(own),
            false => Arc::new(Field::new(own.name(), DataType::Null, true)),
        };
        let schema = Schema::new(own.iter().enumerate().map(field).collect::<Vec<_>>());
        Ok(Chunk { rows: RecordBatch::try_new(schema.into(), columns)?, texts, ..chunk.clone() })
    }

    /// Gives each column a type that also holds these rows. The type of a column that is NULL throughout shows nothing.
    fn widen_types(&mut self, rows: &RecordBatch) {
        let mut fields = self.schema.fields().to_vec();
        self.have_values.resize(fields.len(), false);
        for (position, (own, values)) in rows.schema_ref().fields().iter().zip(rows.columns()).enumerate() {
            if values.logical_null_count() == values.len() {
                continue;
            }
            let (known, had_values) = (&fields[position], std::mem::replace(&mut self.have_values[position], true));
            if known.data_type() != own.data_type() && !is_untyped(known) {
                let both =
                    if had_values { common_type(known.data_type(), own.data_type()) } else { own.data_type().clone() };
                fields[position] = Arc::new(Field::clone(known).with_data_type(both));
            }
        }
        self.schema = Arc::new(Schema::new(fields));
    }

    fn check_columns(&self, rows: &RecordBatch, origin: &Origin) -> Result<()> {
        let names = |schema: &SchemaRef| schema.fields().iter().map(|field| field.name().clone()).collect::<Vec<_>>();
        let (expected, found) = (names(&self.schema), names(rows.schema_ref()));
        if expected == found {
            return Ok(());
        }
        Err(Error::schema(
            format!("the columns change from {expected:?} to {found:?} at {}", origin.locate(0)),
            "give every batch of a write the same columns in the same order",
        ))
    }
}

/// The bytes of these rows alone. Slices, and the columns of an Arrow file, share far larger buffers.
pub fn own_bytes(rows: &RecordBatch) -> usize {
    rows.columns().iter().map(column_bytes).sum()
}

/// The memory that these rows need while their keys are followed.
pub(crate) fn bytes_to_follow(rows: &RecordBatch) -> usize {
    own_bytes(rows) + rows.num_rows() * BYTES_PER_ROW
}

pub(super) fn column_bytes(values: &ArrayRef) -> usize {
    let data = values.to_data();
    data.get_slice_memory_size().unwrap_or_else(|_| values.get_array_memory_size()).saturating_add(hidden_bytes(&data))
}

/// What Arrow leaves out of its count and a cast brings out: the texts behind views, and the repeats of a dictionary's.
fn hidden_bytes(data: &ArrayData) -> usize {
    match (data.data_type(), data.child_data()) {
        (DataType::Utf8View | DataType::BinaryView, _) => {
            // A view starts with its length.
            data.buffer::<u128>(0).iter().take(data.len()).map(|view| *view as u32 as usize).sum()
        }
        (DataType::Dictionary(..), [values]) | (DataType::RunEndEncoded(..), [_, values]) => {
            (column_bytes(&make_array(values.clone())) / values.len().max(1)).saturating_mul(data.len())
        }
        (_, children) => children.iter().map(hidden_bytes).sum(),
    }
}

/// How many such rows to gather at once, to stay far from the 2 GB that one Arrow column of text can hold.
pub(crate) fn rows_per_piece<'a>(batches: impl IntoIterator<Item = &'a RecordBatch>) -> usize {
    const PIECE_BYTES: usize = 128 << 20;
    let widest = batches.into_iter().map(|rows| own_bytes(rows) / rows.num_rows().max(1)).max().unwrap_or(0);
    (PIECE_BYTES / widest.max(1)).clamp(1, 32_768)
}

#[cfg(test)]
mod tests {
    use arrow::array::{DictionaryArray, Int8Array, Int64Array, StringArray, StringViewArray};

    use super::*;

    #[test]
    fn views_and_dictionaries_count_as_the_texts_that_they_stand_for() {
        let text = "x".repeat(1000);
        let views: ArrayRef = Arc::new(StringViewArray::from(vec![text.as_str(); 300]).slice(100, 100));
        let keys = Int8Array::from(vec![0; 100]);
        let repeats: ArrayRef = Arc::new(DictionaryArray::new(keys, Arc::new(StringArray::from(vec![text]))));
        assert!([views, repeats].iter().all(|values| (100_000..110_000).contains(&column_bytes(values))));
    }

    #[tokio::test]
    async fn spilled_chunks_come_back_in_any_order_with_their_places() {
        let texts = |texts: &[Option<&str>]| Arc::new(StringArray::from(texts.to_vec()).slice(1, texts.len() - 1));
        let ids: [ArrayRef; 3] = [
            Arc::new(Int64Array::from(vec![1, 2])),
            texts(&[Some("cut off"), Some("é"), None, Some(""), Some(&"x".repeat(255))]),
            texts(&[None, None, Some(&"x".repeat(256))]),
        ];
        let batches = ids.map(|ids| RecordBatch::try_from_iter([("id", ids)]).unwrap()).to_vec();
        let spool = Spool::fill(batches.clone().into(), 0).await.unwrap();
        for index in [2, 0, 1] {
            assert!(!spool.chunks[index].1.is_empty());
            assert_eq!(spool.chunk(index).unwrap().rows, batches[index]);
        }
        assert_eq!(spool.chunk(1).unwrap().origin.locate(0), "row 3");
    }
}
