//! Decides whether a file that a stream finds is one that its table has an entry for.
//!
//! Two days' files may well have the same bytes. So a file at another path is the same only if the earlier one has left
//! its place, and something shows that it has come here.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use merge_core::Result;
use merge_core::kit::blocking;

use super::file_entry::{FileEntry, last_name};
use crate::files::{Listing, ReadOptions, Stamp, is_in_cloud, list};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Likeness {
    Same,
    /// It may be a copy of the earlier file, or a new one with the same name and bytes.
    Doubtful,
    Other,
}

/// What has become of an earlier file.
#[derive(Clone, Copy, PartialEq)]
enum Fate {
    Stayed,
    Gone,
    /// Both paths lead to it, through a link or a mount.
    Linked,
}

/// What a stream can see of the places where earlier files were.
pub(super) struct Places {
    pub(super) options: ReadOptions,
    /// The objects of the last listing. Any other file has to be asked after.
    pub(super) objects: HashMap<String, Stamp>,
}

impl Places {
    /// Compares the file of an `earlier` entry with the one that is found `now`. A stream that `is_named` is the same
    /// in any folder.
    pub(super) async fn likeness(&self, earlier: &FileEntry, now: &FileEntry, is_named: bool) -> Result<Likeness> {
        let (is_same_below, has_same_content) = (earlier.relative == now.relative, earlier.has_content_of(now));
        if earlier.path() == now.path() || is_named && is_same_below && has_same_content {
            return Ok(Likeness::Same);
        }
        let is_in_namesake = is_same_below && last_name(&earlier.root) == last_name(&now.root);
        let has_come_here = match has_same_content {
            true => is_in_namesake || earlier.stamp.may_be_moved(&now.stamp) || is_object(earlier) || is_object(now),
            // Its folder has been moved or renamed, and it has been changed as well.
            false => is_in_namesake || is_same_below && earlier.stamp.is_same_file(&now.stamp),
        };
        if !has_same_content && !has_come_here {
            return Ok(Likeness::Other);
        }
        Ok(match self.fate(earlier, now).await? {
            Fate::Linked => Likeness::Same,
            Fate::Gone if has_come_here => Likeness::Same,
            Fate::Gone if last_name(&earlier.relative) == last_name(&now.relative) => Likeness::Doubtful,
            Fate::Stayed if has_same_content && is_in_namesake => Likeness::Doubtful,
            Fate::Gone | Fate::Stayed => Likeness::Other,
        })
    }

    async fn fate(&self, earlier: &FileEntry, now: &FileEntry) -> Result<Fate> {
        let (path, found, stamp) = (PathBuf::from(earlier.path()), PathBuf::from(now.path()), earlier.stamp);
        let has_stayed = if !is_object(earlier) {
            return blocking(move || Ok(fate_on_disk(&path, stamp, &found))).await;
        } else if earlier.root == now.root {
            self.objects.get(&earlier.relative) == Some(&stamp)
        } else {
            let options = self.options.clone();
            let listed = blocking(move || list(&path, &options, Listing::Again)).await;
            listed.is_ok_and(|objects| objects.iter().any(|object| object.stamp == stamp))
        };
        Ok(if has_stayed { Fate::Stayed } else { Fate::Gone })
    }
}

fn is_object(entry: &FileEntry) -> bool {
    is_in_cloud(Path::new(&entry.root))
}

fn fate_on_disk(path: &Path, stamp: Stamp, found: &Path) -> Fate {
    if !path.metadata().is_ok_and(|now| stamp.has_stayed(&Stamp::of_file(&now))) {
        Fate::Gone
    } else if same_file::is_same_file(path, found).unwrap_or(false) {
        Fate::Linked
    } else {
        Fate::Stayed
    }
}
