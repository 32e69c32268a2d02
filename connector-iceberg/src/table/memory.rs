//! A table's batch ids and its record.
//!
//! The ids are properties, so that they outlive both their snapshots and the record. The record has them too, and
//! says what they are once the main branch has been moved.

use std::collections::{BTreeMap, HashSet};

use merge_core::kit::{decode, encode};
use merge_core::{BatchId, Entries, Error, RecordQuery, RecordUpdate, Result};
use merge_lake::record::{Head, Pointer};
use merge_lake::storage::{Storage, UncommittedFiles};

use super::ancestry::{EARLIER_KEY, POINTER, earlier_in, lost_after_rollback, pointer_at, pointer_in};
use super::listing::Listing;
use crate::catalog::Loaded;
use crate::format::{Metadata, RECORD, Snapshot, Update};

/// What the property of a batch name starts with.
const BATCH: &str = "mergesink.batch.";
/// The property by which a user says that an expired commit stands, unless something shows otherwise.
const ASSUMES_NO_ROLLBACK: &str = "mergesink.assume-no-rollback";
/// The key of a head's entry for the id of the schema whose names the record uses.
const SCHEMA_KEY: &str = "~schema";

/// The values of some properties, of which `None` stands for one that is not set.
type Properties = BTreeMap<String, Option<i64>>;

pub(crate) struct Memory {
    pub(super) head: Head,
    pub(super) pointer: Option<Pointer>,
    /// The properties that a rollback has put back or a replacement has ended, although the metadata does not say so yet.
    restored: Properties,
}

fn number(metadata: &Metadata, property: &str) -> Result<Option<i64>> {
    let unfit =
        |_| Error::destination(format!("the table's property {property} is no number"), "restore it, or unset it");
    metadata.property(property).map(|text| text.parse().map_err(unfit)).transpose()
}

/// The key of the record's entry for a batch name's property.
fn key_of(property: &str) -> String {
    format!("{EARLIER_KEY}{property}")
}

fn batches_in_metadata(metadata: &Metadata) -> Result<Properties> {
    let names = metadata.properties.keys().filter(|name| name.starts_with(BATCH));
    names.map(|name| Ok((name.clone(), number(metadata, name)?))).collect()
}

fn batches_in_record(storage: &dyn Storage, head: &Head) -> Result<Properties> {
    let entries = head.select(storage, &RecordQuery::Range(key_of(BATCH)..key_of(EARLIER_KEY)))?;
    Ok(entries.into_iter().map(|(key, number)| (key[EARLIER_KEY.len()..].to_owned(), number.parse().ok())).collect())
}

/// Refuses a table whose batch ids may have been rolled back with our `expired` commit. Any file that its `listing`
/// still has from that commit shows that they were not.
fn check_stands<'a>(
    metadata: &Metadata,
    expired: Pointer,
    listing: impl FnOnce() -> Result<&'a Listing>,
) -> Result<()> {
    if metadata.is(ASSUMES_NO_ROLLBACK, "true") || batches_in_metadata(metadata)?.is_empty() {
        return Ok(());
    }
    let own = expired.version().cast_signed();
    if listing()?.entries.iter().flat_map(|entries| entries.iter()).any(|entry| entry.sequence_number == own) {
        return Ok(());
    }
    Err(Error::destination(
        format!("nothing is left of mergesink's last write, version {own}, to show whether it was rolled back"),
        format!(
            "if it was not, set the table's property {ASSUMES_NO_ROLLBACK} to true; if it was, unset {POINTER} and correct the properties {BATCH}*"
        ),
    ))
}

impl Memory {
    /// That of a `snapshot`, whose `listing` is seldom needed.
    pub(super) fn read<'a>(
        table: &Loaded,
        snapshot: Option<&Snapshot>,
        listing: impl FnOnce() -> Result<&'a Listing>,
    ) -> Result<Self> {
        let (storage, last) = (table.storage.as_ref(), number(&table.metadata, POINTER)?.map(Pointer));
        let check = |expired| check_stands(&table.metadata, expired, listing);
        let pointer = snapshot.map(|snapshot| pointer_at(table, snapshot, last, check)).transpose()?.flatten();
        let mut memory = Self { head: Head::read(storage, RECORD, pointer)?, pointer, restored: Properties::new() };
        match pointer.filter(|_| memory.head.is_empty()) {
            _ if pointer == last => {}
            Some(lost) if last.is_some() => return Err(lost_after_rollback(lost)),
            Some(_) => {}
            None => memory.restored = memory.difference_from(table, last)?,
        }
        Ok(memory)
    }

    /// The properties that are not what they were at the `last` commit.
    fn difference_from(&self, table: &Loaded, last: Option<Pointer>) -> Result<Properties> {
        let storage = table.storage.as_ref();
        // Two records that have lost the same file still differ only in what has moved.
        let stale = match Head::read(storage, RECORD, last.filter(|_| self.pointer.is_some()))? {
            head if head.is_empty() => batches_in_metadata(&table.metadata)?,
            head => batches_in_record(storage, &head)?,
        };
        let mut restored: Properties = stale.keys().map(|name| (name.clone(), None)).collect();
        restored.extend(batches_in_record(storage, &self.head)?);
        restored.retain(|name, number| stale.get(name) != Some(number));
        restored.insert(POINTER.to_owned(), self.pointer.map(|pointer| pointer.0));
        Ok(restored)
    }

    pub(super) fn batch_number(&self, metadata: &Metadata, name: &str) -> Result<Option<i64>> {
        let property = format!("{BATCH}{name}");
        self.restored.get(&property).map_or_else(|| number(metadata, &property), |restored| Ok(*restored))
    }

    pub(super) fn schema_id(&self, storage: &dyn Storage) -> Result<Option<i32>> {
        decode(&self.head.select(storage, &RecordQuery::Keys(vec![SCHEMA_KEY.to_owned()]))?, SCHEMA_KEY)
    }

    /// The updates that make the properties say what a rollback has put back.
    pub(crate) fn restoring(&self) -> Vec<Update> {
        Update::of_numbers(self.restored.clone())
    }

    /// Writes the head for the commit of a `snapshot`, with some `entries` of a record's update. Returns its
    /// pointer, the commit's updates, and the names of its files.
    pub(super) fn write_next(
        &self,
        (metadata, snapshot): (&Metadata, &Snapshot),
        uncommitted: &UncommittedFiles,
        batches: &[BatchId],
        (mut entries, update, recalled): (Entries, Option<&RecordUpdate>, &Entries),
    ) -> Result<(Pointer, Vec<Update>, HashSet<String>)> {
        let mut properties = self.restored.clone();
        properties.extend(batches.iter().map(|own| (format!("{BATCH}{}", own.name), Some(own.number))));
        // A record that starts afresh takes over the ids that have outlived the last one.
        let mut recorded = if self.head.is_empty() { batches_in_metadata(metadata)? } else { Properties::new() };
        recorded.extend(properties.clone());
        let recorded = recorded.into_iter().filter(|(name, _)| name.starts_with(BATCH));
        entries.extend(recorded.filter_map(|(name, number)| Some((key_of(&name), number?.to_string()))));
        entries.insert(EARLIER_KEY.to_owned(), encode(&self.pointer)?);
        entries.insert(SCHEMA_KEY.to_owned(), encode(&snapshot.schema_id.unwrap_or_default())?);
        let (pointer, files) =
            self.head.write_next(uncommitted, snapshot.sequence_number.cast_unsigned(), (entries, update), recalled)?;
        properties.insert(POINTER.to_owned(), Some(pointer.0));
        Ok((pointer, Update::of_numbers(properties), files))
    }
}

/// The files of the record that a move to any of the `metadata`'s snapshots would need.
pub(crate) fn record_files(storage: &dyn Storage, metadata: &Metadata) -> Result<HashSet<String>> {
    let oldest = metadata.snapshots.iter().map(|own| own.sequence_number).min().unwrap_or(i64::MAX);
    let mut to_visit: Vec<Pointer> = metadata.snapshots.iter().filter_map(pointer_in).collect();
    to_visit.extend(number(metadata, POINTER)?.map(Pointer));
    let mut files = HashSet::new();
    while let Some(pointer) = to_visit.pop() {
        if files.insert(RECORD.head_file(pointer)) {
            let head = Head::read(storage, RECORD, Some(pointer))?;
            files.extend(head.run_files());
            if pointer.version().cast_signed() > oldest {
                to_visit.extend(earlier_in(storage, &head)?.flatten());
            }
        }
    }
    Ok(files)
}
