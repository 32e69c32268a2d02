//! Finds the entries of a dictionary that are still used, since a deleted value must not stay in the file.

use bytes::Bytes;

use super::hybrid;
use super::values::{Bounds, Kind, Plain};

pub(super) struct Dictionary {
    kind: Kind,
    entries: Plain,
    /// For each entry, the last page that has kept it, counted from 1.
    last_use: Vec<u32>,
    pages: u32,
}

pub(super) struct KeptEntries {
    pub(super) bytes: Vec<u8>,
    pub(super) count: usize,
    /// By an entry's old index.
    new_indices: Vec<u32>,
}

impl Dictionary {
    pub(super) fn new(kind: Kind, bytes: Bytes, count: usize) -> Option<Self> {
        Some(Self { kind, entries: Plain::new(kind, bytes, count)?, last_use: vec![0; count], pages: 0 })
    }

    /// Keeps the entries of one page, and returns their bounds. `None` if an index has no entry.
    pub(super) fn keep(&mut self, indices: &[u32]) -> Option<Option<Bounds>> {
        self.pages += 1;
        let (page, last_use) = (self.pages, self.last_use.as_mut_slice());
        for index in indices {
            *last_use.get_mut(*index as usize)? = page;
        }
        Some(if last_use.len() < indices.len() {
            self.kind.bounds((0..last_use.len()).filter(|nth| last_use[*nth] == page).map(|nth| self.entries.get(nth)))
        } else {
            self.kind.bounds(indices.iter().map(|index| self.entries.get(*index as usize)))
        })
    }

    pub(super) fn finish(self) -> KeptEntries {
        let mut kept =
            KeptEntries { bytes: Vec::new(), count: 0, new_indices: Vec::with_capacity(self.last_use.len()) };
        for (nth, last_use) in self.last_use.into_iter().enumerate() {
            kept.new_indices.push(kept.count as u32);
            if last_use > 0 {
                kept.bytes.extend_from_slice(self.entries.span(&(nth..nth + 1)));
                kept.count += 1;
            }
        }
        kept
    }
}

impl KeptEntries {
    pub(super) fn is_whole(&self) -> bool {
        self.count == self.new_indices.len()
    }

    /// Writes old `indices` as the values of a page.
    pub(super) fn encode(&self, mut indices: Vec<u32>, out: &mut Vec<u8>) {
        if !self.is_whole() {
            indices.iter_mut().for_each(|index| *index = self.new_indices[*index as usize]);
        }
        let width = self.count.next_power_of_two().ilog2().max(1) as usize;
        out.push(width as u8);
        hybrid::encode(&indices, width, out);
    }
}
