//! Makes the manifests of a new snapshot: those that it adds, those that it writes again, and those that it keeps.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use merge_core::Result;
use merge_lake::storage::UncommittedFiles;
use merge_lake::table::Snapshot as _;

use super::version::Version;
use crate::format::{
    Content, DataFile, Entry, Manifest, Metadata, Snapshot, Status, file_name_of, own_uuid, properties,
};

/// The most entries of a manifest that is written again. That is some megabytes.
const MOST_ENTRIES: usize = 16_384;

/// An entry as a new manifest lists it.
type Listed = (Status, Arc<Entry>);

/// What a snapshot does to the entries of the one before it.
#[derive(Default)]
pub(super) struct Difference {
    /// The data files of new and updated rows.
    pub(super) new_rows: Vec<Arc<Entry>>,
    /// Rewritten data files, and delete files.
    pub(super) others: Vec<Arc<Entry>>,
    pub(super) removed: Vec<Arc<Entry>>,
}

impl Difference {
    /// A file that is both `removed` and among the `replacements` stays, with other deletes. If it `drops_deletes`,
    /// so go all of the base's that apply to no file any more.
    pub(super) fn new(
        base: &Version,
        [removed, replacements, added]: [&[DataFile]; 3],
        drops_deletes: bool,
    ) -> Result<Self> {
        let paths = |files: &[DataFile]| files.iter().map(|file| file.entry.path.clone()).collect::<HashSet<_>>();
        let (old, new) = (paths(removed), paths(replacements));
        let rewritten = replacements.iter().map(|file| &file.entry).filter(|entry| !old.contains(&entry.path));
        let mut difference = Self {
            new_rows: added.iter().map(|file| Arc::clone(&file.entry)).collect(),
            others: rewritten.chain(replacements.iter().flat_map(|file| &file.deletes)).cloned().collect(),
            removed: removed
                .iter()
                .map(|file| &file.entry)
                .filter(|entry| !new.contains(&entry.path))
                .cloned()
                .collect(),
        };
        if drops_deletes {
            let untouched = base.files()?.iter().filter(|file| !old.contains(&file.entry.path));
            let needed: HashSet<_> = untouched.flat_map(|file| &file.deletes).map(|entry| entry.key()).collect();
            let all = base.listing()?.entries.iter().flat_map(|entries| entries.iter());
            let is_spent = |entry: &&Arc<Entry>| entry.content != Content::Data && !needed.contains(&entry.key());
            difference.removed.extend(all.filter(is_spent).cloned());
        }
        Ok(difference)
    }

    pub(super) fn added(&self) -> impl Iterator<Item = &Arc<Entry>> {
        self.new_rows.iter().chain(&self.others)
    }
}

pub(super) struct ManifestWriter<'a> {
    /// The table's, with the new snapshot's schema.
    pub(super) metadata: &'a Metadata,
    pub(super) snapshot: &'a Snapshot,
    pub(super) uncommitted: &'a UncommittedFiles,
}

impl ManifestWriter<'_> {
    /// All manifests of the snapshot. If it has new rows, the first has those and no others. With `rewrites_all`, none
    /// of the base's stays.
    pub(super) fn write(&self, base: &Version, difference: &Difference, rewrites_all: bool) -> Result<Vec<Manifest>> {
        let added = |entry: &Arc<Entry>| (Status::Added, Arc::clone(entry));
        let mut manifests = Vec::new();
        if !difference.new_rows.is_empty() {
            manifests.push(self.write_one(&difference.new_rows.iter().map(added).collect::<Vec<_>>())?);
        }
        let (kept, carried) = self.carry_over(base, difference, rewrites_all)?;
        let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (status, entry) in difference.others.iter().map(added).chain(carried) {
            groups.entry((entry.content != Content::Data, entry.partition.spec_id)).or_default().push((status, entry));
        }
        for entries in groups.values().flat_map(|entries| entries.chunks(MOST_ENTRIES)) {
            manifests.push(self.write_one(entries)?);
        }
        manifests.extend(kept);
        Ok(manifests)
    }

    /// The base's manifests that stay as they are, and the entries of the others.
    fn carry_over(
        &self,
        base: &Version,
        difference: &Difference,
        rewrites_all: bool,
    ) -> Result<(Vec<Manifest>, Vec<Listed>)> {
        let (before, metadata) = (base.manifests()?, self.metadata);
        let is_small = |own: &Manifest| own.tallies.is_none_or(|own| own.live_files() < MOST_ENTRIES as i64 / 2);
        let most = metadata.number(properties::MANIFESTS_TO_MERGE).unwrap_or(100);
        let merges = !metadata.is(properties::MERGES_MANIFESTS, "false")
            && before.iter().filter(|own| is_small(own)).count() as i64 >= most;
        let removed: HashSet<_> = difference.removed.iter().map(|entry| entry.key()).collect();
        let (mut kept, mut carried) = (Vec::new(), Vec::new());
        for (nth, manifest) in before.iter().enumerate() {
            let is_due = rewrites_all || manifest.tallies.is_none() || merges && is_small(manifest);
            let entries = if is_due || !removed.is_empty() { &base.listing()?.entries[nth][..] } else { &[] };
            let status =
                |entry: &Entry| if removed.contains(&entry.key()) { Status::Deleted } else { Status::Existing };
            if is_due || entries.iter().any(|entry| status(entry) == Status::Deleted) {
                carried.extend(entries.iter().map(|entry| (status(entry), Arc::clone(entry))));
            } else if manifest.tallies.is_some_and(|own| own.live_files() > 0) {
                kept.push(manifest.clone());
            }
        }
        Ok((kept, carried))
    }

    fn write_one(&self, entries: &[Listed]) -> Result<Manifest> {
        let path = format!("{}{}-m0.avro", self.metadata.metadata_folder(), own_uuid());
        let (manifest, bytes) = Manifest::write(path, entries, self.metadata, self.snapshot)?;
        self.uncommitted.write(&file_name_of(&manifest.path), &bytes).map(|()| manifest)
    }
}
