//! The version that a write builds on, and what the write has learnt from it: that decides which later commits matter.

use std::sync::Arc;
use std::time::SystemTime;

use arrow::array::RecordBatch;
use merge_core::{Batches, Entries, Lookups, RecordUpdate, Result, TablePlan};

use super::read_cache::ReadCache;
use crate::read::scan;
use crate::table::{DataFile, Snapshot, conflict};

/// A write's reads of its table.
pub struct View<S: Snapshot> {
    /// The version that the write builds on, or `None` if there was no table.
    pub base: Option<Arc<S>>,
    pub(crate) cache: Option<ReadCache<S::File>>,
    /// Whether any change of the table's files counts as a conflict.
    pub depends_on_all_rows: bool,
    positions: Vec<(String, Option<i64>)>,
    pub(crate) plan: TablePlan,
    began: SystemTime,
}

impl<S: Snapshot> View<S> {
    /// A view that has read nothing yet.
    pub fn new(base: Option<Arc<S>>, plan: &TablePlan) -> Self {
        Self {
            base,
            cache: None,
            depends_on_all_rows: false,
            positions: Vec::new(),
            plan: plan.clone(),
            began: SystemTime::now(),
        }
    }

    /// The number that the table has for a batch name.
    pub fn position(&mut self, batch_name: &str) -> Result<Option<i64>> {
        let Some(base) = &self.base else { return Ok(None) };
        let number = base.batch_number(batch_name)?;
        if number.is_some() {
            // "Applied already" is a success too, and the run that applied it may have been killed before its sync.
            base.sync()?;
        }
        self.positions.push((batch_name.to_owned(), number));
        Ok(number)
    }

    /// The update, with the entries that the write has read.
    pub fn with_recalled(&self, update: RecordUpdate) -> Result<(RecordUpdate, Entries)> {
        let recalled = self.base.as_ref().zip(self.plan.record_query()).map(|(base, query)| base.record(query));
        Ok((update, recalled.transpose()?.unwrap_or_default()))
    }

    /// What [`position`](Self::position) has answered.
    pub fn seen_position(&self, batch_name: &str) -> Option<i64> {
        self.positions.iter().find(|(name, _)| name == batch_name)?.1
    }

    /// Takes the `latest` version for its base, or fails with a conflict if that would have given other answers.
    pub fn follow(&mut self, latest: Option<Arc<S>>) -> Result<()> {
        let (Some(base), Some(latest)) = (&self.base, latest) else {
            return Err(conflict("created or dropped the table"));
        };
        base.check_suits(&latest, self.began)?;
        for (name, number) in &self.positions {
            if latest.batch_number(name)? != *number {
                return Err(conflict("applied the same batch id"));
            }
        }
        if let Some(query) = self.plan.record_query() {
            self.plan.check_record(&latest.record(query)?)?;
        }
        let are_rows_same = (!self.depends_on_all_rows || base.files()? == latest.files()?)
            && self.cache.as_mut().map_or(Ok(true), |cache| cache.follow(latest.as_ref()))?;
        if !are_rows_same {
            return Err(conflict("changed rows that the write had read"));
        }
        self.base = Some(latest);
        Ok(())
    }
}

impl<S: Snapshot> Lookups for View<S> {
    fn read(&mut self, keys: &RecordBatch, columns: &[String]) -> Result<Batches> {
        let Some(base) = &self.base else { return Ok(Box::new(std::iter::empty())) };
        // Only the last rows are kept, so there is no telling whether earlier ones have changed.
        self.depends_on_all_rows |= self.cache.take().is_some();
        let (cache, rows) = ReadCache::read(base.as_ref(), self.plan.table(), keys, columns, self.plan.memory())?;
        self.cache = Some(cache);
        Ok(rows)
    }

    fn read_all(&mut self, columns: &[String]) -> Result<Batches> {
        self.depends_on_all_rows = true;
        let Some(base) = self.base.clone() else { return Ok(Box::new(std::iter::empty())) };
        scan::read_all(base, self.plan.table(), columns, self.plan.memory())
    }

    fn prefers_scan(&mut self, reads: usize) -> Result<bool> {
        let Some((base, cache)) = self.base.as_ref().zip(self.cache.as_ref()) else { return Ok(false) };
        // A scan's rows also go to a temporary file and back.
        Ok(cache.bytes_of_files().saturating_mul(reads as u64)
            > 3 * base.files()?.iter().map(DataFile::size).sum::<u64>())
    }

    fn maximum(&mut self, column: &str) -> Result<Option<i64>> {
        self.depends_on_all_rows = true;
        self.base.as_deref().map_or(Ok(None), |base| scan::maximum(base, self.plan.table(), column))
    }
}
