//! A table in its catalog, which need not exist.

use std::sync::Arc;

use merge_core::{Error, ErrorKind, Name, Result};
use parking_lot::Mutex;

use super::listing::ManifestCache;
use super::version::{IS_FIRST, Version};
use crate::catalog::{Catalog, Identifier};
use crate::error::no_such_table;
use crate::format::Metadata;

pub(crate) struct TableHandle {
    pub(crate) catalog: Arc<dyn Catalog>,
    pub(crate) identifier: Identifier,
    /// A write asks for the latest version several times.
    last_seen: Mutex<Option<Arc<Version>>>,
    manifests: Arc<ManifestCache>,
}

impl TableHandle {
    /// The table of a name. Where no table is spelt so, a part without quotes matches in any letter case.
    pub(crate) fn find(catalog: &Arc<dyn Catalog>, parts: &[Name]) -> Result<Self> {
        let (identifier, manifests) = (Identifier::as_spelt(parts), Arc::default());
        let mut handle = Self { catalog: Arc::clone(catalog), identifier, last_seen: Mutex::default(), manifests };
        if handle.latest()?.is_none() {
            handle.identifier = Identifier::as_listed(parts, catalog.as_ref())?;
        }
        Ok(handle)
    }

    /// `None` if there is no table.
    pub(crate) fn latest(&self) -> Result<Option<Arc<Version>>> {
        let seen = self.last_seen.lock().clone();
        let Some(loaded) = self.catalog.load(&self.identifier, seen.as_ref().map(|seen| seen.loaded()))? else {
            return Ok(None);
        };
        let latest = match seen.filter(|seen| Arc::ptr_eq(seen.loaded(), &loaded)) {
            Some(seen) => seen,
            None => Version::latest(loaded, Arc::clone(&self.manifests))?.into(),
        };
        Ok(Some(Arc::clone(self.last_seen.lock().insert(latest))))
    }

    /// The same for a table that must exist.
    pub(crate) fn existing(&self) -> Result<Arc<Version>> {
        self.latest()?.ok_or_else(no_such_table)
    }

    /// An empty table like the `draft`, which a commit on this version creates.
    pub(crate) fn stage(&self, draft: Metadata) -> Result<Arc<Version>> {
        Ok(Version::latest(self.catalog.stage(&self.identifier, draft)?.into(), Arc::default())?.into())
    }

    /// The snapshot of an id or a sequence number, or else the latest version. `None` if there is no table.
    pub(crate) fn at(&self, number: Option<i64>) -> Result<Option<Arc<Version>>> {
        let (Some(number), Some(latest)) = (number, self.latest()?) else { return self.latest() };
        let metadata = latest.metadata();
        let numbered = || metadata.snapshots.iter().rfind(|own| own.sequence_number == number);
        let snapshot = metadata.snapshot(number).or_else(numbered).ok_or_else(|| lacks_version(number, metadata))?;
        Ok(Some(latest.at(Some(snapshot), snapshot.schema_id)?.into()))
    }

    /// The table as readers saw it once the commit of a sequence number had been made, which may have been to a branch.
    pub(crate) fn as_of(&self, number: i64) -> Result<Arc<Version>> {
        let latest = self.existing()?;
        let ancestors = latest.metadata().ancestors(latest.metadata().current_snapshot_id);
        // pyiceberg takes the parent off a snapshot when that expires, so having none proves nothing.
        let first = ancestors.last().filter(|oldest| oldest.summary.contains_key(IS_FIRST));
        Ok(match (ancestors.iter().find(|own| own.sequence_number <= number), first) {
            (Some(snapshot), _) => latest.at(Some(snapshot), snapshot.schema_id)?.into(),
            (None, Some(first)) => latest.at(None, first.schema_id)?.into(),
            (None, None) => return Err(lacks_version(number, latest.metadata())),
        })
    }
}

fn lacks_version(number: i64, metadata: &Metadata) -> Error {
    Error::new(ErrorKind::NotFound, format!("the table has no version {number}, or that has expired"))
        .with_remedy(format!("its latest is {}", metadata.last_sequence_number))
}
