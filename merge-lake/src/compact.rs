//! Chooses the files to join or to rid of their hidden rows, and writes them again.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use merge_core::Result;
use rayon::prelude::*;
use serde::Serialize;

use crate::files::{FILE_BYTES, FileDeletes, Output, is_ours, rewrite};
use crate::read::{OpenFile, concurrently};
use crate::table::{DataFile, Snapshot};

const SMALL_BYTES: u64 = FILE_BYTES as u64 / 2;
/// How many files of like size a merge lets gather. Each row is then copied once for every such factor of growth.
const TIDY_FILES: usize = 8;
/// Files below this are all alike, since opening one costs more than reading it.
const TINY_BYTES: u64 = 16 << 10;
/// A merge leaves larger files to `compact`, and so never waits long.
const TIDY_BYTES: u64 = 8 << 20;
/// A compaction is due once it would save so many files, or take out this share of the rows.
const SPARE_FILES: u64 = 100;
const HIDDEN_PERCENT: u64 = 20;

/// What a compaction did, or would do.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Compaction {
    /// The files that are no longer in the table. They stay in storage until a vacuum.
    pub removed_files: u64,
    /// The files that took their place. A dry run estimates them.
    pub added_files: u64,
    /// The rows that were hidden in the removed files.
    pub hidden_rows: u64,
    /// The files that another writer changed meanwhile, or that were to be joined with such a one. They were left.
    pub contested_files: u64,
}

impl Compaction {
    /// What it comes to if some files of a snapshot are `removed`, and so many `added` and `contested`.
    #[doc(hidden)]
    pub fn of<'a, S: Snapshot>(
        snapshot: &S,
        removed: impl IntoIterator<Item = &'a S::File>,
        added: usize,
        contested: usize,
    ) -> Result<Self> {
        let hidden: Vec<u64> = removed.into_iter().map(|file| snapshot.hidden_count(file)).collect::<Result<_>>()?;
        let (removed_files, hidden_rows) = (hidden.len() as u64, hidden.iter().sum());
        Ok(Self { removed_files, added_files: added as u64, hidden_rows, contested_files: contested as u64 })
    }
}

/// What a compaction would gain, in words, if that is worth it.
pub fn due(snapshot: &impl Snapshot) -> Result<Vec<String>> {
    let (files, mut due) = (snapshot.files()?, Vec::new());
    let (rows, groups) = (files.iter().filter_map(DataFile::row_count).sum::<u64>(), groups(files));
    let Compaction { removed_files, added_files, hidden_rows, .. } =
        Compaction::of(snapshot, groups.iter().flatten(), groups.len(), 0)?;
    if removed_files.saturating_sub(added_files) >= SPARE_FILES {
        due.push(format!("`mergesink compact` would join {removed_files} files into {added_files}"));
    }
    if hidden_rows > 0 && hidden_rows * 100 >= rows * HIDDEN_PERCENT {
        due.push(format!("`mergesink compact` would take out {hidden_rows} hidden rows"));
    }
    Ok(due)
}

/// The groups of a whole compaction. Each has files of one partition, which are to be written again as one.
pub fn groups<F: DataFile>(files: &[F]) -> Vec<Vec<F>> {
    let (mut groups, mut open) = (Vec::<Vec<F>>::new(), HashMap::<&F::Partition, (usize, u64)>::new());
    for file in files {
        if file.size() >= SMALL_BYTES || !file.may_be_joined() {
            groups.push(vec![file.clone()]);
            continue;
        }
        let (group, bytes) = open.entry(file.partition()).or_insert((0, u64::MAX));
        if bytes.saturating_add(file.size()) > FILE_BYTES as u64 {
            (*group, *bytes) = (groups.len(), 0);
            groups.push(Vec::new());
        }
        *bytes += file.size();
        groups[*group].push(file.clone());
    }
    groups.retain(|group| group.len() > 1 || group.iter().any(F::hides_rows));
    groups
}

/// The groups to join after a merge: for each of the `partitions`, some of its smallest files that have too many of
/// their size beside them. Other writers' files are left alone.
pub fn crowds<'a, F: DataFile>(
    files: impl Iterator<Item = &'a F>,
    partitions: &BTreeSet<&F::Partition>,
) -> Vec<Vec<F>> {
    let mut alike: BTreeMap<(&F::Partition, u32), Vec<&F>> = BTreeMap::new();
    for file in files.filter(|file| file.size() < TIDY_BYTES && is_ours(file.path())) {
        let size_class = (file.size() * TIDY_FILES as u64 / TINY_BYTES).max(1).ilog(TIDY_FILES as u64);
        if partitions.contains(file.partition()) {
            alike.entry((file.partition(), size_class)).or_default().push(file);
        }
    }
    let mut crowds: Vec<_> = alike.into_iter().filter(|(_, files)| files.len() >= TIDY_FILES).collect();
    crowds.dedup_by_key(|((partition, _), _)| *partition);
    crowds.into_iter().map(|(_, files)| files.into_iter().take(2 * TIDY_FILES).cloned().collect()).collect()
}

/// A group, and the files that have its live rows.
pub type Joined<F> = (Vec<F>, Vec<F>);

/// Writes each of the `groups` again.
pub fn join<S: Snapshot>(
    snapshot: &S,
    output: &Arc<Output<S::File>>,
    groups: &[Vec<S::File>],
) -> Result<Vec<Joined<S::File>>> {
    let open =
        |file: &S::File| Ok(FileDeletes { open: OpenFile::new(snapshot, file)?, gone: snapshot.hidden_rows(file)? });
    let join_group = |group: &Vec<S::File>| {
        let mut files: Vec<_> =
            concurrently(snapshot.storage().as_ref(), || group.par_iter().map(open).collect::<Result<_>>())?;
        files.retain(|file| file.gone.len() < file.open.row_count());
        Ok((group.clone(), rewrite(output, &files)?))
    };
    let mut joined = Vec::new();
    // A group in progress holds its rows in memory.
    for together in groups.chunks(rayon::current_num_threads()) {
        joined.extend(together.par_iter().map(join_group).collect::<Result<Vec<_>>>()?);
    }
    Ok(joined)
}
