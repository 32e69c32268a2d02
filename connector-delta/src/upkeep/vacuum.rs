//! Removes the files that no version within the retention time needs, and the expired part of the log.
//! Everything here blocks.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, TimeDelta, Utc};
use merge_core::Result;
use merge_lake::files::is_ours;
use merge_lake::storage::{Listed, STAGE_PREFIX, UncommittedFiles, file_name};
use merge_lake::table::Races;
use merge_lake::vacuum::{Vacuum, Vacuumed};
use percent_encoding::percent_decode_str;
use serde::Deserialize;

use super::record_files::unneeded_record_files;
use crate::error::log_error;
use crate::format::{DeletionVector, Layout, actions, protocol};
use crate::log::{Commit, Definition, Expired, Log, Version, damage, manifests, retention, vacuums};
use crate::storage::{LOG_FOLDER, commit_number};

#[derive(Deserialize)]
struct Action {
    remove: Option<Remove>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Remove {
    path: String,
    deletion_timestamp: Option<i64>,
    deletion_vector: Option<DeletionVector>,
}

pub(crate) fn vacuum(log: &Log, how: &Vacuum) -> Result<Option<Vacuumed>> {
    if !log.storage.holds_table()? {
        return Ok(None);
    }
    // The listing comes first, so that whatever is committed while it runs is known to be needed.
    let (now, listed) = (Utc::now().timestamp_millis(), log.storage.list(|_| true, usize::MAX)?);
    let mut races = Races::default();
    loop {
        let Some(version) = log.latest()? else { return Ok(None) };
        protocol::check_known(&version.protocol, &version.metadata)?;
        damage::check_commits(log.storage.as_ref(), &listed)?;
        let own_retention = retention::of_table(&version.metadata)?;
        let retention = how.retention.unwrap_or(own_retention);
        how.check(own_retention, "removed files")?;
        let unneeded = unneeded_files(log, &version, &listed, (now, retention))?;
        let expired = Expired::of(&version, &listed)?;
        let of_log = listed.iter().filter(|file| expired.as_ref().is_some_and(|expired| expired.holds(file)));
        let all: Vec<&Listed> = unneeded.iter().copied().chain(of_log).collect();

        if !how.dry_run {
            let start = Commit { operation: vacuums::operation(retention, own_retention), ..Commit::default() };
            let no_files = UncommittedFiles::new(Arc::clone(&log.storage));
            if !all.is_empty() && !start.write(Some(&version), &Definition::unchanged(&version), &no_files)? {
                races.lost()?;
                continue;
            }
            // A writer may have been killed between its commit and its manifests.
            manifests::renew(&version, None)?;
            log.storage.remove(&unneeded.iter().map(|file| file.name.clone()).collect::<Vec<_>>())?;
            expire(log, &listed)?;
        }
        return Ok(Some(Vacuumed::new(all.iter().map(|file| (file.name.clone(), file.size)).collect(), retention)));
    }
}

/// Removes what is left of the log's expired part. The vacuum's own commit may have brought a checkpoint, which does so too.
fn expire(log: &Log, listed: &[Listed]) -> Result<()> {
    let Some(latest) = log.latest()? else { return Ok(()) };
    Expired::of(&latest, listed)?.map_or(Ok(()), |expired| expired.remove(&latest.back_to(latest.number())?))
}

/// The `listed` files, apart from the log's, that have been of no use for the `retention` time.
pub(super) fn unneeded_files<'a>(
    log: &Log,
    version: &Version,
    listed: &'a [Listed],
    (now, retention): (i64, Duration),
) -> Result<Vec<&'a Listed>> {
    let cutoff = now.saturating_sub(retention.as_millis().try_into().unwrap_or(i64::MAX));
    let is_old = |file: &Listed| file.modified.timestamp_millis() < cutoff;
    let mut actions: Vec<Action> = version.removes()?;
    if retention > retention::of_checkpoints(&version.snapshot) {
        // Checkpoints have forgotten what was removed before that.
        actions.extend(actions_of(log, listed.iter().filter(|file| !is_old(file)))?);
    }
    let removes = actions.iter().filter_map(|action| action.remove.as_ref());
    let recent = removes.filter(|remove| remove.deletion_timestamp.is_none_or(|time| time >= cutoff));
    let live = version.files()?.iter().map(|file| (&file.path, &file.deletion_vector));
    let paths = live.chain(recent.map(|remove| (&remove.path, &remove.deletion_vector)));
    let needed: HashSet<String> = paths.flat_map(|(path, vector)| actions::names(path, vector.as_ref())).collect();
    // Links, absolute paths and folders that ignore letter case give a file many paths, so its name alone keeps it.
    let needed_names: HashSet<&str> = needed.iter().map(|path| file_name(path)).collect();
    let inner_tables: HashSet<&str> =
        listed.iter().filter_map(|file| Some(&file.name[..=file.name.find(&format!("/{LOG_FOLDER}/"))?])).collect();

    let is_unneeded = |file: &&Listed| {
        is_old(file)
            && could_be_the_tables(&file.name, &version.layout)
            && !needed_names.contains(file_name(&file.name))
            && !inner_tables.iter().any(|folder| file.name.starts_with(folder))
    };
    let mut unneeded = without_older_files(log, version, listed.iter().filter(is_unneeded).collect(), listed)?;
    unneeded.extend(unneeded_record_files(version, listed, is_old)?);
    Ok(unneeded)
}

/// The actions of the commits among the `files`.
fn actions_of<'a>(log: &Log, files: impl Iterator<Item = &'a Listed>) -> Result<Vec<Action>> {
    let mut actions = Vec::new();
    for commit in files.filter(|file| commit_number(&file.name).is_some()) {
        let entry = log.storage.read_all(&commit.name)?.unwrap_or_default();
        let own: Result<Vec<Action>, _> = serde_json::Deserializer::from_slice(&entry).into_iter().collect();
        actions.extend(own.map_err(log_error)?);
    }
    Ok(actions)
}

/// A Parquet file that is older than the table, and that no commit has removed from it, is no write's leftover. It is
/// somebody's data, among which the table was created.
fn without_older_files<'a>(
    log: &Log,
    version: &Version,
    mut unneeded: Vec<&'a Listed>,
    listed: &[Listed],
) -> Result<Vec<&'a Listed>> {
    let first_commit = listed.iter().find(|file| commit_number(&file.name) == Some(0)).map(|file| file.modified);
    let as_logged = || DateTime::from_timestamp_millis(version.metadata.other.get("createdTime")?.as_i64()?);
    let Some(created) = first_commit.or_else(as_logged) else { return Ok(unneeded) };
    let created = created - TimeDelta::seconds(1);
    let is_older = |file: &Listed| {
        let is_written_by_delta = is_ours(&file.name) || file.name.starts_with("_change_data/");
        file.modified < created && file.name.ends_with(".parquet") && !is_written_by_delta
    };
    if unneeded.iter().any(|file| is_older(file)) {
        let actions = actions_of(log, listed.iter())?.into_iter().chain(version.removes()?);
        let removes = actions.filter_map(|action| action.remove);
        let paths = removes.flat_map(|remove| actions::names(&remove.path, None));
        let removed: HashSet<String> = paths.map(|path| file_name(&path).to_owned()).collect();
        unneeded.retain(|file| !is_older(file) || removed.contains(file_name(&file.name)));
    }
    Ok(unneeded)
}

/// Data files, change files, deletion vectors, and our drafts and stages. Whatever else people keep in the folder stays.
fn could_be_the_tables(path: &str, layout: &Layout) -> bool {
    let name = file_name(path);
    if path.strip_suffix(name) == Some(&format!("{LOG_FOLDER}/")) {
        return name
            .strip_prefix('.')
            .and_then(|name| name.strip_suffix(".tmp"))
            .is_some_and(|id| uuid::Uuid::try_parse(id).is_ok());
    }
    let is_partition = |part: &str| {
        let name = part.split_once('=').map(|(name, _)| percent_decode_str(name).decode_utf8_lossy());
        name.is_some_and(|name| {
            layout
                .table
                .partition_by()
                .iter()
                .any(|column| *column == name || layout.stored_name(column) == Some(&name))
        })
    };
    let is_own = |part: &str| is_partition(part) || part == "_change_data" || part.starts_with(STAGE_PREFIX);
    let is_hidden = |part: &str| part.starts_with(['.', '_']) && !is_own(part);
    (name.ends_with(".parquet") || name.starts_with("deletion_vector_") && name.ends_with(".bin"))
        && !path.split('/').any(is_hidden)
}
