//! Lowers a mode to the parts of a change set, reading stored rows where it depends on them.

mod blind;
mod current;
mod history;
mod history_time;
mod identity;
mod insert;
mod missing;
mod rebuild;
mod sheet;
mod stored;
mod unkeyed;

use std::ops::AddAssign;
use std::sync::Arc;

use tokio::task::spawn_blocking;

use self::history_time::Stamps;
pub(crate) use self::identity::lacks as lacks_identity;
pub(crate) use self::unkeyed::lower as lower_unkeyed;
use crate::buckets::{Buckets, Piles};
use crate::change_set::Part;
use crate::destination::Session;
use crate::error::Result;
use crate::report::Counts;
use crate::spec::Mode;
use crate::timeline::Timeline;

/// Parts that are put together when their turn comes, so that a destination which sends rows on never needs them all twice.
pub(crate) type LazyParts = Box<dyn FnOnce() -> Result<Vec<Part>> + Send>;

pub(crate) fn ready(parts: Vec<Part>) -> Vec<LazyParts> {
    parts.into_iter().map(|part| Box::new(|| Ok(vec![part])) as LazyParts).collect()
}

/// Blocks, on all cores.
pub(crate) fn all_at_once(parts: Vec<LazyParts>) -> Result<Vec<Part>> {
    use rayon::prelude::*;
    Ok(parts.into_par_iter().map(|parts| parts()).collect::<Result<Vec<_>>>()?.concat())
}

/// A change set, and what the report needs beyond the destination's counts.
#[derive(Default)]
pub(crate) struct Lowered {
    pub(crate) parts: Vec<LazyParts>,
    pub(crate) tally: Tally,
}

/// What is known, before the commit, of the input that changes nothing.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Tally {
    pub(crate) stale_rows: u64,
    unchanged_keys: u64,
    /// Keys whose effect depends on the table, and how many of those can only be deleted.
    undecided: u64,
    only_deleted: u64,
}

impl Tally {
    pub(crate) fn unchanged_keys(self, counts: Counts) -> u64 {
        self.unchanged_keys
            + self.undecided.saturating_sub(counts.inserted + counts.updated + counts.deleted.min(self.only_deleted))
    }
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.stale_rows += other.stale_rows;
        self.unchanged_keys += other.unchanged_keys;
        self.undecided += other.undecided;
        self.only_deleted += other.only_deleted;
    }
}

/// What each bucket of a batch leaves for the next. A batch in memory is one bucket.
#[derive(Default)]
pub(crate) struct Carried {
    buckets: Option<Arc<Buckets>>,
    pub(crate) bucket: usize,
    /// A history has one time for the whole write.
    stamps: Option<Stamps>,
    /// The stored rows that a snapshot is compared with, how many so far were live, and how many of those it lacks.
    listed: Option<Arc<Piles>>,
    live_rows: usize,
    missing_rows: usize,
    /// The largest identity so far, once any has been given out.
    identity: Option<i64>,
}

impl Carried {
    pub(crate) fn new(buckets: Option<Arc<Buckets>>) -> Self {
        Self { buckets, ..Self::default() }
    }

    fn is_last(&self) -> bool {
        self.buckets.as_ref().is_none_or(|buckets| self.bucket + 1 == buckets.len())
    }
}

pub(crate) async fn lower(
    timeline: Arc<Timeline>,
    carried: &mut Carried,
    session: &mut dyn Session,
    table: usize,
) -> Result<Lowered> {
    let binding = &timeline.events.binding;
    let write = &binding.write;
    let weighs_rows = binding.weighs_deletes() && write.mode != Mode::InsertMissing
        || write.delete_missing
        || !timeline.events.summary.partial.is_empty();
    if write.mode == Mode::Insert {
        insert::check_keys_are_new(Arc::clone(&timeline), session, table).await?;
    }
    match write.mode {
        _ if timeline.steps.is_empty() && !write.delete_missing => Ok(Lowered::default()),
        Mode::OverwriteByKey => Ok(spawn_blocking(move || blind::replace_keys(&timeline)).await?),
        Mode::Type2 => history::lower(timeline, carried, session, table).await,
        _ if weighs_rows => current::lower(timeline, carried, session, table).await,
        Mode::Insert => Ok(spawn_blocking(move || blind::lower(&timeline, |_| Some(false))).await?),
        Mode::Type1Identity => identity::lower(timeline, carried, session, table).await,
        _ => Ok(spawn_blocking(move || blind::lower(&timeline, |_| None)).await?),
    }
}
