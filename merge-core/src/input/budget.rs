//! Shares a write's memory limit out among the places where rows wait.

use std::sync::OnceLock;

use sysinfo::System;

/// What the program and its buffers need, however few the rows.
const FIXED_BYTES: usize = 48 << 20;
/// Smaller buckets of stored rows would cost more in their number than they save.
const LEAST_STORED_BYTES: usize = 256 << 10;

/// One table's share of the limit. Rows are in several forms at once, so each holder gets a small part.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Budget {
    bytes: usize,
    /// What the stored rows that the batch reads have turned out to need, and how often that was news.
    stored: usize,
    surprises: u8,
}

impl Budget {
    /// Each table's share of the `limit`, or else of half of what the machine or the container has.
    pub(crate) fn new(limit: Option<usize>, tables: usize) -> Self {
        let limit = limit.unwrap_or_else(|| machine_bytes() / 2);
        Self { bytes: (limit - FIXED_BYTES.min(limit / 4)) / tables.max(1), stored: 0, surprises: 0 }
    }

    /// The input that stays in memory. Rows without a key gain little from that, since they are staged as they are cast.
    pub(crate) fn input(self, is_keyed: bool) -> usize {
        if is_keyed { self.bytes / 8 } else { (self.bytes / 8).min(96 << 20) }
    }

    pub(crate) fn bucket(self) -> usize {
        (self.bytes / 16).max(1)
    }

    pub(crate) fn session(self) -> usize {
        self.bytes / 8
    }

    /// How many remembered events may be put in order at once.
    pub(crate) fn past_events(self) -> usize {
        const EVENT_BYTES: usize = 256;
        (self.bytes / 4 / EVENT_BYTES).max(16)
    }

    /// The stored rows that one bucket may read. If dividing has not helped thrice, they belong to few keys.
    pub(crate) fn stored_rows(self) -> usize {
        if self.surprises < 3 { 2 * self.bucket().max(LEAST_STORED_BYTES) } else { usize::MAX }
    }

    /// The same for a batch whose stored rows need so many `bytes`.
    pub(crate) fn with_stored(self, bytes: usize) -> Self {
        Self { stored: bytes, surprises: self.surprises + 1, ..self }
    }

    /// How many buckets the stored rows need. None are needed until they have outgrown memory.
    pub(crate) fn buckets_of_stored(self) -> usize {
        self.stored.div_ceil(self.bucket().max(LEAST_STORED_BYTES))
    }
}

fn machine_bytes() -> usize {
    static BYTES: OnceLock<u64> = OnceLock::new();
    let bytes = BYTES.get_or_init(|| {
        let mut system = System::new();
        system.refresh_memory();
        match system.total_memory() {
            // The system does not say.
            0 => 4 << 30,
            total => system.cgroup_limits().map_or(total, |limits| limits.total_memory),
        }
    });
    usize::try_from(*bytes).unwrap_or(usize::MAX)
}
