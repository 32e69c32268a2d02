//! Follows the keys between which rows move. Their events apply in one order, and a row keeps its cells under its new key.

use std::collections::HashMap;

use super::apply::State;
use super::rows::Rows;
use crate::bind::BoundIndex;
use crate::contract::{Action, Result};
use crate::events::{RowRef, Timeline};
use crate::modes::changes::{Change, Changes};
use crate::modes::frame::{Cells, KeyEvents};
use crate::past::PastKind;
use crate::spec::Event;

/// A key that is being followed, and its events that are not late.
struct Followed<'a> {
    key: &'a KeyEvents,
    state: State,
    due: &'a [(Event, u32)],
}

impl Rows<'_> {
    /// Pushes the changes of all `keys`.
    pub(super) fn follow_all(&self, keys: &[KeyEvents], timeline: &Timeline, changes: &mut Changes) -> Result<()> {
        keys.iter().try_for_each(|key| self.check_same_log(key))?;
        if timeline.moves.is_empty() {
            return keys.iter().try_for_each(|key| self.follow(key, changes));
        }
        let rows: HashMap<RowRef, u32> = self.frame.event_rows().collect();
        let pairs = timeline.moves.iter().filter_map(|[before, after]| Some((*rows.get(before)?, *rows.get(after)?)));
        let partners: HashMap<u32, u32> =
            pairs.flat_map(|(before, after)| [(before, after), (after, before)]).collect();
        let mut followed = Vec::new();
        for key in keys {
            if !key.events.iter().any(|(_, row)| partners.contains_key(row)) {
                self.follow(key, changes)?;
            } else if !timeline.chained.is_empty() && self.has_had(key) {
                // Keys that have shifted once would otherwise shift again.
                changes.tally_key(key, key.events.len(), false);
            } else if let Some((state, due)) = self.begin(key, self.frame.events.takes_steps(), changes) {
                followed.push(Followed { key, state, due });
            }
        }

        let turns: HashMap<u32, usize> =
            timeline.steps.iter().enumerate().filter_map(|(turn, step)| Some((*rows.get(&step.at)?, turn))).collect();
        let of_key =
            |(nth, own): (usize, &Followed)| own.due.iter().map(|&(event, row)| (nth, event, row)).collect::<Vec<_>>();
        let mut events: Vec<(usize, Event, u32)> = followed.iter().enumerate().flat_map(of_key).collect();
        events.sort_by_key(|(_, _, row)| turns.get(row));
        let mut events = events.into_iter().peekable();
        while let Some((nth, event, row)) = events.next() {
            let has_one_row = followed[nth].state.is_live && followed[nth].key.stored.len() <= 1;
            let is_its_partner = |&(_, _, next): &(usize, Event, u32)| {
                event == Event::Delete && has_one_row && partners.get(&row) == Some(&next)
            };
            match events.next_if(is_its_partner) {
                Some((other, _, after)) if let Ok([old, new]) = followed.get_disjoint_mut([nth, other]) => {
                    self.change_key(old, new, [row, after], changes);
                }
                _ => self.apply(event, row, followed[nth].key, &mut followed[nth].state, changes),
            }
        }
        followed.into_iter().for_each(|Followed { key, state, due }| self.finish(key, due, state, changes));
        Ok(())
    }

    /// Applies an update from the `old` key, which has a row, to the `new` one. If that has a row too, it is updated instead.
    fn change_key(&self, old: &mut Followed, new: &mut Followed, [before, after]: [u32; 2], changes: &mut Changes) {
        let (frame, binding, is_taken) = (self.frame, self.frame.binding, new.state.is_live);
        let mut updated = frame.key_cells(new.key);
        frame.update(&mut updated, after, binding.roles.updated.iter().copied());
        // The cascade of an earlier delete may have taken either row away.
        let may_be_gone = binding.is_stepwise && frame.events.summary.deletes;
        let is_stepwise = std::mem::take(&mut old.state.is_stepwise);
        if is_stepwise && (!is_taken || may_be_gone) {
            changes.push(Change { old_key: Some(before), ..Change::new(Action::Update, &updated, after) });
        }
        if is_stepwise && is_taken {
            changes.push(Change::new(Action::Delete, &frame.key_cells(old.key), after));
        } else if is_stepwise && may_be_gone && binding.roles.identity.is_none() {
            changes.push(Change::new(Action::Insert, &frame.added(after), after));
        }
        if is_taken {
            self.apply(Event::Upsert, after, new.key, &mut new.state, changes);
        } else {
            self.hand_over(old, new, &updated);
            self.note_row(PastKind::Insert, after, &mut new.state);
        }
        self.apply(Event::Delete, before, old.key, &mut old.state, changes);
        old.state.is_stepwise = is_stepwise;
    }

    /// Gives the `old` key's row to the `new` one, with the `updated` cells.
    fn hand_over(&self, old: &mut Followed, new: &mut Followed, updated: &Cells) {
        let frame = self.frame;
        let (action, earlier) = old.state.written.take().unwrap_or_else(|| (Action::Update, frame.key_cells(old.key)));
        let stored =
            |column: BoundIndex| (action == Action::Update && frame.is_stored(column)).then_some(old.key.stored.start);
        let cells =
            BoundIndex::first(updated.len()).map(|column| updated[column].or(earlier[column]).or(stored(column)));
        (new.state.deletes, new.state.is_live) = (!new.key.stored.is_empty(), true);
        new.state.written = Some((Action::Append, cells.collect()));
    }
}
