//! The threads for a table's files. Work that waits for a network gets more of them than there are cores.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::OnceLock;

use merge_core::Result;
use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::storage::Storage;

type Pool = OnceLock<Option<ThreadPool>>;

/// Runs parallel reads, which mostly wait.
pub fn concurrently<T: Send>(storage: &dyn Storage, work: impl FnOnce() -> T + Send) -> T {
    static POOL: Pool = OnceLock::new();
    run(&POOL, rayon::current_num_threads().max(32), storage, work)
}

/// Runs parallel rewrites. Each holds a row group, so there are only enough for one to work while another waits.
pub(crate) fn rewriting<T: Send>(storage: &dyn Storage, work: impl FnOnce() -> T + Send) -> T {
    static POOL: Pool = OnceLock::new();
    run(&POOL, 2 * rayon::current_num_threads(), storage, work)
}

/// Works on columns in parallel, and returns the outcomes by position. Those of the highest `cost` start first, so that
/// the others keep the cores busy to the end.
pub(crate) fn slowest_first<C: Send, T: Send>(
    columns: impl IntoIterator<Item = (usize, C)>,
    cost: impl Fn(usize) -> usize,
    work: impl Fn(usize, C) -> Result<T> + Sync,
) -> Result<BTreeMap<usize, T>> {
    let mut columns = Vec::from_iter(columns);
    columns.sort_by_cached_key(|(position, _)| Reverse(cost(*position)));
    columns.into_iter().par_bridge().map(|(position, column)| Ok((position, work(position, column)?))).collect()
}

fn run<T: Send>(pool: &Pool, threads: usize, storage: &dyn Storage, work: impl FnOnce() -> T + Send) -> T {
    let start = || ThreadPoolBuilder::new().num_threads(threads).build().ok();
    match storage.is_remote().then(|| pool.get_or_init(start)) {
        Some(Some(pool)) => pool.install(work),
        _ => work(),
    }
}
