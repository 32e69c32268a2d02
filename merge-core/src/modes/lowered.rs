//! What a mode is lowered to: the parts of a change set, and what the report needs beyond their counts.

use rayon::prelude::*;

use crate::contract::{Counts, Part, Result};

/// Parts that are put together when their turn comes, so that a destination which sends rows on never needs them all twice.
pub(crate) type LazyParts = Box<dyn FnOnce() -> Result<Vec<Part>> + Send>;

pub(crate) fn ready(parts: Vec<Part>) -> Vec<LazyParts> {
    parts.into_iter().map(|part| Box::new(|| Ok(vec![part])) as LazyParts).collect()
}

/// Puts all parts together. It blocks, on all cores.
pub(crate) fn all_at_once(parts: Vec<LazyParts>) -> Result<Vec<Part>> {
    Ok(parts.into_par_iter().map(|parts| parts()).collect::<Result<Vec<_>>>()?.concat())
}

/// A change set, and what the report needs beyond the destination's counts.
#[derive(Default)]
pub(crate) struct Lowered {
    pub(crate) parts: Vec<LazyParts>,
    pub(crate) tally: Tally,
}

/// What is known, before the commit, of the input that changes nothing.
#[derive(Debug, Clone, Copy, Default, derive_more::AddAssign)]
pub(crate) struct Tally {
    pub(crate) stale_rows: u64,
    pub(super) unchanged_keys: u64,
    /// Keys whose effect depends on the table, and how many of those can only be deleted.
    pub(super) undecided: u64,
    pub(super) only_deleted: u64,
}

impl Tally {
    pub(crate) fn unchanged_keys(self, counts: Counts) -> u64 {
        self.unchanged_keys
            + self.undecided.saturating_sub(counts.inserted + counts.updated + counts.deleted.min(self.only_deleted))
    }
}
