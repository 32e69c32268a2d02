//! The rows of a frame as the state of their keys: their order, and what is known of each key's earlier events.

use std::cmp::Ordering;

use arrow::array::{Array, ArrayRef, BooleanArray};
use arrow::compute::concat;

use crate::bind::{BoundIndex, Position};
use crate::contract::Result;
use crate::modes::frame::{Frame, KeyEvents};
use crate::modes::lowering::SnapshotAge;
use crate::modes::missing;
use crate::past::PastKind;
use crate::spec::Prefer;

/// What is known of a snapshot's place.
pub(super) struct Snapshot {
    pub(super) age: SnapshotAge,
    /// The latest sequence among its rows, and among those of earlier snapshots.
    pub(super) latest: Option<Position>,
    pub(super) latest_before: Option<Position>,
}

/// An earlier event of a key: one that the table remembers, or the one that its stored row shows.
#[derive(Clone, Copy)]
pub(super) struct Earlier {
    pub(super) kind: PastKind,
    pub(super) row: u32,
}

pub(super) struct Rows<'a> {
    pub(super) frame: &'a Frame<'a>,
    pub(super) snapshot: &'a Snapshot,
    /// The soft-delete column.
    deleted: Option<BooleanArray>,
    /// Each row's sequence, if that counts beyond the batch. A snapshot's latest one follows the frame's rows.
    places: Option<arrow::row::Rows>,
    /// The columns that events may bring or leave out, and those of them that only an insert writes.
    pub(super) values: Vec<BoundIndex>,
    pub(super) excluded: Vec<BoundIndex>,
    /// Whether a stored row can show all that there is to know of an event of this batch.
    can_show_events: bool,
    truncations: Vec<Earlier>,
}

impl<'a> Rows<'a> {
    pub(super) fn new(frame: &'a mut Frame<'_>, snapshot: &'a Snapshot) -> Result<Self> {
        let (binding, roles) = (frame.binding, &frame.binding.roles);
        if let (true, Some(latest)) = (binding.write.delete_missing, &snapshot.latest) {
            for (&column, value) in roles.sequence.iter().zip(&latest.values) {
                frame.values[column] = concat(&[&frame.values[column], value])?;
            }
        }
        let sequence: Vec<ArrayRef> = roles.sequence.iter().map(|&column| frame.values[column].clone()).collect();
        let has_order = binding.remembers || binding.stores_sequence();
        let is_value = |column: &BoundIndex| match column.0 < binding.columns.len() {
            true => binding.may_be_left_out(*column) && ![roles.soft_delete, roles.watermark].contains(&Some(*column)),
            false => !frame.columns[column.0].is_numbered(),
        };
        let values: Vec<BoundIndex> = BoundIndex::first(frame.columns.len()).filter(is_value).collect();
        let is_excluded = |column: &BoundIndex| binding.is_stored(*column) && !roles.updated.contains(column);
        let table_events = frame.past.of_table.clone().map(|row| Earlier { kind: frame.past.kind(row), row });
        Ok(Self {
            deleted: roles.soft_delete.map(|column| missing::flags(&frame.values[column])).transpose()?,
            places: if has_order { Some(binding.order().sortable(&sequence)?) } else { None },
            can_show_events: binding.stores_sequence() && values.iter().all(|column| roles.updated.contains(column)),
            excluded: values.iter().copied().filter(is_excluded).collect(),
            truncations: table_events.filter(|event| event.kind == PastKind::Truncate).collect(),
            values,
            snapshot,
            frame,
        })
    }

    pub(super) fn deletes_softly(&self) -> bool {
        self.deleted.is_some()
    }

    pub(super) fn is_deleted(&self, row: u32) -> bool {
        self.deleted.as_ref().is_some_and(|flags| flags.is_valid(row as usize) && flags.value(row as usize))
    }

    /// The row's sequence, as bytes that compare in its order.
    pub(super) fn place(&self, row: u32) -> &[u8] {
        self.places.as_ref().map_or(&[], |places| places.row(row as usize).data())
    }

    /// The row of the sequence's columns that has a snapshot's latest sequence.
    pub(super) fn snapshot_row(&self) -> Option<u32> {
        self.snapshot.latest.as_ref().and(self.places.as_ref()).map(|places| places.num_rows() as u32 - 1)
    }

    /// Whether the row has a sequence. A stored row may have none, and so does the delete that a snapshot implies.
    pub(super) fn has_sequence(&self, row: u32) -> bool {
        let first = self.frame.binding.roles.sequence.first();
        self.places.is_some() && first.is_some_and(|&column| !self.frame.is_null(column, row))
    }

    /// Compares an event with a stored row, as far as that has the sequence.
    fn against_stored(&self, event: u32, stored: u32) -> Ordering {
        let binding = self.frame.binding;
        let known = binding.roles.sequence.iter().take_while(|&&column| !self.frame.is_null(column, stored));
        let mut by_column = known.map(|&column| self.frame.compare(column, event, stored));
        let order = by_column.find(|order| order.is_ne()).unwrap_or(Ordering::Equal);
        if binding.write.prefer == Prefer::Lower { order.reverse() } else { order }
    }

    /// The key's stored row with the latest sequence.
    pub(super) fn newest_stored(&self, key: &KeyEvents) -> Option<u32> {
        key.stored.clone().filter(|&row| self.has_sequence(row)).max_by_key(|&row| self.place(row))
    }

    /// The key's remembered events in order, without those that its stored rows contradict. Unless one of them is the
    /// event that the stored row shows, that follows as the last. It is empty if nothing is remembered.
    pub(super) fn earlier(&self, key: &KeyEvents, is_live: bool) -> Vec<Earlier> {
        let (past, stored) = (&self.frame.past, self.newest_stored(key));
        let own = key.past.clone().map(|row| Earlier { kind: past.kind(row), row });
        let mut events: Vec<Earlier> = self.truncations.iter().copied().chain(own).collect();
        if events.is_empty() {
            return events;
        }
        // A key may return in a snapshot with the sequence that it had before it went.
        let is_void = |event: &Earlier| {
            event.kind == PastKind::Missing && self.frame.binding.write.delete_missing
                || self.has_sequence(event.row)
                    && stored.is_some_and(|stored| self.against_stored(event.row, stored).is_gt())
        };
        events.retain(|event| !is_void(event));
        events.sort_by_key(|event| self.place(event.row));
        let is_known = |events: &[Earlier], shown: u32, is_gone: bool| {
            let fits =
                |kind: PastKind| matches!(kind, PastKind::Insert | PastKind::Update) || is_gone && !kind.is_row();
            events.iter().any(|event| fits(event.kind) && self.against_stored(event.row, shown).is_eq())
        };
        let is_shown = |event: &Earlier| matches!(event.kind, PastKind::Shown | PastKind::ShownDeleted);
        if events.iter().any(is_shown) {
            let all = events.clone();
            let first = all.iter().find(|event| !is_shown(event) && event.kind != PastKind::Truncate);
            let is_replaced = |shown: &Earlier| match self.has_sequence(shown.row) {
                true => is_known(&all, shown.row, shown.kind == PastKind::ShownDeleted),
                false => first.is_some_and(|first| first.kind.is_row()),
            };
            events.retain(|event| !is_shown(event) || !is_replaced(event));
            events.iter_mut().filter(|event| is_shown(event)).for_each(|event| event.kind = PastKind::Shown);
            events.dedup_by(|later, first| {
                [later.kind, first.kind] == [PastKind::Shown; 2] && self.place(later.row) == self.place(first.row)
            });
        }
        let is_noted = |row: u32| {
            events.last().is_some_and(|last| last.kind == PastKind::Shown && self.place(last.row) == self.place(row))
        };
        match stored {
            Some(row) if !is_known(&events, row, !is_live) && !is_noted(row) => {
                events.push(Earlier { kind: PastKind::Shown, row });
            }
            _ => {
                while events
                    .pop_if(|last| last.kind.is_row() != is_live && (is_live || key.stored.is_empty()))
                    .is_some()
                {}
            }
        }
        events
    }

    /// Whether a stored row, or the event that it would then show, counts as having brought the column.
    pub(super) fn shows(&self, column: BoundIndex, row: u32) -> bool {
        let is_before =
            |(own, latest): &(BoundIndex, &Position)| *own == column && self.place(row) <= &latest.bytes[..];
        !(self.frame.past.added.iter().any(is_before) && self.frame.is_null(column, row))
    }

    /// Whether the row that an event of the batch leaves shows all of that event, and makes earlier ones needless.
    pub(super) fn is_whole(&self, row: u32) -> bool {
        self.can_show_events
            && self.frame.events.summary.partial.iter().all(|&column| self.frame.writes(column, row))
            && self.frame.past.added.iter().all(|&(column, _)| self.shows(column, row))
    }
}
