//! Lays the events and the stored rows of some keys out as one set of arrays.
//!
//! A row to write is then only a row number for each column, and may mix the cells of any of them. Values
//! are copied once, when the rows become parts.

use std::cell::OnceCell;
use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::ops::Range;

use arrow::array::{Array, ArrayRef, DynComparator, RecordBatch, UInt32Array, new_null_array};
use arrow::compute::{interleave, take};
use rayon::prelude::*;

use super::lowered::Tally;
use super::remembered::{FramePast, Notes};
use super::stored::Stored;
use crate::bind::{Binding, BoundIndex};
use crate::cast::comparator;
use crate::contract::{Action, Column, Part, Result};
use crate::events::{Events, RowRef, Step, Timeline, constants_row};
use crate::input::rows_per_piece;
use crate::past::PastEvents;
use crate::spec::Event;

/// The frame's row that is NULL throughout.
pub(super) const NULL: u32 = 0;
/// The frame's row that has only the write's constants. It is also the row of a delete that a snapshot implies.
pub(super) const CONSTANTS: u32 = 1;
const FIRST_EVENT: usize = 2;

/// Updates of different columns need a statement each. With more partial columns than this, an update
/// brings the stored values of those that it leaves unchanged.
const MOST_PARTIAL_COLUMNS: usize = 3;

/// For each column, the row that its value comes from, if it is written at all.
pub(super) type Cells = Vec<Option<u32>>;

pub(super) fn fills_updates(events: &Events) -> bool {
    events.summary.partial.len() > MOST_PARTIAL_COLUMNS
}

/// One key's events and stored rows, as rows of a frame.
pub(super) struct KeyEvents {
    /// The events in order, each with its row.
    pub(super) events: Vec<(Event, u32)>,
    pub(super) stored: Range<u32>,
    /// The events that the table remembers of it.
    pub(super) past: Range<u32>,
    /// A row that has the key.
    pub(super) key_row: u32,
}

/// The events and the stored rows of some keys. Its columns are the bound ones, and then some more of the table's.
pub(super) struct Frame<'a> {
    pub(super) binding: &'a Binding,
    pub(super) events: &'a Events,
    pub(super) columns: &'a [Column],
    pub(super) values: Vec<ArrayRef>,
    /// Where the rows from [`FIRST_EVENT`] on are in the batch. The stored rows follow them, and then the `past` ones.
    places: Vec<RowRef>,
    pub(super) past: FramePast<'a>,
    comparators: Vec<OnceCell<Option<DynComparator>>>,
}

/// The rows to write, by their action and the columns that they have.
#[derive(Default)]
pub(super) struct Changes {
    groups: BTreeMap<(Action, Vec<BoundIndex>), Vec<u32>>,
    count: usize,
    pub(super) tally: Tally,
    pub(super) notes: Notes,
    /// The rows of the events that are their keys' last, and whose updated cells the keys' live rows then have.
    pub(super) shown: Vec<u32>,
}

impl Changes {
    pub(super) fn push(&mut self, action: Action, cells: &Cells) {
        let columns = BoundIndex::first(cells.len()).filter(|&column| cells[column].is_some()).collect();
        self.groups.entry((action, columns)).or_default().extend(cells.iter().flatten());
        self.count += 1;
    }

    /// Follows one key. `follow` pushes its changes, and returns how many of its rows were stale.
    pub(super) fn of_key(&mut self, key: &KeyEvents, follow: impl FnOnce(&mut Self) -> Result<usize>) -> Result<()> {
        let before = self.count;
        let stale = follow(self)?;
        let own = key.events.iter().filter(|(event, row)| event.has_key() && *row != CONSTANTS).count();
        self.tally.stale_rows += stale as u64;
        self.tally.unchanged_keys += u64::from(self.count == before && stale < own);
        Ok(())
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
    let mut steps_of_key: Vec<&[usize]> =
        by_key.chunk_by(|left, right| steps[*left].key == steps[*right].key).collect();
    steps_of_key.resize(stored.key_count, &[]);

    let most_rows = events.rows_per_piece().min(rows_per_piece(&stored.batches));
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
        let mut changes = Changes::default();
        decide(&mut frame, &events_by_key, &mut changes)?;
        Ok(Decided {
            parts: frame.parts(&changes)?,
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

/// The events of some keys, and where the rows of their events and their stored rows are.
fn events_by_key(
    steps: &[Step],
    truncations: &[usize],
    steps_of_key: &[&[usize]],
    stored: &Stored,
    keys: Range<usize>,
    binding: &Binding,
) -> (Vec<KeyEvents>, Vec<RowRef>, Vec<RowRef>) {
    let mut places: Vec<RowRef> = truncations.iter().map(|&step| steps[step].at).collect();
    let first_stored =
        FIRST_EVENT + places.len() + steps_of_key[keys.clone()].iter().map(|own| own.len()).sum::<usize>();
    let mut stored_places = Vec::new();
    let events_by_key = keys.map(|key| {
        let (own, first_event, start) =
            (steps_of_key[key], FIRST_EVENT + places.len(), first_stored + stored_places.len());
        places.extend(own.iter().map(|&step| steps[step].at));
        stored_places.extend(stored.rows_of(key).iter().map(|(_, place)| *place));
        let mut rows: Vec<(&usize, usize)> =
            own.iter().zip(first_event..).chain(truncations.iter().zip(FIRST_EVENT..)).collect();
        rows.sort_unstable();
        let mut events: Vec<_> = rows.into_iter().map(|(&step, row)| (steps[step].event, row as u32)).collect();
        if own.is_empty() && binding.write.delete_missing {
            events.push((Event::Delete, CONSTANTS));
        }
        let key_row = if own.is_empty() { start } else { first_event } as u32;
        KeyEvents { events, stored: start as u32..(first_stored + stored_places.len()) as u32, past: 0..0, key_row }
    });
    (events_by_key.collect(), places, stored_places)
}

impl<'a> Frame<'a> {
    fn new(
        events: &'a Events,
        columns: &'a [Column],
        constants: &RecordBatch,
        places: Vec<RowRef>,
        stored: &Stored,
        stored_places: &[RowRef],
        past: FramePast<'a>,
    ) -> Result<Self> {
        let binding = &events.binding;
        let past_places: Vec<RowRef> = (0..past.len()).map(|row| RowRef { chunk: 0, row }).collect();
        let values = columns.iter().enumerate().map(|(position, column)| {
            let null = new_null_array(column.data_type(), 1);
            let mut sources: Vec<&dyn Array> = vec![null.as_ref()];
            let mut picks = vec![(0, 0)];
            let mut add = |arrays: Option<Vec<_>>, places: &[RowRef]| {
                let first = arrays.as_ref().map(|_| sources.len());
                sources.extend(arrays.into_iter().flatten().map(|array: &ArrayRef| array.as_ref()));
                picks.extend(
                    places.iter().map(|at| first.map_or((0, 0), |first| (first + at.chunk as usize, at.row as usize))),
                );
            };
            add(constants.columns().get(position).map(|value| vec![value]), &[RowRef { chunk: 0, row: 0 }]);
            add(events.chunks.iter().map(|chunk| chunk.rows.columns().get(position)).collect(), &places);
            let is_stored = binding.is_stored(BoundIndex(position)) || position >= binding.columns.len();
            add(
                stored.batches.iter().map(|rows| rows.column_by_name(column.name()).filter(|_| is_stored)).collect(),
                stored_places,
            );
            add(past.values(column).map(|values| vec![values]), &past_places);
            interleave(&sources, &picks)
        });
        let values = values.collect::<Result<_, _>>()?;
        Ok(Self {
            binding,
            events,
            columns,
            values,
            places,
            past,
            comparators: columns.iter().map(|_| OnceCell::new()).collect(),
        })
    }

    pub(super) fn place(&self, row: u32) -> Option<RowRef> {
        self.places.get((row as usize).checked_sub(FIRST_EVENT)?).copied()
    }

    pub(super) fn is_null(&self, column: BoundIndex, row: u32) -> bool {
        self.values[column].is_null(row as usize)
    }

    /// Compares two cells of a column. NULL comes first and equals NULL. Values that cannot be compared differ.
    pub(super) fn compare(&self, column: BoundIndex, left: u32, right: u32) -> Ordering {
        let values = &self.values[column];
        let comparator =
            self.comparators[column].get_or_init(|| comparator(values, values, &self.columns[column.0]).ok());
        match comparator {
            _ if left == right => Ordering::Equal,
            Some(compare) => compare(left as usize, right as usize),
            None => Ordering::Greater,
        }
    }

    /// Cells that hold the key, and nothing else.
    pub(super) fn key_cells(&self, key: &KeyEvents) -> Cells {
        let mut cells = vec![None; self.columns.len()];
        self.binding.roles.key.iter().for_each(|&column| cells[column] = Some(key.key_row));
        cells
    }

    /// The row that an event adds.
    pub(super) fn added(&self, row: u32) -> Cells {
        let cell = |column| (self.binding.is_stored(column) && self.brings(column, row)).then_some(row);
        BoundIndex::first(self.columns.len()).map(cell).collect()
    }

    /// Writes an event's `columns` over the cells, apart from those that it leaves unchanged.
    pub(super) fn update(&self, cells: &mut Cells, row: u32, columns: impl IntoIterator<Item = BoundIndex>) {
        for column in columns {
            if self.writes(column, row) {
                cells[column] = Some(row);
            }
        }
    }

    /// Whether an event of the batch has a value for the column, which it does not leave unchanged.
    pub(super) fn writes(&self, column: BoundIndex, row: u32) -> bool {
        self.binding.is_stored(column)
            && self.brings(column, row)
            && !(self.is_null(column, row) && self.binding.ignores_nulls(column))
    }

    /// Lets an update of a single stored row bring that row's own values, if that saves statements.
    pub(super) fn fill(&self, cells: &mut Cells, stored: impl IntoIterator<Item = u32>) {
        let mut stored = stored.into_iter();
        if let (true, Some(only), None) = (fills_updates(self.events), stored.next(), stored.next()) {
            for &column in
                self.events.summary.partial.iter().filter(|column| self.binding.roles.updated.contains(column))
            {
                cells[column].get_or_insert(only);
            }
        }
    }

    fn brings(&self, column: BoundIndex, row: u32) -> bool {
        self.place(row).is_none_or(|at| self.events.chunks[at.chunk as usize].brings(column, at.row as usize))
    }

    fn parts(&self, changes: &Changes) -> Result<Vec<Part>> {
        let matched = self.binding.matched_names();
        let parts = changes.groups.iter().map(|((action, columns), cells)| {
            let mut arrays = Vec::new();
            for (nth, &column) in columns.iter().enumerate() {
                let rows = UInt32Array::from_iter_values(cells.iter().skip(nth).step_by(columns.len()).copied());
                arrays.push((self.columns[column.0].name(), take(&self.values[column], &rows, None)?, true));
            }
            let mut updated: Vec<String> = arrays.iter().map(|(name, ..)| (*name).to_owned()).collect();
            updated.retain(|name| !matched.contains(name));
            Ok(Part::new(*action, RecordBatch::try_from_iter_with_nullable(arrays)?, &updated))
        });
        parts.collect()
    }
}
