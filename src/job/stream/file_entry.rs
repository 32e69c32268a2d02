//! What a table's record has of one watched file, and the keys that it is found by.

use std::path::Path;

use merge_core::kit::{encode, file_key};
use merge_core::{Entries, Result};
use serde::{Deserialize, Serialize};

use crate::files::{Stamp, is_in_cloud};

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum FileState {
    Begun,
    Taken,
    /// It has been found elsewhere, so its name is free for another.
    Moved,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct FileEntry {
    /// The watched folder, and the file's path below it.
    pub(super) root: String,
    pub(super) relative: String,
    pub(super) stamp: Stamp,
    /// Its [hash](super::fingerprint::content_hash). `None` for an object that a table of format 1 has taken.
    pub(super) content: Option<String>,
    /// The batch id that its position is stored under. It keeps that when it moves.
    pub(super) batch_id: String,
    pub(super) state: FileState,
}

/// The key of the entry for a path. `stream` is the stream's own batch id, if it has one.
pub(super) fn path_key(stream: &str, root: &str, relative: &str) -> String {
    file_key(&["path", stream, &format!("{root}/{relative}")])
}

pub(super) fn last_name(path: &str) -> &str {
    path.trim_end_matches('/').rsplit(['/', '\\']).next().unwrap_or(path)
}

impl FileEntry {
    pub(super) fn path(&self) -> String {
        format!("{}/{}", self.root, self.relative)
    }

    pub(super) fn has_content_of(&self, other: &Self) -> bool {
        self.content.is_some() && self.content == other.content
    }

    pub(super) fn key(&self, stream: &str) -> String {
        path_key(stream, &self.root, &self.relative)
    }

    /// The keys that lead to the last file that is like this one: in its contents and one of its times, its contents and
    /// its name, its path below any folder, or its batch id. Each has that file's [key](Self::key) for its value.
    pub(super) fn aliases(&self, stream: &str) -> Vec<String> {
        let mut keys = Vec::new();
        if let Some(content) = &self.content {
            // Moving an object changes its time.
            let times = if is_in_cloud(Path::new(&self.root)) { vec![0] } else { self.stamp.lasting_times() };
            keys.extend(times.iter().map(|time| file_key(&["timed content", stream, content, &time.to_string()])));
            keys.push(file_key(&["named content", stream, content, last_name(&self.relative)]));
        }
        keys.extend([file_key(&["relative", stream, &self.relative]), file_key(&["batch", stream, &self.batch_id])]);
        keys
    }

    /// The entry and its aliases. If the file has moved, also the entry of its `earlier` path.
    pub(super) fn stored(&self, stream: &str, earlier: Option<&Self>) -> Result<Entries> {
        let mut entries = Entries::new();
        if let Some(earlier) = earlier {
            entries.insert(earlier.key(stream), encode(&Self { state: FileState::Moved, ..earlier.clone() })?);
        }
        for alias in self.aliases(stream) {
            entries.insert(alias, encode(&self.key(stream))?);
        }
        entries.insert(self.key(stream), encode(self)?);
        Ok(entries)
    }
}
