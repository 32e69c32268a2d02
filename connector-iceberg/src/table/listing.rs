//! Reads a snapshot's manifests, and gives each data file the deletes that apply to it.

use std::collections::HashMap;
use std::sync::Arc;

use merge_core::Result;
use merge_lake::read::concurrently;
use merge_lake::storage::Storage;
use parking_lot::Mutex;
use rayon::prelude::*;

use crate::catalog::Loaded;
use crate::error::damaged;
use crate::format::{Content, DataFile, Entry, Manifest, Metadata, Partition, Snapshot, file_name_of};

/// The id of the column in which position deletes name their data file.
pub(super) const FILE_PATH_ID: i32 = 2_147_483_546;

type Entries = Arc<[Arc<Entry>]>;

/// The entries of the last snapshot that was listed, by their manifest's path and first row id. The next has most of them.
pub(super) type ManifestCache = Mutex<HashMap<(String, Option<i64>), Entries>>;

pub(super) struct Listing {
    /// The live entries of each manifest.
    pub(super) entries: Vec<Entries>,
    /// The data files, oldest first.
    pub(super) files: Vec<DataFile>,
    pub(super) equality_deletes: Vec<Arc<Entry>>,
}

/// The data files that a delete file may apply to.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Scope<'a> {
    File(&'a str),
    Partition(&'a Partition),
    Table,
}

fn read_file(storage: &dyn Storage, location: &str) -> Result<impl AsRef<[u8]>> {
    storage.read_all(&file_name_of(location))?.ok_or_else(|| damaged(location, "it is missing"))
}

pub(crate) fn read_list(storage: &dyn Storage, snapshot: &Snapshot) -> Result<Vec<Manifest>> {
    Manifest::read_list(read_file(storage, &snapshot.manifest_list)?.as_ref(), snapshot)
}

/// A manifest's live entries.
pub(crate) fn read_manifest(table: &Loaded, manifest: &Manifest) -> Result<Vec<Arc<Entry>>> {
    manifest.read(read_file(table.storage.as_ref(), &manifest.path)?.as_ref(), &table.metadata)
}

impl<'a> Scope<'a> {
    pub(super) fn of(deletes: &'a Entry, metadata: &Metadata) -> Result<Self> {
        let by_bounds = deletes.metrics.bounds(FILE_PATH_ID).filter(|[lower, upper]| lower == upper);
        let file =
            deletes.referenced_data_file.as_deref().or(by_bounds.and_then(|[path, _]| str::from_utf8(path).ok()));
        Ok(match (deletes.content, file) {
            (Content::PositionDeletes, Some(path)) => Self::File(path),
            (_, None) if deletes.vector.is_some() => return Err(damaged(&deletes.path, "a vector names no data file")),
            (Content::EqualityDeletes, _) if metadata.spec_of(deletes.partition.spec_id)?.is_unpartitioned() => {
                Self::Table
            }
            _ => Self::Partition(&deletes.partition),
        })
    }
}

impl Listing {
    pub(super) fn read(table: &Loaded, manifests: &[Manifest], cache: &ManifestCache) -> Result<Self> {
        let (known, key) = (cache.lock().clone(), |own: &Manifest| (own.path.clone(), own.first_row_id));
        let read = |manifest: &Manifest| match known.get(&key(manifest)) {
            Some(entries) => Ok(Arc::clone(entries)),
            None => read_manifest(table, manifest).map(Entries::from),
        };
        let entries: Vec<Entries> =
            concurrently(table.storage.as_ref(), || manifests.par_iter().map(read).collect::<Result<_>>())?;
        *cache.lock() = manifests.iter().map(key).zip(entries.iter().cloned()).collect();

        let all = || entries.iter().flat_map(|own| own.iter());
        all().try_for_each(|entry| entry.check_format())?;
        let mut by_scope: HashMap<Scope, Vec<&Arc<Entry>>> = HashMap::new();
        for entry in all().filter(|entry| entry.content != Content::Data) {
            by_scope.entry(Scope::of(entry, &table.metadata)?).or_default().push(entry);
        }
        let files = all().filter(|entry| entry.content == Content::Data).map(|entry| with_deletes(entry, &by_scope));
        let mut files: Vec<DataFile> = files.collect::<Result<_>>()?;
        files.sort_unstable_by(|left, right| left.entry.path.cmp(&right.entry.path));
        if let Some(twins) = files.windows(2).find(|pair| pair[0].entry.path == pair[1].entry.path) {
            return Err(damaged(&twins[0].entry.path, "the snapshot lists it twice"));
        }
        files.sort_by_key(|file| file.entry.sequence_number);
        let equality_deletes = all().filter(|entry| entry.content == Content::EqualityDeletes).cloned().collect();
        Ok(Self { files, equality_deletes, entries })
    }
}

fn with_deletes(data: &Arc<Entry>, by_scope: &HashMap<Scope, Vec<&Arc<Entry>>>) -> Result<DataFile> {
    let scopes = [Scope::File(&data.path), Scope::Partition(&data.partition), Scope::Table];
    let applies = |deletes: &&&Arc<Entry>| match deletes.content {
        Content::EqualityDeletes => data.sequence_number < deletes.sequence_number,
        _ => data.sequence_number <= deletes.sequence_number,
    };
    let own = scopes.iter().filter_map(|scope| by_scope.get(scope)).flatten().filter(applies);
    let mut deletes: Vec<Arc<Entry>> = own.map(|entry| Arc::clone(entry)).collect();
    match deletes.iter().filter(|entry| entry.vector.is_some()).count() {
        0 => {}
        // A vector has all of the positions.
        1 => deletes.retain(|entry| entry.vector.is_some() || entry.content == Content::EqualityDeletes),
        _ => return Err(damaged(&data.path, "it has several deletion vectors")),
    }
    deletes.sort_by(|left, right| left.key().cmp(&right.key()));
    Ok(DataFile { entry: Arc::clone(data), deletes })
}
