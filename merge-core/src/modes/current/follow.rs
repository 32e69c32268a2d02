//! Applies one key's events to its stored row, one at a time, and notes those that the row will not show.

use super::late::mend;
use super::rows::{Earlier, Rows};
use crate::bind::BoundIndex;
use crate::contract::{Action, Error, ErrorKind, Result};
use crate::modes::frame::{CONSTANTS, Cells, Changes, KeyEvents};
use crate::modes::lowering::SnapshotAge;
use crate::modes::remembered::Note;
use crate::past::PastKind;
use crate::spec::Event;

/// One key, as far as it has been followed.
#[derive(Default)]
struct State {
    is_live: bool,
    /// Whether the stored rows go, and the update of them or the row that takes their place.
    deletes: bool,
    written: Option<(Action, Cells)>,
    /// The event that the row shows whole.
    shown: Option<(PastKind, u32)>,
    to_remember: Vec<(PastKind, u32)>,
}

impl State {
    /// Remembers an event after which the row no longer shows the one before.
    fn remember(&mut self, event: Option<(PastKind, u32)>) {
        self.to_remember.extend(self.shown.take().into_iter().chain(event));
    }
}

impl Rows<'_> {
    pub(super) fn delete_kind(&self) -> PastKind {
        if self.deletes_softly() { PastKind::SoftDelete } else { PastKind::Delete }
    }

    /// Pushes the key's changes. Returns how many of its events were stale.
    pub(super) fn follow(&self, key: &KeyEvents, changes: &mut Changes) -> Result<usize> {
        let (binding, is_live) = (self.frame.binding, key.stored.clone().any(|row| !self.is_deleted(row)));
        let earlier = self.earlier(key, is_live);
        let shown = match earlier.last() {
            Some(last) => Some(last.row).filter(|row| key.stored.contains(row)),
            None => self.newest_stored(key),
        };
        let newest = earlier.last().map(|last| last.row).or(shown);
        let mut state = State { is_live, shown: shown.map(|row| (PastKind::Shown, row)), ..State::default() };
        if binding.write.delete_missing && !self.takes_snapshot(key, newest, &mut state, changes) {
            return Ok(key.events.iter().filter(|(_, row)| *row != CONSTANTS).count());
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
            events.into_iter().for_each(|(event, row)| self.apply(event, row, key, &mut state));
            stale = 0;
        }
        due.iter().for_each(|&(event, row)| self.apply(event, row, key, &mut state));

        if binding.write.delete_missing && key.stored.len() > 1 && state.is_live && !due.is_empty() {
            self.keep_one_copy(key, &mut state)?;
        }
        if let Some(&(Event::Upsert, row)) = due.last()
            && key.stored.len() <= 1
        {
            changes.shown.push(row);
        }
        self.finish(key, state, changes);
        Ok(stale)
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

    /// Applies an event that is not late.
    fn apply(&self, event: Event, row: u32, key: &KeyEvents, state: &mut State) {
        let (frame, binding, is_stored) = (self.frame, self.frame.binding, !key.stored.is_empty());
        let delete = (event == Event::Delete && row != CONSTANTS).then_some((self.delete_kind(), row));
        let kind = match event {
            Event::Delete | Event::Truncate if self.deletes_softly() => {
                let sequence = if self.has_sequence(row) { binding.roles.sequence.as_slice() } else { &[] };
                // Even a row without a sequence keeps its cells, which a late delete would take away.
                if state.is_live
                    && state.written.is_none()
                    && state.shown.is_none()
                    && !self.has_sequence(key.stored.start)
                {
                    state.shown = Some((PastKind::Shown, key.stored.start));
                }
                let has_row = is_stored || state.written.is_some();
                let is_dated = binding.stores_sequence() && !sequence.is_empty();
                if state.is_live || is_dated && (has_row || event == Event::Delete) {
                    let action = if is_stored { Action::Update } else { Action::Append };
                    let (_, cells) = state.written.get_or_insert_with(|| (action, frame.key_cells(key)));
                    frame.update(cells, row, sequence.iter().copied());
                    frame.update(
                        cells,
                        CONSTANTS,
                        binding.roles.soft_delete.into_iter().chain(binding.roles.watermark),
                    );
                }
                state.is_live = false;
                return state.remember(delete);
            }
            Event::Delete | Event::Truncate => {
                *state = State { deletes: is_stored, to_remember: Vec::from_iter(delete), ..State::default() };
                return;
            }
            Event::Update | Event::Upsert if state.is_live => {
                let (_, cells) = state.written.get_or_insert_with(|| (Action::Update, frame.key_cells(key)));
                frame.update(cells, row, binding.roles.updated.iter().copied());
                PastKind::Update
            }
            Event::Insert | Event::Upsert if !state.is_live => {
                (state.deletes, state.is_live) = (is_stored, true);
                state.written = Some((Action::Append, frame.added(row)));
                PastKind::Insert
            }
            _ => return,
        };
        if !binding.remembers {
            return;
        }
        if self.is_whole(row) {
            state.to_remember.retain(|(kind, _)| !kind.is_row());
            state.shown = Some((kind, row));
        } else {
            state.remember(Some((kind, row)));
        }
    }

    /// Makes one row of the copies of a key that a snapshot has once.
    fn keep_one_copy(&self, key: &KeyEvents, state: &mut State) -> Result<()> {
        let (frame, first) = (self.frame, key.stored.start);
        let Some((action @ Action::Update, cells)) = &mut state.written else { return Ok(()) };
        let is_the_tables =
            |column: &BoundIndex| frame.binding.is_stored(*column) || column.0 >= frame.binding.columns.len();
        for column in BoundIndex::first(cells.len()).filter(is_the_tables) {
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

    fn finish(&self, key: &KeyEvents, state: State, changes: &mut Changes) {
        let (frame, binding) = (self.frame, self.frame.binding);
        let is_as_stored =
            |cells: &Cells| binding.write.delete_missing && state.is_live && self.is_as_stored(cells, key);
        if state.deletes {
            changes.push(Action::Delete, &frame.key_cells(key));
        }
        match state.written {
            // The row has had this event, unless only the memory could tell.
            Some((Action::Update, cells)) if is_as_stored(&cells) && binding.stores_sequence() => return,
            Some((Action::Update, cells)) if is_as_stored(&cells) => {}
            Some((Action::Update, mut cells)) => {
                frame.fill(&mut cells, key.stored.clone());
                changes.push(Action::Update, &cells);
            }
            Some((action, cells)) => changes.push(action, &cells),
            None => {}
        }
        for (kind, row) in state.to_remember.into_iter().filter(|_| binding.remembers) {
            let brings = |column: &BoundIndex| match kind {
                PastKind::Shown => self.shows(*column, row),
                _ => kind.is_row() && frame.writes(*column, row),
            };
            let is_kept = |column: &BoundIndex| kind != PastKind::Shown && brings(column);
            let kept = self.excluded.iter().copied().filter(is_kept).map(|column| (column, row));
            let is_deleted = kind == PastKind::Shown && self.is_deleted(row);
            let note =
                Note { kind: if is_deleted { PastKind::ShownDeleted } else { kind }, key_row: key.key_row, place: row };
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
