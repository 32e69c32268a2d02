//! The files that one write adds to a table: committed together, or removed again.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;

use merge_core::{Error, ErrorKind, Result};
use parking_lot::Mutex;
use tokio::task::spawn_blocking;
use tracing::warn;

use super::backend::{NewFile, Pending, Storage};
use super::runtime::start;

/// The files that a write has added and no commit names yet. Dropping it removes them.
pub struct UncommittedFiles {
    storage: Arc<dyn Storage>,
    names: Mutex<Vec<String>>,
    /// Files that wait for the disk or the network while the next ones are encoded.
    finishing: Mutex<VecDeque<Pending>>,
}

impl UncommittedFiles {
    /// No files yet.
    pub fn new(storage: Arc<dyn Storage>) -> Self {
        Self { storage, names: Mutex::default(), finishing: Mutex::default() }
    }

    /// The table's place.
    pub fn storage(&self) -> &dyn Storage {
        self.storage.as_ref()
    }

    /// Has the checks that a commit needs run while the files are written.
    pub fn expect_commit(&self) -> Result<()> {
        self.storage.check_publishing().map(|check| self.finishing.lock().extend(check))
    }

    /// Starts a file, which [`finish`](Self::finish) ends.
    pub fn create(&self, name: &str) -> Result<Box<dyn NewFile>> {
        let file = self.storage.create(name)?;
        self.names.lock().push(name.to_owned());
        Ok(file)
    }

    /// Adds a whole file.
    pub fn write(&self, name: &str, contents: &[u8]) -> Result<()> {
        let mut file = self.create(name)?;
        append(file.as_mut(), contents)?;
        self.finish(file.as_mut())
    }

    /// Ends a file. It is durable only after [`wait_until_durable`](Self::wait_until_durable). A failure may be that of an earlier file.
    pub fn finish(&self, file: &mut dyn NewFile) -> Result<()> {
        self.start(file.finish())
    }

    /// Has work on a file run until [`wait_until_durable`](Self::wait_until_durable) at the latest.
    pub(crate) fn start(&self, work: Pending) -> Result<()> {
        let started = start(async { spawn_blocking(work).await? });
        self.finishing.lock().push_back(Box::new(started));
        // A file system syncs many files for the price of one, while each upload holds its last part in memory.
        self.wait_until_left(if self.storage.is_remote() { 8 } else { 32 })
    }

    /// Waits for the contents of all finished files.
    pub fn wait_until_durable(&self) -> Result<()> {
        self.wait_until_left(0)
    }

    fn wait_until_left(&self, left: usize) -> Result<()> {
        let mut finishing = self.finishing.lock();
        let due = finishing.len().saturating_sub(left);
        let due: Vec<Pending> = finishing.drain(..due).collect();
        drop(finishing);
        // All are waited for, since one that finished after the cleanup would stay.
        due.into_iter().map(|wait| wait()).collect::<Vec<_>>().into_iter().collect()
    }

    /// Has `commit` name some of the files, whose names it gets and must [sync](Storage::sync_names). It returns false
    /// if another writer was first. Unless it certainly has not landed, they are no longer this write's to remove.
    pub fn commit(&self, named: &HashSet<String>, commit: impl FnOnce(&[&str]) -> Result<bool>) -> Result<bool> {
        self.wait_until_durable()?;
        let mut names = self.names.lock();
        let own: Vec<&str> = names.iter().filter(|name| named.contains(*name)).map(String::as_str).collect();
        let published = commit(&own);
        if published.as_ref().map_or_else(|error| error.kind() == ErrorKind::CommitUnknown, |is_ours| *is_ours) {
            names.retain(|name| !named.contains(name));
        }
        published
    }
}

/// Adds bytes to a new file.
pub fn append(file: &mut dyn NewFile, contents: &[u8]) -> Result<()> {
    file.write_all(contents)
        .map_err(|error| error.downcast().unwrap_or_else(|error| Error::new(ErrorKind::Destination, error.to_string())))
}

impl Drop for UncommittedFiles {
    fn drop(&mut self) {
        let _ = self.wait_until_durable();
        let names = self.names.lock();
        if !names.is_empty()
            && let Err(error) = self.storage.remove(&names)
        {
            warn!(%error, "left files that no reader sees; a vacuum will remove them");
        }
        self.storage.remove_empty_folders();
    }
}
