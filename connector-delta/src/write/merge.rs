//! Applies the keyed parts of a change set: finds their rows, and works out what goes and what comes.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, RecordBatch, UInt32Array};
use arrow::compute::{interleave, take_record_batch};
use arrow::datatypes::{Field, Schema};
use merge_core::kit::own_bytes;
use merge_core::{Action, Counts, KeyIndex, Part, Result, TablePlan};
use rayon::prelude::*;
use roaring::RoaringTreemap;
use tracing::debug_span;

use super::gather::Picks;
use super::new_rows::NewRows;
use super::read_cache::ReadCache;
use crate::data::{FileDeletes, FileHits, Keys, in_windows, project, rows_per_item, window_bytes};
use crate::format::Identities;
use crate::log::Version;

/// A row of one of the parts, by its position among all that the part holds.
#[derive(Clone, Copy)]
struct PartRow {
    part: u32,
    row: u32,
}

/// Some updates with their stored positions, and the stored cells that they keep, if any.
type Piece<'a> = (&'a [(u64, PartRow)], Option<RecordBatch>);

/// Keyed parts, ready to be matched with any version of the table.
pub(crate) struct Merge {
    plan: TablePlan,
    parts: Vec<Part>,
    keys: Keys,
    /// For each part, its own rows' positions and their keys' numbers.
    own_rows: Vec<(UInt32Array, Vec<u32>)>,
    /// The update or delete of each key.
    change_of_key: Vec<Option<PartRow>>,
}

/// What the parts do to the rows that they found.
pub(crate) struct Effect {
    pub(crate) found: Vec<FileHits>,
    pub(crate) counts: Counts,
    is_stored: Vec<bool>,
    /// For each of the files, the change of each hit.
    changes: Vec<Vec<Option<PartRow>>>,
}

impl Merge {
    pub(crate) fn new(plan: &TablePlan, parts: Vec<Part>) -> Result<Self> {
        let _span = debug_span!("index").entered();
        let index = parts.first().and_then(Part::selection).map(|first| Arc::clone(first.index()));
        let shares = |index: &Arc<KeyIndex>| {
            parts.iter().all(|part| part.selection().is_some_and(|own| Arc::ptr_eq(own.index(), index)))
        };
        let index = index.filter(shares);
        let parts = if index.is_some() {
            parts
        } else {
            parts.into_iter().map(Part::without_selection).collect::<Result<_>>()?
        };
        let key_columns: Vec<_> = parts.par_iter().map(|part| part.columns(plan.key())).collect::<Result<_>>()?;
        let schema = project(plan.table(), plan.key());
        let (keys, own_rows): (Keys, Vec<_>) = match index {
            Some(index) => {
                let selections = parts.iter().filter_map(Part::selection);
                let own_rows = selections.map(|own| (own.positions().clone(), own.key_numbers().to_vec()));
                (Keys::with_index(schema, &key_columns, index), own_rows.collect())
            }
            None => {
                let (keys, numbers) = Keys::new(schema, &key_columns)?;
                (
                    keys,
                    numbers.into_iter().map(|own| (UInt32Array::from_iter_values(0..own.len() as u32), own)).collect(),
                )
            }
        };
        let mut change_of_key = vec![None; keys.len()];
        for (part, (rows, numbers)) in
            own_rows.iter().enumerate().filter(|(part, _)| parts[*part].action() != Action::Insert)
        {
            for (&row, &key) in rows.values().iter().zip(numbers) {
                change_of_key[key as usize] = Some(PartRow { part: part as u32, row });
            }
        }
        Ok(Self { plan: plan.clone(), parts, keys, own_rows, change_of_key })
    }

    /// Finds the parts' keys in a version, and works out what the parts do to those rows.
    pub(crate) fn find_matches(&mut self, version: &Version, cache: Option<&ReadCache>) -> Result<Effect> {
        let cache = cache.map_or(Ok(None), |cache| cache.search(&self.keys, &self.parts))?;
        let found = cache.map_or_else(|| debug_span!("search").in_scope(|| self.keys.search(version)), Ok)?;
        let (mut counts, mut is_stored) = (Counts::default(), vec![false; self.keys.len()]);
        found.iter().flat_map(|file| &file.hits).for_each(|(_, key)| is_stored[*key as usize] = true);
        let changes_of = |file: &FileHits| file.hits.iter().map(|(_, key)| self.change_of_key[*key as usize]).collect();
        let changes: Vec<Vec<_>> = found.par_iter().map(changes_of).collect();
        for change in changes.iter().flatten().flatten() {
            let is_delete = self.parts[change.part as usize].action() == Action::Delete;
            counts.deleted += u64::from(is_delete);
            counts.updated += u64::from(!is_delete);
        }
        counts.inserted =
            self.adding().flat_map(|(_, (_, keys))| keys).filter(|key| !is_stored[**key as usize]).count() as u64;
        Ok(Effect { found, counts, is_stored, changes })
    }

    /// The parts that add the rows of absent keys, each with its own rows.
    fn adding(&self) -> impl Iterator<Item = (&Part, &(UInt32Array, Vec<u32>))> {
        self.parts
            .iter()
            .zip(&self.own_rows)
            .filter(|(part, _)| matches!(part.action(), Action::Insert | Action::Upsert))
    }

    /// The positions that leave a file among some of its `hits`, each with its update, or with none if it is deleted.
    fn leaving<'a>(
        &'a self,
        effect: &'a Effect,
        file: usize,
        hits: Range<usize>,
    ) -> impl Iterator<Item = (u64, Option<PartRow>)> + 'a {
        effect.found[file].hits[hits.clone()].iter().zip(&effect.changes[file][hits]).filter_map(
            |(&(position, _), &change)| {
                let change = change?;
                match &self.parts[change.part as usize] {
                    part if part.action() == Action::Delete => Some((position, None)),
                    part => (!part.update_columns().is_empty()).then_some((position, Some(change))),
                }
            },
        )
    }

    /// The files that lose rows, by an update or a delete.
    pub(crate) fn deletes(&self, effect: &Effect) -> Vec<FileDeletes> {
        let files = effect.found.par_iter().enumerate().filter_map(|(nth, file)| {
            let gone = RoaringTreemap::from_sorted_iter(
                self.leaving(effect, nth, 0..file.hits.len()).map(|(position, _)| position),
            )
            .ok()?;
            (!gone.is_empty()).then(|| FileDeletes { open: file.open.clone(), gone: gone | &file.hidden })
        });
        files.collect()
    }

    /// Writes the updated and the new rows, and gives the change data feed the old ones.
    pub(crate) fn write_rows(
        &self,
        effect: &Effect,
        cache: Option<&ReadCache>,
        identities: &mut Identities,
        new_rows: &mut NewRows,
    ) -> Result<()> {
        let (has_feed, schema, bytes) =
            (new_rows.has_feed(), self.plan.table().schema(), window_bytes(self.plan.memory()));
        let brought = self.parts.iter().map(|part| own_bytes(part.rows()) / part.rows().num_rows().max(1)).max();
        let items = effect.found.iter().enumerate().flat_map(|(nth, file)| {
            let row_bytes = file.open.row_bytes(&schema).max(brought.unwrap_or(0)) * (1 + usize::from(has_feed));
            let (count, step) = (file.hits.len(), rows_per_item(row_bytes, bytes));
            (0..count).step_by(step).map(move |start| {
                let hits = start..count.min(start + step);
                ((nth, hits.clone()), hits.len() * row_bytes)
            })
        });
        let read = |(nth, hits): &(usize, Range<usize>)| {
            let (file, leaving) = (&effect.found[*nth], || self.leaving(effect, *nth, hits.clone()));
            let updated: Vec<_> = leaving().filter_map(|(position, change)| Some((position, change?))).collect();
            let positions: Vec<u64> = leaving().map(|(position, _)| position).take_while(|_| has_feed).collect();
            Ok((file.open.read_at(&positions, &schema)?, self.updated_rows(file, &updated, cache)?))
        };
        for window in in_windows(items, bytes) {
            let rows = window.par_iter().map(read).collect::<Result<Vec<_>>>()?;
            for ((nth, hits), (old, updated)) in window.into_iter().zip(rows) {
                let mut kinds =
                    self.leaving(effect, nth, hits).map(|(_, change)| change.map_or("delete", |_| "update_preimage"));
                old.iter().try_for_each(|rows| new_rows.record(rows, &mut kinds))?;
                updated.iter().try_for_each(|rows| new_rows.update(rows))?;
            }
        }
        let take_new = |(part, (rows, keys)): &(&Part, &(UInt32Array, Vec<u32>))| {
            let new = rows.values().iter().zip(keys).filter(|(_, key)| !effect.is_stored[**key as usize]);
            take_record_batch(part.rows(), &UInt32Array::from_iter_values(new.map(|(row, _)| *row)))
        };
        for parts in Vec::from_iter(self.adding()).chunks(2 * rayon::current_num_threads()) {
            for rows in parts.par_iter().map(take_new).collect::<Result<Vec<_>, _>>()? {
                new_rows.insert(&identities.number(&rows)?)?;
            }
        }
        Ok(())
    }

    /// The new images of one file's updated rows, in the file's order, which keeps the table as well
    /// sorted as it was. Stored cells are fetched only for columns that an update does not write.
    fn updated_rows(
        &self,
        file: &FileHits,
        updated: &[(u64, PartRow)],
        cache: Option<&ReadCache>,
    ) -> Result<Vec<RecordBatch>> {
        // A tracked row keeps its id, and takes the version of this commit.
        let fields = self.plan.table().columns().iter().map(|column| column.field()).chain(file.open.row_id_field());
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
            let cache = cache.and_then(|cache| cache.rows_at(&file.open.file, &positions, &schema));
            for stored in cache.map_or_else(|| file.open.read_at(&positions, &schema), Ok)? {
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
