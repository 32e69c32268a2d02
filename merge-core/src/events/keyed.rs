//! The events of a keyed batch, and references to their rows.

use std::sync::Arc;

use arrow::array::{Array, RecordBatch};
use arrow::buffer::ScalarBuffer;
use arrow::compute::interleave;

use super::event_chunk::{EventChunk, cast_all};
use super::images::date_images;
use super::summary::Summary;
use crate::bind::{Binding, BoundIndex};
use crate::contract::Result;
use crate::input::{Origin, Spool, rows_per_piece};

/// A row of the batch.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct RowRef {
    pub(crate) chunk: u32,
    pub(crate) row: u32,
}

/// A row that was added and perhaps updated since: the columns that updates write come from
/// `last`, and the others from `first`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Pick {
    pub(crate) first: RowRef,
    pub(crate) last: RowRef,
}

impl From<RowRef> for Pick {
    fn from(row: RowRef) -> Self {
        Self { first: row, last: row }
    }
}

/// The batch of a keyed write, or one bucket of it.
pub(crate) struct Events {
    pub(crate) binding: Arc<Binding>,
    pub(crate) summary: Arc<Summary>,
    pub(crate) chunks: Vec<EventChunk>,
    pub(crate) scattered: Option<Scattered>,
}

/// Where a bucket's rows were in the input.
pub(crate) struct Scattered {
    /// Each of the input's chunks, with the number of its first row.
    pub(crate) origins: Arc<[(u64, Origin)]>,
    /// By chunk, each row's number among all of the input's, and its rank among those with a known marker.
    pub(crate) places: Vec<[ScalarBuffer<u64>; 2]>,
}

impl Events {
    /// Casts a whole batch. It blocks.
    pub(crate) fn new(spool: &Spool, binding: Binding) -> Result<Self> {
        let (mut chunks, mut summary) = (cast_all(spool, &binding, |chunk| chunk)?, Summary::default());
        date_images(&mut chunks, None, &binding)?;
        summary.add(&mut chunks, &binding)?;
        Ok(Self { binding: binding.into(), summary: summary.into(), chunks, scattered: None })
    }

    /// The row's number among all of the input's.
    pub(crate) fn input_number(&self, at: RowRef) -> u64 {
        match &self.scattered {
            Some(scattered) => scattered.places[at.chunk as usize][0][at.row as usize],
            None => self.chunks[at.chunk as usize].origin.first_in_input + u64::from(at.row),
        }
    }

    /// Whether the destination gets the changes as [`Steps`](crate::Steps).
    pub(crate) fn takes_steps(&self) -> bool {
        self.summary.takes_steps(&self.binding)
    }

    pub(crate) fn locate(&self, at: RowRef) -> String {
        let Some(Scattered { origins, .. }) = &self.scattered else {
            return self.chunks[at.chunk as usize].origin.locate(at.row as usize);
        };
        let number = self.input_number(at);
        let (first, origin) = &origins[origins.partition_point(|(first, _)| *first <= number) - 1];
        origin.locate((number - first) as usize)
    }

    /// Whether two rows that follow each other here have an event of another bucket between them.
    pub(crate) fn are_apart(&self, earlier: RowRef, later: RowRef) -> bool {
        let rank = |at: RowRef| Some(self.scattered.as_ref()?.places[at.chunk as usize][1][at.row as usize]);
        rank(earlier).map(|rank| rank + 1) != rank(later)
    }

    pub(crate) fn show_key(&self, at: RowRef) -> String {
        self.binding.show_key(self.chunks[at.chunk as usize].rows.columns(), at.row as usize)
    }

    /// The picked rows' `columns`, as one batch.
    pub(crate) fn gather(&self, picks: &[Pick], columns: &[BoundIndex]) -> Result<RecordBatch> {
        let schema = self.binding.schema(columns.iter().copied());
        if picks.is_empty() {
            return Ok(RecordBatch::new_empty(schema));
        }
        let indices =
            |side: fn(&Pick) -> RowRef| picks.iter().map(side).map(|at| (at.chunk as usize, at.row as usize)).collect();
        let (first, last): (Vec<_>, Vec<_>) = (indices(|pick| pick.first), indices(|pick| pick.last));
        let gathered = columns.iter().map(|column| {
            let arrays: Vec<&dyn Array> = self.chunks.iter().map(|chunk| chunk.rows[*column].as_ref()).collect();
            interleave(&arrays, if self.binding.roles.updated.contains(column) { &last } else { &first })
        });
        Ok(RecordBatch::try_new(schema, gathered.collect::<Result<_, _>>()?)?)
    }

    pub(crate) fn rows_per_piece(&self) -> usize {
        rows_per_piece(self.chunks.iter().map(|chunk| &chunk.rows))
    }
}
