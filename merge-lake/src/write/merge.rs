//! Applies updates and deletes to the stored rows that they have found: which rows go, and which come in their place.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch};
use arrow::compute::interleave;
use arrow::datatypes::{Field, FieldRef, Schema, SchemaRef};
use merge_core::kit::{in_windows, own_bytes};
use merge_core::{Action, Part, Result, TablePlan};
use rayon::prelude::*;
use roaring::RoaringTreemap;

use super::gather::Picks;
use super::new_rows::NewRows;
use super::read_cache::ReadCache;
use crate::read::{OpenFile, rows_per_item, slowest_first, window_bytes};
use crate::table::DataFile;

/// A row of one of the parts, by its position among all that the part holds.
#[derive(Clone, Copy)]
pub(super) struct PartRow {
    pub(super) part: u32,
    pub(super) row: u32,
}

/// Some updates in the order of their stored rows, and the stored cells that they keep, if any.
struct Piece {
    updates: Vec<PartRow>,
    stored: Option<RecordBatch>,
}

/// The changes of one file.
pub(super) struct FileUpdates<'a, F> {
    pub(super) open: &'a OpenFile<F>,
    /// Sorted positions, each with its update or delete.
    pub(super) changes: &'a [(u64, PartRow)],
}

/// Keyed parts, and the stored rows that they change.
pub(super) struct Merge<'a, F> {
    pub(super) plan: &'a TablePlan,
    pub(super) parts: &'a [Part],
    pub(super) files: Vec<FileUpdates<'a, F>>,
}

impl<F: DataFile> Merge<'_, F> {
    /// The positions that leave their file among some `changes`, each with its update, or with none if it is deleted.
    fn leaving(&self, changes: &[(u64, PartRow)]) -> impl Iterator<Item = (u64, Option<PartRow>)> {
        changes.iter().filter_map(|&(position, change)| match &self.parts[change.part as usize] {
            part if part.action() == Action::Delete => Some((position, None)),
            part => (!part.update_columns().is_empty()).then_some((position, Some(change))),
        })
    }

    /// The rows that a file loses, by an update or a delete.
    pub(super) fn leaving_rows(&self, file: &FileUpdates<F>) -> RoaringTreemap {
        RoaringTreemap::from_sorted_iter(self.leaving(file.changes).map(|(position, _)| position)).unwrap_or_default()
    }

    /// Writes the updated rows in their files' order, which keeps the table as well sorted as it was. The change data
    /// feed gets the old ones.
    pub(super) fn write_updated(&self, cache: Option<&ReadCache<F>>, new_rows: &mut NewRows<F>) -> Result<()> {
        let Some(first) = self.files.first() else { return Ok(()) };
        let (has_feed, schema, bytes) =
            (new_rows.has_feed(), self.plan.table().schema(), window_bytes(self.plan.memory()));
        // A tracked row keeps its id, and takes the version of this commit.
        let fields = self.plan.table().columns().iter().map(|column| column.field()).chain(first.open.row_id_field());
        let fields = fields.map(|field| Field::new(field.name(), field.data_type().clone(), true));
        let written = Arc::new(Schema::new(fields.collect::<Vec<_>>()));

        let brought = self.parts.iter().map(|part| own_bytes(part.rows()) / part.rows().num_rows().max(1)).max();
        let items = self.files.iter().flat_map(|file| {
            let row_bytes = file.open.row_bytes(&schema).max(brought.unwrap_or(0)) * (1 + usize::from(has_feed));
            // Items of one size fill the windows best.
            let count = file.changes.len().div_ceil(rows_per_item(row_bytes, bytes)).max(1);
            let (open, slices) =
                (Arc::new(file.open.for_slices()), file.changes.chunks(file.changes.len().div_ceil(count).max(1)));
            slices.map(move |changes| ((Arc::clone(&open), changes), changes.len() * row_bytes))
        });
        let read = |(open, changes): (Arc<OpenFile<F>>, _)| {
            let positions: Vec<u64> = self.leaving(changes).map(|(at, _)| at).take_while(|_| has_feed).collect();
            Ok((changes, open.read_at(&positions, &schema)?, self.pieces(&open, changes, &written, cache)?))
        };
        for window in in_windows(items, bytes) {
            let mut pieces = Vec::new();
            for (changes, old, own) in window.into_par_iter().map(read).collect::<Result<Vec<_>>>()? {
                let mut kinds = self.leaving(changes).map(|(_, change)| change.map_or("delete", |_| "update_preimage"));
                old.iter().try_for_each(|rows| new_rows.record(rows, &mut kinds))?;
                pieces.extend(own);
            }
            let updated = joined(pieces, &written).into_par_iter().map(|piece| self.updated_rows(&piece, &written));
            updated.collect::<Result<Vec<_>>>()?.iter().try_for_each(|rows| new_rows.update(rows))?;
        }
        Ok(())
    }

    /// A part's values for a column, if its updates write that.
    fn brought(&self, part: u32, name: &String) -> Option<&ArrayRef> {
        let part = &self.parts[part as usize];
        let is_written = self.plan.key().contains(name) || part.update_columns().contains(name);
        part.rows().column_by_name(name).filter(|_| is_written)
    }

    /// The parts that some `updates` are of.
    fn parts_of(&self, updates: &[PartRow]) -> Vec<u32> {
        let mut is_used = vec![false; self.parts.len()];
        updates.iter().for_each(|update| is_used[update.part as usize] = true);
        (0..self.parts.len() as u32).filter(|part| is_used[*part as usize]).collect()
    }

    /// The updates among some `changes` of a file. Stored cells are fetched only for columns that one does not write.
    fn pieces(
        &self,
        open: &OpenFile<F>,
        changes: &[(u64, PartRow)],
        schema: &Schema,
        cache: Option<&ReadCache<F>>,
    ) -> Result<Vec<Piece>> {
        let updates: Vec<PartRow> = self.leaving(changes).filter_map(|(_, update)| update).collect();
        let used = self.parts_of(&updates);
        let is_kept =
            |column: &usize| used.iter().any(|own| self.brought(*own, schema.field(*column).name()).is_none());
        let kept: Vec<usize> = (0..schema.fields().len()).filter(is_kept).collect();
        if kept.is_empty() {
            return Ok(Vec::from_iter((!updates.is_empty()).then_some(Piece { updates, stored: None })));
        }
        let positions: Vec<u64> = self.leaving(changes).filter_map(|(at, update)| update.and(Some(at))).collect();
        let (schema, mut updates) = (Arc::new(schema.project(&kept)?), updates.into_iter());
        let cached = cache.and_then(|cache| cache.rows_at(&open.file, &positions, &schema));
        let piece_of = |stored: RecordBatch| Piece {
            updates: updates.by_ref().take(stored.num_rows()).collect(),
            stored: Some(stored),
        };
        Ok(cached.map_or_else(|| open.read_at(&positions, &schema), Ok)?.into_iter().map(piece_of).collect())
    }

    /// The new images of a piece's rows.
    fn updated_rows(&self, Piece { updates, stored }: &Piece, schema: &SchemaRef) -> Result<RecordBatch> {
        let (used, mut sources) = (self.parts_of(updates), vec![0; self.parts.len()]);
        used.iter().enumerate().for_each(|(source, part)| sources[*part as usize] = source);
        let rows = || updates.iter().map(|update| (sources[update.part as usize], update.row as usize));
        let lengths: Vec<usize> = used.iter().map(|part| self.parts[*part as usize].rows().num_rows()).collect();
        let picks = Picks::new(rows(), &lengths);
        let column = |field: &FieldRef| {
            let brought: Vec<_> = used.iter().map(|part| self.brought(*part, field.name())).collect();
            let stored = stored.as_ref().and_then(|stored| stored.column_by_name(field.name()));
            let arrays: Vec<&dyn Array> = brought.iter().filter_map(|own| own.or(stored)).map(AsRef::as_ref).collect();
            match stored {
                None => picks.gather(&arrays),
                Some(stored) if brought.iter().all(Option::is_none) => Ok(Arc::clone(stored)),
                Some(_) => {
                    let in_source = |(nth, (source, row)): (usize, (usize, usize))| {
                        (source, if brought[source].is_some() { row } else { nth })
                    };
                    interleave(&arrays, &rows().enumerate().map(in_source).collect::<Vec<_>>())
                }
            }
        };
        let bytes = |position| {
            let brought = used.first().and_then(|part| self.brought(*part, schema.field(position).name()));
            brought.map_or(0, Array::get_buffer_memory_size)
        };
        let columns = slowest_first(schema.fields().iter().enumerate(), bytes, |_, field| Ok(column(field)?))?;
        Ok(RecordBatch::try_new(Arc::clone(schema), columns.into_values().collect())?)
    }
}

/// Joins neighbours that keep no stored cell, since each piece has to go through all of its parts' memory. Enough are
/// left for every core to have a column.
fn joined(pieces: Vec<Piece>, schema: &Schema) -> Vec<Piece> {
    let total: usize = pieces.iter().map(|piece| piece.updates.len()).sum();
    let most_rows = total / rayon::current_num_threads().div_ceil(schema.fields().len().max(1));
    let mut joined: Vec<Piece> = Vec::new();
    for piece in pieces {
        match (joined.last_mut(), &piece.stored) {
            (Some(Piece { updates, stored: None }), None) if updates.len() + piece.updates.len() <= most_rows => {
                updates.extend(piece.updates);
            }
            _ => joined.push(piece),
        }
    }
    joined
}
