//! What a mode is lowered to: the parts of a change set, and what the report needs beyond their counts.

use rayon::prelude::*;

use crate::contract::{Counts, Part, Result};
use crate::events::RowRef;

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
    /// The events that are their keys' last, and whose updated cells the keys' live rows then have. `None` stands
    /// for every key's last event, if that is an upsert.
    pub(crate) shown: Option<Vec<RowRef>>,
}

/// What is known, before the commit, of the input that changes nothing.
#[derive(Debug, Clone, Copy, Default, derive_more::AddAssign)]
pub(crate) struct Tally {
    pub(crate) stale_rows: u64,
    pub(super) unchanged_keys: u64,
    /// Keys whose effect depends on the table, and how many of those can only be deleted.
    pub(super) undecided: u64,
    pub(super) only_deleted: u64,
    /// The net effect of steps, which the destination cannot count.
    pub(crate) net: Counts,
    pub(super) signs: Signs,
    /// Live keys that a snapshot lacks and yet leaves, since they are newer.
    pub(crate) spared_keys: u64,
}

/// What the keys show of the age of a snapshot that has no time.
#[derive(Debug, Clone, Copy, Default, derive_more::AddAssign)]
pub(super) struct Signs {
    /// Keys whose row is older than the stored one, and keys whose row is newer.
    pub(super) behind: u64,
    pub(super) ahead: u64,
    /// Keys that it lacks which are newer than all of its rows, and those among them that no earlier snapshot brought.
    pub(super) newer_missing: u64,
    pub(super) unexplained: u64,
}

impl Tally {
    pub(crate) fn unchanged_keys(self, counts: Counts) -> u64 {
        self.unchanged_keys
            + self.undecided.saturating_sub(counts.inserted + counts.updated + counts.deleted.min(self.only_deleted))
    }
}
