//! What a table's record has of one watched file, and the keys that it is found by.

use merge_core::kit::{encode, file_key};
use merge_core::{Entries, Result};
use serde::{Deserialize, Serialize};

use crate::files::Stamp;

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
    file_key(&["path", stream, root, relative])
}

pub(super) fn last_name(path: &str) -> &str {
    path.trim_end_matches('/').rsplit(['/', '\\']).next().unwrap_or(path)
}

impl FileEntry {
    pub(super) fn key(&self, stream: &str) -> String {
        path_key(stream, &self.root, &self.relative)
    }

    /// The keys that lead to the last file with the same path below any folder, with the same contents and name, and
    /// with the same contents. Each has that file's [key](Self::key) for its value.
    pub(super) fn aliases(&self, stream: &str) -> Vec<String> {
        let mut keys = vec![file_key(&["relative", stream, &self.relative])];
        if let Some(content) = &self.content {
            keys.push(file_key(&["named content", stream, content, last_name(&self.relative)]));
            keys.push(file_key(&["content", stream, content]));
        }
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
