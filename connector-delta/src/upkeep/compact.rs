//! Joins small files and folds deletion vectors in, by commits that change no data. Everything here blocks.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::SystemTime;

use merge_core::{Error, ErrorKind, Result};
use rayon::prelude::*;
use serde::Serialize;
use serde_json::json;
use tracing::debug_span;

use crate::data::{FILE_BYTES, FileDeletes, OpenFile, Output, concurrently, is_ours, rewrite};
use crate::error::conflict;
use crate::format::{AUTO_COMPACT, DataFile, PartitionValues, protocol};
use crate::log::{Commit, Definition, Log, Races, Version, vacuums};
use crate::storage::UncommittedFiles;

const SMALL_BYTES: u64 = FILE_BYTES as u64 / 2;
/// How many files of like size a merge lets gather. Each row is then copied once for every such factor of growth.
const TIDY_FILES: usize = 8;
/// Files below this are all alike, since opening one costs more than reading it.
const TINY_BYTES: u64 = 16 << 10;
/// A merge leaves larger files to `compact`, and so never waits long.
const TIDY_BYTES: u64 = 8 << 20;

/// What a compaction did, or would do.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Compaction {
    /// The files that are no longer in the table. They stay in storage until a vacuum.
    pub removed_files: u64,
    /// The files that took their place. A dry run estimates them.
    pub added_files: u64,
    /// The rows that deletion vectors hid in the removed files.
    pub hidden_rows: u64,
    /// The files that another writer changed meanwhile, or that were to be joined with such a one. They were left.
    pub contested_files: u64,
}

/// Files of one partition, to be written again as one.
type Group = Vec<DataFile>;

pub(crate) fn compact(log: &Log, version: Arc<Version>, is_dry_run: bool) -> Result<Compaction> {
    protocol::check_known(&version.protocol, &version.metadata)?;
    let (mut groups, mut open) = (Vec::<Group>::new(), HashMap::<&PartitionValues, (usize, u64)>::new());
    for file in version.files()? {
        // Joining clustered files would undo their clustering.
        if file.size >= SMALL_BYTES || file.constants.clustering_provider.is_some() {
            groups.push(vec![file.clone()]);
            continue;
        }
        let (group, bytes) = open.entry(&file.constants.partition_values).or_insert((0, u64::MAX));
        if bytes.saturating_add(file.size) > FILE_BYTES as u64 {
            (*group, *bytes) = (groups.len(), 0);
            groups.push(Vec::new());
        }
        *bytes += file.size;
        groups[*group].push(file.clone());
    }
    groups.retain(|group| group.len() > 1 || group.iter().any(|file| file.deletion_vector.is_some()));
    if is_dry_run {
        return Ok(outcome(groups.iter().flatten(), groups.len()));
    }
    replace(log, Arc::clone(&version), groups)
}

/// Follows a merge's `commit` on `base`, in the `partitions` that got new rows. Other writers' files are left alone.
pub(crate) fn tidy(
    log: &Log,
    definition: &Definition,
    base: &Version,
    commit: &Commit,
    partitions: &BTreeSet<&PartitionValues>,
) -> Result<()> {
    if partitions.is_empty()
        || definition.metadata.property(AUTO_COMPACT).is_some_and(|value| value.eq_ignore_ascii_case("false"))
    {
        return Ok(());
    }
    // Most merges find out without reading the log again.
    let removed: HashSet<&str> = commit.removed.iter().map(|file| file.path.as_str()).collect();
    let kept = base.files()?.iter().filter(|file| !removed.contains(file.path.as_str()));
    if crowds(kept.chain(&commit.added), partitions).is_empty() {
        return Ok(());
    }
    let _span = debug_span!("tidy").entered();
    let Some(latest) = log.latest()? else { return Ok(()) };
    protocol::check_known(&latest.protocol, &latest.metadata)?;
    let groups = crowds(latest.files()?.iter(), partitions);
    match replace(log, latest, groups) {
        Err(error) if error.kind() != ErrorKind::Conflict => Err(error),
        _ => Ok(()),
    }
}

/// For each partition, some of its smallest files that have too many of their size beside them.
fn crowds<'a>(files: impl Iterator<Item = &'a DataFile>, partitions: &BTreeSet<&PartitionValues>) -> Vec<Group> {
    let mut alike: BTreeMap<(&PartitionValues, u32), Vec<&DataFile>> = BTreeMap::new();
    for file in files.filter(|file| file.size < TIDY_BYTES && is_ours(&file.path)) {
        let (partition, size_class) = (
            &file.constants.partition_values,
            (file.size * TIDY_FILES as u64 / TINY_BYTES).max(1).ilog(TIDY_FILES as u64),
        );
        if partitions.contains(partition) {
            alike.entry((partition, size_class)).or_default().push(file);
        }
    }
    let mut crowds: Vec<_> = alike.into_iter().filter(|(_, files)| files.len() >= TIDY_FILES).collect();
    crowds.dedup_by_key(|((partition, _), _)| *partition);
    crowds.into_iter().map(|(_, files)| files.into_iter().take(2 * TIDY_FILES).cloned().collect()).collect()
}

pub(super) fn replace(log: &Log, mut base: Arc<Version>, groups: Vec<Group>) -> Result<Compaction> {
    let (definition, uncommitted) =
        (Definition::unchanged(&base), Arc::new(UncommittedFiles::new(Arc::clone(&log.storage))));
    let output = Arc::new(Output::new(Arc::clone(&uncommitted), &base.layout.table, &definition, Some(&base))?);
    let (began, mut joined) = (SystemTime::now(), Vec::new());
    // A group in progress holds its rows in memory.
    for together in groups.chunks(rayon::current_num_threads()) {
        joined.extend(
            together.par_iter().map(|group| Ok((group, join(&base, &output, group)?))).collect::<Result<Vec<_>>>()?,
        );
    }
    let mut races = Races::new();
    loop {
        let commit = Commit {
            operation: ("OPTIMIZE", json!({"predicate": "[]", "zOrderBy": "[]"})),
            added: joined.iter().flat_map(|(_, new)| new.clone()).collect(),
            removed: joined.iter().flat_map(|(old, _)| old.to_vec()).collect(),
            ..Commit::default()
        };
        if commit.write(Some(&base), &definition, &uncommitted)? {
            let contested_files = (groups.iter().flatten().count() - commit.removed.len()) as u64;
            return Ok(Compaction { contested_files, ..outcome(commit.removed.iter(), commit.added.len()) });
        }
        races.lost()?;
        let latest = log.latest()?.ok_or_else(|| Error::new(ErrorKind::NotFound, "the table is gone"))?;
        vacuums::check_none_between(&base, &latest, began)?;
        base = latest;
        // A new high-water mark or a new column would do no harm, but is not worth telling from a new type.
        if base.metadata != definition.metadata || base.protocol != definition.protocol {
            return Err(conflict("altered the table"));
        }
        let live: HashMap<&str, &DataFile> = base.files()?.iter().map(|file| (file.path.as_str(), file)).collect();
        let is_unchanged = |file: &DataFile| {
            live.get(file.path.as_str())
                .is_some_and(|now| now.deletion_vector == file.deletion_vector && now.constants == file.constants)
        };
        joined.retain(|(old, _)| old.iter().all(is_unchanged));
    }
}

fn join(version: &Version, output: &Arc<Output>, group: &[DataFile]) -> Result<Vec<DataFile>> {
    let open =
        |file: &DataFile| Ok(FileDeletes { open: OpenFile::new(version, file)?, gone: version.hidden_rows(file)? });
    let mut files: Vec<FileDeletes> = concurrently(version, || group.par_iter().map(open).collect::<Result<_>>())?;
    files.retain(|file| file.gone.len() < file.open.row_count());
    rewrite(output, &files)
}

fn outcome<'a>(removed: impl Iterator<Item = &'a DataFile>, added: usize) -> Compaction {
    let (removed_files, hidden_rows) =
        removed.fold((0, 0), |(files, rows), file| (files + 1, rows + file.hidden_count()));
    Compaction { removed_files, added_files: added as u64, hidden_rows, contested_files: 0 }
}
