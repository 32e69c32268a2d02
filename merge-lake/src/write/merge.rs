//! Applies updates and deletes to the stored rows that they have found: which rows go, and which come in their place.

use std::sync::Arc;

use arrow::array::{Array, RecordBatch};
use arrow::compute::interleave;
use arrow::datatypes::{Field, Schema};
use merge_core::kit::{in_windows, own_bytes};
use merge_core::{Action, Part, Result, TablePlan};
use rayon::prelude::*;
use roaring::RoaringTreemap;

use super::gather::Picks;
use super::new_rows::NewRows;
use super::read_cache::ReadCache;
use crate::read::{OpenFile, rows_per_item, window_bytes};
use crate::table::DataFile;

/// A row of one of the parts, by its position among all that the part holds.
#[derive(Clone, Copy)]
pub(super) struct PartRow {
    pub(super) part: u32,
    pub(super) row: u32,
}

/// Some updates with their stored positions, and the stored cells that they keep, if any.
type Piece<'a> = (&'a [(u64, PartRow)], Option<RecordBatch>);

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

    /// Writes the updated rows, and gives the change data feed the old ones.
    pub(super) fn write_updated(&self, cache: Option<&ReadCache<F>>, new_rows: &mut NewRows<F>) -> Result<()> {
        let (has_feed, schema, bytes) =
            (new_rows.has_feed(), self.plan.table().schema(), window_bytes(self.plan.memory()));
        let brought = self.parts.iter().map(|part| own_bytes(part.rows()) / part.rows().num_rows().max(1)).max();
        let items = self.files.iter().flat_map(|file| {
            let row_bytes = file.open.row_bytes(&schema).max(brought.unwrap_or(0)) * (1 + usize::from(has_feed));
            let (open, slices) =
                (Arc::new(file.open.for_slices()), file.changes.chunks(rows_per_item(row_bytes, bytes)));
            slices.map(move |changes| ((Arc::clone(&open), changes), changes.len() * row_bytes))
        });
        let read = |(open, changes): (Arc<OpenFile<F>>, _)| {
            let updated: Vec<_> = self.leaving(changes).filter_map(|(at, change)| Some((at, change?))).collect();
            let positions: Vec<u64> = self.leaving(changes).map(|(at, _)| at).take_while(|_| has_feed).collect();
            Ok((changes, open.read_at(&positions, &schema)?, self.updated_rows(&open, &updated, cache)?))
        };
        for window in in_windows(items, bytes) {
            for (changes, old, updated) in window.into_par_iter().map(read).collect::<Result<Vec<_>>>()? {
                let mut kinds = self.leaving(changes).map(|(_, change)| change.map_or("delete", |_| "update_preimage"));
                old.iter().try_for_each(|rows| new_rows.record(rows, &mut kinds))?;
                updated.iter().try_for_each(|rows| new_rows.update(rows))?;
            }
        }
        Ok(())
    }

    /// The new images of one file's updated rows, in the file's order, which keeps the table as well
    /// sorted as it was. Stored cells are fetched only for columns that an update does not write.
    fn updated_rows(
        &self,
        open: &OpenFile<F>,
        updated: &[(u64, PartRow)],
        cache: Option<&ReadCache<F>>,
    ) -> Result<Vec<RecordBatch>> {
        // A tracked row keeps its id, and takes the version of this commit.
        let fields = self.plan.table().columns().iter().map(|column| column.field()).chain(open.row_id_field());
        let schema = Arc::new(Schema::new(
            fields.map(|field| Field::new(field.name(), field.data_type().clone(), true)).collect::<Vec<_>>(),
        ));
        let names: Vec<&String> = schema.fields().iter().map(|field| field.name()).collect();
        let mut is_used = vec![false; self.parts.len()];
        updated.iter().for_each(|(_, change)| is_used[change.part as usize] = true);
        let used: Vec<u32> = (0..self.parts.len() as u32).filter(|part| is_used[*part as usize]).collect();
        let brought = |part: u32, name: &String| {
            let part = &self.parts[part as usize];
            part.rows()
                .column_by_name(name)
                .filter(|_| self.plan.key().contains(name) || part.update_columns().contains(name))
        };
        let kept: Vec<usize> = (0..names.len())
            .filter(|column| used.iter().any(|part| brought(*part, names[*column]).is_none()))
            .collect();
        let mut pieces = Vec::new();
        if kept.is_empty() {
            pieces.extend(Some((updated, None)).filter(|_| !updated.is_empty()));
        } else {
            let mut rest = updated;
            let positions: Vec<u64> = updated.iter().map(|update| update.0).collect();
            let schema = Arc::new(schema.project(&kept)?);
            let cache = cache.and_then(|cache| cache.rows_at(&open.file, &positions, &schema));
            for stored in cache.map_or_else(|| open.read_at(&positions, &schema), Ok)? {
                let (piece, later) = rest.split_at(stored.num_rows());
                pieces.push((piece, Some(stored)));
                rest = later;
            }
        }

        let mut sources = vec![0; self.parts.len()];
        used.iter().enumerate().for_each(|(source, part)| sources[*part as usize] = source);
        let source_of = |change: &PartRow| (sources[change.part as usize], change.row as usize);
        let lengths: Vec<usize> = used.iter().map(|part| self.parts[*part as usize].rows().num_rows()).collect();
        let picks_of = |piece: &[(u64, PartRow)]| piece.iter().map(|(_, change)| source_of(change)).collect::<Vec<_>>();
        let from_parts: Vec<Picks> =
            pieces.par_iter().map(|(piece, _)| Picks::new(picks_of(piece), &lengths)).collect();
        let assemble = |name: &&String| {
            let is_brought: Vec<bool> = used.iter().map(|part| brought(*part, name).is_some()).collect();
            let of_piece = |((piece, stored), picks): (&Piece, &Picks)| {
                let stored = stored.as_ref().and_then(|stored| stored.column_by_name(name));
                let sources: Vec<&dyn Array> =
                    used.iter().filter_map(|part| brought(*part, name).or(stored)).map(AsRef::as_ref).collect();
                match stored {
                    None => picks.gather(&sources),
                    Some(stored) if !is_brought.contains(&true) => Ok(Arc::clone(stored)),
                    Some(_) => {
                        let picks = picks_of(piece).into_iter().enumerate();
                        let picks =
                            picks.map(|(nth, (source, row))| (source, if is_brought[source] { row } else { nth }));
                        interleave(&sources, &picks.collect::<Vec<_>>())
                    }
                }
            };
            pieces.iter().zip(&from_parts).map(of_piece).collect::<Result<Vec<_>, _>>()
        };
        let columns = names.par_iter().with_max_len(1).map(assemble).collect::<Result<Vec<_>, _>>()?;
        let batch = |nth: usize| {
            RecordBatch::try_new(Arc::clone(&schema), columns.iter().map(|own| own[nth].clone()).collect())
        };
        Ok((0..pieces.len()).map(batch).collect::<Result<_, _>>()?)
    }
}
