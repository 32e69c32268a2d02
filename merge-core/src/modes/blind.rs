//! The modes that read nothing. Each key's events fold into what happens if the table has the key, and
//! what if it does not, and that becomes at most two rows with an action each.
//!
//! Keeping only a key's last event would be wrong: `i(1,x) d(1)` must delete a stored row, and
//! `i(1,a) u(1,b)` must add one.

use std::sync::Arc;

use rayon::iter::Either;

use super::lowered::{LazyParts, Lowered, Tally};
use super::unkeyed;
use crate::bind::BoundIndex;
use crate::contract::{Action, Part, Selection};
use crate::events::{Pick, RowRef, Step, Timeline};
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
    #[inline]
    fn then(mut self, &Step { event, at: row, .. }: &Step) -> Self {
        if event == Event::Delete {
            self = Self { deletes: true, ..Self::default() };
        }
        if matches!(event, Event::Update | Event::Upsert) {
            self.update = (!self.deletes).then_some(row);
            self.insert = self.insert.map(|added| Pick { last: row, ..added });
        }
        if matches!(event, Event::Insert | Event::Upsert) {
            self.insert.get_or_insert(row.into());
        }
        self
    }
}

/// Lowers insert, insert-missing, type 1, cdc and merge. `is_stored` may know whether the key of a number is in the table.
/// If it `selects`, the parts may have [selections](Selection).
pub(super) fn lower(timeline: &Arc<Timeline>, selects: bool, is_stored: impl Fn(usize) -> Option<bool>) -> Lowered {
    let mut picks =
        [Action::Delete, Action::Update, Action::Upsert, Action::Insert, Action::Append].map(|own| (own, Vec::new()));
    let mut emit = |action: Action, pick: Option<Pick>| picks[action as usize].1.extend(pick);
    let mut tally = Tally { undecided: timeline.keys.len() as u64, ..Tally::default() };

    for (position, (fate, key)) in fates(timeline).zip(&timeline.keys).enumerate() {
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
    Lowered { parts: gather(timeline, picks, selects), tally, shown: None }
}

/// The fate of each key. Where every key has one event, none has to be kept.
fn fates(timeline: &Timeline) -> impl Iterator<Item = Fate> {
    let (steps, count) = (&timeline.steps, timeline.keys.len());
    if steps.iter().map(|step| step.key as usize).eq(0..count) {
        return Either::Left(steps.iter().map(|step| Fate::default().then(step)));
    }
    let mut fates = vec![Fate::default(); count];
    steps.iter().for_each(|step| fates[step.key as usize] = fates[step.key as usize].then(step));
    Either::Right(fates.into_iter())
}

/// Lowers overwrite-by-key: every key is deleted, and every row appended.
pub(super) fn replace_keys(timeline: &Arc<Timeline>, are_keys_new: bool) -> Lowered {
    let stored_keys = if are_keys_new { &[] } else { timeline.keys.as_slice() };
    let mut parts =
        gather(timeline, [(Action::Delete, stored_keys.iter().map(|key| key.first.into()).collect())], false);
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

fn gather(
    timeline: &Arc<Timeline>,
    picks: impl IntoIterator<Item = (Action, Vec<Pick>)>,
    selects: bool,
) -> Vec<LazyParts> {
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
        // A chunk can stand for its own rows, unless they would make many small parts.
        let of_chunks = || picks.chunk_by(|left, right| left.first.chunk == right.first.chunk);
        let numbered = timeline.numbered.clone().filter(|_| selects && action != Action::Append);
        let is_in_place = numbered.is_some()
            && picks.iter().all(|pick| pick.first == pick.last)
            && of_chunks().count() <= 1 + picks.len() / 256;
        let lengths: Vec<usize> = match is_in_place {
            true => of_chunks().map(<[Pick]>::len).collect(),
            false => picks.chunks(timeline.events.rows_per_piece()).map(<[Pick]>::len).collect(),
        };
        let (picks, mut end) = (Arc::new(picks), 0);
        for length in lengths {
            end += length;
            let (timeline, picks, columns, update_columns, numbered) =
                (Arc::clone(timeline), Arc::clone(&picks), columns.clone(), update_columns.clone(), numbered.clone());
            parts.push(Box::new(move || {
                let piece = &picks[end - length..end];
                let (rows, positions) = match is_in_place {
                    true => (
                        timeline.events.of_chunk(piece[0].first.chunk, &columns)?,
                        piece.iter().map(|pick| pick.first.row).collect(),
                    ),
                    false => (timeline.events.gather(piece, &columns)?, Vec::from_iter(0..piece.len() as u32)),
                };
                let mut part = Part::new(action, rows, &update_columns);
                part.selection = numbered.map(|keys| Selection {
                    positions: positions.into(),
                    index: Arc::clone(&keys.index),
                    key_numbers: piece
                        .iter()
                        .map(|pick| keys.numbers[pick.first.chunk as usize][pick.first.row as usize])
                        .collect(),
                });
                Ok(vec![part])
            }));
        }
    }
    parts
}
