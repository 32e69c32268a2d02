//! A snapshot of a table, read by one of its schemas.

use std::collections::HashSet;
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use merge_core::{Entries, RecordQuery, Result};
use merge_lake::storage::Storage;
use merge_lake::table::{self, conflict};
use roaring::RoaringTreemap;

use super::hidden::Deletes;
use super::listing::{self, Listing, ManifestCache};
use super::memory::Memory;
use crate::catalog::Loaded;
use crate::error::damaged;
use crate::format::evolve::retyped::{restored_schema, same_columns};
use crate::format::{DataFile, Layout, Manifest, Metadata, Schema, Snapshot, Update};

/// The entry of a snapshot's summary which says that it is ours.
pub(super) const ENGINE: (&str, &str) = ("engine-name", "mergesink");
/// The entry of our snapshot's summary which says that it had no parent.
pub(super) const IS_FIRST: &str = "mergesink.first";
/// The one that names the manifest of its new and updated rows. It is empty if there are none.
pub(super) const NEW_ROWS: &str = "mergesink.new-rows";
/// The property that changes before files are deleted which a write in progress may have made.
pub(crate) const VACUUM_MARK: &str = "mergesink.vacuum";

pub(crate) struct Version {
    source: Source,
    /// An empty table may have none.
    pub(crate) snapshot: Option<Snapshot>,
    pub(crate) layout: Arc<Layout>,
    schema_id: i32,
    manifests: OnceLock<Vec<Manifest>>,
    listing: OnceLock<Listing>,
    deletes: Deletes,
    memory: OnceLock<Memory>,
}

/// What the versions of one metadata file share.
#[derive(Clone)]
struct Source {
    loaded: Arc<Loaded>,
    restored: Option<Arc<Restored>>,
    cache: Arc<ManifestCache>,
}

impl Source {
    fn metadata(&self) -> &Metadata {
        self.restored.as_ref().map_or(&self.loaded.metadata, |own| &own.metadata)
    }
}

/// The metadata in which retyped columns have the fields of the current snapshot again, after a rollback.
struct Restored {
    metadata: Metadata,
    /// What the next commit has to tell the catalog.
    updates: Vec<Update>,
}

/// What a `cell` holds, once `make` has succeeded. No thread waits for another that is making it.
fn once<T>(cell: &OnceLock<T>, make: impl FnOnce() -> Result<T>) -> Result<&T> {
    match cell.get() {
        Some(value) => Ok(value),
        None => make().map(|value| cell.get_or_init(|| value)),
    }
}

impl Version {
    fn new(source: Source, snapshot: Option<Snapshot>, schema: &Schema) -> Result<Self> {
        Ok(Self {
            layout: Layout::new(&source.loaded.metadata, schema)?.into(),
            schema_id: schema.schema_id,
            source,
            snapshot,
            manifests: OnceLock::new(),
            listing: OnceLock::new(),
            deletes: Deletes::default(),
            memory: OnceLock::new(),
        })
    }

    pub(super) fn latest(loaded: Arc<Loaded>, cache: Arc<ManifestCache>) -> Result<Self> {
        let restored = restored_schema(&loaded.metadata)?.map(|schema| {
            let updates = Update::of_schema(&loaded.metadata, schema, loaded.metadata.last_column_id);
            Arc::new(Restored { metadata: loaded.metadata.with(&updates), updates })
        });
        let source = Source { loaded, restored, cache };
        Self::new(source.clone(), source.metadata().current_snapshot().cloned(), source.metadata().schema()?)
    }

    /// Another snapshot, by the schema of an id or else the current one.
    pub(super) fn at(&self, snapshot: Option<&Snapshot>, schema_id: Option<i32>) -> Result<Self> {
        let schema = self.metadata().schema_of(schema_id.unwrap_or(self.metadata().current_schema_id))?;
        Self::new(self.source.clone(), snapshot.cloned(), schema)
    }

    /// The same snapshot, whose files are read by another schema.
    pub(crate) fn read_as(&self, schema: &Schema) -> Result<Self> {
        Self::new(self.source.clone(), self.snapshot.clone(), schema)
    }

    pub(crate) fn loaded(&self) -> &Arc<Loaded> {
        &self.source.loaded
    }

    pub(crate) fn metadata(&self) -> &Metadata {
        self.source.metadata()
    }

    /// The updates that make the catalog's metadata [that](Self::metadata).
    pub(super) fn restoring(&self) -> &[Update] {
        self.source.restored.as_ref().map_or(&[], |own| &own.updates)
    }

    /// The columns whose names are not the record's, each by its old name and its new one.
    pub(crate) fn renamed_columns(&self) -> Result<Vec<(String, String)>> {
        let (metadata, id) = (self.metadata(), self.memory()?.schema_id(self.loaded().storage.as_ref())?);
        // Java's expiry can remove a schema.
        let Some(then) = id.and_then(|id| metadata.schema_of(id).ok()) else { return Ok(Vec::new()) };
        let now = metadata.schema_of(self.schema_id)?;
        let pairs = same_columns(metadata, then, now).into_iter().filter(|(old, new)| old.name != new.name);
        Ok(pairs.map(|(old, new)| (old.name.clone(), new.name.clone())).collect())
    }

    pub(crate) fn manifests(&self) -> Result<&[Manifest]> {
        let read = |snapshot| listing::read_list(self.loaded().storage.as_ref(), snapshot);
        once(&self.manifests, || self.snapshot.as_ref().map_or(Ok(Vec::new()), read)).map(Vec::as_slice)
    }

    /// An append seldom needs it, so it is read on first use.
    pub(super) fn listing(&self) -> Result<&Listing> {
        once(&self.listing, || Listing::read(self.loaded(), self.manifests()?, &self.source.cache))
    }

    pub(crate) fn memory(&self) -> Result<&Memory> {
        once(&self.memory, || Memory::read(self.loaded(), self.snapshot.as_ref(), || self.listing()))
    }

    /// The paths of the files that have the rows which our commit of this snapshot inserted or updated.
    pub(crate) fn written_paths(&self) -> Result<HashSet<String>> {
        let name = self.snapshot.as_ref().and_then(|snapshot| snapshot.summary.get(NEW_ROWS));
        let name = name.ok_or_else(|| damaged(&self.metadata().location, "a snapshot of ours has lost its summary"))?;
        let all = self.manifests()?.iter().zip(&self.listing()?.entries);
        let own = all.filter(|(manifest, _)| !name.is_empty() && manifest.path.ends_with(name));
        Ok(own.flat_map(|(_, entries)| entries.iter()).map(|entry| entry.path.clone()).collect())
    }
}

impl table::Snapshot for Version {
    type File = DataFile;

    fn storage(&self) -> Arc<dyn Storage> {
        Arc::clone(&self.loaded().storage)
    }

    fn layout(&self) -> Arc<dyn table::Layout<DataFile>> {
        self.layout.clone()
    }

    fn files(&self) -> Result<&[DataFile]> {
        Ok(&self.listing()?.files)
    }

    fn hidden_rows(&self, file: &DataFile) -> Result<RoaringTreemap> {
        self.deletes.hidden_rows(self.loaded(), &self.listing()?.equality_deletes, file)
    }

    fn batch_number(&self, name: &str) -> Result<Option<i64>> {
        self.memory()?.batch_number(self.metadata(), name)
    }

    fn record(&self, query: &RecordQuery) -> Result<Entries> {
        self.memory()?.head.select(self.loaded().storage.as_ref(), query)
    }

    fn check_suits(&self, later: &Self, _: SystemTime) -> Result<()> {
        let (before, now) = (self.metadata(), later.metadata());
        let definition = |own: &Metadata| {
            let ids = [own.current_schema_id, own.last_column_id, own.default_spec_id, own.schemas.len() as i32];
            (own.table_uuid.clone(), own.location.clone(), own.format_version, ids)
        };
        if definition(before) != definition(now) {
            return Err(conflict("altered the table"));
        }
        if before.property(VACUUM_MARK) != now.property(VACUUM_MARK) {
            return Err(conflict("vacuumed the table"));
        }
        Ok(())
    }
}
