//! Joins small files and folds deletion vectors in, by commits that change no data. Everything here blocks.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::SystemTime;

use merge_core::{Error, ErrorKind, Result};
use merge_lake::compact::{Compaction, crowds, groups, join};
use merge_lake::storage::UncommittedFiles;
use merge_lake::table::{Races, conflict};
use serde_json::json;
use tracing::debug_span;

use crate::data::data_output;
use crate::format::{AUTO_COMPACT, DataFile, PartitionValues, protocol};
use crate::log::{Commit, Definition, Log, Version, vacuums};

pub(crate) fn compact(log: &Log, version: Arc<Version>, is_dry_run: bool) -> Result<Compaction> {
    protocol::check_known(&version.protocol, &version.metadata)?;
    let groups = groups(version.files()?);
    if is_dry_run {
        return Compaction::of(version.as_ref(), groups.iter().flatten(), groups.len(), 0);
    }
    replace(log, version, groups)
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

pub(super) fn replace(log: &Log, mut base: Arc<Version>, groups: Vec<Vec<DataFile>>) -> Result<Compaction> {
    let (definition, uncommitted) =
        (Definition::unchanged(&base), Arc::new(UncommittedFiles::new(Arc::clone(&log.storage))));
    let output = Arc::new(data_output(Arc::clone(&uncommitted), &base.layout.table, &definition, Some(&base))?);
    let (began, mut joined) = (SystemTime::now(), join(base.as_ref(), &output, &groups)?);
    let mut races = Races::default();
    loop {
        let commit = Commit {
            operation: ("OPTIMIZE", json!({"predicate": "[]", "zOrderBy": "[]"})),
            added: joined.iter().flat_map(|(_, new)| new.clone()).collect(),
            removed: joined.iter().flat_map(|(old, _)| old.to_vec()).collect(),
            ..Commit::default()
        };
        if commit.write(Some(&base), &definition, &uncommitted)? {
            let contested = groups.iter().flatten().count() - commit.removed.len();
            return Compaction::of(base.as_ref(), &commit.removed, commit.added.len(), contested);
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
