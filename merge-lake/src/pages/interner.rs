//! Builds the dictionary of a new column chunk.

use std::hash::BuildHasher;
use std::ops::Range;

use foldhash::fast::RandomState;
use hashbrown::HashTable;

/// Numbers values in the order of their first appearance.
#[derive(Default)]
pub(super) struct Interner {
    /// The entries, in Parquet's plain encoding.
    pub(super) bytes: Vec<u8>,
    pub(super) count: u32,
    /// The entries that fit a word, by that word.
    short: HashTable<(u64, u32)>,
    /// The others, by where their contents are in `bytes`.
    long: HashTable<(Range<usize>, u32)>,
    hasher: RandomState,
}

impl Interner {
    /// The index of a number that is stored as the low `WIDTH` bytes of the `word`.
    #[inline]
    pub(super) fn number<const WIDTH: usize>(&mut self, word: u64) -> u32 {
        self.find_short(word).unwrap_or_else(|| self.add_short(word, &[&word.to_le_bytes()[..WIDTH]]))
    }

    /// The index of the text or the bytes that are at this `place` of a `buffer`.
    #[inline]
    pub(super) fn text(&mut self, buffer: &[u8], place: Range<usize>) -> u32 {
        let (value, length) = (&buffer[place.clone()], (place.len() as u32).to_le_bytes());
        if value.len() < 8 {
            // Reading past the value, and masking, saves a copy whose length is not known.
            let padded = || std::array::from_fn(|nth| value.get(nth).copied().unwrap_or(0));
            let word = u64::from_le_bytes(buffer[place.start..].first_chunk().copied().unwrap_or_else(padded));
            let word = word & ((1 << (8 * value.len())) - 1) | (value.len() as u64) << 56;
            return self.find_short(word).unwrap_or_else(|| self.add_short(word, &[&length, value]));
        }
        let hash = self.hasher.hash_one(value);
        if let Some((_, index)) = self.long.find(hash, |(known, _)| self.bytes[known.clone()] == *value) {
            return *index;
        }
        let index = self.add(&[&length, value]);
        let (bytes, hasher) = (&self.bytes, &self.hasher);
        let entry = (bytes.len() - value.len()..bytes.len(), index);
        self.long.insert_unique(hash, entry, |(known, _)| hasher.hash_one(&bytes[known.clone()]));
        index
    }

    #[inline]
    fn find_short(&self, word: u64) -> Option<u32> {
        self.short.find(self.hasher.hash_one(word), |(known, _)| *known == word).map(|(_, index)| *index)
    }

    #[cold]
    fn add_short(&mut self, word: u64, encoded: &[&[u8]]) -> u32 {
        let (index, hasher) = (self.add(encoded), &self.hasher);
        self.short.insert_unique(hasher.hash_one(word), (word, index), |(known, _)| hasher.hash_one(known));
        index
    }

    fn add(&mut self, encoded: &[&[u8]]) -> u32 {
        encoded.iter().for_each(|part| self.bytes.extend_from_slice(part));
        self.count += 1;
        self.count - 1
    }
}
