//! Follows the keys of a bucket a frame at a time, and turns the cells that are chosen there into parts.

use std::collections::BTreeMap;
use std::ops::Range;

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::take;
use rayon::prelude::*;

use super::frame::{CONSTANTS, Cells, FIRST_EVENT, Frame, KeyEvents, events_by_key};
use super::lowered::Tally;
use super::remembered::{FramePast, Notes};
use super::steps::with_places;
use super::stored::Stored;
use crate::bind::BoundIndex;
use crate::contract::{Action, Column, Part, Result};
use crate::events::{RowRef, Timeline, constants_row};
use crate::input::rows_per_piece;
use crate::past::PastEvents;

/// What the rows of one part have in common.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Form {
    action: Action,
    columns: Vec<BoundIndex>,
    /// The columns that only an insert writes.
    not_updated: Vec<BoundIndex>,
    changes_key: bool,
}

/// The frame's rows that make up one part.
#[derive(Default)]
struct Group {
    cells: Vec<u32>,
    /// For steps: the event of each row, and the row that has its old key if it changes that.
    events: Vec<u32>,
    old_keys: Vec<u32>,
}

/// One row to write.
pub(super) struct Change<'a> {
    pub(super) action: Action,
    pub(super) cells: &'a Cells,
    /// The frame's row of the event that it comes from.
    pub(super) event: u32,
    /// The columns that an upsert writes only if it adds the row.
    pub(super) not_updated: Vec<BoundIndex>,
    /// For an update that changes the key, a row that has the old one.
    pub(super) old_key: Option<u32>,
}

impl<'a> Change<'a> {
    pub(super) fn new(action: Action, cells: &'a Cells, event: u32) -> Self {
        Self { action, cells, event, not_updated: Vec::new(), old_key: None }
    }
}

/// The rows to write, by their action and the columns that they have.
#[derive(Default)]
pub(super) struct Changes {
    groups: BTreeMap<Form, Group>,
    takes_steps: bool,
    pub(super) tally: Tally,
    pub(super) notes: Notes,
    /// The rows of the events that are their keys' last, and whose updated cells the keys' live rows then have.
    pub(super) shown: Vec<u32>,
}

impl Changes {
    pub(super) fn push(&mut self, Change { action, cells, event, not_updated, old_key }: Change) {
        let columns = BoundIndex::first(cells.len()).filter(|&column| cells[column].is_some()).collect();
        let group =
            self.groups.entry(Form { action, columns, not_updated, changes_key: old_key.is_some() }).or_default();
        group.cells.extend(cells.iter().flatten());
        if self.takes_steps {
            group.events.push(event);
            group.old_keys.extend(old_key);
        }
    }

    /// Tallies a key that has been followed, of whose rows so many were `stale`.
    pub(super) fn tally_key(&mut self, key: &KeyEvents, stale: usize, has_changed: bool) {
        let own = key.events.iter().filter(|(event, row)| event.has_key() && *row != CONSTANTS).count();
        self.tally.stale_rows += stale as u64;
        self.tally.unchanged_keys += u64::from(!has_changed && stale < own);
    }

    fn parts(&self, frame: &Frame) -> Result<Vec<Part>> {
        let (binding, matched) = (frame.binding, frame.binding.matched_names());
        let name = |column: &BoundIndex| frame.columns[column.0].name();
        let parts = self.groups.iter().map(|(form, group)| {
            let mut arrays = Vec::new();
            for (nth, column) in form.columns.iter().enumerate() {
                let rows =
                    UInt32Array::from_iter_values(group.cells.iter().skip(nth).step_by(form.columns.len()).copied());
                arrays.push((name(column), take(&frame.values[*column], &rows, None)?, true));
            }
            let updated = form.columns.iter().filter(|column| !form.not_updated.contains(column));
            let mut updated: Vec<String> = updated.map(|column| name(column).to_owned()).collect();
            updated.retain(|name| form.changes_key || !matched.contains(name));
            let mut rows = RecordBatch::try_from_iter_with_nullable(arrays)?;
            if self.takes_steps {
                let numbers =
                    group.events.iter().map(|&event| frame.place(event).map(|at| frame.events.input_number(at)));
                let (old_rows, key) = (
                    UInt32Array::from(group.old_keys.clone()),
                    if form.changes_key { &binding.roles.key[..] } else { &[] },
                );
                let old_key =
                    key.iter().map(|column| Ok((name(column), take(&frame.values[*column], &old_rows, None)?)));
                rows = with_places(rows, numbers.collect(), old_key.collect::<Result<_>>()?)?;
            }
            Ok(Part::new(form.action, rows, &updated))
        });
        parts.collect()
    }
}

/// What has been decided for the keys of a bucket.
#[derive(Default)]
pub(super) struct Decided {
    pub(super) parts: Vec<Part>,
    pub(super) tally: Tally,
    pub(super) past: Vec<PastEvents>,
    pub(super) shown: Vec<RowRef>,
}

/// Has `decide` find the changes of every key, a frame at a time on each core. It blocks.
pub(super) fn lower(
    timeline: &Timeline,
    stored: &Stored,
    more_columns: &[Column],
    decide: impl Fn(&mut Frame, &[KeyEvents], &mut Changes) -> Result<()> + Sync,
) -> Result<Decided> {
    let (events, steps) = (&timeline.events, &timeline.steps);
    let columns: Vec<Column> =
        events.binding.columns.iter().map(|bound| &bound.column).chain(more_columns).cloned().collect();
    let (mut by_key, truncations): (Vec<usize>, Vec<usize>) =
        (0..steps.len()).partition(|&step| steps[step].event.has_key());
    by_key.par_sort_by_key(|&step| steps[step].key);
    let mut steps_of_key: Vec<&[usize]> = vec![&[]; stored.key_count];
    for own in by_key.chunk_by(|left, right| steps[*left].key == steps[*right].key) {
        steps_of_key[steps[own[0]].key as usize] = own;
    }

    // A row that changes its key needs both keys in its frame.
    let most_rows = if timeline.moves.is_empty() {
        events.rows_per_piece().min(rows_per_piece(&stored.batches))
    } else {
        usize::MAX
    };
    let (mut pieces, mut rows) = (Vec::<Range<usize>>::new(), 0);
    for (key, own) in steps_of_key.iter().enumerate() {
        match pieces.last_mut() {
            Some(piece) if rows < most_rows => piece.end += 1,
            _ => {
                pieces.push(key..key + 1);
                rows = 0;
            }
        }
        rows += own.len() + stored.rows_of(key).len() + stored.past.of_key(key).len();
    }

    let constants = constants_row(&events.binding)?;
    let lowered = pieces.into_par_iter().map(|keys| {
        let (mut events_by_key, places, stored_places) =
            events_by_key(steps, &truncations, &steps_of_key, stored, keys.clone(), &events.binding);
        let first_past = (FIRST_EVENT + places.len() + stored_places.len()) as u32;
        let (past, ranges) = FramePast::new(&stored.past, keys, first_past, &columns)?;
        events_by_key.iter_mut().zip(ranges).for_each(|(key, range)| key.past = range);
        let mut frame = Frame::new(events, &columns, &constants, places, stored, &stored_places, past)?;
        let mut changes = Changes { takes_steps: events.takes_steps(), ..Changes::default() };
        decide(&mut frame, &events_by_key, &mut changes)?;
        Ok(Decided {
            parts: changes.parts(&frame)?,
            tally: changes.tally,
            shown: changes.shown.iter().filter_map(|&row| frame.place(row)).collect(),
            past: changes.notes.into_events(&frame.values, &columns, frame.binding)?.into_iter().collect(),
        })
    });
    let mut all = Decided::default();
    for own in lowered.collect::<Result<Vec<_>>>()? {
        all.parts.extend(own.parts);
        all.past.extend(own.past);
        all.shown.extend(own.shown);
        all.tally += own.tally;
    }
    Ok(all)
}
