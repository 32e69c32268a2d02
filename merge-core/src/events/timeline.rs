//! Puts a batch's events in the order in which they apply, and numbers their keys.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray};
use arrow::compute::filter;
use arrow::datatypes::Int64Type;
use rayon::prelude::*;

use super::event_chunk::EventChunk;
use super::keyed::{Events, RowRef, Step};
use super::log_order::sort_by_log;
use crate::bind::Position;
use crate::cast::compares_as_spelt;
use crate::contract::{Error, ErrorKind, KeyIndex, Result};
use crate::spec::Event;

/// Fewer steps are not worth waking another thread.
const PARALLEL_STEPS: usize = 1 << 16;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Key {
    /// The key's first event.
    pub(crate) first: RowRef,
    /// Whether this is a row without an identity to match on, which is new by definition.
    pub(crate) is_new: bool,
}

/// The index of a batch's keys, and by chunk each row's number in it.
pub(crate) struct NumberedKeys {
    pub(crate) index: Arc<KeyIndex>,
    pub(crate) numbers: Vec<Vec<u32>>,
}

/// A batch's events in the order in which they apply. It does not depend on stored rows, so a redo reuses it.
#[derive(Clone)]
pub(crate) struct Timeline {
    pub(crate) events: Events,
    pub(crate) steps: Vec<Step>,
    /// In order of first appearance.
    pub(crate) keys: Vec<Key>,
    /// The rows that were set aside.
    pub(crate) rejected: Vec<RowRef>,
    /// The images before and after each update that [moves its row](super::Summary::moves_rows) to another key.
    pub(crate) moves: Vec<[RowRef; 2]>,
    /// The same for every update that changes a key, if [keys may shift](super::Summary::may_shift_keys).
    pub(crate) chained: Vec<[RowRef; 2]>,
    /// The numbers in the input that decide among the steps with one sequence, where they are not the rows' own.
    pub(crate) turns: HashMap<RowRef, u64>,
    /// If the batch is whole, and its keys are in the index as they are spelt.
    pub(crate) numbered: Option<Arc<NumberedKeys>>,
}

impl Timeline {
    pub(crate) fn new(mut events: Events) -> Result<Self> {
        let binding = Arc::clone(&events.binding);
        let (mut steps, numbered) = in_input_order(&events)?;
        let (distinct_keys, is_as_spelt) =
            (numbered.index.len(), binding.roles.key.iter().all(|&column| compares_as_spelt(binding.column(column))));
        let numbered = (is_as_spelt && events.scattered.is_none()).then(|| Arc::new(numbered));
        let commit_of = |step: &Step| {
            let commits = &events.chunks[step.at.chunk as usize].rows[binding.roles.commit?];
            Some(commits.as_primitive::<Int64Type>().value(step.at.row as usize))
        };
        if binding.roles.commit.is_some() {
            // The rows of one commit have no order, and a key that it frees may be one that it takes.
            steps.par_sort_by_key(|step| (commit_of(step), !matches!(step.event, Event::Before | Event::Delete)));
        }
        let [moves, chained] = [events.summary.moves_rows(&binding), events.summary.may_shift_keys(&binding)]
            .map(|is_needed| if is_needed { changes_of_key(&steps, &events) } else { Vec::new() });
        pair_images(&mut steps, distinct_keys, &events, commit_of);
        let rejected = steps.extract_if(.., |step| step.event == Event::Rejected).map(|step| step.at).collect();
        sort_by_log(&mut steps, distinct_keys, &mut events)?;
        sort_by_sequence(&mut steps, &events)?;
        if !binding.deletes_need_stored_rows() {
            // The plan clears the table, and what came before need not be applied.
            steps.drain(..steps.iter().rposition(|step| step.event == Event::Truncate).map_or(0, |last| last + 1));
        }
        let keys = number_keys(&mut steps, distinct_keys, &events)?;
        Ok(Self { keys, steps, rejected, moves, chained, turns: HashMap::new(), numbered, events })
    }

    /// For each step, bytes that order it among the steps of any bucket, apart from ties. It blocks.
    pub(crate) fn sort_keys(&self) -> Result<Vec<Vec<u8>>> {
        let (binding, chunks) = (&self.events.binding, &self.events.chunks);
        let order = binding.order();
        let of_chunk = |chunk: &EventChunk| order.sortable(&order.values_in(&chunk.rows)?);
        let sequences: Vec<_> = if binding.roles.sequence.is_empty() {
            Vec::new()
        } else {
            chunks.iter().map(of_chunk).collect::<Result<_>>()?
        };
        let of_step = |step: &Step| {
            let (chunk, row) = (step.at.chunk as usize, step.at.row as usize);
            let mut bytes = sequences.get(chunk).map_or(Vec::new(), |own| own.row(row).data().to_vec());
            if !binding.is_ordered_by_log() {
                bytes.extend(self.events.log_position(step.at).unwrap_or_default().bytes());
            }
            if let Some(column) = binding.roles.commit {
                bytes.extend(chunks[chunk].rows[column].as_primitive::<Int64Type>().value(row).to_be_bytes());
                bytes.push(u8::from(step.event != Event::Delete));
            }
            bytes
        };
        Ok(self.steps.iter().map(of_step).collect())
    }

    /// The keys, in one spelling, of the events that are no later than this place. It blocks.
    pub(crate) fn keys_through(&self, latest: &Position) -> Result<Vec<Vec<ArrayRef>>> {
        let (binding, order) = (&self.events.binding, self.events.binding.order());
        let of_chunk = |chunk: &EventChunk| {
            let places = order.sortable(&order.values_in(&chunk.rows)?)?;
            let is_late: BooleanArray = places.iter().map(|place| Some(place.data() <= &latest.bytes[..])).collect();
            let key = binding.by_meaning(&binding.key_of(&chunk.rows));
            Ok(key.iter().map(|values| filter(values, &is_late)).collect::<Result<_, _>>()?)
        };
        self.events.chunks.par_iter().map(of_chunk).collect()
    }
}

/// The steps, with numbers for their keys that hold only until they are in order.
fn in_input_order(events: &Events) -> Result<(Vec<Step>, NumberedKeys)> {
    let binding = &events.binding;
    let row_count = events.chunks.iter().map(|chunk| chunk.events.len()).sum();
    let mut index =
        KeyIndex::new(binding.roles.key.iter().map(|&column| binding.column(column).data_type().clone()), row_count)?;
    let number = |chunk: &EventChunk| index.insert(&binding.by_meaning(&binding.key_of(&chunk.rows)));
    let unnumbered_steps = || {
        let mut steps = Vec::with_capacity(row_count);
        for (number, chunk) in (0..).zip(&events.chunks) {
            let rows = (0..).zip(&chunk.events).filter(|(_, event)| **event != Event::PassedOver);
            steps.extend(rows.map(|(row, &event)| Step { at: RowRef { chunk: number, row }, event, key: 0 }));
        }
        steps
    };
    // One thread has to number all keys, so another does the rest meanwhile.
    let (numbers, mut steps) =
        rayon::join(|| events.chunks.iter().map(number).collect::<Result<Vec<_>>>(), unnumbered_steps);
    let numbers = numbers?;
    let numbered = steps.par_iter_mut().with_min_len(PARALLEL_STEPS);
    numbered.for_each(|step| step.key = numbers[step.at.chunk as usize][step.at.row as usize]);
    Ok((steps, NumberedKeys { index: index.into(), numbers }))
}

/// The pairs of images with different keys. Where the images of several updates interleave, neighbours are no pair.
fn changes_of_key(steps: &[Step], events: &Events) -> Vec<[RowRef; 2]> {
    let is_beside = |first: usize, kinds: [Event; 2]| match steps.get(first..).and_then(<[Step]>::first_chunk) {
        Some([one, other]) => [one.event, other.event] == kinds && !events.are_apart(one.at, other.at),
        None => false,
    };
    let is_interleaved = |first: usize| {
        is_beside(first.wrapping_sub(1), [Event::Before; 2])
            && (steps[first - 1].key == steps[first + 1].key || is_beside(first + 1, [Event::After; 2]))
    };
    let is_change = |&first: &usize| {
        is_beside(first, [Event::Before, Event::After])
            && steps[first].key != steps[first + 1].key
            && !is_interleaved(first)
    };
    (0..steps.len()).filter(is_change).map(|first| [steps[first].at, steps[first + 1].at]).collect()
}

/// Drops each image from before an update that keeps its key, and makes the others deletes. The two images of
/// an update are next to each other, or in one commit. An image whose other half was rejected deletes nothing.
fn pair_images(steps: &mut Vec<Step>, distinct_keys: usize, events: &Events, commit_of: impl Fn(&Step) -> Option<i64>) {
    if !steps.iter().any(|step| matches!(step.event, Event::Before | Event::After)) {
        return;
    }
    let mut next_update = vec![None; distinct_keys];
    for position in (0..steps.len()).rev() {
        let step = steps[position];
        if step.event == Event::Truncate {
            continue;
        }
        let may_be_update = matches!(step.event, Event::After | Event::Rejected);
        let next = std::mem::replace(&mut next_update[step.key as usize], may_be_update.then_some(position));
        let next = steps.get(position + 1).filter(|next| next.event == Event::Rejected).map(|_| position + 1).or(next);
        let is_pair = |next: usize| match commit_of(&step) {
            Some(own) => commit_of(&steps[next]) == Some(own),
            None => next == position + 1 && !events.are_apart(step.at, steps[next].at),
        };
        steps[position].event = match step.event {
            Event::Before if !next.is_some_and(is_pair) => Event::Delete,
            Event::After => Event::Upsert,
            other => other,
        };
    }
    steps.retain(|step| step.event != Event::Before);
}

/// Orders the steps by their sequence. The sort is stable, so ties stay in input order.
fn sort_by_sequence(steps: &mut [Step], events: &Events) -> Result<()> {
    let binding = &events.binding;
    if binding.roles.sequence.is_empty() || binding.is_ordered_by_log() {
        return Ok(());
    }
    let order = binding.order();
    let sortable = events.chunks.par_iter().map(|chunk| order.sortable(&order.values_in(&chunk.rows)?));
    let sortable: Vec<_> = sortable.collect::<Result<_>>()?;
    steps.par_sort_by_key(|step| sortable[step.at.chunk as usize].row(step.at.row as usize));
    Ok(())
}

fn number_keys(steps: &mut [Step], distinct_keys: usize, events: &Events) -> Result<Vec<Key>> {
    let binding = &events.binding;
    let may_repeat = binding.write.keys_may_repeat();
    let identity = if binding.matches_on_identity() { binding.roles.identity } else { None };
    let is_new = |step: &Step| {
        identity.is_some_and(|column| events.chunks[step.at.chunk as usize].rows[column].is_null(step.at.row as usize))
    };
    // Most batches have one step for each key, and those are numbered already.
    let all = steps.par_iter().with_min_len(PARALLEL_STEPS);
    if all.clone().enumerate().all(|(nth, step)| step.key as usize == nth && step.event.has_key()) {
        return Ok(all.map(|step| Key { first: step.at, is_new: is_new(step) }).collect());
    }
    let (mut keys, mut numbers) = (Vec::<Key>::with_capacity(distinct_keys), vec![None; distinct_keys]);
    for step in steps.iter_mut().filter(|step| step.event.has_key()) {
        let (is_new, number) = (is_new(step), &mut numbers[step.key as usize]);
        step.key = match *number {
            Some(known) if !is_new && may_repeat => known,
            Some(known) if !is_new => return Err(repeated_key(events, keys[known as usize].first, step.at)),
            _ => {
                keys.push(Key { first: step.at, is_new });
                *number.insert(keys.len() as u32 - 1)
            }
        };
    }
    Ok(keys)
}

fn repeated_key(events: &Events, first: RowRef, second: RowRef) -> Error {
    let (key, first, second) = (events.show_key(first), events.locate(first), events.locate(second));
    let remedy = match events.binding.write.refuses_known_keys() {
        true => "check that --key names the whole key, or remove one of the rows",
        false => "check that --key names the whole key, or apply the rows in order with --duplicates allow",
    };
    Error::new(ErrorKind::DuplicateKey, format!("the key {key} is in the batch twice, at {first} and {second}"))
        .with_remedy(remedy)
}
