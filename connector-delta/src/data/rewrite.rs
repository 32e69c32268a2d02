//! Takes rows out of data files: by deletion vector, or by writing each file again without them.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use merge_core::Result;
use rayon::prelude::*;
use roaring::RoaringTreemap;

use super::new_files::NewFiles;
use super::output::Output;
use super::parquet_file::ParquetFile;
use super::reader::{OpenFile, rows_except};
use super::reuse;
use super::threads::rewriting;
use crate::format::{DataFile, Statistics, deletion_vector};

/// Creating and syncing a file below this size takes longer than encoding its rows.
const SMALL_BYTES: u64 = 256 << 10;
/// From so many on, the small files that a write rewrites in a partition are joined.
const MANY_FILES: usize = 8;

/// A file, and all of its rows that are to be gone, those hidden before included.
#[derive(Clone)]
pub(crate) struct FileDeletes {
    pub(crate) open: OpenFile,
    pub(crate) gone: RoaringTreemap,
}

/// Makes the files that take the place of those that lose rows, and remembers them for the attempt after a lost race.
pub(crate) struct Replacer {
    output: Arc<Output>,
    may_hide: bool,
    /// Files that were replaced together, and their replacements. Most stand alone.
    made: Vec<(Vec<FileDeletes>, Vec<DataFile>)>,
}

impl Replacer {
    pub(crate) fn new(output: &Arc<Output>, may_hide: bool) -> Self {
        Self { output: Arc::clone(output), may_hide, made: Vec::new() }
    }

    /// A file that loses every row has no replacement.
    pub(crate) fn replace(&mut self, deletes: &[FileDeletes]) -> Result<Vec<DataFile>> {
        let mut due: BTreeMap<(i64, &str), &FileDeletes> = BTreeMap::new();
        due.extend(
            deletes.iter().filter(|file| file.gone.len() < file.open.row_count()).map(|file| (file.place(), file)),
        );
        self.made.retain(|(old, _)| {
            let is_due = |old: &FileDeletes| {
                due.get(&old.place()).is_some_and(|now| now.open.file == old.open.file && now.gone == old.gone)
            };
            old.iter().all(is_due)
        });
        let made: HashSet<_> = self.made.iter().flat_map(|(old, _)| old).map(FileDeletes::place).collect();
        due.retain(|place, _| !made.contains(place));
        // Past a half, every reader would decode more hidden rows than a rewrite has to copy once.
        let (to_hide, to_rewrite): (Vec<&FileDeletes>, Vec<&FileDeletes>) =
            due.into_values().partition(|file| self.may_hide && file.gone.len() * 2 <= file.open.row_count());
        tracing::debug!(hidden = to_hide.len(), rewritten = to_rewrite.len(), "replacing files");
        let (output, groups) = (&self.output, in_groups(to_rewrite));
        let rewritten = groups.par_iter().with_max_len(1).map(|group| rewrite(output, group));
        let (hidden, rewritten) = rayon::join(
            || hide(output, &to_hide),
            || rewriting(output.uncommitted.storage(), || rewritten.collect::<Result<Vec<_>>>()),
        );
        self.made.extend(to_hide.into_iter().zip(hidden?).map(|(old, new)| (vec![old.clone()], vec![new])));
        self.made.extend(groups.into_iter().zip(rewritten?));
        Ok(self.made.iter().flat_map(|(_, new)| new.clone()).collect())
    }
}

impl FileDeletes {
    /// In the order in which the files were written.
    fn place(&self) -> (i64, &str) {
        (self.open.file.modification_time, &self.open.file.path)
    }
}

fn in_groups(files: Vec<&FileDeletes>) -> Vec<Vec<FileDeletes>> {
    let mut alike: BTreeMap<_, Vec<FileDeletes>> = BTreeMap::new();
    for file in files {
        let DataFile { size, constants, .. } = &file.open.file;
        let is_small = *size < SMALL_BYTES && constants.clustering_provider.is_none();
        alike.entry(is_small.then_some(&constants.partition_values)).or_default().push(file.clone());
    }
    let groups =
        alike.into_iter().flat_map(|(partition, files)| match partition.is_some() && files.len() >= MANY_FILES {
            true => vec![files],
            false => files.into_iter().map(|file| vec![file]).collect(),
        });
    groups.collect()
}

fn hide(output: &Output, files: &[&FileDeletes]) -> Result<Vec<DataFile>> {
    let vectors =
        deletion_vector::write(&output.uncommitted, &files.iter().map(|file| &file.gone).collect::<Vec<_>>())?;
    let hidden = files.iter().zip(vectors).map(|(FileDeletes { open, .. }, vector)| {
        // The count stays that of the physical rows, and a bound may now belong to a hidden one.
        let mut statistics = Statistics::of(&open.file);
        (statistics.num_records, statistics.tight_bounds) = (Some(open.row_count()), Some(false));
        DataFile { stats: statistics.to_json(), deletion_vector: Some(vector), ..open.file.clone() }
    });
    Ok(hidden.collect())
}

/// Writes the rows that stay in some files of one partition.
pub(crate) fn rewrite(output: &Arc<Output>, files: &[FileDeletes]) -> Result<Vec<DataFile>> {
    if let [only] = files {
        return Ok(vec![rewrite_alone(output, only)?]);
    }
    let mut new_files = NewFiles::new(output);
    let is_small = |file: &FileDeletes| file.open.file.size < SMALL_BYTES;
    for together in files.chunk_by(|left, right| is_small(left) && is_small(right)).flat_map(|run| run.chunks(64)) {
        // The values keep their spelling: Spark reads a time without a zone in its session's.
        let mut add = |rows| new_files.add_to(together[0].open.file.constants.partition_values.clone(), rows);
        if let [FileDeletes { open, gone }] = together {
            open.read_except(gone, &output.columns).try_for_each(|rows| add(rows?))?;
            continue;
        }
        let read =
            together.par_iter().flat_map_iter(|FileDeletes { open, gone }| open.read_except(gone, &output.columns));
        read.collect::<Result<Vec<_>>>()?.into_iter().try_for_each(add)?;
    }
    new_files.finish()
}

fn rewrite_alone(output: &Arc<Output>, FileDeletes { open, gone }: &FileDeletes) -> Result<DataFile> {
    let mut file = ParquetFile::create(output, open.file.constants.partition_values.clone(), None)?;
    for (row_group, rows) in (0..open.row_group_count()).flat_map(|own| slices(output, open, gone, own)) {
        let kept = rows_except(rows, gone);
        if kept.is_empty() {
            continue;
        }
        let open = &open.with_row_group(row_group)?;
        let reused = reuse::columns(open, row_group, &kept, output, file.leaves())?;
        file.add_row_group(reused, |position| {
            let batches = open.read(row_group, &kept, &Arc::new(output.columns.project(&[position])?))?;
            Ok(batches.map(|batch| Ok(batch?.column(0).clone())))
        })?;
    }
    file.finish()
}

/// The stretches of a row group that become row groups of their own, since each is held in memory until it is written.
/// One that keeps all its rows is copied, and one behind a network is fetched whole.
fn slices(output: &Output, open: &OpenFile, gone: &RoaringTreemap, row_group: usize) -> Vec<(usize, Range<u64>)> {
    let (all, bytes) = (open.rows_of(row_group), open.footer().row_group(row_group).compressed_size().cast_unsigned());
    let stays_whole = gone.range_cardinality(all.clone()) == 0 || output.uncommitted.storage().is_remote();
    let count = if stays_whole { 1 } else { bytes.div_ceil(output.rewrite_bytes).max(1) };
    let step = (all.end - all.start).div_ceil(count).max(1);
    all.clone().step_by(step as usize).map(|start| (row_group, start..all.end.min(start + step))).collect()
}
