//! Divides a keyed batch that is too large for memory by key, into buckets in a temporary file.
//!
//! A bucket has all events of its keys, in the input's order, and so is lowered like a whole batch. Everything here blocks.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, NullArray, RecordBatch, UInt8Array, UInt64Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{interleave, interleave_record_batch};
use arrow::datatypes::{DataType, Int64Type, UInt8Type, UInt64Type};
use rayon::prelude::*;

use super::event_chunk::EventChunk;
use super::images::date_images;
use super::keyed::{Events, Scattered};
use super::reject_list::RejectLog;
use super::summary::Summary;
use crate::bind::Binding;
use crate::cast::cast_exactly;
use crate::contract::{Error, Result};
use crate::input::{Budget, MOST_PILES, Origin, Piles, SeenKeys, Spool};
use crate::spec::Event;

pub(crate) struct Buckets {
    pub(crate) binding: Arc<Binding>,
    pub(crate) summary: Arc<Summary>,
    /// The largest identity that any row brings.
    pub(crate) highest_identity: Option<i64>,
    /// Pieces have the bound columns, then the unchanged cells of each, and last each row's event, number and rank.
    events: Piles,
    origins: Arc<[(u64, Origin)]>,
    /// The hashes of the keys between which rows move, and which are therefore lowered together.
    pinned: HashSet<u64>,
    seen: SeenKeys,
    /// How many bytes of rows to divide at once.
    pub(crate) window_bytes: usize,
}

impl Buckets {
    /// Casts the batch a window at a time, and divides it. `bytes` is what the whole of it would need in memory.
    pub(crate) fn new(spool: &Spool, binding: Binding, bytes: usize, budget: Budget) -> Result<Self> {
        let buckets = Self::divided(spool, binding.into(), bytes, budget, HashSet::new())?;
        if !buckets.summary.moves_rows(&buckets.binding) && !buckets.summary.may_shift_keys(&buckets.binding) {
            return Ok(buckets);
        }
        let (binding, pinned) = (Arc::clone(&buckets.binding), buckets.summary.changed_keys.hashes.clone());
        drop(buckets);
        Self::divided(spool, binding, bytes, budget, pinned)
    }

    fn divided(
        spool: &Spool,
        binding: Arc<Binding>,
        bytes: usize,
        budget: Budget,
        pinned: HashSet<u64>,
    ) -> Result<Self> {
        let count = bytes.div_ceil(budget.bucket()).min(spool.rows as usize) + budget.buckets_of_stored();
        let (count, mut seen) = (count.clamp(1, MOST_PILES), SeenKeys::new(spool.rows as usize, budget.bucket()));
        let (mut summary, mut events, mut origins) = (Summary::default(), Piles::new(count), Vec::new());
        let (rejected, mut next, mut highest_identity) = (RejectLog::default(), Counter::default(), None);
        for window in spool.windows(budget.bucket()) {
            let following = window.end;
            let cast = window.into_par_iter().map(|index| EventChunk::new(spool.chunk(index)?, &binding, &rejected));
            let mut chunks: Vec<EventChunk> = cast.collect::<Vec<_>>().into_iter().collect::<Result<_>>()?;
            let ends_in_update = chunks.last().and_then(|chunk| chunk.events.last()) == Some(&Event::Before);
            let first_row = || EventChunk::new(spool.chunk(following)?.split_at(1).0, &binding, &RejectLog::default());
            let after = (ends_in_update && following < spool.len()).then(first_row).transpose()?;
            date_images(&mut chunks, after.as_ref(), &binding)?;
            summary.add(&mut chunks, &binding)?;
            let (mut picks, mut columns) = (vec![Vec::new(); count], Vec::new());
            for (nth, chunk) in chunks.iter().enumerate() {
                origins.push((next.number, chunk.origin.clone()));
                let identities = binding.roles.identity.map(|column| &chunk.rows[column]);
                highest_identity = highest_identity.max(identities.and_then(|own| largest(own, &chunk.events)));
                let by_place = |row: usize| ((next.number + row as u64) * count as u64 / spool.rows) as usize;
                let hashes = binding.hash_keys(&binding.key_of(&chunk.rows))?;
                hashes.iter().for_each(|hash| seen.insert(*hash));
                deal(
                    chunk,
                    nth,
                    &binding,
                    hashes.iter().map(|hash| bucket_of(*hash, count, &pinned)),
                    by_place,
                    &mut picks,
                );
                columns.push(to_columns(chunk, &chunks, &mut next));
            }
            events.add(&picks, |picks| {
                let gathered = (0..columns[0].len()).map(|column| {
                    let arrays: Vec<&dyn Array> = columns.iter().map(|own| own[column].as_ref()).collect();
                    Ok(("", interleave(&arrays, picks)?, true))
                });
                Ok(RecordBatch::try_from_iter_with_nullable(gathered.collect::<Result<Vec<_>>>()?)?)
            })?;
        }
        if binding.roles.commit.is_some() && !summary.losses.rejects.is_empty() {
            let cause = "rows of a change data feed can be set aside only while all of it is in memory";
            return Err(Error::unsupported(cause, "raise --memory-limit, or correct the rows"));
        }
        let (summary, origins, window_bytes) =
            (summary.into(), origins.into(), budget.bucket().clamp(1 << 20, 64 << 20));
        Ok(Self { binding, summary, highest_identity, events, origins, pinned, seen, window_bytes })
    }

    pub(crate) fn len(&self) -> usize {
        self.events.count()
    }

    pub(crate) fn events(&self, bucket: usize) -> Result<Events> {
        let (mut chunks, mut places, width) = (Vec::new(), Vec::new(), self.binding.columns.len());
        for piece in self.events.batches(bucket) {
            let piece = piece?;
            let (values, rest) = piece.columns().split_at(width);
            let (unchanged, own) = rest.split_at(width);
            chunks.push(EventChunk {
                rows: RecordBatch::try_new(self.binding.schema(self.binding.all_columns()), values.to_vec())?,
                events: own[0]
                    .as_primitive::<UInt8Type>()
                    .values()
                    .iter()
                    .map(|code| Event::from_repr(*code).unwrap_or(Event::Rejected))
                    .collect(),
                unchanged: unchanged.iter().map(|cells| Some(cells.as_boolean_opt()?.values().clone())).collect(),
                origin: Origin::default(),
                losses: Default::default(),
            });
            places.push([1, 2].map(|column| own[column].as_primitive::<UInt64Type>().values().clone()));
        }
        let scattered = Some(Scattered { origins: Arc::clone(&self.origins), places });
        Ok(Events { binding: Arc::clone(&self.binding), summary: Arc::clone(&self.summary), chunks, scattered })
    }

    /// Adds stored rows, which start with the key, to `piles` that are divided as the batch is. Unless it is to keep
    /// `all`, most of those whose key the batch lacks are left out.
    pub(crate) fn divide(&self, stored: &[RecordBatch], all: bool, piles: &mut Piles) -> Result<()> {
        let mut picks = vec![Vec::new(); self.len()];
        for (nth, rows) in stored.iter().enumerate() {
            let hashes = self.binding.hash_keys(&rows.columns()[..self.binding.roles.key.len()])?.into_iter();
            for (row, hash) in hashes.enumerate().filter(|(_, hash)| all || self.seen.may_have(*hash)) {
                picks[bucket_of(hash, self.len(), &self.pinned)].push((nth, row));
            }
        }
        piles.add(&picks, |picks| Ok(interleave_record_batch(&Vec::from_iter(stored), picks)?))
    }
}

/// Adds each row of the `nth` chunk of a window to the `picks` of its bucket. `by_place` is the bucket of a row that has no key.
fn deal(
    chunk: &EventChunk,
    nth: usize,
    binding: &Binding,
    buckets: impl Iterator<Item = usize>,
    by_place: impl Fn(usize) -> usize,
    picks: &mut [Vec<(usize, usize)>],
) {
    let key = binding.key_of(&chunk.rows);
    for (row, bucket) in buckets.enumerate() {
        match chunk.events[row] {
            Event::PassedOver => {}
            // A truncation reaches every key, and a rejected row may be any key's missing image.
            Event::Truncate | Event::Rejected if binding.marker.is_some() => {
                picks.iter_mut().for_each(|own| own.push((nth, row)))
            }
            // Rows without an identity to match on share no key, and are numbered in their order.
            _ if binding.matches_on_identity() && key[0].is_null(row) => picks[by_place(row)].push((nth, row)),
            _ => picks[bucket].push((nth, row)),
        }
    }
}

/// How many rows have gone by, and how many of those had a known marker.
#[derive(Default)]
struct Counter {
    number: u64,
    rank: u64,
}

/// A chunk in the form of a piece. All of a `window` have the same types.
fn to_columns(chunk: &EventChunk, window: &[EventChunk], next: &mut Counter) -> Vec<ArrayRef> {
    let count = chunk.events.len();
    let unchanged = chunk.unchanged.iter().enumerate().map(|(column, cells)| -> ArrayRef {
        if window.iter().all(|other| other.unchanged[column].is_none()) {
            return Arc::new(NullArray::new(count));
        }
        Arc::new(BooleanArray::from(cells.clone().unwrap_or_else(|| BooleanBuffer::new_unset(count))))
    });

    let rank = |event: &Event| {
        next.rank += u64::from(*event != Event::PassedOver);
        next.rank
    };
    let own: [ArrayRef; 3] = [
        Arc::new(UInt8Array::from_iter_values(chunk.events.iter().map(|event| *event as u8))),
        Arc::new(UInt64Array::from_iter_values(next.number..next.number + count as u64)),
        Arc::new(UInt64Array::from_iter_values(chunk.events.iter().map(rank))),
    ];
    next.number += count as u64;
    chunk.rows.columns().iter().cloned().chain(unchanged).chain(own).collect()
}

/// The bucket of a key, by its hash. The `pinned` ones share the first.
fn bucket_of(hash: u64, count: usize, pinned: &HashSet<u64>) -> usize {
    if pinned.contains(&hash) { 0 } else { (hash % count as u64) as usize }
}

/// The largest identity of the rows that are written. Identities that are no integers are never counted up.
fn largest(identities: &ArrayRef, events: &[Event]) -> Option<i64> {
    let numbers = cast_exactly(identities, &DataType::Int64).ok()?;
    let rows = numbers.as_primitive::<Int64Type>().iter().zip(events);
    rows.filter_map(|(number, event)| number.filter(|_| event.brings_values())).max()
}
