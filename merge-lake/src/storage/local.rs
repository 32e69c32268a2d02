//! A table on a file system. Writes bypass object_store's local store, which never syncs.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::{Component, Path, PathBuf};

use bytes::Bytes;
use merge_core::{Error, ErrorKind, Result};
use parking_lot::Mutex;
use uuid::Uuid;
use walkdir::WalkDir;

use super::backend::{FileBytes, Listed, NewFile, Pending, Root, STAGE_PREFIX, Storage};

#[derive(derive_more::Display)]
#[display("{}", path.display())]
pub(super) struct Folder {
    path: PathBuf,
    log_folder: &'static str,
    /// The folders that this process made, and that no commit of its own needs yet.
    made: Mutex<BTreeSet<PathBuf>>,
}

pub(super) fn absolute(path: &Path) -> Result<PathBuf> {
    std::path::absolute(path).map_err(|error| io_error("find", path, &error))
}

impl Folder {
    /// The table's folder. `path` is absolute.
    pub(super) fn new(path: PathBuf, log_folder: &'static str) -> Self {
        Self { path, log_folder, made: Mutex::default() }
    }

    /// The path of a name, as a [`Storage`] takes them.
    fn path_of(&self, name: &str) -> Result<PathBuf> {
        if name.contains("://") {
            return Err(Error::unsupported(
                "the table has files outside this machine's file system",
                "use a full copy of it rather than a shallow clone",
            ));
        }
        Ok(self.path.join(name))
    }

    fn open_file(&self, name: &str) -> Result<(File, PathBuf)> {
        let path = self.path_of(name)?;
        Ok((File::open(&path).map_err(|error| io_error("read", &path, &error))?, path))
    }

    fn is_table(&self, folder: &Path) -> Result<bool> {
        let log = folder.join(self.log_folder);
        match fs::read_dir(&log) {
            Ok(entries) => Ok(entries
                .flatten()
                .any(|entry| entry.file_name().as_encoded_bytes().first().is_some_and(u8::is_ascii_digit))),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
            Err(error) => Err(io_error("read", &log, &error)),
        }
    }

    /// A synced file in the log's folder, under a name that readers pass over.
    fn draft(&self, contents: &[u8]) -> Result<Draft> {
        let name = format!("{}/.{}.tmp", self.log_folder, Uuid::new_v4());
        let (mut file, draft) = (self.create_file(&name)?, Draft(self.path.join(name)));
        let written = file.write_all(contents).and_then(|()| file.sync_all());
        written.map_err(|error| io_error("write", &draft.0, &error)).map(|()| draft)
    }

    fn create_file(&self, name: &str) -> Result<File> {
        let path = self.path_of(name)?;
        let mut attempts = 0;
        loop {
            let missing: Vec<&Path> = path.ancestors().skip(1).take_while(|folder| !folder.exists()).collect();
            self.made.lock().extend(missing.iter().map(|folder| folder.to_path_buf()));
            attempts += 1;
            match missing.first().map_or(Ok(()), fs::create_dir_all).and_then(|()| File::create_new(&path)) {
                // A writer that gave up has just removed the empty folder that it had made.
                Err(error) if error.kind() == io::ErrorKind::NotFound && attempts < 10 => {}
                created => return created.map_err(|error| io_error("create", &path, &error)),
            }
        }
    }
}

impl Storage for Folder {
    fn root(&self) -> Root<'_> {
        Root::Folder(&self.path)
    }

    fn is_remote(&self) -> bool {
        false
    }

    fn holds_table(&self) -> Result<bool> {
        self.is_table(&self.path)
    }

    fn overlapping_table(&self) -> Option<String> {
        let children = fs::read_dir(&self.path).into_iter().flatten().flatten().map(|entry| entry.path());
        let has_dots = self.path.components().any(|part| part == Component::ParentDir);
        let above = self.path.ancestors().skip(1).filter(|_| !has_dots).map(Path::to_path_buf);
        above
            .chain(children)
            .find(|other| self.is_table(other).unwrap_or(false))
            .map(|other| other.display().to_string())
    }

    fn stamp(&self, name: &str) -> Result<Option<String>> {
        // Times are too coarse to tell a table from one that was made in its place at once.
        Ok(self.read_all(name)?.map(|contents| format!("{} {}", contents.len(), crc32fast::hash(&contents))))
    }

    fn read_all(&self, name: &str) -> Result<Option<Bytes>> {
        let path = self.path_of(name)?;
        match fs::read(&path) {
            Ok(contents) => Ok(Some(contents.into())),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(io_error("read", &path, &error)),
        }
    }

    fn read(&self, name: &str, range: Range<u64>) -> Result<Bytes> {
        let ((mut file, path), mut contents) = (self.open_file(name)?, Vec::new());
        file.seek(SeekFrom::Start(range.start))
            .and_then(|_| file.take(range.end - range.start).read_to_end(&mut contents))
            .map_err(|error| io_error("read", &path, &error))?;
        Ok(contents.into())
    }

    fn open(&self, name: &str, _: u64, _: &[Range<u64>]) -> Result<FileBytes> {
        Ok(FileBytes::Local(self.open_file(name)?.0))
    }

    fn create(&self, name: &str) -> Result<Box<dyn NewFile>> {
        Ok(Box::new(LocalFile {
            file: BufWriter::with_capacity(256 << 10, self.create_file(name)?),
            path: self.path.join(name),
        }))
    }

    fn sync_names(&self, names: &[&str], is_new: bool) -> Result<()> {
        // A name is durable once its folder is.
        let paths: Vec<PathBuf> = names.iter().chain([&self.log_folder]).map(|name| self.path.join(name)).collect();
        let is_own = |folder: &&Path| *folder == self.path || !self.path.starts_with(folder);
        let folders = paths.iter().flat_map(|path| path.ancestors().skip(1).take_while(is_own));
        folders.collect::<BTreeSet<_>>().into_iter().try_for_each(sync)?;
        if is_new {
            // Any of them may be new, whoever made it. One that cannot be synced is another user's, or read-only.
            self.path.ancestors().skip(1).for_each(|folder| drop(sync(folder)));
        }
        Ok(())
    }

    fn publish(&self, name: &str, contents: Bytes, after: &[&str], is_new: bool) -> Result<bool> {
        // The draft makes the log's folder, and nothing may be in that before it is durable.
        let draft = self.draft(&contents)?;
        self.sync_names(after, is_new)?;
        // Unlike a rename, a link fails if the name exists.
        let path = self.path.join(name);
        match fs::hard_link(&draft.0, &path) {
            Ok(()) => {}
            // A network file system can report a failure for a link that it made.
            Err(_) if fs::read(&path).is_ok_and(|found| found == contents) => {}
            // That writer may be a vacuum, which has removed the draft.
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists || path.exists() => return Ok(false),
            Err(error) if is_full(&error) => return Err(io_error("commit", &path, &error)),
            Err(error) => {
                return Err(io_error("commit", &path, &error).with_remedy("the file system must allow hard links"));
            }
        }
        drop(draft);
        self.made.lock().retain(|folder| folder.to_string_lossy().contains(STAGE_PREFIX));
        self.sync_log().map_err(|error| {
            let cause = format!("the commit is visible, but may not survive a power cut ({error})");
            Error::new(ErrorKind::CommitUnknown, cause)
        })?;
        // Spark sees that the name is free, and then renames its own commit over whatever has come meanwhile.
        Ok(!fs::read(&path).is_ok_and(|found| found != contents))
    }

    fn replace(&self, name: &str, contents: Bytes) -> Result<()> {
        let (draft, path) = (self.draft(&contents)?, self.path.join(name));
        // Hadoop would fail the new contents by its checksum of the old.
        let checksum = path.with_file_name(format!(".{}.crc", name.rsplit('/').next().unwrap_or(name)));
        let _ = fs::remove_file(checksum);
        let renamed = path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::rename(&draft.0, &path));
        renamed.map_err(|error| io_error("write", &path, &error))?;
        self.sync_log()
    }

    fn sync_log(&self) -> Result<()> {
        sync(&self.path.join(self.log_folder))
    }

    fn list(&self, wanted: fn(&Listed) -> bool, most: usize) -> Result<Vec<Listed>> {
        let listed = |entry: walkdir::DirEntry| {
            let facts = entry.metadata().ok().filter(|facts| facts.is_file())?;
            let parts: Option<Vec<&str>> =
                entry.path().strip_prefix(&self.path).ok()?.iter().map(|part| part.to_str()).collect();
            Some(Listed { name: parts?.join("/"), size: facts.len(), modified: facts.modified().ok()?.into() })
        };
        // What vanishes meanwhile was another writer's draft. Links are not followed.
        let files = WalkDir::new(&self.path).min_depth(1).into_iter().filter_map(|entry| match entry {
            Ok(entry) => listed(entry).filter(wanted).map(Ok),
            Err(error) if error.io_error().is_some_and(|error| error.kind() == io::ErrorKind::NotFound) => None,
            Err(error) => Some(Err(io_error("list", &self.path, &error.into()))),
        });
        files.take(most).collect()
    }

    fn remove(&self, names: &[String]) -> Result<()> {
        let failures = names.iter().map(|name| self.path.join(name)).filter_map(|path| {
            let error = fs::remove_file(&path).err().filter(|error| error.kind() != io::ErrorKind::NotFound)?;
            Some(io_error("remove", &path, &error))
        });
        failures.reduce(|first, _| first).map_or(Ok(()), Err)
    }

    fn remove_folders_of(&self, names: &[String]) {
        for name in names.iter().map(Path::new) {
            // Hadoop keeps a checksum beside each file.
            let checksum = format!(".{}.crc", name.file_name().unwrap_or_default().display());
            drop(fs::remove_file(self.path.join(name).with_file_name(checksum)));
            let folders = name.ancestors().skip(1).filter(|folder| !folder.as_os_str().is_empty());
            folders.for_each(|folder| drop(fs::remove_dir(self.path.join(folder))));
        }
    }

    fn remove_empty_folders(&self) {
        let mut made = self.made.lock();
        made.iter().rev().for_each(|folder| drop(fs::remove_dir(folder)));
        made.retain(|folder| folder.exists());
    }
}

struct Draft(PathBuf);

impl Drop for Draft {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

struct LocalFile {
    file: BufWriter<File>,
    path: PathBuf,
}

impl Write for LocalFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes).map_err(|error| io::Error::new(error.kind(), io_error("write", &self.path, &error)))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl NewFile for LocalFile {
    fn finish(&mut self) -> Pending {
        let (path, file) = (self.path.clone(), self.file.flush().and_then(|()| self.file.get_ref().try_clone()));
        Box::new(move || file.and_then(|file| file.sync_all()).map_err(|error| io_error("write", &path, &error)))
    }

    fn sync_ahead(&mut self) -> Option<Pending> {
        Some(self.finish())
    }
}

fn sync(folder: &Path) -> Result<()> {
    // Windows cannot open a folder, and needs no sync of one.
    if cfg!(windows) {
        return Ok(());
    }
    File::open(folder).and_then(|file| file.sync_all()).map_err(|error| io_error("sync", folder, &error))
}

fn is_full(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}

fn io_error(verb: &str, path: &Path, error: &io::Error) -> Error {
    let remedy = match error.kind() {
        _ if is_full(error) => "free some space, and run the write again",
        io::ErrorKind::NotADirectory | io::ErrorKind::AlreadyExists => "a table is a folder, so give a folder's path",
        io::ErrorKind::NotFound if verb == "read" => "restore it, unless a vacuum has removed this version's files",
        _ => "check the path and its permissions",
    };
    Error::destination(format!("cannot {verb} {}: {error}", path.display()), remedy)
}
