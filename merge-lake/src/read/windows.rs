//! Divides the reading of stored rows into windows, each of which fits in memory and is read on all cores.

/// The memory for a reading that is no part of a write, and so has no limit to go by.
pub const UNPLANNED_MEMORY: usize = 16 << 20;

/// How many rows of so many bytes each make one item, so that a window of `most_bytes` has one for every core.
pub(crate) fn rows_per_item(row_bytes: usize, most_bytes: usize) -> usize {
    (most_bytes / rayon::current_num_threads() / row_bytes.max(1)).max(1)
}

/// The size of a window, for a session that has this much `memory` for its parts.
pub(crate) fn window_bytes(memory: usize) -> usize {
    (memory / 2).clamp(4 << 20, 64 << 20)
}
