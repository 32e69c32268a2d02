//! Finds the record that belongs to a snapshot, wherever other engines have moved the main branch.
//!
//! A property points to the record of our last commit, and a rollback leaves that as it is. So each snapshot of ours
//! has the pointer too, and each head of the record has the one before it.

use std::borrow::Cow;

use merge_core::kit::decode;
use merge_core::{Error, RecordQuery, Result};
use merge_lake::record::{Head, Pointer};
use merge_lake::storage::Storage;

use crate::catalog::{Loaded, parse_metadata};
use crate::format::{Metadata, RECORD, Snapshot, file_name_of};

/// The property with the record's pointer, and the entry of a snapshot's summary.
pub(super) const POINTER: &str = "mergesink.record";
/// The key of a head's entry for the pointer before its own. Core's keys are letters and digits.
pub(super) const EARLIER_KEY: &str = "~";
/// The most metadata files that are read in search of expired ancestors.
const MOST_STEPS_BACK: usize = 100;

pub(super) fn pointer_in(snapshot: &Snapshot) -> Option<Pointer> {
    snapshot.summary.get(POINTER)?.parse().ok().map(Pointer)
}

/// The pointer before a `head`'s own, unless the head is missing.
pub(super) fn earlier_in(storage: &dyn Storage, head: &Head) -> Result<Option<Option<Pointer>>> {
    decode(&head.select(storage, &RecordQuery::Keys(vec![EARLIER_KEY.to_owned()]))?, EARLIER_KEY)
}

pub(super) fn lost_after_rollback(pointer: Pointer) -> Error {
    Error::destination(
        format!("the table was rolled back, and without {} its batch ids cannot be", RECORD.head_file(pointer)),
        format!("restore that file, or unset {POINTER} and correct the properties mergesink.batch.*"),
    )
}

fn earlier(storage: &dyn Storage, pointer: Pointer) -> Result<Option<Pointer>> {
    let earlier = earlier_in(storage, &Head::read(storage, RECORD, Some(pointer))?)?;
    earlier.filter(|own| own.is_none_or(|own| own.0 < pointer.0)).ok_or_else(|| lost_after_rollback(pointer))
}

/// The pointer of a `snapshot`, given the `last` one that was committed. `check_stands` has the last word on a commit
/// of which no metadata is left.
pub(super) fn pointer_at(
    table: &Loaded,
    snapshot: &Snapshot,
    mut last: Option<Pointer>,
    check_stands: impl FnOnce(Pointer) -> Result<()>,
) -> Result<Option<Pointer>> {
    let (storage, mut metadata) = (table.storage.as_ref(), Cow::Borrowed(&table.metadata));
    let (mut start, mut picked) = (snapshot.snapshot_id, Vec::new());
    for step in 0..MOST_STEPS_BACK {
        let ancestors = metadata.ancestors(Some(start));
        for own in ancestors.iter().skip(step.min(1)) {
            let is_own = |last: &Pointer| last.version().cast_signed() == own.sequence_number;
            if let Some(pointer) = pointer_in(own).or(last.filter(is_own)) {
                return after_picks(storage, Some(pointer), &picked);
            }
            picked.extend(picked_by(own, storage, &metadata)?);
            // The ancestors have passed over such a commit.
            while let Some(taken_back) = last.filter(|last| last.version().cast_signed() > own.sequence_number) {
                last = earlier(storage, taken_back)?;
            }
        }
        let Some(oldest) = ancestors.last().filter(|_| last.is_some()) else {
            return after_picks(storage, None, &picked);
        };
        match metadata_at(oldest, storage, &metadata)? {
            Some(then) => (start, metadata) = (oldest.snapshot_id, Cow::Owned(then)),
            None if replaced_table(oldest, &metadata) => return after_picks(storage, None, &picked),
            None => break,
        }
    }
    last.map_or(Ok(()), check_stands).map(|()| last)
}

/// The earliest file in the `metadata`'s log that has a snapshot, and so the ancestors that have expired since.
fn metadata_at(snapshot: &Snapshot, storage: &dyn Storage, metadata: &Metadata) -> Result<Option<Metadata>> {
    let mut log = metadata.metadata_log.iter();
    let entry = log.find(|entry| entry["timestamp-ms"].as_i64() >= Some(snapshot.timestamp_ms));
    let Some(file) = entry.and_then(|entry| entry["metadata-file"].as_str()) else { return Ok(None) };
    // It may be deleted, be of format 1, or be for the catalog alone to read.
    let then = match storage.read_all(&file_name_of(file)) {
        Err(error) if error.is_transient() => return Err(error),
        bytes => bytes.ok().flatten().and_then(|bytes| parse_metadata(&bytes, file).ok()),
    };
    Ok(then.filter(|then| then.snapshot(snapshot.snapshot_id).is_some()))
}

/// Whether a snapshot is that of a `REPLACE TABLE`, which keeps the properties. It has no parent, but neither has one
/// whose parent pyiceberg has expired. So the snapshot before it must still be there, or Java must have begun anew.
fn replaced_table(snapshot: &Snapshot, metadata: &Metadata) -> bool {
    let said = |name: &str| snapshot.summary.get(name);
    let began_anew = said("iceberg-version").is_some()
        && said("added-data-files") == said("total-data-files")
        && said("deleted-data-files").is_none();
    let is_previous = |own: &Snapshot| own.sequence_number + 1 == snapshot.sequence_number;
    snapshot.parent_snapshot_id.is_none() && (began_anew || metadata.snapshots.iter().any(is_previous))
}

/// The pointer of our commit, if a snapshot is a cherry-pick of that.
fn picked_by(snapshot: &Snapshot, storage: &dyn Storage, metadata: &Metadata) -> Result<Option<Pointer>> {
    let Some(source) = snapshot.summary.get("source-snapshot-id").and_then(|id| id.parse().ok()) else {
        return Ok(None);
    };
    match metadata.snapshot(source) {
        Some(source) => Ok(pointer_in(source)),
        None => Ok(metadata_at(snapshot, storage, metadata)?.and_then(|then| pointer_in(then.snapshot(source)?))),
    }
}

/// The pointer once some commits have been `picked` onto a `start`. They come newest first.
fn after_picks(storage: &dyn Storage, start: Option<Pointer>, picked: &[Pointer]) -> Result<Option<Pointer>> {
    picked.iter().rev().try_fold(start, |before, &pointer| match earlier(storage, pointer)? == before {
        true => Ok(Some(pointer)),
        false => Err(Error::destination(
            format!("version {} was cherry-picked past other writes of mergesink's", pointer.version()),
            "roll the table back to before the cherry-pick, and send that batch again",
        )),
    })
}
