//! Puts the events of a feed in the order of their source's log, and finds a place for those that have none of their own.

use arrow::array::Array;
use arrow::row::{Row, Rows};
use rayon::prelude::*;

use super::keyed::{Events, RowRef, Step};
use crate::bind::{BoundIndex, Order};
use crate::contract::Result;
use crate::spec::{Event, LOG_TIME, LogPosition};

/// Sorts steps that are in the order of the input. Their keys have so many distinct numbers. It blocks.
pub(super) fn sort_by_log(steps: &mut [Step], key_count: usize, events: &mut Events) -> Result<()> {
    let binding = events.binding.clone();
    let Some(position) = binding.roles.log_position else { return Ok(()) };
    check_one_log(steps, key_count, events)?;
    let is_open = |at: RowRef| events.log_position(at).is_none_or(|text| LogPosition::parse(text).is_provisional);
    let copies = places_by_arrival(steps, key_count, &Places::of(events, &[position])?, is_open);
    events.copy_cells(&copies, &[position])?;
    steps.par_sort_by_key(|step| events.log_position(step.at));

    let sequence = &binding.roles.sequence;
    if binding.write.sequence == [LOG_TIME] {
        let copies = times_that_never_fall(steps, key_count, &Places::of(events, sequence)?);
        events.copy_cells(&copies, &[sequence.as_slice(), binding.roles.time.as_slice()].concat())
    } else if !sequence.is_empty() && !binding.is_ordered_by_log() {
        let copies =
            places_by_arrival(steps, key_count, &Places::of(events, sequence)?, |at| !events.has_firm_place(at));
        events.copy_cells(&copies, sequence)
    } else {
        Ok(())
    }
}

/// Each row's values of some columns, in a form that compares as they do.
struct Places<'a> {
    events: &'a Events,
    first: BoundIndex,
    by_chunk: Vec<Rows>,
}

impl<'a> Places<'a> {
    fn of(events: &'a Events, columns: &[BoundIndex]) -> Result<Self> {
        let binding = &events.binding;
        let order =
            Order { columns: columns.iter().map(|&own| binding.column(own).clone()).collect(), ..binding.order() };
        let by_chunk = events.chunks.iter().map(|chunk| order.sortable(&order.values_in(&chunk.rows)?));
        Ok(Self { events, first: columns[0], by_chunk: by_chunk.collect::<Result<_>>()? })
    }

    /// A row without a place is after all others.
    fn get(&self, at: RowRef) -> (bool, Row<'_>) {
        let (chunk, row) = (at.chunk as usize, at.row as usize);
        (self.events.chunks[chunk].rows[self.first].is_null(row), self.by_chunk[chunk].row(row))
    }
}

/// Pairs of a row whose place `is_open` and the row whose place it takes, so that it applies where it has arrived: after
/// the last event that concerns its key, or else before the next. It never takes a later place than its own.
fn places_by_arrival(
    steps: &[Step],
    key_count: usize,
    places: &Places,
    is_open: impl Fn(RowRef) -> bool,
) -> Vec<[RowRef; 2]> {
    if !steps.iter().any(|step| is_open(step.at)) {
        return Vec::new();
    }
    let mut taken: Vec<RowRef> = steps.iter().map(|step| step.at).collect();
    let mut is_settled: Vec<bool> = steps.iter().map(|step| !is_open(step.at)).collect();
    for is_forward in [true, false] {
        // The latest place so far, or on the way back the earliest: of each key, of the truncations, and of any event.
        let (mut of_key, mut of_truncations, mut of_any) = (vec![None; key_count], None, None);
        let outer = |one: Option<RowRef>, other: Option<RowRef>| {
            let both = one.into_iter().chain(other);
            if is_forward { both.max_by_key(|&at| places.get(at)) } else { both.min_by_key(|&at| places.get(at)) }
        };
        for turn in 0..steps.len() {
            let nth = if is_forward { turn } else { steps.len() - 1 - turn };
            let (step, truncates) = (steps[nth], steps[nth].event == Event::Truncate);
            let neighbour = if truncates { of_any } else { outer(of_key[step.key as usize], of_truncations) };
            if let (false, Some(neighbour)) = (is_settled[nth], neighbour) {
                taken[nth] = std::cmp::min_by_key(step.at, neighbour, |&at| places.get(at));
                is_settled[nth] = true;
            }
            if is_settled[nth] || !is_forward {
                let own = if truncates { &mut of_truncations } else { &mut of_key[step.key as usize] };
                (*own, of_any) = (outer(*own, Some(taken[nth])), outer(of_any, Some(taken[nth])));
            }
        }
    }
    steps.iter().zip(taken).map(|(step, place)| [step.at, place]).filter(|[own, place]| own != place).collect()
}

/// Pairs of a row whose time is before that of its key's last event, and that event. A statement that has waited for a
/// lock has the time at which it began.
fn times_that_never_fall(steps: &[Step], key_count: usize, times: &Places) -> Vec<[RowRef; 2]> {
    let (mut latest, mut copies) = (vec![None; key_count], Vec::new());
    for step in steps.iter().filter(|step| step.event.has_key() && times.events.log_position(step.at).is_some()) {
        match &mut latest[step.key as usize] {
            Some(last) if times.get(*last) > times.get(step.at) => copies.push([step.at, *last]),
            own => *own = Some(step.at),
        }
    }
    copies
}

fn check_one_log(steps: &[Step], key_count: usize, events: &Events) -> Result<()> {
    let mut latest: Vec<Option<&str>> = vec![None; key_count];
    for step in steps.iter().filter(|step| step.event.has_key()) {
        let (Some(own), earlier) = (events.log_position(step.at), &mut latest[step.key as usize]) else { continue };
        if let Some(earlier) = earlier.filter(|earlier| own < *earlier) {
            LogPosition::parse(own).check_same_log(LogPosition::parse(earlier), || events.locate(step.at))?;
        }
        *earlier = Some(own).max(*earlier);
    }
    Ok(())
}
