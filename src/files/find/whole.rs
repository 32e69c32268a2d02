//! Tells whether an input is whole: not cut off, not still being written, and not changed while it is read.

use merge_cloud::object_store::ObjectMeta;
use serde::{Deserialize, Serialize};
use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::{self, Metadata};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use twox_hash::XxHash64;

/// What differs once a file has been written to, or replaced. It is compared only with itself, never with a clock.
/// Tables store it with a watched file.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Stamp {
    pub(crate) size: u64,
    /// In nanoseconds since 1970.
    pub(super) modified: Option<u64>,
    created: Option<u64>,
    /// The time of the last change of any kind, which a copy that keeps times cannot set back. For an object, its tag.
    changed: (i64, i64),
}

fn nanoseconds(time: SystemTime) -> Option<u64> {
    time.duration_since(SystemTime::UNIX_EPOCH).ok()?.as_nanos().try_into().ok()
}

impl Stamp {
    pub(crate) fn of_file(metadata: &Metadata) -> Self {
        #[cfg(unix)]
        let changed =
            (std::os::unix::fs::MetadataExt::ctime(metadata), std::os::unix::fs::MetadataExt::ctime_nsec(metadata));
        #[cfg(not(unix))]
        let changed = (0, 0);
        let [modified, created] = [metadata.modified(), metadata.created()].map(|time| nanoseconds(time.ok()?));
        Self { size: metadata.len(), modified, created, changed }
    }

    pub(crate) fn of_object(object: &ObjectMeta) -> Self {
        let tag = XxHash64::oneshot(0, object.e_tag.as_deref().unwrap_or_default().as_bytes());
        Self {
            size: object.size,
            modified: nanoseconds(object.last_modified.into()),
            created: None,
            changed: (tag.cast_signed(), 0),
        }
    }

    /// Whether both are of one file on disk, whatever has become of its name and its contents.
    pub(crate) fn is_same_file(&self, other: &Self) -> bool {
        self.created.is_some() && self.created == other.created
    }

    /// Whether the file that is `now` at this one's path is still this one.
    pub(crate) fn has_stayed(&self, now: &Self) -> bool {
        if self.created.is_some() { self.is_same_file(now) } else { self.may_be_moved(now) }
    }

    /// The times that a move keeps: both on one disk, and the second from disk to disk.
    pub(crate) fn lasting_times(&self) -> Vec<u64> {
        self.created.into_iter().chain(self.modified).collect()
    }

    /// Whether a move could have made the one of the other, also from disk to disk.
    pub(crate) fn may_be_moved(&self, other: &Self) -> bool {
        self.size == other.size && (self.modified == other.modified || self.is_same_file(other))
    }
}

/// The files that other processes have open for writing, as far as Linux shows them: those of this user, and to root
/// those of all. Each is a link in `/proc`, listed under its file's name.
pub(crate) struct Writers(HashMap<OsString, Vec<PathBuf>>);

impl Writers {
    /// Looks through the other processes. It blocks.
    pub(crate) fn now() -> Self {
        let entries = |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
        let is_other_process = |folder: &PathBuf| {
            let id = folder.file_name().and_then(|name| name.to_str()?.parse::<u32>().ok());
            id.is_some_and(|id| id != std::process::id())
        };
        let mut links: HashMap<OsString, Vec<PathBuf>> = HashMap::new();
        for link in
            entries(Path::new("/proc")).filter(is_other_process).flat_map(|process| entries(&process.join("fd")))
        {
            // A link has the permissions with which its file was opened.
            if link.symlink_metadata().is_ok_and(|own| !own.permissions().readonly())
                && let Some(name) = link.read_link().ok().as_deref().and_then(Path::file_name)
            {
                links.entry(name.to_owned()).or_default().push(link);
            }
        }
        Self(links)
    }

    /// Whether one of them still has this file open. Only links of its name are followed, since another may lead to a
    /// server that is down.
    pub(crate) fn have(&self, path: &Path) -> bool {
        let Ok(real) = path.canonicalize() else { return false };
        let stamp = |path: &Path| fs::metadata(path).ok().map(|metadata| identity(&metadata));
        let mut links = real.file_name().and_then(|name| self.0.get(name)).into_iter().flatten();
        links.any(|link| stamp(link).is_some_and(|own| Some(own) == stamp(&real)))
    }
}

#[cfg(unix)]
fn identity(metadata: &Metadata) -> (u64, u64) {
    (std::os::unix::fs::MetadataExt::dev(metadata), std::os::unix::fs::MetadataExt::ino(metadata))
}

#[cfg(not(unix))]
fn identity(_: &Metadata) {}

/// Text that, if it ends inside a line, gives the result of `verdict` in place of its end.
pub(crate) struct Lines<R, F> {
    text: R,
    /// The last byte so far that is no space.
    last: Option<u8>,
    verdict: F,
}

impl<R, F> Lines<R, F> {
    pub(crate) fn new(text: R, verdict: F) -> Self {
        Self { text, last: None, verdict }
    }
}

impl<R: Read, F: Fn() -> io::Result<()>> Read for Lines<R, F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.text.read(buffer)?;
        self.last = buffer[..count].iter().copied().rfind(|byte| *byte != b' ').or(self.last);
        if count == 0 && !buffer.is_empty() && !matches!(self.last, None | Some(b'\n' | b'\r')) {
            (self.verdict)()?;
        }
        Ok(count)
    }
}
