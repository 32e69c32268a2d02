//! The events of a keyed batch, and references to their rows.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, RecordBatchOptions};
use arrow::buffer::ScalarBuffer;
use arrow::compute::interleave;

use super::event_chunk::{EventChunk, cast_all};
use super::images::date_images;
use super::summary::Summary;
use crate::bind::{Binding, BoundIndex};
use crate::contract::Result;
use crate::input::{Origin, Spool, rows_per_piece};
use crate::spec::{Event, LogPosition};

/// A row of the batch.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct RowRef {
    pub(crate) chunk: u32,
    pub(crate) row: u32,
}

/// An insert, update, upsert, delete or truncation.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Step {
    pub(crate) at: RowRef,
    pub(crate) event: Event,
    /// A position in the timeline's keys. A truncation has none.
    pub(crate) key: u32,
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
#[derive(Clone)]
pub(crate) struct Events {
    pub(crate) binding: Arc<Binding>,
    pub(crate) summary: Arc<Summary>,
    pub(crate) chunks: Vec<EventChunk>,
    pub(crate) scattered: Option<Scattered>,
}

/// Where a bucket's rows were in the input.
#[derive(Clone)]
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
        let count = RecordBatchOptions::new().with_row_count(Some(picks.len()));
        Ok(RecordBatch::try_new_with_options(schema, gathered.collect::<Result<_, _>>()?, &count)?)
    }

    /// The `columns` of a whole chunk.
    pub(crate) fn of_chunk(&self, chunk: u32, columns: &[BoundIndex]) -> Result<RecordBatch> {
        let values = columns.iter().map(|column| Arc::clone(&self.chunks[chunk as usize].rows[*column]));
        Ok(RecordBatch::try_new(self.binding.schema(columns.iter().copied()), values.collect())?)
    }

    /// Gives the first row of each pair the second one's cells of the `columns`.
    pub(crate) fn copy_cells(&mut self, pairs: &[[RowRef; 2]], columns: &[BoundIndex]) -> Result<()> {
        if pairs.is_empty() {
            return Ok(());
        }
        let own_rows = |(nth, chunk): (usize, &EventChunk)| (0..chunk.events.len()).map(|row| (nth, row)).collect();
        let mut picks: Vec<Vec<(usize, usize)>> = self.chunks.iter().enumerate().map(own_rows).collect();
        for [to, from] in pairs {
            picks[to.chunk as usize][to.row as usize] = (from.chunk as usize, from.row as usize);
        }
        for &column in columns {
            let before: Vec<ArrayRef> = self.chunks.iter().map(|chunk| Arc::clone(&chunk.rows[column])).collect();
            let before: Vec<&dyn Array> = before.iter().map(AsRef::as_ref).collect();
            for (chunk, picks) in self.chunks.iter_mut().zip(&picks) {
                let mut values = chunk.rows.columns().to_vec();
                values[column] = interleave(&before, picks)?;
                chunk.rows = RecordBatch::try_new(chunk.rows.schema(), values)?;
            }
        }
        Ok(())
    }

    /// The text of the row's place in its source's log, if it has one.
    pub(crate) fn log_position(&self, at: RowRef) -> Option<&str> {
        let texts = self.chunks[at.chunk as usize].rows[self.binding.roles.log_position?].as_string::<i32>();
        texts.is_valid(at.row as usize).then(|| texts.value(at.row as usize))
    }

    /// Whether the row's sequence holds beyond its batch, so that a table may remember it.
    pub(crate) fn has_firm_place(&self, at: RowRef) -> bool {
        match self.binding.roles.sequence.first() {
            _ if self.binding.is_ordered_by_log() => {
                self.log_position(at).is_some_and(|text| !LogPosition::parse(text).is_provisional)
            }
            first => first.is_none_or(|&column| self.chunks[at.chunk as usize].rows[column].is_valid(at.row as usize)),
        }
    }

    pub(crate) fn rows_per_piece(&self) -> usize {
        rows_per_piece(self.chunks.iter().map(|chunk| &chunk.rows))
    }
}
