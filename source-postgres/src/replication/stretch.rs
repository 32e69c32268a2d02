//! Whole transactions of the log, sorted by table. A table's messages wait in memory, or past a size in a temporary file.

use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};

use merge_core::{Error, Result};
use tempfile::SpooledTempFile;

use super::lsn::Lsn;
use super::messages::Description;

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
        Self { file, descriptions: Vec::new(), has_only_inserts: true, time: None }
    }

    pub(super) fn push(&mut self, tag: u8, body: &[u8]) -> Result<()> {
        let [a, b, c, d] = (body.len() as u32).to_le_bytes();
        self.file.write_all(&[tag, a, b, c, d]).and_then(|()| self.file.write_all(body)).map_err(no_room)
    }

    pub(super) fn into_messages(self) -> Result<Messages> {
        let mut file = self.file.into_inner().map_err(|error| no_room(error.into_error()))?;
        file.rewind().map_err(no_room)?;
        Ok(Messages(BufReader::with_capacity(64 << 10, file)))
    }
}

/// Those messages, from the first.
pub(super) struct Messages(BufReader<SpooledTempFile>);

impl Messages {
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
