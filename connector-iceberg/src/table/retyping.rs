//! The files from before a column got a new field, which a rollback brings back. Other engines find NULL in them.

use merge_core::{Error, Result};

use super::version::{ENGINE, Version};
use crate::format::evolve::retyped::{last_retyped, since_property};
use crate::format::{Manifest, Metadata, Snapshot};

/// Whether some files are from before a column got a new field: by the commit with this `metadata`, or by one that has
/// been rolled back.
pub(crate) fn lacks_retyped_fields(base: &Version, metadata: &Metadata) -> Result<bool> {
    let Some((_, since)) = last_retyped(metadata)? else { return Ok(false) };
    Ok(since > base.metadata().last_sequence_number || has_files_before(base, since)?)
}

fn has_files_before(version: &Version, since: i64) -> Result<bool> {
    let has_files = |own: &&Manifest| !own.has_deletes && own.tallies.is_none_or(|own| own.live_files() > 0);
    Ok(version.manifests()?.iter().filter(has_files).any(|own| own.min_sequence_number < since))
}

/// Refuses a table in which another engine has rewritten rows while it had such files, since only earlier snapshots
/// then have their values.
pub(crate) fn check_retyped_values(latest: &Version) -> Result<()> {
    let metadata = latest.metadata();
    let Some((column, since)) = last_retyped(metadata)? else { return Ok(()) };
    let says = |own: &Snapshot, name: &str, value: &str| own.summary.get(name).is_some_and(|own| own == value);
    let ancestors = metadata.ancestors(metadata.current_snapshot_id).into_iter();
    let foreign = ancestors.take_while(|own| own.sequence_number > since && !says(own, ENGINE.0, ENGINE.1));
    let rewrites =
        foreign.filter(|own| !says(own, "operation", "append") && own.summary.contains_key("added-data-files"));
    let Some(before) = rewrites.last().and_then(|first| metadata.snapshot(first.parent_snapshot_id?)) else {
        return Ok(());
    };
    if !has_files_before(&latest.at(Some(before), None)?, since)? {
        return Ok(());
    }
    let remedy = format!(
        "roll the table back to snapshot {} and let mergesink write first, or set {} to {} to do without those values",
        before.snapshot_id,
        since_property(column.id),
        metadata.last_sequence_number + 1
    );
    let cause = "after a rollback past its change of type, another engine has rewritten rows in which it read NULL";
    Err(Error::destination(cause, remedy).in_column(&column.name))
}
