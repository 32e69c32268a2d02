//! Lays the events and the stored rows of some keys out as one set of arrays.
//!
//! A row to write is then only a row number for each column, and may mix the cells of any of them. Values
//! are copied once, when the rows become parts.

use std::cell::OnceCell;
use std::cmp::Ordering;
use std::ops::Range;

use arrow::array::{Array, ArrayRef, DynComparator, RecordBatch, new_null_array};
use arrow::compute::interleave;

use super::remembered::FramePast;
use super::stored::Stored;
use crate::bind::{Binding, BoundIndex};
use crate::cast::comparator;
use crate::contract::{Column, Result};
use crate::events::{Events, RowRef, Step};
use crate::spec::Event;

/// The frame's row that is NULL throughout.
pub(super) const NULL: u32 = 0;
/// The frame's row that has only the write's constants. It is also the row of a delete that a snapshot implies.
pub(super) const CONSTANTS: u32 = 1;
pub(super) const FIRST_EVENT: usize = 2;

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

/// The events of some keys, and where the rows of their events and their stored rows are.
pub(super) fn events_by_key(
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
    pub(super) fn new(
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

    /// The rows of the batch's events, each with its place there.
    pub(super) fn event_rows(&self) -> impl Iterator<Item = (RowRef, u32)> {
        self.places.iter().copied().zip(FIRST_EVENT as u32..)
    }

    /// Whether the table has the column.
    pub(super) fn is_stored(&self, column: BoundIndex) -> bool {
        self.binding.is_stored(column) || column.0 >= self.binding.columns.len()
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
        let is_written = |column| self.brings(column, row) || self.binding.is_null_by_default(column);
        let cell = |column| (self.binding.is_stored(column) && is_written(column)).then_some(row);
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
}
