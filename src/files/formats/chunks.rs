//! What the readers hand on, and the limits that they share.

use merge_core::{Chunk, Result};

/// Rows are handed on in chunks of about this many bytes, and those of binary files in chunks of at most so many rows.
pub(crate) const CHUNK_BYTES: usize = 8 << 20;
pub(crate) const CHUNK_ROWS: usize = 65_536;

/// The longest line or CSV row. Without a limit, one unclosed quote would pull in the whole file.
pub(crate) const LONGEST_ROW: usize = 128 << 20;

/// Takes a file's rows, and fails once nobody wants more.
pub(crate) type Emit<'a> = dyn FnMut(Chunk) -> Result<()> + 'a;

/// A stretch of one input's records, which are counted from 1.
pub(crate) struct Portion {
    /// Each table's position, its rows, and the record that each row came from.
    pub(crate) rows: Vec<(usize, Chunk, Vec<u64>)>,
    pub(crate) last_record: u64,
}
