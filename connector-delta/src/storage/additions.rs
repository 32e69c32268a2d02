//! The files that one write adds to a table: committed together, or removed again.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use merge_core::{Error, ErrorKind, Result};
use tracing::warn;

use super::{NewFile, Storage, commit_name};

/// Dropping it removes those that no commit names.
pub(crate) struct Additions {
    storage: Arc<dyn Storage>,
    names: Mutex<Vec<String>>,
}

impl Additions {
    pub(crate) fn new(storage: Arc<dyn Storage>) -> Self {
        Self { storage, names: Mutex::default() }
    }

    fn names(&self) -> MutexGuard<'_, Vec<String>> {
        self.names.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn create(&self, name: &str) -> Result<Box<dyn NewFile>> {
        let file = self.storage.create(name)?;
        self.names().push(name.to_owned());
        Ok(file)
    }

    pub(crate) fn write(&self, name: &str, contents: &[u8]) -> Result<()> {
        let mut file = self.create(name)?;
        file.write_all(contents).map_err(|error| {
            error.downcast().unwrap_or_else(|error| Error::new(ErrorKind::Destination, error.to_string()))
        })?;
        file.finish()
    }

    /// Makes `entry`, which refers to the `named` files, the table's `version`. Returns false if another writer has
    /// taken that.
    pub(crate) fn commit(&self, version: u64, entry: String, named: &HashSet<String>) -> Result<bool> {
        let mut names = self.names();
        let own: Vec<&str> = names.iter().filter(|name| named.contains(*name)).map(String::as_str).collect();
        let published = self.storage.publish(&commit_name(version), entry.into(), &own);
        if published.as_ref().map_or_else(|error| error.kind() == ErrorKind::CommitUnknown, |is_ours| *is_ours) {
            names.retain(|name| !named.contains(name));
        }
        published
    }
}

impl Drop for Additions {
    fn drop(&mut self) {
        let names = self.names();
        if !names.is_empty()
            && let Err(error) = self.storage.remove(&names)
        {
            warn!(%error, "left files that no reader sees; a vacuum will remove them");
        }
        self.storage.remove_empty_folders();
    }
}
