//! Divides rows that are too many for memory: into windows to work through, and into piles in a temporary file.

use arrow::array::RecordBatch;
use rayon::prelude::*;

use super::spill::SpillFile;
use crate::contract::Result;

/// The most piles that are worth making. The list of their pieces grows with the square of this.
pub const MOST_PILES: usize = 4096;

/// The `items` in runs that have no more than `most_bytes` together, or else a single one.
pub fn in_windows<T>(items: impl IntoIterator<Item = (T, usize)>, most_bytes: usize) -> Vec<Vec<T>> {
    let (mut windows, mut room) = (Vec::<Vec<T>>::new(), 0);
    for (item, bytes) in items {
        match windows.last_mut() {
            Some(window) if bytes <= room => window.push(item),
            _ => {
                windows.push(vec![item]);
                room = most_bytes;
            }
        }
        room = room.saturating_sub(bytes);
    }
    windows
}

/// Batches in a temporary file, each in one of several piles. Its methods block, and fail if the file does.
pub struct Piles {
    file: SpillFile,
    offsets: Vec<Vec<u64>>,
}

impl Piles {
    /// So many empty piles.
    pub fn new(count: usize) -> Self {
        Self { file: SpillFile::default(), offsets: vec![Vec::new(); count] }
    }

    /// How many piles there are.
    pub fn count(&self) -> usize {
        self.offsets.len()
    }

    /// Adds a batch to one pile.
    pub fn push(&mut self, pile: usize, rows: &RecordBatch) -> Result<()> {
        self.file.write_batch(rows).map(|offset| self.offsets[pile].push(offset))
    }

    /// Adds what `gather` makes of each pile's `picks`.
    pub fn add<T: Sync>(
        &mut self,
        picks: &[Vec<T>],
        gather: impl Fn(&[T]) -> Result<RecordBatch> + Sync,
    ) -> Result<()> {
        let due = self.offsets.par_iter_mut().zip(picks).filter(|(_, picks)| !picks.is_empty());
        due.try_for_each(|(offsets, picks)| self.file.write_batch(&gather(picks)?).map(|offset| offsets.push(offset)))
    }

    /// The batches of a pile, in the order in which they were added.
    pub fn batches(&self, pile: usize) -> impl Iterator<Item = Result<RecordBatch>> {
        (0..self.piece_count(pile)).map(move |nth| self.piece(pile, nth))
    }

    pub(crate) fn piece_count(&self, pile: usize) -> usize {
        self.offsets[pile].len()
    }

    /// One of those batches.
    pub fn piece(&self, pile: usize, nth: usize) -> Result<RecordBatch> {
        self.file.read_batch(self.offsets[pile][nth])
    }
}

/// A Bloom filter of the [hashes](crate::kit::hash_keys) of a batch's keys, by which most other keys need not be piled.
pub struct SeenKeys(Vec<u32>);

impl SeenKeys {
    /// An empty filter for so many `keys`. With its full four bytes for each, it passes one other key in a hundred.
    pub fn new(keys: usize, most_bytes: usize) -> Self {
        Self(vec![0; keys.min(most_bytes / 4) + 1])
    }

    fn place(&self, hash: u64) -> (usize, u32) {
        (((u128::from(hash) * self.0.len() as u128) >> 64) as usize, 1 << (hash >> 16 & 31) | 1 << (hash >> 21 & 31))
    }

    /// Adds a key.
    pub fn insert(&mut self, hash: u64) {
        let (word, bits) = self.place(hash);
        self.0[word] |= bits;
    }

    /// False if the key was certainly not added.
    pub fn may_have(&self, hash: u64) -> bool {
        let (word, bits) = self.place(hash);
        self.0[word] & bits == bits
    }
}
