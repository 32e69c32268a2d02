//! The modes that keep one row for a key, where the stored row has a say: through its sequence, its
//! soft delete, the cells that an event leaves unchanged, or a snapshot's need to compare with it.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::{Array, BooleanArray};
use tokio::task::spawn_blocking;

use super::frame::{self, Cells, Changes, Frame, KeyEvents, fills_updates};
use super::lowered::{Lowered, ready};
use super::lowering::Lowering;
use super::stored::Stored;
use super::{identity, missing};
use crate::bind::BoundIndex;
use crate::contract::{Action, Result};
use crate::events::Timeline;
use crate::spec::{Event, Prefer};

pub(super) async fn lower(timeline: Arc<Timeline>, lowering: &mut Lowering<'_>) -> Result<Lowered> {
    let binding = Arc::clone(&timeline.events.binding);
    let is_filled =
        |column: &BoundIndex| fills_updates(&timeline.events) && timeline.events.summary.partial.contains(column);
    let is_needed = |column: &BoundIndex| {
        binding.write.delete_missing || binding.roles.sequence.contains(column) || is_filled(column)
    };
    let columns: Vec<BoundIndex> =
        binding.roles.updated.iter().copied().filter(is_needed).chain(binding.roles.soft_delete).collect();

    let missing = missing::find(&timeline, lowering).await?;
    let stored = Stored::read(&timeline, missing, &binding.names(&columns), lowering).await?;
    let lowered = spawn_blocking(move || {
        frame::lower(&timeline, &stored, &[], |frame, keys_events, changes| {
            let deleted =
                frame.binding.roles.soft_delete.map(|column| missing::flags(&frame.values[column])).transpose()?;
            let rows = Rows { frame, deleted };
            keys_events.iter().try_for_each(|key| changes.of_key(key, |changes| Ok(rows.follow(key, changes))))
        })
    });
    let (parts, tally) = lowered.await??;
    Ok(Lowered { parts: ready(identity::number_new_rows(parts, &binding, lowering).await?), tally })
}

/// The rows of a frame, as the current state of their keys.
struct Rows<'a> {
    frame: &'a Frame<'a>,
    /// The soft-delete column.
    deleted: Option<BooleanArray>,
}

impl Rows<'_> {
    /// Applies a key's events one at a time. Returns how many were stale.
    fn follow(&self, key: &KeyEvents, changes: &mut Changes) -> usize {
        let (frame, binding) = (self.frame, self.frame.binding);
        let newest =
            key.stored.clone().filter(|&row| self.has_sequence(row)).max_by(|left, right| self.order(*left, *right));
        let is_stale =
            |row: u32| self.has_sequence(row) && newest.is_some_and(|newest| self.order(row, newest).is_lt());
        let is_stored = !key.stored.is_empty();
        let mut is_live = key.stored.clone().any(|row| !self.is_deleted(row));
        // Whether the stored rows go, and the update of them or the row that takes their place.
        let (mut deletes, mut written) = (false, None::<(Action, Cells)>);

        for &(event, row) in key.events.iter().filter(|(_, row)| !is_stale(*row)) {
            match event {
                Event::Delete | Event::Truncate if self.deleted.is_some() => {
                    let sequence = if self.has_sequence(row) { binding.roles.sequence.as_slice() } else { &[] };
                    let has_row = is_stored || written.is_some();
                    if is_live || !sequence.is_empty() && (has_row || event == Event::Delete) {
                        let action = if is_stored { Action::Update } else { Action::Append };
                        let (_, cells) = written.get_or_insert_with(|| (action, frame.key_cells(key)));
                        frame.update(
                            cells,
                            row,
                            sequence.iter().copied().chain(binding.roles.soft_delete).chain(binding.roles.watermark),
                        );
                    }
                    is_live = false;
                }
                Event::Delete | Event::Truncate => (deletes, written, is_live) = (is_stored, None, false),
                Event::Update | Event::Upsert if is_live => {
                    let (_, cells) = written.get_or_insert_with(|| (Action::Update, frame.key_cells(key)));
                    frame.update(cells, row, binding.roles.updated.iter().copied());
                }
                Event::Insert | Event::Upsert if !is_live => {
                    (deletes, written, is_live) = (is_stored, Some((Action::Append, frame.added(row))), true);
                }
                _ => {}
            }
        }

        if deletes {
            changes.push(Action::Delete, &frame.key_cells(key));
        }
        match written {
            Some((Action::Update, cells))
                if binding.write.delete_missing && is_live && self.is_as_stored(&cells, key) => {}
            Some((Action::Update, mut cells)) => {
                frame.fill(&mut cells, key.stored.clone());
                changes.push(Action::Update, &cells);
            }
            Some((action, cells)) => changes.push(action, &cells),
            None => {}
        }
        key.events.iter().filter(|(event, row)| event.has_key() && is_stale(*row)).count()
    }

    /// Whether the row has a sequence. A stored row may have none, and so does the delete that a snapshot implies.
    fn has_sequence(&self, row: u32) -> bool {
        let binding = self.frame.binding;
        binding.stores_sequence() && binding.roles.sequence.iter().all(|&column| !self.frame.is_null(column, row))
    }

    fn order(&self, left: u32, right: u32) -> Ordering {
        let binding = self.frame.binding;
        let mut by_column = binding.roles.sequence.iter().map(|&column| self.frame.compare(column, left, right));
        let order = by_column.find(|order| order.is_ne()).unwrap_or(Ordering::Equal);
        if binding.write.prefer == Prefer::Lower { order.reverse() } else { order }
    }

    fn is_deleted(&self, row: u32) -> bool {
        self.deleted.as_ref().is_some_and(|flags| flags.is_valid(row as usize) && flags.value(row as usize))
    }

    /// Whether an update would change no stored row. The watermark differs in every batch, and is no change.
    fn is_as_stored(&self, cells: &Cells, key: &KeyEvents) -> bool {
        let binding = self.frame.binding;
        binding.roles.updated.iter().filter(|column| binding.roles.watermark != Some(**column)).all(|&column| {
            cells[column].is_none_or(|cell| key.stored.clone().all(|row| self.frame.compare(column, cell, row).is_eq()))
        })
    }
}
