//! Joins small files, folds deletes in and merges manifests, by snapshots that change no row.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::SystemTime;

use merge_core::{ErrorKind, Result};
use merge_lake::compact::{Compaction, crowds, groups, join};
use merge_lake::storage::UncommittedFiles;
use merge_lake::table::{Races, Snapshot};

use crate::format::{DataFile, properties};
use crate::table::{Commit, TableHandle, Version, check_retyped_values, data_output};

pub(crate) fn compact(table: &TableHandle, is_dry_run: bool) -> Result<Compaction> {
    let latest = table.existing()?;
    check_retyped_values(&latest)?;
    let groups = groups(latest.files()?);
    if is_dry_run {
        return Compaction::of(latest.as_ref(), groups.iter().flatten(), groups.len(), 0);
    }
    let kinds: HashSet<_> = latest.manifests()?.iter().map(|own| (own.has_deletes, own.spec_id)).collect();
    let live_files: i64 = latest.manifests()?.iter().filter_map(|own| own.tallies).map(|own| own.live_files()).sum();
    let has_spare_manifests = latest.manifests()?.len() > kinds.len() + live_files as usize / 8192;
    let has_deletes =
        latest.manifests()?.iter().any(|own| own.has_deletes && own.tallies.is_none_or(|own| own.live_files() > 0));
    let rewrites_manifests = !groups.is_empty() || has_spare_manifests || has_deletes;
    replace(table, latest, groups, rewrites_manifests)
}

/// Follows a merge's `commit` on `base`, in the partitions that got new rows.
pub(crate) fn tidy(table: &TableHandle, base: &Version, commit: &Commit) -> Result<()> {
    let partitions: BTreeSet<_> = commit.added.iter().map(|file| &file.entry.partition).collect();
    if partitions.is_empty() || base.metadata().with(&commit.updates).is(properties::AUTO_COMPACT, "false") {
        return Ok(());
    }
    // Most merges find out without loading the table again.
    let removed: HashSet<&str> = commit.removed.iter().map(|file| file.entry.path.as_str()).collect();
    let kept = base.files()?.iter().filter(|file| !removed.contains(file.entry.path.as_str()));
    if crowds(kept.chain(&commit.replacements).chain(&commit.added), &partitions).is_empty() {
        return Ok(());
    }
    let _span = tracing::debug_span!("tidy").entered();
    let Some(latest) = table.latest()? else { return Ok(()) };
    let groups = crowds(latest.files()?.iter(), &partitions);
    match replace(table, latest, groups, false) {
        Err(error) if error.kind() != ErrorKind::Conflict => Err(error),
        _ => Ok(()),
    }
}

/// Writes each of the `groups` again. One that another writer changes meanwhile is left.
pub(super) fn replace(
    table: &TableHandle,
    mut base: Arc<Version>,
    groups: Vec<Vec<DataFile>>,
    rewrites_manifests: bool,
) -> Result<Compaction> {
    let uncommitted = Arc::new(UncommittedFiles::new(base.storage()));
    let output = Arc::new(data_output(Arc::clone(&uncommitted), &base.layout.table, base.metadata())?);
    let (mut joined, mut races) = (join(base.as_ref(), &output, &groups)?, Races::default());
    loop {
        let commit = Commit {
            removed: joined.iter().flat_map(|(old, _)| old.clone()).collect(),
            replacements: joined.iter().flat_map(|(_, new)| new.clone()).collect(),
            is_upkeep: true,
            rewrites_manifests,
            ..Commit::default()
        };
        let contested = groups.iter().flatten().count() - commit.removed.len();
        let outcome = Compaction::of(base.as_ref(), &commit.removed, commit.replacements.len(), contested)?;
        if commit.write(table, &base, &uncommitted)? {
            return Ok(outcome);
        }
        races.lost()?;
        let latest = table.existing()?;
        base.check_suits(&latest, SystemTime::now())?;
        base = latest;
        let live: HashMap<&str, &DataFile> =
            base.files()?.iter().map(|file| (file.entry.path.as_str(), file)).collect();
        joined.retain(|(old, _)| old.iter().all(|file| live.get(file.entry.path.as_str()) == Some(&file)));
    }
}
