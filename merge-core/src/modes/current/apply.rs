//! What one event that is not late does to its key's row.

use super::rows::Rows;
use crate::bind::BoundIndex;
use crate::contract::Action;
use crate::modes::changes::{Change, Changes};
use crate::modes::frame::{CONSTANTS, Cells, KeyEvents};
use crate::past::PastKind;
use crate::spec::Event;

/// One key, as far as it has been followed.
#[derive(Default)]
pub(super) struct State {
    pub(super) is_live: bool,
    /// Whether the stored rows go, and the update of them or the row that takes their place.
    pub(super) deletes: bool,
    pub(super) written: Option<(Action, Cells)>,
    /// Whether each event becomes a step. Otherwise their net effect is written at the end.
    pub(super) is_stepwise: bool,
    /// The event that the row shows whole.
    pub(super) shown: Option<(PastKind, u32)>,
    pub(super) to_remember: Vec<(PastKind, u32)>,
    /// How many of its events were stale.
    pub(super) stale: usize,
}

impl State {
    /// Remembers an event after which the row no longer shows the one before.
    pub(super) fn remember(&mut self, event: Option<(PastKind, u32)>) {
        self.to_remember.extend(self.shown.take().into_iter().chain(event));
    }
}

impl Rows<'_> {
    pub(super) fn delete_kind(&self) -> PastKind {
        if self.deletes_softly() { PastKind::SoftDelete } else { PastKind::Delete }
    }

    /// Applies an event that is not late.
    pub(super) fn apply(&self, event: Event, row: u32, key: &KeyEvents, state: &mut State, changes: &mut Changes) {
        let (frame, binding, is_stored) = (self.frame, self.frame.binding, !key.stored.is_empty());
        let delete = (event == Event::Delete && row != CONSTANTS).then_some((self.delete_kind(), row));
        let is_stepwise = state.is_stepwise;
        let mut step = |action: Action, cells: &dyn Fn() -> Cells| {
            if is_stepwise {
                changes.push(Change::new(action, &cells(), row));
            }
        };
        match event {
            Event::Delete | Event::Truncate if self.deletes_softly() => {
                self.delete_softly(event, row, key, state, changes);
                state.remember(delete);
            }
            Event::Delete | Event::Truncate => {
                if state.is_live {
                    step(Action::Delete, &|| frame.key_cells(key));
                }
                let to_remember = Vec::from_iter(delete);
                *state = State { deletes: is_stored, to_remember, is_stepwise, stale: state.stale, ..State::default() };
            }
            Event::Update | Event::Upsert if state.is_live => {
                let (_, cells) = state.written.get_or_insert_with(|| (Action::Update, frame.key_cells(key)));
                frame.update(cells, row, binding.roles.updated.iter().copied());
                if is_stepwise {
                    self.push_update(event, row, key, changes);
                }
                self.note_row(PastKind::Update, row, state);
            }
            Event::Insert | Event::Upsert if !state.is_live && self.has_row_to_revive(key, state) => {
                let is_written = |column: &BoundIndex| {
                    !binding.roles.key.contains(column) && binding.roles.identity != Some(*column)
                };
                let revive = |cells: &mut Cells| frame.update(cells, row, binding.stored_columns().filter(is_written));
                revive(&mut state.written.get_or_insert_with(|| (Action::Update, frame.key_cells(key))).1);
                step(Action::Update, &|| {
                    let mut cells = frame.key_cells(key);
                    revive(&mut cells);
                    cells
                });
                state.is_live = true;
                self.note_row(PastKind::Insert, row, state);
            }
            Event::Insert | Event::Upsert if !state.is_live => {
                if self.deletes_softly() && (is_stored || state.written.is_some()) {
                    step(Action::Delete, &|| frame.key_cells(key));
                }
                step(Action::Append, &|| frame.added(row));
                (state.deletes, state.is_live) = (is_stored, true);
                state.written = Some((Action::Append, frame.added(row)));
                self.note_row(PastKind::Insert, row, state);
            }
            _ => {}
        }
    }

    fn delete_softly(&self, event: Event, row: u32, key: &KeyEvents, state: &mut State, changes: &mut Changes) {
        let (frame, binding, is_stored) = (self.frame, self.frame.binding, !key.stored.is_empty());
        let sequence = if self.has_sequence(row) { binding.roles.sequence.as_slice() } else { &[] };
        // Even a row without a sequence keeps its cells, which a late delete would take away.
        if state.is_live && state.written.is_none() && state.shown.is_none() && !self.has_sequence(key.stored.start) {
            state.shown = Some((PastKind::Shown, key.stored.start));
        }
        let has_row = is_stored || state.written.is_some();
        let is_dated = binding.stores_sequence() && !sequence.is_empty();
        if state.is_live || is_dated && (has_row || event == Event::Delete) {
            let mark = |cells: &mut Cells| {
                frame.update(cells, row, sequence.iter().copied());
                frame.update(cells, CONSTANTS, binding.roles.soft_delete.into_iter().chain(binding.roles.watermark));
            };
            let action = if has_row { Action::Update } else { Action::Append };
            mark(&mut state.written.get_or_insert_with(|| (action, frame.key_cells(key))).1);
            if state.is_stepwise {
                let mut cells = frame.key_cells(key);
                mark(&mut cells);
                changes.push(Change::new(action, &cells, row));
            }
        }
        state.is_live = false;
    }

    /// Whether a key that is not live has a softly deleted row to return to. One that only a delete has made lacks its
    /// identity, and is replaced.
    fn has_row_to_revive(&self, key: &KeyEvents, state: &State) -> bool {
        let identity = self.frame.binding.roles.identity;
        match &state.written {
            _ if !self.deletes_softly() => false,
            Some((Action::Append, cells)) => identity.is_none_or(|column| cells[column].is_some()),
            _ => !key.stored.is_empty() && identity.is_none_or(|column| !self.frame.is_null(column, key.stored.start)),
        }
    }

    /// Pushes an update as a step. A cascade may have taken the row away, so an upsert stays one.
    fn push_update(&self, event: Event, row: u32, key: &KeyEvents, changes: &mut Changes) {
        let (frame, roles) = (self.frame, &self.frame.binding.roles);
        let mut updated = frame.key_cells(key);
        frame.update(&mut updated, row, roles.updated.iter().copied());
        if event == Event::Update || roles.identity.is_some() {
            return changes.push(Change::new(Action::Update, &updated, row));
        }
        let added = frame.added(row);
        let not_updated = BoundIndex::first(added.len()).filter(|&column| updated[column].is_none()).collect();
        changes.push(Change { not_updated, ..Change::new(Action::Upsert, &added, row) });
    }

    /// Notes an event that has written the key's row.
    pub(super) fn note_row(&self, kind: PastKind, row: u32, state: &mut State) {
        if !self.frame.binding.remembers {
            return;
        }
        if self.is_whole(row) {
            state.to_remember.retain(|(kind, _)| !kind.is_row());
            state.shown = Some((kind, row));
        } else {
            state.remember(Some((kind, row)));
        }
    }
}
