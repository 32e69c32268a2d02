//! A frame as the versions of its keys: where its times are, and what each of its columns is to a version.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, DynComparator, new_null_array};
use arrow::compute::concat;

use super::presence::placeholder_start;
use super::stamps::Stamps;
use crate::bind::BoundIndex;
use crate::cast::{comparator, show_value, to_type_in_zone};
use crate::contract::{Name, Result};
use crate::modes::frame::{Cells, Frame, NULL};

/// A time, as its position in the frame's `valid_from` and `valid_to`. Only [`History::order`] can compare two.
pub(super) type TimeIndex = u32;

/// A stretch of the frame's times. The frame's `valid_from` and `valid_to` hold every time that a version may start or end at: a block as long
/// as the frame for each of these, then the time of the write, and in `valid_to` the open end.
#[derive(Clone, Copy)]
pub(super) enum Block {
    /// The start of a stored version, or the time of a remembered event.
    Start,
    End,
    LastEvent,
    NewEvent,
    Now,
}

/// The versions and the events of a frame's keys.
pub(super) struct History<'a> {
    pub(super) frame: &'a Frame<'a>,
    pub(super) stamps: &'a Stamps,
    times: DynComparator,
    pub(super) rows: u32,
    /// For each row, whether it has no end, and whether its flag says that it is closed.
    pub(super) is_endless: Vec<bool>,
    pub(super) is_flagged_closed: Vec<bool>,
    /// Compares a row's start with that of a placeholder.
    pub(super) to_placeholder: Option<DynComparator>,
    /// The frame's `valid_from`, `valid_to` and `is_current`. The inherited columns follow them.
    pub(super) from: BoundIndex,
    pub(super) to: BoundIndex,
    pub(super) current: BoundIndex,
    /// The sequence, if it is stored. After the frame's rows, it has their starts.
    pub(super) sequence: Option<BoundIndex>,
    /// The columns that events may bring or leave out.
    pub(super) values: Vec<BoundIndex>,
    /// Those whose change opens a version, and those that only a change in a tracked one writes.
    pub(super) tracked: Vec<BoundIndex>,
    pub(super) excluded: Vec<BoundIndex>,
    /// For each [added](crate::past::Recall::added) column, whether each time is from before that.
    added: Vec<(BoundIndex, Vec<bool>)>,
    /// The rows of the remembered truncations and snapshots, in the order of their times.
    pub(super) table_events: Vec<u32>,
}

impl<'a> History<'a> {
    pub(super) fn new(frame: &'a mut Frame<'_>, stamps: &'a Stamps) -> Result<Self> {
        let (binding, columns) = (frame.binding, frame.columns);
        let [from, to, current] = [0, 1, 2].map(|nth| BoundIndex(binding.columns.len() + nth));
        let (starts, ends) = (Arc::clone(&frame.values[from]), &frame.values[to]);
        let is_endless = stamps.are_endless(ends)?;
        let flags =
            stamps.read_flags(&frame.values[current]).map_err(|error| error.in_column(columns[current.0].name()))?;
        let zone = columns[from.0].time_zone.0.as_deref();
        let as_times = |values: Option<&ArrayRef>| match values {
            Some(values) => to_type_in_zone(values, starts.data_type(), zone).map_err(|misfit| {
                misfit.explain(values, |_| "the history".to_owned()).in_column(columns[from.0].name())
            }),
            None => Ok(new_null_array(starts.data_type(), starts.len())),
        };
        let sequence = if binding.stores_sequence() { binding.roles.sequence.first().copied() } else { None };
        let times = concat(&[
            &starts,
            &as_times(Some(&stamps.read_ends(ends, &is_endless)?))?,
            &as_times(sequence.map(|column| &frame.values[column]))?,
            &as_times(binding.roles.time.map(|column| &frame.values[column]))?,
            &stamps.now,
        ])?;
        if let Some(column) = sequence {
            let own = &frame.values[column];
            // A start that was a snapshot's time need not fit. The version then keeps the sequence that it has.
            let of_row = |row| {
                to_type_in_zone(&starts.slice(row, 1), own.data_type(), zone).unwrap_or_else(|_| own.slice(row, 1))
            };
            let at_start: Vec<ArrayRef> = to_type_in_zone(&starts, own.data_type(), zone)
                .map_or_else(|_| (0..starts.len()).map(of_row).collect(), |all| vec![all]);
            frame.values[column] = concat(&[own].into_iter().chain(&at_start).map(AsRef::as_ref).collect::<Vec<_>>())?;
        }
        frame.values[to] = concat(&[&stamps.ends_at(&times)?, &stamps.open_end])?;
        (frame.values[from], frame.values[current]) = (Arc::clone(&times), Arc::clone(&stamps.flags));

        let is_value =
            |column: &BoundIndex| binding.may_be_left_out(*column) && binding.roles.watermark != Some(*column);
        let inherited = || BoundIndex::first(columns.len()).skip(current.0 + 1);
        let is_named = |column: &BoundIndex| {
            let is_it = |name: &String| matches!(Name::parse(name).find(&[columns[column.0].name()]), Ok(Some(_)));
            binding.write.track.is_empty() || binding.write.track.iter().any(is_it)
        };
        let mut tracked = binding.roles.tracked.clone();
        // Other batches may have brought the columns that this one lacks.
        tracked.extend(inherited().filter(|column| binding.remembers && is_named(column)));
        let is_excluded =
            |column: &BoundIndex| !binding.roles.updated.contains(column) && binding.may_be_left_out(*column);
        let mut added = Vec::new();
        if !frame.past.added.is_empty() {
            let places = binding.order().sortable(&[Arc::clone(&times)])?;
            for &(column, latest) in &frame.past.added {
                added.push((column, places.iter().map(|place| place.data() <= &latest.bytes[..]).collect()));
            }
        }
        let (times, mut table_events) =
            (comparator(&times, &times, &columns[from.0])?, Vec::from_iter(frame.past.of_table.clone()));
        table_events.sort_by(|left, right| times(*left as usize, *right as usize));
        Ok(Self {
            rows: starts.len() as u32,
            to_placeholder: placeholder_start(&columns[from.0])
                .and_then(|own| comparator(&starts, &own, &columns[from.0]).ok()),
            is_flagged_closed: flags.into_iter().map(|flag| flag == Some(false)).collect(),
            values: binding.stored_columns().filter(is_value).chain(inherited()).collect(),
            excluded: binding.stored_columns().filter(is_excluded).collect(),
            frame,
            stamps,
            times,
            is_endless,
            from,
            to,
            current,
            sequence,
            tracked,
            added,
            table_events,
        })
    }

    /// Where a row's time of this kind is, among the frame's times.
    pub(super) fn time(&self, block: Block, row: u32) -> TimeIndex {
        block as u32 * self.rows + row
    }

    pub(super) fn now(&self) -> TimeIndex {
        self.time(Block::Now, 0)
    }

    pub(super) fn open_end(&self) -> TimeIndex {
        self.time(Block::Now, 1)
    }

    pub(super) fn order(&self, left: TimeIndex, right: TimeIndex) -> Ordering {
        (self.times)(left as usize, right as usize)
    }

    pub(super) fn differ_in(&self, column: BoundIndex, left: &Cells, right: &Cells) -> bool {
        self.frame.compare(column, left[column].unwrap_or(NULL), right[column].unwrap_or(NULL)).is_ne()
    }

    /// Whether the two differ in a tracked column.
    pub(super) fn differ(&self, left: &Cells, right: &Cells) -> bool {
        self.tracked.iter().any(|&column| self.differ_in(column, left, right))
    }

    /// The columns that an event is taken not to have brought, if all that shows of it are these cells.
    pub(super) fn implied_lacks(&self, time: TimeIndex, cells: &Cells) -> Vec<BoundIndex> {
        let is_null = |column: BoundIndex| self.frame.is_null(column, cells[column].unwrap_or(NULL));
        let added = self.added.iter().filter(|(column, is_before)| is_before[time as usize] && is_null(*column));
        added.map(|(column, _)| *column).collect()
    }

    /// The truncations and snapshots that are later than `time`.
    pub(super) fn table_events_after(&self, time: TimeIndex) -> &[u32] {
        &self.table_events[self.table_events.partition_point(|&event| self.order(event, time).is_le())..]
    }

    /// Whether a row with these cells is within the slice of a remembered snapshot. Any is within a truncation's.
    pub(super) fn is_in_slice(&self, event: u32, cells: &Cells) -> bool {
        let mut slice = BoundIndex::first(cells.len()).filter(|&column| self.frame.past.keeps(event, column));
        slice.all(|column| self.frame.compare(column, event, cells[column].unwrap_or(NULL)).is_eq())
    }

    pub(super) fn show_time(&self, time: TimeIndex) -> String {
        show_value(&self.frame.values[self.from], time as usize)
    }
}
