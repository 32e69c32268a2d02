//! Whole transactions of the log, sorted by table. A table's messages wait in memory, or past a size in a temporary file.

use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};

use merge_core::{Error, Result};
use tempfile::SpooledTempFile;

use super::lsn::Lsn;
use super::messages::{Cell, Description, read_rows};
use crate::wire::Fields;

/// The tag of a message of our own: the commit time of the changes that follow.
pub(super) const TIME: u8 = b'@';
/// The memory for all tables of a stretch.
const MEMORY_BYTES: usize = 8 << 20;

pub(super) struct Stretch {
    /// For each table, its changes if it has any.
    pub(super) tables: Vec<Option<Backlog>>,
    /// It has all transactions that have committed before this.
    pub(super) end: Lsn,
    /// The latest commit time so far, in microseconds since 1970.
    pub(super) time: i64,
    /// Whether the stream ends with it.
    pub(super) is_last: bool,
}

/// One table's messages.
pub(super) struct Backlog {
    file: BufWriter<SpooledTempFile>,
    /// The columns that they have had.
    pub(super) descriptions: Vec<Description>,
    /// The partitions that they are the stream's first changes of, each with the place of that commit.
    pub(super) partitions: Vec<(u32, Lsn)>,
    pub(super) has_only_inserts: bool,
    /// The last time among them.
    pub(super) time: Option<i64>,
}

fn no_room(error: io::Error) -> Error {
    Error::input(
        format!("the source's changes cannot wait in a temporary file: {error}"),
        "give TMPDIR a folder with room",
    )
}

impl Backlog {
    /// One of so many `tables`.
    pub(super) fn new(tables: usize) -> Self {
        let file = BufWriter::with_capacity(64 << 10, SpooledTempFile::new(MEMORY_BYTES / tables));
        Self { file, descriptions: Vec::new(), partitions: Vec::new(), has_only_inserts: true, time: None }
    }

    pub(super) fn push(&mut self, tag: u8, body: &[u8]) -> Result<()> {
        let [a, b, c, d] = (body.len() as u32).to_le_bytes();
        self.file.write_all(&[tag, a, b, c, d]).and_then(|()| self.file.write_all(body)).map_err(no_room)
    }

    /// Whether a test holds of any change, given the names of its columns, its old row and its new one.
    pub(super) fn has_change(&mut self, test: impl Fn(&[String], [Vec<Cell>; 2]) -> bool) -> Result<bool> {
        self.file.rewind().map_err(no_room)?;
        let (mut messages, mut body, mut names) =
            (Messages(BufReader::new(self.file.get_mut())), Vec::new(), Vec::new());
        while let Some(tag) = messages.next(&mut body)? {
            match tag {
                b'R' => names = Description::parse(Fields(&body))?.names,
                b'I' | b'U' | b'D' if test(&names, read_rows(Fields(&body))?) => return Ok(true),
                _ => {}
            }
        }
        Ok(false)
    }

    pub(super) fn into_messages(self) -> Result<Messages> {
        let mut file = self.file.into_inner().map_err(|error| no_room(error.into_error()))?;
        file.rewind().map_err(no_room)?;
        Ok(Messages(BufReader::with_capacity(64 << 10, file)))
    }
}

/// Those messages, from the first.
pub(super) struct Messages<File = SpooledTempFile>(BufReader<File>);

impl<File: Read> Messages<File> {
    /// Reads the next into `body`, and returns its tag.
    pub(super) fn next(&mut self, body: &mut Vec<u8>) -> Result<Option<u8>> {
        if self.0.fill_buf().map_err(no_room)?.is_empty() {
            return Ok(None);
        }
        let mut header = [0; 5];
        self.0.read_exact(&mut header).map_err(no_room)?;
        let [tag, length @ ..] = header;
        body.resize(u32::from_le_bytes(length) as usize, 0);
        self.0.read_exact(body).map(|()| Some(tag)).map_err(no_room)
    }
}
