//! Takes rows out of data files: by hiding them, or by writing each file again without them.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use merge_core::Result;
use rayon::prelude::*;
use roaring::RoaringTreemap;

use super::new_files::NewFiles;
use super::output::Output;
use super::parquet_file::ParquetFile;
use super::reuse;
use crate::read::{OpenFile, rewriting, rows_except};
use crate::storage::UncommittedFiles;
use crate::table::DataFile;

/// Creating and syncing a file below this size takes longer than encoding its rows.
const SMALL_BYTES: u64 = 256 << 10;
/// From so many on, the small files that a write rewrites in a partition are joined.
const MANY_FILES: usize = 8;

/// A file, and all of its rows that are to be gone, those hidden before included.
#[derive(Clone)]
pub struct FileDeletes<F> {
    /// The file.
    pub open: OpenFile<F>,
    /// The rows' positions.
    pub gone: RoaringTreemap,
}

/// A format's way to delete rows without touching their file.
pub trait RowHider<F>: Send + Sync {
    /// Writes what hides the rows. Returns the entry that each of the `files` then has.
    fn hide(&self, uncommitted: &UncommittedFiles, files: &[&FileDeletes<F>]) -> Result<Vec<F>>;
}

/// Files that were replaced together, and their replacements. Most stand alone.
type Replaced<F> = (Vec<FileDeletes<F>>, Vec<F>);

/// Makes the files that take the place of those that lose rows, and remembers them for the attempt after a lost race.
pub(crate) struct Replacer<F: DataFile> {
    output: Arc<Output<F>>,
    hider: Option<Box<dyn RowHider<F>>>,
    made: Vec<Replaced<F>>,
}

impl<F: DataFile> Replacer<F> {
    pub(crate) fn new(output: &Arc<Output<F>>, hider: Option<Box<dyn RowHider<F>>>) -> Self {
        Self { output: Arc::clone(output), hider, made: Vec::new() }
    }

    /// A file that loses every row has no replacement.
    pub(crate) fn replace(&mut self, deletes: &[FileDeletes<F>]) -> Result<Vec<F>> {
        let mut due: BTreeMap<(i64, &str), &FileDeletes<F>> = BTreeMap::new();
        due.extend(
            deletes.iter().filter(|file| file.gone.len() < file.open.row_count()).map(|file| (file.place(), file)),
        );
        self.made.retain(|(old, _)| {
            let is_due = |old: &FileDeletes<F>| {
                due.get(&old.place()).is_some_and(|now| now.open.file == old.open.file && now.gone == old.gone)
            };
            old.iter().all(is_due)
        });
        let made: HashSet<_> = self.made.iter().flat_map(|(old, _)| old).map(FileDeletes::place).collect();
        due.retain(|place, _| !made.contains(place));
        // Past a half, every reader would decode more hidden rows than a rewrite has to copy once.
        let (to_hide, to_rewrite): (Vec<&FileDeletes<F>>, Vec<&FileDeletes<F>>) =
            due.into_values().partition(|file| self.hider.is_some() && file.gone.len() * 2 <= file.open.row_count());
        tracing::debug!(hidden = to_hide.len(), rewritten = to_rewrite.len(), "replacing files");
        let (output, groups) = (&self.output, in_groups(to_rewrite));
        let hider = self.hider.as_ref().filter(|_| !to_hide.is_empty());
        let rewritten = groups.par_iter().with_max_len(1).map(|group| rewrite(output, group));
        let (hidden, rewritten) = rayon::join(
            || hider.map_or(Ok(Vec::new()), |hider| hider.hide(&output.uncommitted, &to_hide)),
            || rewriting(output.uncommitted.storage(), || rewritten.collect::<Result<Vec<_>>>()),
        );
        self.made.extend(to_hide.into_iter().zip(hidden?).map(|(old, new)| (vec![old.clone()], vec![new])));
        self.made.extend(groups.into_iter().zip(rewritten?));
        Ok(self.made.iter().flat_map(|(_, new)| new.clone()).collect())
    }
}

impl<F: DataFile> FileDeletes<F> {
    /// In the order in which the files were written.
    fn place(&self) -> (i64, &str) {
        (self.open.file.age(), self.open.file.path())
    }
}

fn in_groups<F: DataFile>(files: Vec<&FileDeletes<F>>) -> Vec<Vec<FileDeletes<F>>> {
    let mut alike: BTreeMap<_, Vec<FileDeletes<F>>> = BTreeMap::new();
    for file in files {
        let own = &file.open.file;
        let is_small = own.size() < SMALL_BYTES && own.may_be_joined();
        alike.entry(is_small.then(|| own.partition())).or_default().push(file.clone());
    }
    let groups =
        alike.into_iter().flat_map(|(partition, files)| match partition.is_some() && files.len() >= MANY_FILES {
            true => vec![files],
            false => files.into_iter().map(|file| vec![file]).collect(),
        });
    groups.collect()
}

/// Writes the rows that stay in some files of one partition.
pub(crate) fn rewrite<F: DataFile>(output: &Arc<Output<F>>, files: &[FileDeletes<F>]) -> Result<Vec<F>> {
    if let [only] = files {
        return Ok(vec![rewrite_alone(output, only)?]);
    }
    let mut new_files = NewFiles::new(output);
    let is_small = |file: &FileDeletes<F>| file.open.file.size() < SMALL_BYTES;
    for together in files.chunk_by(|left, right| is_small(left) && is_small(right)).flat_map(|run| run.chunks(64)) {
        // The values keep their spelling: Spark reads a time without a zone in its session's.
        let mut add = |rows| new_files.add_to(together[0].open.file.partition().clone(), rows);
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

fn rewrite_alone<F: DataFile>(output: &Arc<Output<F>>, FileDeletes { open, gone }: &FileDeletes<F>) -> Result<F> {
    let mut file = ParquetFile::create(output, open.file.partition().clone(), None)?;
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
fn slices<F: DataFile>(
    output: &Output<F>,
    open: &OpenFile<F>,
    gone: &RoaringTreemap,
    row_group: usize,
) -> Vec<(usize, Range<u64>)> {
    let (all, bytes) = (open.rows_of(row_group), open.footer().row_group(row_group).compressed_size().cast_unsigned());
    let stays_whole = gone.range_cardinality(all.clone()) == 0 || output.uncommitted.storage().is_remote();
    let count = if stays_whole { 1 } else { bytes.div_ceil(output.rewrite_bytes).max(1) };
    let step = (all.end - all.start).div_ceil(count).max(1);
    all.clone().step_by(step as usize).map(|start| (row_group, start..all.end.min(start + step))).collect()
}
