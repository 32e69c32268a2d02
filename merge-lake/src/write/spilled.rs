//! Merges a change set that is too large for memory, with one reading of the table's keys.
//!
//! The parts and the stored keys are divided into buckets by hash, and each bucket is matched by itself. The changes
//! that it finds are divided again by where their stored rows are, so that each page of the table is read once.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch, UInt32Array, UInt64Array};
use arrow::compute::{interleave_record_batch, take_record_batch};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef, UInt64Type};
use merge_core::kit::{MOST_PILES, Piles, SeenKeys, hash_keys, in_windows, own_bytes};
use merge_core::{Action, Counts, Part, Result, TablePlan};
use rayon::prelude::*;
use roaring::RoaringTreemap;
use tracing::{debug, debug_span};

use super::matching::NumberedParts;
use super::merge::{FileUpdates, Merge, PartRow};
use super::new_rows::NewRows;
use crate::files::FileDeletes;
use crate::read::scan::{LiveFile, Slice, in_slices, open_live};
use crate::read::{Pruner, project};
use crate::table::{DataFile, Snapshot};

/// About what the matching of one key needs beside its row: its index, its hit and its change.
const BYTES_TO_MATCH: usize = 48;

/// The memory that a part's own rows need while they are matched.
pub(super) fn bytes_to_match(part: &Part) -> usize {
    let all = part.rows().num_rows().max(1);
    (own_bytes(part.rows()) / all + BYTES_TO_MATCH) * part.selection().map_or(all, |own| own.positions().len())
}

/// Keyed parts in a temporary file.
pub(super) struct SpilledParts {
    plan: TablePlan,
    /// The parts of each shape, which is an action with its columns.
    shapes: Vec<Shape>,
    row_count: usize,
    /// What a row needs in the part where that is most.
    row_bytes: usize,
}

struct Shape {
    /// A part without rows.
    like: Part,
    /// One pile, with a batch for each part.
    parts: Piles,
    sizes: Vec<usize>,
}

/// The files that may have any of the keys. A stored row's *place* is its position among the rows of all of them.
struct Candidates<F> {
    files: Vec<LiveFile<F>>,
    /// The place of each one's first row.
    starts: Vec<u64>,
}

/// The stored keys that a change may have, each with its place.
struct StoredKeys {
    by_bucket: Piles,
    /// The first place of each stretch of the table but the first. The changes of a stretch fit in memory.
    stretches: Vec<u64>,
}

impl SpilledParts {
    pub(super) fn new(plan: &TablePlan) -> Self {
        Self { plan: plan.clone(), shapes: Vec::new(), row_count: 0, row_bytes: 1 }
    }

    pub(super) fn push(&mut self, part: Part) -> Result<()> {
        let part = part.without_selection()?;
        let is_like = |Shape { like, .. }: &Shape| {
            (like.action(), like.update_columns()) == (part.action(), part.update_columns())
                && like.rows().schema_ref() == part.rows().schema_ref()
        };
        let shape = self.shapes.iter().position(is_like).unwrap_or_else(|| {
            let like = part.with_rows(RecordBatch::new_empty(part.rows().schema()));
            self.shapes.push(Shape { like, parts: Piles::new(1), sizes: Vec::new() });
            self.shapes.len() - 1
        });
        let (count, bytes) = (part.rows().num_rows(), bytes_to_match(&part));
        self.row_count += count;
        self.row_bytes = self.row_bytes.max(bytes / count.max(1));
        self.shapes[shape].sizes.push(bytes);
        self.shapes[shape].parts.push(0, part.rows())
    }

    /// Applies the parts to a version. Returns their counts, and the files that lose rows.
    pub(super) fn merge<S: Snapshot>(
        mut self,
        snapshot: &S,
        new_rows: &mut NewRows<S::File>,
    ) -> Result<(Counts, Vec<FileDeletes<S::File>>)> {
        let bytes: usize = self.shapes.iter().flat_map(|shape| &shape.sizes).sum();
        let count = bytes.div_ceil(self.memory()).clamp(1, MOST_PILES);
        let mut seen = SeenKeys::new(self.row_count, self.memory());
        let (buckets, candidates) = debug_span!("divide").in_scope(|| self.divide(snapshot, count, &mut seen))?;
        let stored = debug_span!("search").in_scope(|| self.stored_keys(snapshot, &candidates, count, seen))?;
        debug!(buckets = count, files = candidates.files.len(), stretches = stored.stretches.len() + 1, "spilled");

        let mut counts = Counts::default();
        let mut changes: Vec<Piles> = self.shapes.iter().map(|_| Piles::new(stored.stretches.len() + 1)).collect();
        for bucket in 0..count {
            counts += self.match_bucket(bucket, &buckets, &stored, &mut changes, new_rows)?;
        }
        let stretch_count = stored.stretches.len() + 1;
        drop((buckets, stored));
        let mut gone = vec![RoaringTreemap::new(); candidates.files.len()];
        for stretch in 0..stretch_count {
            self.apply_stretch(stretch, &changes, &candidates, &mut gone, new_rows)?;
        }
        let files = candidates.files.iter().zip(gone).filter(|(_, gone)| !gone.is_empty());
        Ok((counts, files.map(|(file, gone)| FileDeletes { open: file.0.clone(), gone: gone | &file.1 }).collect()))
    }

    /// The room for one bucket or stretch. Its rows are copied once while they are divided.
    fn memory(&self) -> usize {
        (self.plan.memory() / 2).max(1)
    }

    fn key_schema(&self) -> SchemaRef {
        project(self.plan.table(), self.plan.key())
    }

    /// Moves the rows of each shape to so many buckets. Their keys are `seen`, and show which files to read.
    fn divide<S: Snapshot>(
        &mut self,
        snapshot: &S,
        count: usize,
        seen: &mut SeenKeys,
    ) -> Result<(Vec<Piles>, Candidates<S::File>)> {
        let (files, layout, schema, memory) = (snapshot.files()?, snapshot.layout(), self.key_schema(), self.memory());
        let (mut buckets, mut may_match) = (Vec::new(), vec![false; files.len()]);
        for shape in &mut self.shapes {
            let (parts, mut piles) = (std::mem::replace(&mut shape.parts, Piles::new(0)), Piles::new(count));
            for window in in_windows(shape.sizes.iter().copied().enumerate(), memory) {
                let rows: Vec<RecordBatch> =
                    window.into_iter().map(|nth| parts.piece(0, nth)).collect::<Result<_>>()?;
                let keys = rows.iter().map(|rows| shape.like.with_rows(rows.clone()).columns(self.plan.key()));
                let keys: Vec<_> = keys.collect::<Result<_>>()?;
                if may_match.contains(&false) {
                    let (pruner, open) = (Pruner::new(&schema, &keys), may_match.par_iter_mut().zip(files));
                    open.filter(|(may_match, _)| !**may_match).try_for_each(|(may_match, file)| {
                        pruner.may_match_file(file, layout.as_ref()).map(|own| *may_match = own)
                    })?;
                }
                let mut picks = vec![Vec::new(); count];
                let hashes: Vec<Vec<u64>> = keys.par_iter().map(|key| hash_keys(key)).collect::<Result<_>>()?;
                for (nth, hashes) in hashes.into_iter().enumerate() {
                    for (row, hash) in hashes.into_iter().enumerate() {
                        seen.insert(hash);
                        picks[bucket_of(hash, count)].push((nth, row));
                    }
                }
                piles.add(&picks, |picks| Ok(interleave_record_batch(&Vec::from_iter(&rows), picks)?))?;
            }
            buckets.push(piles);
        }
        let files: Vec<_> = files.iter().zip(may_match).filter(|(_, may)| *may).map(|(file, _)| file.clone()).collect();
        let files = open_live(snapshot, &files)?;
        let starts = files.iter().scan(0, |next, file| Some(std::mem::replace(next, *next + file.0.row_count())));
        Ok((buckets, Candidates { starts: starts.collect(), files }))
    }

    /// Reads the keys of the files, and divides those that may have been `seen` among so many buckets.
    fn stored_keys<S: Snapshot>(
        &self,
        snapshot: &S,
        candidates: &Candidates<S::File>,
        count: usize,
        seen: SeenKeys,
    ) -> Result<StoredKeys> {
        let (mut by_bucket, mut stretches, mut passed) = (Piles::new(count), Vec::new(), 0);
        let stretch_rows = (self.memory() / self.row_bytes).max(self.row_count / MOST_PILES).max(1);
        // The rows of the slice that pass, with their places, and their buckets.
        let sift = |Slice { file, positions, rows }: Slice| {
            let mut places = positions.into_iter().flatten().map(|position| candidates.starts[file] + position);
            let of_batch = |keys: RecordBatch| {
                let (mut picks, mut own_places, mut buckets) = (Vec::new(), Vec::new(), Vec::new());
                for ((row, hash), place) in (0..).zip(hash_keys(keys.columns())?).zip(&mut places) {
                    if seen.may_have(hash) {
                        picks.push(row);
                        own_places.push(place);
                        buckets.push(bucket_of(hash, count));
                    }
                }
                Ok((with_places(take_record_batch(&keys, &UInt32Array::from(picks))?, own_places)?, buckets))
            };
            rows.into_iter().map(of_batch).collect::<Result<Vec<_>>>()
        };
        for slices in in_slices(snapshot.storage(), &candidates.files, &self.key_schema(), self.memory()) {
            let sifted: Vec<Vec<_>> = slices?.into_par_iter().map(sift).collect::<Result<_>>()?;
            let (mut picks, mut sources) = (vec![Vec::new(); count], Vec::new());
            for (nth, (keys, buckets)) in sifted.iter().flatten().enumerate() {
                for (row, (bucket, place)) in buckets.iter().zip(places_of(keys)).enumerate() {
                    picks[*bucket].push((nth, row));
                    passed += 1;
                    if passed % stretch_rows == 0 {
                        stretches.push(place + 1);
                    }
                }
                sources.push(keys);
            }
            by_bucket.add(&picks, |picks| Ok(interleave_record_batch(&sources, picks)?))?;
        }
        Ok(StoredKeys { by_bucket, stretches })
    }

    /// Writes a bucket's new rows. Each row that changes a stored one goes to the `changes` of its shape, with that place.
    fn match_bucket(
        &self,
        bucket: usize,
        buckets: &[Piles],
        stored: &StoredKeys,
        changes: &mut [Piles],
        new_rows: &mut NewRows<impl DataFile>,
    ) -> Result<Counts> {
        let (shape_of_part, parts) = self.parts_of(buckets, bucket)?;
        let (numbered, _) = NumberedParts::new(&self.plan, parts)?;
        let (mut counts, mut is_stored, mut found) = (Counts::default(), vec![false; numbered.index.len()], Vec::new());
        let mut batches = stored.by_bucket.batches(bucket).peekable();
        while let Some(keys) = batches.next() {
            let keys = keys?;
            let places = places_of(&keys);
            for (row, key) in numbered.index.find(&keys.columns()[..keys.num_columns() - 1])? {
                is_stored[key as usize] = true;
                found.extend(numbered.change_of_key[key as usize].map(|change| (places[row], change)));
            }
            // A table may have one key any number of times.
            if batches.peek().is_none() || found.len() * self.row_bytes > 2 * self.memory() {
                counts += numbered.counts(found.iter().map(|(_, change)| *change));
                for (shape, piles) in changes.iter_mut().enumerate() {
                    let first = shape_of_part.partition_point(|other| *other < shape);
                    let parts = &numbered.parts[first..shape_of_part.partition_point(|other| *other <= shape)];
                    let mut picks = vec![Vec::new(); piles.count()];
                    for &(place, change) in found.iter().filter(|own| shape_of_part[own.1.part as usize] == shape) {
                        let pick = (change.part as usize - first, change.row as usize);
                        picks[stored.stretches.partition_point(|start| *start <= place)].push((place, pick));
                    }
                    piles.add(&picks, |picks| placed_rows(parts, picks))?;
                }
                found.clear();
            }
        }
        counts.inserted = numbered.new_count(&is_stored);
        numbered.write_new(&is_stored, new_rows).map(|()| counts)
    }

    /// Writes the updated rows of one stretch, and adds the rows that leave each file to those that are `gone`.
    fn apply_stretch<F: DataFile>(
        &self,
        stretch: usize,
        changes: &[Piles],
        candidates: &Candidates<F>,
        gone: &mut [RoaringTreemap],
        new_rows: &mut NewRows<F>,
    ) -> Result<()> {
        let (mut parts, mut found) = (self.parts_of(changes, stretch)?.1, Vec::new());
        for (part, own) in (0..).zip(&mut parts) {
            let mut rows = own.rows().clone();
            found.extend((0..).zip(places_of(&rows)).map(|(row, place)| (*place, PartRow { part, row })));
            rows.remove_column(rows.num_columns() - 1);
            *own = own.with_rows(rows);
        }
        found.par_sort_unstable_by_key(|(place, _)| *place);
        let (mut rest, mut numbers, mut files) = (found.as_mut_slice(), Vec::new(), Vec::new());
        while let Some(&(first, _)) = rest.first() {
            let nth = candidates.starts.partition_point(|start| *start <= first) - 1;
            let (open, start) = (&candidates.files[nth].0, candidates.starts[nth]);
            let count = rest.partition_point(|(place, _)| *place < start + open.row_count());
            let changes;
            (changes, rest) = rest.split_at_mut(count);
            changes.iter_mut().for_each(|(place, _)| *place -= start);
            files.push(FileUpdates { open, changes });
            numbers.push(nth);
        }
        let merge = Merge { plan: &self.plan, parts: &parts, files };
        for (nth, file) in numbers.into_iter().zip(&merge.files) {
            gone[nth] |= merge.leaving_rows(file);
        }
        merge.write_updated(None, new_rows)
    }

    /// The parts that each shape's `piles` have in one of them, after the shape of each.
    fn parts_of(&self, piles: &[Piles], pile: usize) -> Result<(Vec<usize>, Vec<Part>)> {
        let parts = piles.iter().enumerate().flat_map(|(shape, piles)| {
            piles.batches(pile).map(move |rows| Ok((shape, self.shapes[shape].like.with_rows(rows?))))
        });
        parts.collect()
    }
}

/// Core has divided the parts by the same hash's remainder, so this takes other bits.
fn bucket_of(hash: u64, count: usize) -> usize {
    (hash >> 26) as u32 as usize % count
}

/// The `picks` of some parts of one shape, each with its place. A delete needs no more than that.
fn placed_rows(parts: &[Part], picks: &[(u64, (usize, usize))]) -> Result<RecordBatch> {
    let (places, picks): (Vec<u64>, Vec<_>) = picks.iter().copied().unzip();
    let rows = match parts[0].action() {
        Action::Delete => RecordBatch::new_empty(Schema::empty().into()),
        _ => interleave_record_batch(&parts.iter().map(Part::rows).collect::<Vec<_>>(), &picks)?,
    };
    with_places(rows, places)
}

fn with_places(rows: RecordBatch, places: Vec<u64>) -> Result<RecordBatch> {
    let (schema, mut columns, _) = rows.into_parts();
    let fields = schema.fields().iter().cloned().chain([Field::new("", DataType::UInt64, false).into()]);
    columns.push(Arc::new(UInt64Array::from(places)));
    Ok(RecordBatch::try_new(Schema::new(fields.collect::<Vec<_>>()).into(), columns)?)
}

fn places_of(rows: &RecordBatch) -> &[u64] {
    rows.column(rows.num_columns() - 1).as_primitive::<UInt64Type>().values()
}
