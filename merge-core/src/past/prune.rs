//! Drops the remembered events that no late event can need.

use arrow::row::Rows;
use rayon::prelude::*;

use super::events::{Mask, PastEvents, PastKind, PastLayout};
use crate::bind::Position;
use crate::contract::{KeyIndex, Result};

/// The events of keys that are still needed, in their order. No event can come that is before the `floor`. One whose
/// write may still be undone at the second `now` makes no other needless. It blocks.
pub(crate) fn prune(
    events: &PastEvents,
    layout: &PastLayout,
    floor: Option<&Position>,
    now: i64,
) -> Result<PastEvents> {
    let (keys, places) = (KeyIndex::of(&events.key(layout))?.1, layout.order.sortable(&events.places(layout))?);
    let mut sorted: Vec<usize> = (0..events.len()).collect();
    sorted.par_sort_by_key(|&event| (keys[event], places.row(event)));
    let (pruner, mut is_needed) = (Pruner { events, places, floor, now }, vec![false; events.len()]);
    for of_key in sorted.chunk_by(|left, right| keys[*left] == keys[*right]) {
        if layout.is_history {
            pruner.of_versions(of_key, &mut is_needed);
        } else {
            pruner.of_row(of_key, &mut is_needed);
        }
    }
    events.filter(|event| is_needed[event])
}

struct Pruner<'a> {
    events: &'a PastEvents,
    places: Rows,
    floor: Option<&'a Position>,
    now: i64,
}

impl Pruner<'_> {
    fn is_forgotten(&self, event: usize) -> bool {
        self.floor.is_some_and(|floor| self.places.row(event).data() < floor.bytes.as_slice())
    }

    fn is_final(&self, event: usize) -> bool {
        self.events.held_until(event) <= self.now
    }

    /// A key with one row needs its last delete. After that it needs its first event, those with values, and the last
    /// one that brought each column.
    fn of_row(&self, of_key: &[usize], is_needed: &mut [bool]) {
        let events = self.events;
        let last_delete =
            of_key.iter().rposition(|&event| events.kind(event) == PastKind::Delete && self.is_final(event));
        let of_key = &of_key[last_delete.unwrap_or(0)..];
        let (first_row, mut brought_later) = (of_key.iter().find(|&&event| events.kind(event).is_row()), None::<Mask>);
        for &event in of_key.iter().rev().take_while(|&&event| !self.is_forgotten(event)) {
            let is_plain = events.kind(event) == PastKind::Update && events.kept(event).is_empty();
            is_needed[event] = if is_plain && self.is_final(event) && Some(&event) != first_row {
                let is_last = brought_later.is_none();
                brought_later.get_or_insert_default().add(events.brought(event)) || is_last
            } else {
                true
            };
        }
    }

    /// A history needs every event, but a shown one only once. Before the floor it needs the last values of the columns
    /// that later events have overwritten.
    fn of_versions(&self, of_key: &[usize], is_needed: &mut [bool]) {
        let (events, mut kept_later) = (self.events, Mask::default());
        let has_later_rows = of_key.iter().any(|&event| !self.is_forgotten(event) && events.kind(event).is_row());
        for together in of_key.chunk_by(|left, right| self.places.row(*left) == self.places.row(*right)).rev() {
            for (nth, &event) in together.iter().enumerate().rev() {
                let is_repeat =
                    events.kind(event) == PastKind::Shown && nth > 0 && events.kind(together[nth - 1]).is_row();
                is_needed[event] = match self.is_forgotten(event) {
                    _ if is_repeat => false,
                    true => has_later_rows && kept_later.add(events.kept(event)),
                    false => true,
                };
            }
        }
    }
}
