//! Takes what is left of deleted rows out of a table's folder: out of its data files, its change data and its log.
//! Each step may be repeated, and the table stays readable between any two. Everything here blocks.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;
use std::time::Duration;

use merge_core::Result;
use merge_lake::files::is_ours;
use merge_lake::storage::{Listed, UncommittedFiles, file_name};
use merge_lake::table::Races;

use super::compact::replace;
use super::vacuum::unneeded_files;
use crate::format::{DataFile, actions, protocol};
use crate::log::{Commit, Definition, Log, Version, damage, manifests, retention, scrub, vacuums};
use crate::storage::{LOG_FOLDER, RECORD};

/// Returns the places beyond its reach, or `None` if there is no table.
pub(crate) fn purge(log: &Log, is_dry_run: bool) -> Result<Option<Vec<String>>> {
    let mut races = Races::default();
    loop {
        // The listing comes first, so that whatever is committed while it runs is known to be needed.
        let listed = log.storage.list(|_| true, usize::MAX)?;
        let Some(version) = log.latest()? else { return Ok(None) };
        protocol::check_known(&version.protocol, &version.metadata)?;
        damage::check_commits(log.storage.as_ref(), &listed)?;
        scrub::check(&version)?;
        let hiding = version.files()?.iter().filter(|file| file.deletion_vector.is_some());
        let hiding: Vec<Vec<DataFile>> = hiding.map(|file| vec![file.clone()]).collect();
        if !hiding.is_empty() && !is_dry_run {
            replace(log, version, hiding)?;
            races.lost()?;
            continue;
        }
        let (unneeded, strays) = leftovers(log, &version, &listed)?;
        if is_dry_run || remove(log, &version, &unneeded)? {
            return Ok(Some(out_of_reach(&version, strays)?));
        }
        races.lost()?;
    }
}

/// The names of the files that the latest version does not need, and how many others may be another engine's work in
/// progress.
fn leftovers(log: &Log, version: &Version, listed: &[Listed]) -> Result<(Vec<String>, usize)> {
    let (now, own_time) = (chrono::Utc::now().timestamp_millis(), retention::of_table(&version.metadata)?);
    let name = |file: &Listed| file.name.clone();
    let old: HashSet<String> = unneeded_files(log, version, listed, (now, own_time))?.into_iter().map(name).collect();
    let logged = scrub::logged_names(version, listed)?;
    let is_known = |file: &&Listed| {
        old.contains(&file.name)
            || is_ours(&file.name)
            || RECORD.pointer_of(&file.name).is_some()
            || logged.contains(file_name(&file.name))
    };
    let (known, strays): (Vec<_>, Vec<_>) =
        unneeded_files(log, version, listed, (i64::MAX, Duration::ZERO))?.into_iter().partition(is_known);
    // Any engine's draft of a commit or a checkpoint has statistics. One that is listed here has lost to our commit.
    let is_draft = |file: &&Listed| file.name.starts_with(&format!("{LOG_FOLDER}/")) && file.name.ends_with(".tmp");
    let unneeded: BTreeSet<String> = known.into_iter().chain(listed.iter().filter(is_draft)).map(name).collect();
    Ok((unneeded.into_iter().collect(), strays.iter().filter(|file| file.name.ends_with(".parquet")).count()))
}

/// Removes the files, and all that the log says of their rows. Returns false if another writer has committed first.
fn remove(log: &Log, version: &Version, files: &[String]) -> Result<bool> {
    let operation = vacuums::operation(Duration::ZERO, retention::of_table(&version.metadata)?);
    let (start, no_files) =
        (Commit { operation, ..Commit::default() }, UncommittedFiles::new(Arc::clone(&log.storage)));
    if !start.write(Some(version), &Definition::unchanged(version), &no_files)? {
        return Ok(false);
    }
    manifests::renew(version, None)?;
    log.storage.remove(files)?;
    log.storage.remove_folders_of(files);
    scrub::scrub(&version.advanced_to(Some(version.number() + 1))?)?;
    log.forget();
    Ok(true)
}

fn out_of_reach(version: &Version, strays: usize) -> Result<Vec<String>> {
    let is_elsewhere =
        |file: &DataFile| actions::names(&file.path, None).any(|path| path.starts_with('/') || path.contains(":/"));
    let places = [
        (strays > 0).then(|| {
            format!("{strays} young files in its folder that no commit names, which another engine may be writing")
        }),
        version.files()?.iter().any(is_elsewhere).then(|| "the table that it was cloned from".to_owned()),
        version.storage.is_remote().then(|| "the store's own versions of deleted objects, if it keeps any".to_owned()),
    ];
    Ok(places.into_iter().flatten().collect())
}
