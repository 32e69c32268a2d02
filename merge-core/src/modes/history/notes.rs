//! Finds the events of a rebuilt key that its versions do not show, for the table to remember.

use super::rebuild::{Played, Version};
use super::times::{Block, History, TimeIndex};
use crate::bind::BoundIndex;
use crate::modes::frame::{Cells, KeyEvents, NULL};
use crate::modes::remembered::{Note, Notes};
use crate::past::PastKind;

impl History<'_> {
    pub(super) fn take_notes(&self, key: &KeyEvents, versions: &[Version], played: &[Played], notes: &mut Notes) {
        let past = &self.frame.past;
        for (nth, event) in played.iter().enumerate().filter(|(_, event)| event.is_changed || !event.was_remembered) {
            let note = |kind| Note { kind, key_row: key.key_row, place: event.time };
            let Some((version, cells)) = &event.row else {
                let is_shown = || {
                    versions.iter().any(|version| version.end.is_some_and(|end| self.order(end, event.time).is_eq()))
                };
                let is_lost = event.was_known
                    && !event.is_changed
                    && !is_shown()
                    && self.table_events_at(event.time).next().is_none();
                if event.has_new_delete || is_lost {
                    notes.push(past, note(PastKind::Delete), [], []);
                }
                continue;
            };
            let is_last =
                played.get(nth + 1).and_then(|next| next.row.as_ref()).is_none_or(|(next, _)| next != version);
            if event.deletes {
                notes.push(past, note(PastKind::Delete), [], []);
            } else if !event.was_remembered && self.is_shown(event, cells, &versions[*version], is_last) {
                continue;
            }
            let brought = || self.values.iter().copied().filter(|column| !event.lacks.contains(column));
            let kept = brought().filter(|column| !self.tracked.contains(column));
            let kind = if event.is_changed { PastKind::Update } else { PastKind::Shown };
            notes.push(past, note(kind), brought(), kept.map(|column| (column, cells[column].unwrap_or(NULL))));
        }
    }

    /// Whether the version tells all of an event. It shows its first one, and with a stored sequence its last. A snapshot
    /// that changes nothing is remembered for all keys at once.
    fn is_shown(&self, event: &Played, cells: &Cells, version: &Version, is_last: bool) -> bool {
        let is_first = self.order(version.start, event.time).is_eq();
        if !is_first && !event.updates_in_place && self.is_told_by_snapshot(event, cells) {
            return true;
        }
        let is_dated = |column: BoundIndex| {
            let time = version.cells[column].filter(|&row| row < self.rows);
            time.is_some_and(|row| self.order(self.time(Block::LastEvent, row), event.time).is_eq())
        };
        let is_kept = |column: &BoundIndex| {
            self.tracked.contains(column)
                || event.lacks.contains(column)
                || !self.differ_in(*column, cells, &version.cells)
        };
        // A late event looks for a key's past only if something later is remembered, so a change in place always is.
        (is_first || is_last && !event.updates_in_place && self.sequence.is_some_and(is_dated))
            && self.implied_lacks(event.time, &version.cells) == event.lacks
            && self.values.iter().all(is_kept)
    }

    fn is_told_by_snapshot(&self, event: &Played, cells: &Cells) -> bool {
        let binding = self.frame.binding;
        if binding.write.delete_missing && self.order(event.time, self.now()).is_eq() {
            return event.lacks.iter().all(|&column| !binding.is_stored(column));
        }
        self.table_events_at(event.time).any(|snapshot| {
            self.frame.past.kind(snapshot) == PastKind::Snapshot
                && self.is_in_slice(snapshot, cells)
                && event.lacks.iter().all(|&column| !self.frame.past.brings(snapshot, column))
        })
    }

    fn table_events_at(&self, time: TimeIndex) -> impl Iterator<Item = u32> {
        let through = self.table_events.len() - self.table_events_after(time).len();
        self.table_events[..through].iter().rev().copied().take_while(move |&event| self.order(event, time).is_eq())
    }
}
