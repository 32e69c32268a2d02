//! The modes that read nothing. Each key's events fold into what happens if the table has the key, and
//! what if it does not, and that becomes at most two rows with an action each.
//!
//! Keeping only a key's last event would be wrong: `i(1,x) d(1)` must delete a stored row, and
//! `i(1,a) u(1,b)` must add one.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::lowered::{LazyParts, Lowered, Tally};
use super::unkeyed;
use crate::bind::BoundIndex;
use crate::contract::{Action, Part};
use crate::events::{Pick, RowRef, Timeline};
use crate::spec::Event;

/// The net effect of one key's events.
#[derive(Debug, Clone, Copy, Default)]
struct Fate {
    /// Whether stored rows are deleted. From then on the key is absent in any case.
    deletes: bool,
    /// What stored rows are updated to, if they survive.
    update: Option<RowRef>,
    /// The row that is added if the key is absent, or once it was deleted.
    insert: Option<Pick>,
}

impl Fate {
    fn then(&mut self, event: Event, row: RowRef) {
        if event == Event::Delete {
            *self = Self { deletes: true, ..Self::default() };
        }
        if matches!(event, Event::Update | Event::Upsert) {
            self.update = (!self.deletes).then_some(row);
            self.insert = self.insert.map(|added| Pick { last: row, ..added });
        }
        if matches!(event, Event::Insert | Event::Upsert) {
            self.insert.get_or_insert(row.into());
        }
    }
}

/// Lowers insert, insert-missing, type 1, cdc and merge. `is_stored` may know whether the key of a number is in the table.
pub(super) fn lower(timeline: &Arc<Timeline>, is_stored: impl Fn(usize) -> Option<bool>) -> Lowered {
    let mut fates = vec![Fate::default(); timeline.keys.len()];
    timeline.steps.iter().for_each(|step| fates[step.key as usize].then(step.event, step.at));
    let mut picks: BTreeMap<Action, Vec<Pick>> = BTreeMap::new();
    let mut emit = |action, pick: Option<Pick>| picks.entry(action).or_default().extend(pick);
    let mut tally = Tally { undecided: fates.len() as u64, ..Tally::default() };

    for (position, (fate, key)) in fates.iter().zip(&timeline.keys).enumerate() {
        let stored = if key.is_new { Some(false) } else { is_stored(position) };
        let update = fate.update.map(Pick::from);
        match (stored, fate.insert) {
            (Some(false), insert) => emit(Action::Append, insert),
            (_, insert) if fate.deletes => {
                tally.only_deleted += u64::from(insert.is_none());
                emit(Action::Delete, Some(key.first.into()));
                emit(Action::Append, insert);
            }
            (Some(true), _) | (None, None) => emit(Action::Update, update),
            (None, Some(insert)) if fate.update == Some(insert.last) => emit(Action::Upsert, Some(insert)),
            (None, insert) => {
                emit(Action::Update, update);
                emit(Action::Insert, insert);
            }
        }
    }
    Lowered { parts: gather(timeline, picks), tally, shown: None }
}

/// Lowers overwrite-by-key: every key is deleted, and every row appended.
pub(super) fn replace_keys(timeline: &Arc<Timeline>, are_keys_new: bool) -> Lowered {
    let stored_keys = if are_keys_new { &[] } else { timeline.keys.as_slice() };
    let mut parts = gather(timeline, [(Action::Delete, stored_keys.iter().map(|key| key.first.into()).collect())]);
    for chunk in 0..timeline.events.chunks.len() {
        let timeline = Arc::clone(timeline);
        parts.push(Box::new(move || {
            let (events, at) = (&timeline.events, |row| RowRef { chunk: chunk as u32, row });
            let number = |row: u32| events.input_number(at(row));
            unkeyed::appends(&events.chunks[chunk], events.takes_steps().then_some(&number))
        }));
    }
    Lowered { parts, ..Lowered::default() }
}

fn gather(timeline: &Arc<Timeline>, picks: impl IntoIterator<Item = (Action, Vec<Pick>)>) -> Vec<LazyParts> {
    let binding = &timeline.events.binding;
    let update_columns = binding.names(&binding.roles.updated);
    let mut parts: Vec<LazyParts> = Vec::new();
    for (action, picks) in picks {
        let mut columns: Vec<BoundIndex> = binding.stored_columns().collect();
        columns.retain(|column| match action {
            Action::Delete => binding.roles.key.contains(column),
            Action::Update => binding.roles.key.contains(column) || binding.roles.updated.contains(column),
            Action::Upsert | Action::Insert | Action::Append => true,
        });
        for piece in picks.chunks(timeline.events.rows_per_piece()) {
            let (timeline, piece, columns, update_columns) =
                (Arc::clone(timeline), piece.to_vec(), columns.clone(), update_columns.clone());
            parts.push(Box::new(move || {
                Ok(vec![Part::new(action, timeline.events.gather(&piece, &columns)?, &update_columns)])
            }));
        }
    }
    parts
}
