//! The rejects of a write, in order: in memory while they are few, and beyond that in a temporary file. Everything here blocks.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::ops::AddAssign;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use arrow::array::{ArrayRef, AsArray, RecordBatch, StringArray, UInt64Array};
use arrow::datatypes::UInt64Type;

use super::reject::{InTable, Reject};
use crate::contract::Result;
use crate::input::SpillFile;

const HELD_BYTES: usize = 4 << 20;

/// What the chunks of one batch share as they set rows aside.
#[derive(Default)]
pub(crate) struct RejectLog {
    /// The rejects so far, so that a file of nothing else fails early.
    pub(super) count: AtomicU64,
    bytes: AtomicUsize,
    file: Arc<SpillFile>,
}

#[derive(Clone, Default)]
pub(crate) struct Rejects {
    pieces: Vec<Piece>,
    count: usize,
    /// The sum of their hashes.
    digest: u64,
}

/// The rejects of one chunk, which share their file and its header.
#[derive(Clone)]
struct Piece {
    first: Reject,
    others: Others,
}

#[derive(Clone)]
enum Others {
    Held(Vec<Reject>),
    Spilled(Arc<SpillFile>, u64),
}

impl Rejects {
    /// Those of one chunk.
    pub(super) fn new(mut rejects: Vec<Reject>, log: &RejectLog) -> Result<Self> {
        let (count, hasher) = (rejects.len(), BuildHasherDefault::<DefaultHasher>::default());
        let digest = rejects.iter().map(|reject| hasher.hash_one(reject)).fold(0, u64::wrapping_add);
        let bytes = rejects.iter().map(|own| size_of::<Reject>() + own.line_rejected.len() + own.error_message.len());
        let bytes: usize = bytes.sum();
        if rejects.is_empty() {
            return Ok(Self::default());
        }
        let first = rejects.remove(0);
        let others = match log.bytes.fetch_add(bytes, Ordering::Relaxed) + bytes > HELD_BYTES {
            true => Others::Spilled(Arc::clone(&log.file), log.file.write_batch(&to_rows(&rejects)?)?),
            false => Others::Held(rejects),
        };
        Ok(Self { pieces: vec![Piece { first, others }], count, digest })
    }

    pub(crate) fn len(&self) -> usize {
        self.count
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub(crate) fn is_same_as(&self, other: &Self) -> bool {
        (self.count, self.digest) == (other.count, other.digest)
    }

    /// The first of each chunk, which needs no reading.
    pub(crate) fn firsts(&self) -> impl Iterator<Item = &Reject> {
        self.pieces.iter().map(|piece| &piece.first)
    }

    /// All of them, a chunk's at a time.
    pub(crate) fn by_chunk(&self) -> impl Iterator<Item = Result<Vec<Reject>>> {
        self.pieces.iter().map(|Piece { first, others }| {
            let others = match others {
                Others::Held(others) => others.clone(),
                Others::Spilled(file, offset) => from_rows(&file.read_batch(*offset)?, first),
            };
            Ok(std::iter::once(first.clone()).chain(others).collect())
        })
    }

    /// The first ones, up to the `most`.
    pub(crate) fn read(&self, most: usize) -> Result<Vec<Reject>> {
        let (mut chunks, mut rejects) = (self.by_chunk(), Vec::new());
        while rejects.len() < most
            && let Some(more) = chunks.next()
        {
            rejects.extend(more?.into_iter().take(most - rejects.len()));
        }
        Ok(rejects)
    }
}

impl AddAssign for Rejects {
    fn add_assign(&mut self, later: Self) {
        self.pieces.extend(later.pieces);
        (self.count, self.digest) = (self.count + later.count, self.digest.wrapping_add(later.digest));
    }
}

fn to_rows(rejects: &[Reject]) -> Result<RecordBatch> {
    let texts =
        |text: fn(&Reject) -> Option<&str>| Arc::new(rejects.iter().map(text).collect::<StringArray>()) as ArrayRef;
    let columns = [
        Arc::new(UInt64Array::from_iter_values(rejects.iter().map(|own| own.line_number))),
        texts(|own| Some(&own.line_rejected)),
        texts(|own| Some(&own.error_message)),
        texts(|own| (own.in_table != InTable::WholeLine).then(|| own.line_for_table())),
    ];
    Ok(RecordBatch::try_from_iter(columns.map(|values| ("", values)))?)
}

fn from_rows(rows: &RecordBatch, first: &Reject) -> Vec<Reject> {
    let (numbers, texts) =
        (rows.column(0).as_primitive::<UInt64Type>(), |column| rows.column(column).as_string::<i32>());
    let reject = |(row, in_table): (usize, Option<&str>)| Reject {
        file_name: first.file_name.clone(),
        line_number: numbers.value(row),
        line_rejected: texts(1).value(row).to_owned(),
        error_message: texts(2).value(row).to_owned(),
        header: first.header.clone(),
        in_table: match in_table {
            None => InTable::WholeLine,
            Some("") => InTable::Nothing,
            Some(object) => InTable::Loaded(object.to_owned()),
        },
    };
    texts(3).iter().enumerate().map(reject).collect()
}
