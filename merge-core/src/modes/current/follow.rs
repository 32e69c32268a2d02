//! Follows one key from its stored row through its events, and notes those that the row will not show.

use super::apply::State;
use super::late::mend;
use super::rows::{Earlier, Rows};
use crate::bind::BoundIndex;
use crate::contract::{Action, Counts, Error, ErrorKind, Result};
use crate::modes::changes::{Change, Changes};
use crate::modes::frame::{CONSTANTS, Cells, KeyEvents};
use crate::modes::lowering::SnapshotAge;
use crate::modes::remembered::Note;
use crate::past::PastKind;
use crate::spec::Event;

impl Rows<'_> {
    /// Pushes the key's changes.
    pub(super) fn follow(&self, key: &KeyEvents, changes: &mut Changes) -> Result<()> {
        let write = &self.frame.binding.write;
        // A key's only event is its net effect, which can be left out.
        let is_net = write.delete_missing || write.skip_unchanged && key.events.len() == 1;
        let is_stepwise = self.frame.binding.is_stepwise && !is_net;
        let Some((mut state, due)) = self.begin(key, is_stepwise, changes) else { return Ok(()) };
        due.iter().for_each(|&(event, row)| self.apply(event, row, key, &mut state, changes));
        if write.delete_missing && key.stored.len() > 1 && state.is_live && !due.is_empty() {
            self.keep_one_copy(key, &mut state)?;
        }
        self.finish(key, due, state, changes);
        Ok(())
    }

    /// The key's state after its late events, and the events that are still due. `None` if the write has no say in it.
    pub(super) fn begin<'k>(
        &self,
        key: &'k KeyEvents,
        is_stepwise: bool,
        changes: &mut Changes,
    ) -> Option<(State, &'k [(Event, u32)])> {
        let (binding, is_live) = (self.frame.binding, key.stored.clone().any(|row| !self.is_deleted(row)));
        let earlier = self.earlier(key, is_live);
        let newest = earlier.last().map(|last| last.row).or_else(|| self.newest_stored(key));
        let shown = newest.filter(|row| key.stored.contains(row)).map(|row| (PastKind::Shown, row));
        let mut state = State { is_live, shown, ..State::default() };
        if binding.write.delete_missing && !self.takes_snapshot(key, newest, &mut state, changes) {
            changes.tally_key(key, key.events.iter().filter(|(_, row)| *row != CONSTANTS).count(), false);
            return None;
        }

        let is_late =
            |row: u32| self.has_sequence(row) && newest.is_some_and(|newest| self.place(row) < self.place(newest));
        let (late, due) = key.events.split_at(key.events.iter().take_while(|(_, row)| is_late(*row)).count());
        let mut stale = late.iter().filter(|(event, _)| event.has_key()).count();
        let can_mend = binding.remembers && binding.write.only_upserts() && !late.is_empty();
        if can_mend && key.stored.len() == 1 {
            let only = newest.map(|row| Earlier { kind: PastKind::Shown, row });
            let mended = mend(self, key, if earlier.is_empty() { only.as_slice() } else { &earlier }, late);
            stale -= late.iter().filter(|(event, row)| event.has_key() && mended.effective.contains(row)).count();
            if mended.replaces || mended.cells != self.frame.key_cells(key) {
                state.remember(None);
                state.deletes = mended.replaces;
                state.written = Some((if mended.replaces { Action::Append } else { Action::Update }, mended.cells));
            }
            state.to_remember.extend(mended.to_remember);
        } else if can_mend && key.stored.is_empty() && self.deletes_softly() {
            // The late rows would have left a row for the remembered deletes to mark.
            let deletes = earlier.iter().filter(|event| !event.kind.is_row()).map(|event| (Event::Truncate, event.row));
            let mut events: Vec<(Event, u32)> = deletes.chain(late.iter().copied()).collect();
            events.sort_by_key(|(_, row)| self.place(*row));
            events.into_iter().for_each(|(event, row)| self.apply(event, row, key, &mut state, changes));
            stale = 0;
        }
        if let (true, Some(&(_, row))) = (is_stepwise, late.last()) {
            self.push_net_effect(key, state.deletes, state.written.as_ref(), row, changes);
        }
        Some((State { is_stepwise, stale, ..state }, due))
    }

    /// Adds what the key shows of a snapshot's age to the tally. Returns whether the snapshot has a say in the key.
    fn takes_snapshot(&self, key: &KeyEvents, newest: Option<u32>, state: &mut State, changes: &mut Changes) -> bool {
        let (Some(latest), Some(&(_, own))) = (self.snapshot_row(), key.events.last()) else { return true };
        let (signs, age) = (&mut changes.tally.signs, self.snapshot.age);
        if own != CONSTANTS {
            signs.behind += u64::from(newest.is_some_and(|newest| self.place(own) < self.place(newest)));
            signs.ahead += u64::from(newest.is_some_and(|newest| self.place(own) > self.place(newest)));
            return state.is_live || age != SnapshotAge::BehindSnapshot;
        }
        let newer = newest.filter(|&newest| self.place(newest) > self.place(latest));
        if let Some(newer) = newer {
            let before = self.snapshot.latest_before.as_ref();
            signs.newer_missing += 1;
            signs.unexplained += u64::from(before.is_none_or(|before| &before.bytes[..] < self.place(newer)));
        }
        if age == SnapshotAge::BehindSnapshot || age == SnapshotAge::BehindEvents && newer.is_some() {
            changes.tally.spared_keys += 1;
            return false;
        }
        let note = Note { kind: PastKind::Missing, key_row: key.key_row, place: newer.unwrap_or(latest) };
        changes.notes.push(&self.frame.past, note, [], []);
        true
    }

    /// Makes one row of the copies of a key that a snapshot has once.
    fn keep_one_copy(&self, key: &KeyEvents, state: &mut State) -> Result<()> {
        let (frame, first) = (self.frame, key.stored.start);
        let Some((action @ Action::Update, cells)) = &mut state.written else { return Ok(()) };
        for column in BoundIndex::first(cells.len()).filter(|&column| frame.is_stored(column)) {
            let live = || key.stored.clone().filter(|&row| !self.is_deleted(row));
            let kept = live().next().unwrap_or(first);
            if cells[column].is_none() && live().any(|row| frame.compare(column, row, kept).is_ne()) {
                let (key, name) =
                    (frame.binding.show_key(&frame.values, first as usize), frame.columns[column.0].name());
                let cause = format!(
                    "the snapshot has the key {key} once, but the table has it in rows that differ in `{name}`"
                );
                return Err(Error::new(ErrorKind::DuplicateKey, cause)
                    .with_remedy("delete all but one of them, or replace them with --mode overwrite-by-key"));
            }
            cells[column].get_or_insert(kept);
        }
        (*action, state.deletes) = (Action::Append, true);
        Ok(())
    }

    fn push_net_effect(
        &self,
        key: &KeyEvents,
        deletes: bool,
        written: Option<&(Action, Cells)>,
        event: u32,
        changes: &mut Changes,
    ) {
        if deletes {
            changes.push(Change::new(Action::Delete, &self.frame.key_cells(key), event));
        }
        if let Some((action, cells)) = written {
            changes.push(Change::new(*action, cells, event));
        }
    }

    /// Pushes what is left of the key's changes, once its `due` events have been applied.
    pub(super) fn finish(&self, key: &KeyEvents, due: &[(Event, u32)], mut state: State, changes: &mut Changes) {
        let (frame, binding) = (self.frame, self.frame.binding);
        let mut is_spared = false;
        if let Some((Action::Update, cells)) = &mut state.written {
            let may_be_spared = binding.write.skip_unchanged || binding.write.delete_missing && state.is_live;
            is_spared = may_be_spared && !state.is_stepwise && self.is_as_stored(cells, key);
            if is_spared {
                state.written = None;
                // The row has had a snapshot's event, unless only the memory could tell.
                state.to_remember.retain(|_| !binding.write.delete_missing || !binding.stores_sequence());
            } else {
                frame.fill(cells, key.stored.clone());
            }
        }
        if let Some(&(Event::Upsert, row)) = due.last()
            && key.stored.len() <= 1
            && !is_spared
        {
            changes.shown.push(row);
        }
        let (stored, action) = (key.stored.len() as u64, state.written.as_ref().map(|(action, _)| *action));
        let count = |counts: bool, rows: u64| if counts { rows } else { 0 };
        changes.tally.net += Counts::new(
            count(action == Some(Action::Append), 1),
            count(action == Some(Action::Update), stored),
            count(state.deletes, stored),
        );
        changes.tally_key(key, state.stale, state.deletes || action.is_some());
        if !state.is_stepwise {
            let last = key.events.last().map_or(CONSTANTS, |(_, row)| *row);
            self.push_net_effect(key, state.deletes, state.written.as_ref(), last, changes);
        }
        for (kind, row) in state.to_remember.into_iter().filter(|_| binding.remembers) {
            // A delete without a sequence is no older than the row that it met.
            let is_firm = frame.place(row).is_none_or(|at| frame.events.has_firm_place(at));
            let Some(place) =
                Some(row).filter(|_| is_firm).or_else(|| self.newest_stored(key).filter(|_| !kind.is_row()))
            else {
                continue;
            };
            let brings = |column: &BoundIndex| match kind {
                PastKind::Shown => self.shows(*column, row),
                _ => kind.is_row() && frame.writes(*column, row),
            };
            let is_kept = |column: &BoundIndex| kind != PastKind::Shown && brings(column);
            let kept = self.excluded.iter().copied().filter(is_kept).map(|column| (column, row));
            let is_deleted = kind == PastKind::Shown && self.is_deleted(row);
            let note =
                Note { kind: if is_deleted { PastKind::ShownDeleted } else { kind }, key_row: key.key_row, place };
            changes.notes.push(&frame.past, note, self.values.iter().copied().filter(brings), kept);
        }
    }

    /// Whether an update would change no stored row. The watermark differs in every batch, and is no change.
    fn is_as_stored(&self, cells: &Cells, key: &KeyEvents) -> bool {
        let binding = self.frame.binding;
        let is_compared = |column: &BoundIndex| binding.is_stored(*column) && binding.roles.watermark != Some(*column);
        BoundIndex::first(cells.len()).filter(is_compared).all(|column| {
            cells[column].is_none_or(|cell| key.stored.clone().all(|row| self.frame.compare(column, cell, row).is_eq()))
        })
    }
}
