//! What a folder and a cloud prefix both offer to a table.

use std::fmt::Display;
use std::fs::File;
use std::io::{Read, Write};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use chrono::{DateTime, Utc};
use merge_core::Result;
use object_store::ObjectStore;
use parquet::errors::ParquetError;
use parquet::file::reader::{ChunkReader, Length};

use super::fetched::Fetched;

/// How the name of a folder starts that holds rows staged for a cluster.
pub const STAGE_PREFIX: &str = "_mergesink_stage_";

/// The last part of a path.
pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// The top of a table's files, for a library that reads them by itself.
pub enum Root<'a> {
    /// An absolute path.
    Folder(&'a Path),
    /// The bucket's URL, and a store whose paths start at the table.
    Cloud(&'a str, Arc<dyn ObjectStore>),
}

/// One table's place, which it displays as.
///
/// A file's `name` is a plain path below it, or else an absolute path or a URL of the same bucket. No name has escapes.
/// The *log* is the folder that has the format's own files.
pub trait Storage: Display + Send + Sync {
    /// See [`Root`].
    fn root(&self) -> Root<'_>;

    /// Whether each read has to wait for a network.
    fn is_remote(&self) -> bool;

    /// Whether there is a log with a numbered file in it.
    fn holds_table(&self) -> Result<bool>;

    /// A table that this place is inside of, or directly around.
    fn overlapping_table(&self) -> Option<String>;

    /// Something that tells the file from any other that has had its name, or `None` if there is no such file.
    fn stamp(&self, name: &str) -> Result<Option<String>>;

    /// The same for two files at once.
    fn stamps(&self, [first, second]: [&str; 2]) -> Result<[Option<String>; 2]> {
        Ok([self.stamp(first)?, self.stamp(second)?])
    }

    /// Some bytes of a file.
    fn read(&self, name: &str, range: Range<u64>) -> Result<Bytes>;

    /// `None` if there is no such file.
    fn read_all(&self, name: &str) -> Result<Option<Bytes>>;

    /// A file of `size` bytes, of which mainly the `wanted` ones will be read.
    fn open(&self, name: &str, size: u64, wanted: &[Range<u64>]) -> Result<FileBytes>;

    /// A file that must not exist yet.
    fn create(&self, name: &str) -> Result<Box<dyn NewFile>>;

    /// Starts to check that it can [publish](Self::publish) safely, unless that is known.
    fn check_publishing(&self) -> Result<Option<Pending>> {
        Ok(None)
    }

    /// Makes a file appear whole and durably in the log, [`after`](Self::sync_names) some others. Returns false if the
    /// name is taken. After [`CommitUnknown`](merge_core::ErrorKind::CommitUnknown) the file may be there.
    fn publish(&self, name: &str, contents: Bytes, after: &[&str], is_new: bool) -> Result<bool>;

    /// Makes the names of finished files durable, and for a table that `is_new` the name of its own folder.
    fn sync_names(&self, _names: &[&str], _is_new: bool) -> Result<()> {
        Ok(())
    }

    /// Makes a file appear whole, in place of any of that name.
    fn replace(&self, name: &str, contents: Bytes) -> Result<()>;

    /// Makes the log durable, which a writer that was killed may not have done.
    fn sync_log(&self) -> Result<()>;

    /// The files that are `wanted`, in no particular order. The listing stops once it has the `most`.
    fn list(&self, wanted: fn(&Listed) -> bool, most: usize) -> Result<Vec<Listed>>;

    /// Removes as many as it can. One that does not exist counts as removed.
    fn remove(&self, names: &[String]) -> Result<()>;

    /// Removes the folders that were made for files which are gone again.
    fn remove_empty_folders(&self) {}

    /// Removes the folders that removed files have left empty. A partition's is named after its values.
    fn remove_folders_of(&self, _names: &[String]) {}
}

/// A file that is being written. Its `io::Error`s hold an [`Error`](merge_core::Error) that says it all.
pub trait NewFile: Write + Send {
    /// Ends the contents, and returns the slow work that makes them durable.
    fn finish(&mut self) -> Pending;

    /// Any such work that can be done for the contents so far, while the rest is encoded.
    fn sync_ahead(&mut self) -> Option<Pending> {
        None
    }
}

/// Work that has been started, and that this waits for.
pub type Pending = Box<dyn FnOnce() -> Result<()> + Send>;

/// A file in a listing.
pub struct Listed {
    /// Its path below the table.
    pub name: String,
    /// Its bytes.
    pub size: u64,
    /// When it was last written.
    pub modified: DateTime<Utc>,
}

/// A stored file, for one reader at a time.
pub enum FileBytes {
    /// In a folder.
    Local(File),
    /// In a cloud store.
    Remote(Fetched),
}

impl Length for FileBytes {
    fn len(&self) -> u64 {
        match self {
            Self::Local(file) => file.len(),
            Self::Remote(file) => file.size(),
        }
    }
}

impl ChunkReader for FileBytes {
    type T = Box<dyn Read + Send>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        Ok(match self {
            Self::Local(file) => Box::new(file.get_read(start)?),
            Self::Remote(file) => Box::new(file.reader_at(start)),
        })
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        match self {
            Self::Local(file) => file.get_bytes(start, length),
            Self::Remote(file) => file
                .bytes(start..start.saturating_add(length as u64))
                .map_err(|error| ParquetError::External(error.into())),
        }
    }
}
