//! The file system: durable files, the atomic commit, and cleaning up after a write that failed.
//!
//! It bypasses object_store's local store, which never syncs.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use merge_core::{Error, ErrorKind, Result};
use uuid::Uuid;

const LOG_FOLDER: &str = "_delta_log";

pub(crate) fn io_error(verb: &str, path: &Path, error: &io::Error) -> Error {
    let remedy = match error.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => "free some space, and run the write again",
        io::ErrorKind::NotADirectory | io::ErrorKind::AlreadyExists => {
            "a Delta table is a folder, so give a folder's path"
        }
        _ => "check the path and its permissions",
    };
    Error::new(ErrorKind::Destination, format!("cannot {verb} {}: {error}", path.display())).with_remedy(remedy)
}

/// Whether the folder has a log with a commit or a checkpoint in it.
pub(crate) fn holds_table(folder: &Path) -> Result<bool> {
    let log = folder.join(LOG_FOLDER);
    match fs::read_dir(&log) {
        Ok(entries) => Ok(entries
            .flatten()
            .any(|entry| entry.file_name().as_encoded_bytes().first().is_some_and(u8::is_ascii_digit))),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
        Err(error) => Err(io_error("read", &log, &error)),
    }
}

/// Refuses a new table inside or around another: vacuuming the outer one would delete the inner one's files.
pub(crate) fn check_room_for_table(folder: &Path) -> Result<()> {
    let children = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut neighbours = folder.ancestors().skip(1).map(Path::to_path_buf).chain(children);
    let has_dots = folder.components().any(|part| part == std::path::Component::ParentDir);
    match neighbours.find(|other| (!has_dots || other.starts_with(folder)) && holds_table(other).unwrap_or(false)) {
        None => Ok(()),
        Some(other) => Err(Error::new(
            ErrorKind::Usage,
            format!("a new table there would overlap the table at {}", other.display()),
        )
        .with_remedy("point --to at a table's own folder, or at the folder above it and name the table with --table")),
    }
}

fn commit_path(folder: &Path, version: u64) -> PathBuf {
    folder.join(LOG_FOLDER).join(format!("{version:020}.json"))
}

pub(crate) fn read_commit(folder: &Path, version: u64) -> Result<String> {
    let path = commit_path(folder, version);
    fs::read_to_string(&path).map_err(|error| io_error("read", &path, &error))
}

/// Syncs what the kernel wrote for a checkpoint.
pub(crate) fn sync_checkpoint(folder: &Path, version: u64) -> Result<()> {
    let log = folder.join(LOG_FOLDER);
    let written = [log.join(format!("{version:020}.checkpoint.parquet")), log.join("_last_checkpoint"), log];
    written.iter().filter(|path| path.exists()).try_for_each(|path| sync(path))
}

fn sync(path: &Path) -> Result<()> {
    // Windows cannot open a folder, and needs no sync of one.
    if cfg!(windows) && path.is_dir() {
        return Ok(());
    }
    File::open(path).and_then(|file| file.sync_all()).map_err(|error| io_error("sync", path, &error))
}

/// The files that one write adds to a table. Dropped without a commit, it removes them.
#[derive(Debug)]
pub(crate) struct Additions {
    folder: PathBuf,
    made: Mutex<Made>,
}

#[derive(Debug, Default)]
struct Made {
    files: Vec<PathBuf>,
    folders: BTreeSet<PathBuf>,
}

impl Additions {
    pub(crate) fn new(folder: PathBuf) -> Self {
        Self { folder, made: Mutex::default() }
    }

    pub(crate) fn folder(&self) -> &Path {
        &self.folder
    }

    fn made(&self) -> MutexGuard<'_, Made> {
        self.made.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A new file below the table's folder. The caller syncs it when done.
    pub(crate) fn create(&self, relative: &str) -> Result<(File, PathBuf)> {
        let path = self.folder.join(relative);
        let mut attempts = 0;
        loop {
            let missing: Vec<&Path> = path.ancestors().skip(1).take_while(|folder| !folder.exists()).collect();
            self.made().folders.extend(missing.iter().map(|folder| folder.to_path_buf()));
            attempts += 1;
            match missing.first().map_or(Ok(()), fs::create_dir_all).and_then(|()| File::create_new(&path)) {
                Ok(file) => {
                    self.made().files.push(path.clone());
                    return Ok((file, path));
                }
                // A writer that gave up has just removed the empty folder that it had made.
                Err(error) if error.kind() == io::ErrorKind::NotFound && attempts < 10 => {}
                Err(error) => return Err(io_error("create", &path, &error)),
            }
        }
    }

    pub(crate) fn write(&self, relative: &str, bytes: &[u8]) -> Result<PathBuf> {
        let (mut file, path) = self.create(relative)?;
        file.write_all(bytes).and_then(|()| file.sync_all()).map_err(|error| io_error("write", &path, &error))?;
        Ok(path)
    }

    /// Makes `actions` the table's `version`, or returns false if another writer has taken it.
    pub(crate) fn commit(&self, version: u64, actions: &str) -> Result<bool> {
        // A name is durable once its folder is, and nothing may be in the log before it is durable.
        let draft = self.write(&format!("{LOG_FOLDER}/.{}.tmp", Uuid::new_v4()), actions.as_bytes())?;
        let parents: BTreeSet<PathBuf> = {
            let made = self.made();
            let in_table = made
                .files
                .iter()
                .flat_map(|file| file.ancestors().skip(1))
                .filter(|folder| folder.starts_with(&self.folder));
            in_table.chain(made.folders.iter().filter_map(|folder| folder.parent())).map(Path::to_path_buf).collect()
        };
        let log = self.folder.join(LOG_FOLDER);
        parents.iter().filter(|folder| **folder != log).try_for_each(|folder| sync(folder))?;

        // Unlike a rename, a link fails if the name exists.
        let entry = commit_path(&self.folder, version);
        let linked = fs::hard_link(&draft, &entry);
        let _ = fs::remove_file(&draft);
        match linked {
            Ok(()) => {}
            // A network file system can report a failure for a link that it made.
            Err(_) if fs::read_to_string(&entry).is_ok_and(|found| found == actions) => {}
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => return Ok(false),
            Err(error) => {
                return Err(io_error("commit", &entry, &error).with_remedy("the file system must allow hard links"));
            }
        }
        *self.made() = Made::default();
        sync(&log).map(|()| true).map_err(|error| {
            Error::new(
                ErrorKind::CommitUnknown,
                format!("the commit is visible, but may not survive a power cut ({error})"),
            )
        })
    }
}

impl Drop for Additions {
    fn drop(&mut self) {
        // What cannot be removed is harmless: the log does not name it, and a vacuum takes it.
        let made = self.made();
        made.files.iter().for_each(|file| drop(fs::remove_file(file)));
        made.folders.iter().rev().for_each(|folder| drop(fs::remove_dir(folder)));
    }
}
