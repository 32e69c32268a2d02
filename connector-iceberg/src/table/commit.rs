//! Turns one table's file changes into a snapshot, and makes that the current one.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use chrono::Utc;
use merge_core::{BatchId, Counts, Entries, RecordUpdate, Result};
use merge_lake::storage::{UncommittedFiles, file_name};
use tracing::debug;
use uuid::Uuid;

use super::ancestry::POINTER;
use super::handle::TableHandle;
use super::manifests::{Difference, ManifestWriter};
use super::version::{ENGINE, IS_FIRST, NEW_ROWS, Version};
use crate::catalog::Change;
use crate::format::{
    Content, DataFile, Entry, MAIN, Manifest, Metadata, Reference, Snapshot, Update, file_name_of, own_uuid,
};

/// Everything that one table's commit records.
#[derive(Default)]
pub(crate) struct Commit {
    /// The changes to its schema and its properties.
    pub(crate) updates: Vec<Update>,
    pub(crate) removed: Vec<DataFile>,
    /// The entries with those of their rows that stay.
    pub(crate) replacements: Vec<DataFile>,
    /// The files of new and updated rows.
    pub(crate) added: Vec<DataFile>,
    /// Whether rows only move between files. Readers of changes then pass the snapshot over.
    pub(crate) is_upkeep: bool,
    /// Whether it writes all manifests again, as few as may be.
    pub(crate) rewrites_manifests: bool,
    pub(crate) counts: Counts,
    pub(crate) batches: Vec<BatchId>,
    /// The change to the record, with the entries that the write has read.
    pub(crate) record: Option<(RecordUpdate, Entries)>,
}

impl Commit {
    /// Makes it the snapshot after `base`, or returns false if another writer has been first. With nothing to record,
    /// it does nothing.
    pub(crate) fn write(&self, table: &TableHandle, base: &Version, uncommitted: &UncommittedFiles) -> Result<bool> {
        let remembers = self.record.is_some() || !self.batches.is_empty();
        let has_files = !self.removed.is_empty() || !self.added.is_empty() || self.rewrites_manifests;
        let has_updates = !self.updates.is_empty() || !base.restoring().is_empty();
        if !remembers && !has_files && !has_updates && base.loaded().metadata_file.is_some() {
            return Ok(true);
        }
        let (metadata, files) = (base.metadata().with(&self.updates), [&self.removed, &self.replacements, &self.added]);
        let difference =
            Difference::new(base, files.map(Vec::as_slice), !self.removed.is_empty() || self.rewrites_manifests)?;
        let (mut snapshot, mut named) = self.write_snapshot(base, &metadata, &difference, uncommitted)?;
        named.extend(difference.added().map(|entry| file_name_of(&entry.path)));

        let (mut updates, version) = ([base.restoring(), &self.updates].concat(), snapshot.sequence_number);
        let pointer = if remembers {
            let (update, recalled) = self.record.as_ref().map(|(update, recalled)| (update, recalled)).unzip();
            let entries =
                update.map(|update| update.entries(self.counts, Some(version.cast_unsigned()))).transpose()?;
            let record = (entries.unwrap_or_default(), update, &recalled.cloned().unwrap_or_default());
            let (pointer, properties, files) =
                base.memory()?.write_next((base.metadata(), &snapshot), uncommitted, &self.batches, record)?;
            updates.extend(properties);
            named.extend(files);
            Some(pointer)
        } else {
            updates.extend(base.memory()?.restoring());
            base.memory()?.pointer
        };
        snapshot.summary.extend(pointer.map(|pointer| (POINTER.to_owned(), pointer.0.to_string())));
        let main = metadata.refs.get(MAIN).cloned().unwrap_or_default();
        let reference = Reference { snapshot_id: snapshot.snapshot_id, kind: "branch".to_owned(), ..main };
        updates.extend([
            Update::AddSnapshot { snapshot },
            Update::SetSnapshotRef { ref_name: MAIN.to_owned(), reference },
        ]);
        let has_landed =
            table.catalog.commit(&table.identifier, base.loaded(), Change { updates, uncommitted, named })?;
        debug!(
            version,
            has_landed,
            added = difference.added().count(),
            removed = difference.removed.len(),
            "committed"
        );
        Ok(has_landed)
    }

    /// Writes the manifests and their list. Also returns the names of those files.
    fn write_snapshot(
        &self,
        base: &Version,
        metadata: &Metadata,
        difference: &Difference,
        uncommitted: &UncommittedFiles,
    ) -> Result<(Snapshot, HashSet<String>)> {
        let (halves, parent) = (Uuid::new_v4().as_u64_pair(), base.snapshot.as_ref());
        let snapshot_id = ((halves.0 ^ halves.1) >> 1).cast_signed();
        let mut snapshot = Snapshot {
            snapshot_id,
            parent_snapshot_id: parent.map(|parent| parent.snapshot_id),
            sequence_number: metadata.last_sequence_number + 1,
            // Readers refuse a log that runs backwards.
            timestamp_ms: Utc::now().timestamp_millis().max(metadata.last_updated_ms),
            manifest_list: format!("{}snap-{snapshot_id}-1-{}.avro", metadata.metadata_folder(), own_uuid()),
            summary: self.summary(parent, difference),
            schema_id: Some(metadata.current_schema_id),
            first_row_id: (metadata.format_version >= 3).then(|| metadata.next_row_id.unwrap_or(0)),
            ..Snapshot::default()
        };
        let writer = ManifestWriter { metadata, snapshot: &snapshot, uncommitted };
        let mut manifests = writer.write(base, difference, self.rewrites_manifests)?;
        snapshot.added_rows = snapshot.first_row_id.map(|first| assign_row_ids(&mut manifests, first));
        let new_rows = manifests.first().filter(|_| !difference.new_rows.is_empty());
        snapshot.summary.insert(NEW_ROWS.to_owned(), new_rows.map_or("", |own| file_name(&own.path)).to_owned());
        let list = Manifest::write_list(&manifests, &snapshot, metadata.format_version)?;
        uncommitted.write(&file_name_of(&snapshot.manifest_list), &list)?;
        let names = manifests.iter().map(|own| &own.path).chain([&snapshot.manifest_list]).map(|own| file_name_of(own));
        let names = names.collect();
        Ok((snapshot, names))
    }

    fn summary(&self, parent: Option<&Snapshot>, difference: &Difference) -> BTreeMap<String, String> {
        let adds_data = difference.added().any(|entry| entry.content == Content::Data);
        let operation = match self.removed.is_empty() {
            _ if self.is_upkeep => "replace",
            true => "append",
            false if adds_data => "overwrite",
            false => "delete",
        };
        let about = [("operation", operation), ENGINE, ("engine-version", env!("CARGO_PKG_VERSION"))];
        let first = parent.is_none().then_some((IS_FIRST, "true"));
        let mut summary: BTreeMap<_, _> =
            about.into_iter().chain(first).map(|(key, own)| (key.into(), own.into())).collect();
        for (name, removal, measure) in MEASURES {
            let sum = |entries: &mut dyn Iterator<Item = &Arc<Entry>>| {
                entries.map(|own| measure(own)).fold(0, i64::saturating_add)
            };
            let (added, removed) = (sum(&mut difference.added()), sum(&mut difference.removed.iter()));
            let before = parent.map_or(Some(0), |own| own.summary.get(&format!("total-{name}"))?.parse::<i64>().ok());
            let total = before.and_then(|before| before.checked_add(added - removed)).filter(|total| *total >= 0);
            let counts = [("added", added), (removal, removed)].into_iter().filter(|(_, count)| *count > 0);
            summary.extend(
                counts
                    .chain(total.map(|own| ("total", own)))
                    .map(|(kind, own)| (format!("{kind}-{name}"), own.to_string())),
            );
        }
        summary
    }
}

/// What a summary counts: each name, its word for those that go, and what an entry counts for.
type Measure = (&'static str, &'static str, fn(&Entry) -> i64);
const MEASURES: [Measure; 6] = [
    ("data-files", "deleted", |entry| i64::from(entry.content == Content::Data)),
    ("records", "deleted", |entry| rows_of(entry, Content::Data)),
    ("delete-files", "removed", |entry| i64::from(entry.content != Content::Data)),
    ("position-deletes", "removed", |entry| rows_of(entry, Content::PositionDeletes)),
    ("equality-deletes", "removed", |entry| rows_of(entry, Content::EqualityDeletes)),
    ("files-size", "removed", |entry| entry.vector.map_or(entry.size, |(_, length)| length)),
];

fn rows_of(entry: &Entry, content: Content) -> i64 {
    if entry.content == content { entry.record_count } else { 0 }
}

/// Gives a range of row ids to each data manifest that has none, from the `first` on. Returns how many that takes.
fn assign_row_ids(manifests: &mut [Manifest], first: i64) -> i64 {
    let mut next = first;
    for manifest in manifests.iter_mut().filter(|own| !own.has_deletes && own.first_row_id.is_none()) {
        manifest.first_row_id = Some(next);
        next = next.saturating_add(manifest.tallies.unwrap_or_default().live_rows());
    }
    next - first
}
