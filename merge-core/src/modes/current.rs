//! The modes that keep one row for a key, where the stored row has a say: through its sequence, its
//! soft delete, the cells that an event leaves unchanged, or a snapshot's need to compare with it.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::{Array, BooleanArray};
use tokio::task::spawn_blocking;

use super::sheet::{self, Cells, Changes, Sheet, Story, fills_updates};
use super::stored::Stored;
use super::{Carried, Lowered, identity, missing, ready};
use crate::change_set::Action;
use crate::destination::Session;
use crate::error::Result;
use crate::markers::Event;
use crate::spec::Prefer;
use crate::timeline::Timeline;

pub(super) async fn lower(
    timeline: Arc<Timeline>,
    carried: &mut Carried,
    session: &mut dyn Session,
    table: usize,
) -> Result<Lowered> {
    let binding = Arc::clone(&timeline.events.binding);
    let is_filled =
        |column: &usize| fills_updates(&timeline.events) && timeline.events.summary.partial.contains(column);
    let is_needed =
        |column: &usize| binding.write.delete_missing || binding.sequence.contains(column) || is_filled(column);
    let columns: Vec<usize> = binding.updated.iter().copied().filter(is_needed).chain(binding.soft_delete).collect();

    let missing = missing::find(&timeline, carried, session, table).await?;
    let stored = Stored::read(&timeline, missing, &binding.names(&columns), session, table).await?;
    let lowered = spawn_blocking(move || {
        sheet::lower(&timeline, &stored, &[], |sheet, stories, changes| {
            let deleted = sheet.binding.soft_delete.map(|column| missing::flags(&sheet.values[column])).transpose()?;
            let rows = Rows { sheet, deleted };
            stories.iter().try_for_each(|story| changes.of_key(story, |changes| Ok(rows.follow(story, changes))))
        })
    });
    let (parts, tally) = lowered.await??;
    Ok(Lowered { parts: ready(identity::number_new_rows(parts, &binding, carried, session, table).await?), tally })
}

struct Rows<'a> {
    sheet: &'a Sheet<'a>,
    /// The soft-delete column.
    deleted: Option<BooleanArray>,
}

impl Rows<'_> {
    /// Applies a key's events one at a time. Returns how many were stale.
    fn follow(&self, story: &Story, changes: &mut Changes) -> usize {
        let (sheet, binding) = (self.sheet, self.sheet.binding);
        let newest =
            story.stored.clone().filter(|&row| self.has_sequence(row)).max_by(|left, right| self.order(*left, *right));
        let is_stale =
            |row: u32| self.has_sequence(row) && newest.is_some_and(|newest| self.order(row, newest).is_lt());
        let is_stored = !story.stored.is_empty();
        let mut is_live = story.stored.clone().any(|row| !self.is_deleted(row));
        // Whether the stored rows go, and the update of them or the row that takes their place.
        let (mut deletes, mut written) = (false, None::<(Action, Cells)>);

        for &(event, row) in story.events.iter().filter(|(_, row)| !is_stale(*row)) {
            match event {
                Event::Delete | Event::Truncate if self.deleted.is_some() => {
                    let sequence = if self.has_sequence(row) { binding.sequence.as_slice() } else { &[] };
                    let has_row = is_stored || written.is_some();
                    if is_live || !sequence.is_empty() && (has_row || event == Event::Delete) {
                        let action = if is_stored { Action::Update } else { Action::Append };
                        let (_, cells) = written.get_or_insert_with(|| (action, sheet.key_cells(story)));
                        sheet.update(
                            cells,
                            row,
                            sequence.iter().copied().chain(binding.soft_delete).chain(binding.watermark),
                        );
                    }
                    is_live = false;
                }
                Event::Delete | Event::Truncate => (deletes, written, is_live) = (is_stored, None, false),
                Event::Update | Event::Upsert if is_live => {
                    let (_, cells) = written.get_or_insert_with(|| (Action::Update, sheet.key_cells(story)));
                    sheet.update(cells, row, binding.updated.iter().copied());
                }
                Event::Insert | Event::Upsert if !is_live => {
                    (deletes, written, is_live) = (is_stored, Some((Action::Append, sheet.added(row))), true);
                }
                _ => {}
            }
        }

        if deletes {
            changes.push(Action::Delete, &sheet.key_cells(story));
        }
        match written {
            Some((Action::Update, cells))
                if binding.write.delete_missing && is_live && self.is_as_stored(&cells, story) => {}
            Some((Action::Update, mut cells)) => {
                sheet.fill(&mut cells, story.stored.clone());
                changes.push(Action::Update, &cells);
            }
            Some((action, cells)) => changes.push(action, &cells),
            None => {}
        }
        story.events.iter().filter(|(event, row)| event.has_key() && is_stale(*row)).count()
    }

    /// A stored row may have none, and so does the delete that a snapshot implies.
    fn has_sequence(&self, row: u32) -> bool {
        let binding = self.sheet.binding;
        binding.stores_sequence() && binding.sequence.iter().all(|&column| !self.sheet.is_null(column, row))
    }

    fn order(&self, left: u32, right: u32) -> Ordering {
        let binding = self.sheet.binding;
        let mut by_column = binding.sequence.iter().map(|&column| self.sheet.compare(column, left, right));
        let order = by_column.find(|order| order.is_ne()).unwrap_or(Ordering::Equal);
        if binding.write.prefer == Prefer::Lower { order.reverse() } else { order }
    }

    fn is_deleted(&self, row: u32) -> bool {
        self.deleted.as_ref().is_some_and(|flags| flags.is_valid(row as usize) && flags.value(row as usize))
    }

    /// The watermark differs in every batch, and is no change.
    fn is_as_stored(&self, cells: &Cells, story: &Story) -> bool {
        let binding = self.sheet.binding;
        binding.updated.iter().filter(|column| binding.watermark != Some(**column)).all(|&column| {
            cells[column]
                .is_none_or(|cell| story.stored.clone().all(|row| self.sheet.compare(column, cell, row).is_eq()))
        })
    }
}
