//! A table's batch ids and the pointer to its record, which are properties so that they outlive snapshots.
//!
//! A rollback leaves the properties as they are. So each head of the record says what they were before its commit, and
//! a reader takes back the commits that are no longer among the snapshot's ancestors. A replaced table starts afresh.

use std::collections::{BTreeMap, HashSet};

use merge_core::kit::{decode, encode};
use merge_core::{BatchId, Entries, Error, RecordQuery, RecordUpdate, Result};
use merge_lake::record::{Head, Pointer, RecordFolder};
use merge_lake::storage::{Storage, UncommittedFiles};
use serde::{Deserialize, Serialize};

use crate::catalog::Loaded;
use crate::format::{Metadata, Snapshot, Update};

/// A store that is made for Iceberg takes files only below `data` and `metadata`. Spark passes over a hidden folder.
pub(crate) const RECORD: RecordFolder = RecordFolder { path: "data/_mergesink", is_all_parquet: true };
const POINTER: &str = "mergesink.record";
/// What the property of a batch name starts with.
const BATCH: &str = "mergesink.batch.";
/// The key of a head's entry for its [`Earlier`]. Core's keys are letters and digits.
const EARLIER_KEY: &str = "~";

/// The values of some properties, of which `None` stands for one that is not set.
type Properties = BTreeMap<String, Option<i64>>;

/// What the properties that a commit sets were before it.
#[derive(Serialize, Deserialize)]
struct Earlier(Properties);

pub(crate) struct Memory {
    pub(super) head: Head,
    /// The properties that a rollback has put back or a replacement has ended, although the metadata does not say so yet.
    restored: Properties,
}

fn number(metadata: &Metadata, property: &str) -> Result<Option<i64>> {
    let unfit =
        |_| Error::destination(format!("the table's property {property} is no number"), "restore it, or unset it");
    metadata.property(property).map(|text| text.parse().map_err(unfit)).transpose()
}

fn earlier(storage: &dyn Storage, head: &Head) -> Result<Option<Earlier>> {
    decode(&head.select(storage, &RecordQuery::Keys(vec![EARLIER_KEY.to_owned()]))?, EARLIER_KEY)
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

impl Memory {
    pub(super) fn read(table: &Loaded, snapshot: Option<&Snapshot>) -> Result<Self> {
        let (storage, ancestors) =
            (table.storage.as_ref(), table.metadata.ancestors(snapshot.map(|own| own.snapshot_id)));
        let numbers: HashSet<i64> = ancestors.iter().map(|own| own.sequence_number).collect();
        // A commit before the oldest of them has expired, and has not been taken back.
        let is_taken_back = |number: i64| {
            !numbers.contains(&number) && ancestors.last().is_some_and(|oldest| oldest.sequence_number < number)
        };
        let mut memory = Self { head: Head::read(storage, RECORD, None)?, restored: Properties::new() };
        while let Some(pointer) = memory.property(&table.metadata, POINTER)?.map(Pointer) {
            let is_after = |oldest: &Snapshot| oldest.sequence_number > pointer.version().cast_signed();
            if ancestors.last().is_none_or(|oldest| is_after(oldest) && replaced_table(oldest, &table.metadata)) {
                let names = table.metadata.properties.keys().filter(|name| *name == POINTER || name.starts_with(BATCH));
                return Ok(Self { restored: names.map(|name| (name.clone(), None)).collect(), ..memory });
            }
            let head = Head::read(storage, RECORD, Some(pointer))?;
            if !is_taken_back(pointer.version().cast_signed()) {
                return Ok(Self { head, ..memory });
            }
            let goes_back = |own: &Earlier| own.0.get(POINTER).is_some_and(|before| *before < Some(pointer.0));
            let Earlier(properties) = earlier(storage, &head)?.filter(goes_back).ok_or_else(|| {
                Error::destination(
                    format!(
                        "the table was rolled back, and without {} its batch ids cannot be",
                        RECORD.head_file(pointer)
                    ),
                    format!("restore that file, or unset {POINTER} and correct the properties {BATCH}*"),
                )
            })?;
            memory.restored.extend(properties);
        }
        Ok(memory)
    }

    fn property(&self, metadata: &Metadata, name: &str) -> Result<Option<i64>> {
        self.restored.get(name).map_or_else(|| number(metadata, name), |restored| Ok(*restored))
    }

    pub(super) fn batch_number(&self, metadata: &Metadata, name: &str) -> Result<Option<i64>> {
        self.property(metadata, &format!("{BATCH}{name}"))
    }

    /// The updates that make the properties say what a rollback has put back.
    pub(crate) fn restoring(&self) -> Vec<Update> {
        Update::of_numbers(self.restored.clone())
    }

    /// Writes the head for the commit of a `sequence_number`, with some `entries` of a record's update. Returns the
    /// commit's updates, and the names of its files.
    pub(super) fn write_next(
        &self,
        (metadata, sequence_number): (&Metadata, i64),
        uncommitted: &UncommittedFiles,
        batches: &[BatchId],
        (mut entries, update, recalled): (Entries, Option<&RecordUpdate>, &Entries),
    ) -> Result<(Vec<Update>, HashSet<String>)> {
        let batches: Properties =
            batches.iter().map(|own| (format!("{BATCH}{}", own.name), Some(own.number))).collect();
        let names = batches.keys().map(String::as_str).chain([POINTER]);
        let before = names.map(|name| Ok((name.to_owned(), self.property(metadata, name)?))).collect::<Result<_>>()?;
        entries.insert(EARLIER_KEY.to_owned(), encode(&Earlier(before))?);
        let (pointer, files) =
            self.head.write_next(uncommitted, sequence_number.cast_unsigned(), (entries, update), recalled)?;
        let mut properties = self.restored.clone();
        properties.extend(batches.into_iter().chain([(POINTER.to_owned(), Some(pointer.0))]));
        Ok((Update::of_numbers(properties), files))
    }
}

/// The files of the record that a rollback to any of the `metadata`'s snapshots would need.
pub(crate) fn record_files(storage: &dyn Storage, metadata: &Metadata) -> Result<HashSet<String>> {
    let oldest = metadata.snapshots.iter().map(|own| own.sequence_number).min().unwrap_or(i64::MAX);
    let (mut files, mut next) = (HashSet::new(), number(metadata, POINTER)?);
    while let Some(pointer) = next.take().map(Pointer).filter(|pointer| files.insert(RECORD.head_file(*pointer))) {
        let head = Head::read(storage, RECORD, Some(pointer))?;
        files.extend(head.run_files());
        if pointer.version().cast_signed() > oldest {
            next = earlier(storage, &head)?.and_then(|Earlier(properties)| *properties.get(POINTER)?);
        }
    }
    Ok(files)
}
