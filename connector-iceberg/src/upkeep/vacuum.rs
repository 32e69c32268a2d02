//! Expires snapshots and deletes the files that nothing needs: after the retention time, or at once for an erasure.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use chrono::Utc;
use merge_core::{Error, Result};
use merge_lake::storage::{Listed, UncommittedFiles};
use merge_lake::table::{Races, Snapshot};
use merge_lake::vacuum::{Vacuum, Vacuumed};
use uuid::Uuid;

use super::compact::replace;
use super::expiry::{Retention, expire, own_retention};
use super::leftovers::{Files, Leftovers, old_metadata};
use crate::catalog::Change;
use crate::format::{MAIN, Metadata, Update, file_name_of, is_own, properties};
use crate::table::{Commit, TableHandle, VACUUM_MARK, Version, check_retyped_values};

/// What a sweep has deleted, or would delete, and what it has had to leave.
struct Swept {
    files: Files,
    snapshots: usize,
    out_of_reach: Vec<String>,
}

pub(crate) fn vacuum(table: &TableHandle, how: &Vacuum) -> Result<Vacuumed> {
    let latest = table.existing()?;
    check_retyped_values(&latest)?;
    let own = own_retention(latest.metadata());
    how.check(own, "snapshots")?;
    let Swept { files, snapshots, .. } =
        sweep(table, Retention { given: how.retention, is_purge: false }, how.dry_run)?;
    let mut vacuumed = Vacuumed::new(files, how.retention.unwrap_or(own));
    vacuumed.expired_snapshots = Some(snapshots as u64);
    Ok(vacuumed)
}

/// Takes what is left of deleted rows out of the table's files. Returns the places beyond its reach.
pub(crate) fn purge(table: &TableHandle, is_dry_run: bool) -> Result<Vec<String>> {
    let mut races = Races::default();
    loop {
        let latest = table.existing()?;
        let hiding = latest.files()?.iter().filter(|file| !file.deletes.is_empty());
        let hiding: Vec<_> = hiding.map(|file| vec![file.clone()]).collect();
        if hiding.is_empty() || is_dry_run {
            break;
        }
        replace(table, latest, hiding, false)?;
        races.lost()?;
    }
    // The entries of removed files have bounds, and stay in the manifests of the snapshot that removed them. So the
    // first commit drops the deletes that apply to nothing, and the sweep's own drops their entries.
    while !is_dry_run && !mark(table, &*table.existing()?, true)? {
        races.lost()?;
    }
    Ok(sweep(table, Retention { given: None, is_purge: true }, is_dry_run)?.out_of_reach)
}

pub(crate) fn upkeep_due(table: &TableHandle) -> Result<Vec<String>> {
    let Some(latest) = table.latest()? else { return Ok(Vec::new()) };
    let mut due = merge_lake::compact::due(latest.as_ref())?;
    let expired = expire(latest.metadata(), Retention { given: None, is_purge: false }, Utc::now().timestamp_millis());
    if !expired.is_empty() && check_may_delete(latest.metadata()).is_ok() {
        due.push(format!("`mergesink compact --vacuum` would expire {} snapshots", expired.len()));
    }
    Ok(due)
}

fn check_may_delete(metadata: &Metadata) -> Result<()> {
    if !metadata.is(properties::COLLECTS_GARBAGE, "false") {
        return Ok(());
    }
    let cause = "the table has gc.enabled=false, since its files may be another table's too";
    Err(Error::unsupported(cause, "if they are its own, set that to true"))
}

/// Commits the mark upon which writes in progress start again. Returns false if another writer has been first.
fn mark(table: &TableHandle, base: &Version, rewrites_manifests: bool) -> Result<bool> {
    let updates = BTreeMap::from([(VACUUM_MARK.to_owned(), Uuid::new_v4().to_string())]);
    let updates = vec![Update::SetProperties { updates }];
    let commit = Commit { updates, is_upkeep: true, rewrites_manifests, ..Commit::default() };
    commit.write(table, base, &UncommittedFiles::new(base.storage()))
}

fn sweep(table: &TableHandle, retention: Retention, is_dry_run: bool) -> Result<Swept> {
    // The listing comes first, so that whatever is committed while it runs is known to be needed.
    let (began, listed) = (Utc::now(), table.existing()?.storage().list(|_| true, usize::MAX)?);
    let (mut races, mut is_marked) = (Races::default(), is_dry_run);
    loop {
        let base = table.existing()?;
        check_may_delete(base.metadata())?;
        let mut updates = expire(base.metadata(), retention, Utc::now().timestamp_millis());
        let snapshots = updates.iter().filter(|update| matches!(update, Update::RemoveSnapshots { .. })).count();
        if snapshots > 0 {
            updates.extend(base.memory()?.restoring());
        }
        let after = base.metadata().with(&updates);
        let Leftovers { expired: mut files, elsewhere, orphans, is_shared } =
            Leftovers::find(base.loaded(), &after, &listed)?;
        // A table may keep its snapshots for less time than a write takes.
        let age = retention.given.unwrap_or(own_retention(base.metadata()).max(Duration::from_hours(72)));
        let is_due = |file: &&Listed| {
            (began - file.modified).to_std().unwrap_or_default() >= age || retention.is_purge && is_own(&file.name)
        };
        let (due, young): (Vec<&Listed>, Vec<_>) = orphans.into_iter().partition(is_due);
        if !is_marked && (retention.is_purge || !due.is_empty()) {
            is_marked = mark(table, &base, retention.is_purge)?;
        } else {
            files.extend(due.iter().map(|file| (file.name.clone(), file.size)));
            if retention.is_purge {
                let has_commit = !updates.is_empty();
                files.extend(old_metadata(base.loaded(), has_commit, if is_shared { &[] } else { &listed }));
            }
            if is_dry_run || remove(table, &base, updates, &files)? {
                let young = young.iter().filter(|file| !file.name.ends_with(".json")).count();
                return Ok(Swept {
                    files,
                    snapshots,
                    out_of_reach: out_of_reach(&base, &after, [young, elsewhere], is_shared),
                });
            }
        }
        races.lost()?;
    }
}

/// Commits the `updates`, and then deletes the `files`. Returns false if another writer has been first.
fn remove(table: &TableHandle, base: &Arc<Version>, updates: Vec<Update>, files: &Files) -> Result<bool> {
    let (storage, is_due) = (base.storage(), !updates.is_empty());
    let change = Change { updates, uncommitted: &UncommittedFiles::new(base.storage()), named: HashSet::new() };
    if is_due && !table.catalog.commit(&table.identifier, base.loaded(), change)? {
        return Ok(false);
    }
    let names: Vec<String> = files.keys().cloned().collect();
    storage.remove(&names)?;
    storage.remove_folders_of(&names.into_iter().filter(|name| !name.starts_with('/')).collect::<Vec<_>>());
    Ok(true)
}

fn out_of_reach(base: &Version, after: &Metadata, [young, elsewhere]: [usize; 2], is_shared: bool) -> Vec<String> {
    let others: Vec<&str> = after.refs.keys().map(String::as_str).filter(|name| *name != MAIN).collect();
    let root = file_name_of(&format!("{}/", after.location.trim_end_matches('/')));
    let mut folders = [after.data_folder(), after.metadata_folder()].into_iter();
    let outside = folders.find(|folder| !file_name_of(folder).starts_with(&root));
    let places = [
        outside
            .map(|folder| format!("the files in {folder} that no snapshot names, since other tables may use that too")),
        (!others.is_empty()).then(|| format!("its tags and branches, which keep their rows: {}", others.join(", "))),
        (young > 0).then(|| {
            format!("{young} young files in its folder that no snapshot names, which another engine may be writing")
        }),
        (elsewhere > 0).then(|| format!("{elsewhere} files that it had taken in from outside its folder")),
        is_shared.then(|| {
            "its record's old files, and those that no snapshot names, since another table shares its folder".to_owned()
        }),
        base.storage().is_remote().then(|| "the store's own versions of deleted objects, if it keeps any".to_owned()),
    ];
    places.into_iter().flatten().collect()
}
