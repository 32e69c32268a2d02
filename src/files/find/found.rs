//! A file that a listing has found.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use glob::MatchOptions;
use merge_cloud::object_store::{ObjectMeta, ObjectStore};
use merge_core::Error;
use tokio::runtime::Handle;

use super::rows::Rows;
use super::whole::Stamp;

pub(crate) const WILDCARDS: [char; 3] = ['*', '?', '['];

pub(crate) const WITHIN_FOLDERS: MatchOptions =
    MatchOptions { case_sensitive: true, require_literal_separator: true, require_literal_leading_dot: true };

pub(crate) const STANDARD_INPUT: &str = "/dev/stdin";

#[derive(Clone)]
pub(crate) struct Found {
    pub(crate) name: String,
    /// Its path below the folder that was named, or else its own name.
    pub(crate) relative: String,
    /// How it was when it was listed.
    pub(crate) stamp: Stamp,
    pub(crate) place: Place,
}

#[derive(Clone)]
pub(crate) enum Place {
    /// It can be read only once. `-` is standard input.
    Pipe(PathBuf),
    File(PathBuf),
    Object(Arc<dyn ObjectStore>, ObjectMeta, Handle),
    Memory(Rows),
}

/// What a listing stands for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Listing {
    /// The input of one write, of which no part may be still to come.
    Whole,
    /// What a stream has been sent so far.
    SoFar,
    /// The same, once the stream has taken files from there.
    Again,
}

impl Found {
    pub(crate) fn in_memory(rows: Rows) -> Self {
        let name = "the input".to_owned();
        Self { relative: name.clone(), name, stamp: Stamp::default(), place: Place::Memory(rows) }
    }

    /// The file on disk that it is read from, also where the shell has put that on standard input.
    pub(crate) fn saved_file(&self) -> Option<&Path> {
        match &self.place {
            Place::File(path) => Some(path),
            Place::Pipe(path) if path == Path::new("-") => {
                Some(Path::new(STANDARD_INPUT)).filter(|path| path.is_file())
            }
            Place::Pipe(_) | Place::Object(..) | Place::Memory(_) => None,
        }
    }

    /// Whether it has been written to or replaced since it was listed. One that has been removed has not. It blocks.
    pub(crate) fn has_changed(&self) -> bool {
        self.saved_file().and_then(|path| path.metadata().ok()).is_some_and(|now| Stamp::of_file(&now) != self.stamp)
    }
}

/// Whether a listing passes over the path. Spark and Hadoop leave markers and checksums under such names, and Excel its locks.
pub(crate) fn is_hidden(relative: &str) -> bool {
    relative
        .split('/')
        .any(|name| name.starts_with('.') || name.starts_with("~$") || name.starts_with('_') && !name.contains('='))
}

pub(crate) fn no_pattern(text: &str, error: &glob::PatternError) -> Error {
    Error::usage(format!("{text} is no file and no pattern ({})", error.msg), "check it")
}

pub(crate) fn unreadable(name: &str, error: &io::Error) -> Error {
    let remedy = match error.kind() {
        io::ErrorKind::StorageFull => "free some space, or point TMPDIR at a larger disk",
        _ => "check the path and its permissions",
    };
    Error::input(format!("cannot read {name}: {error}"), remedy)
}
