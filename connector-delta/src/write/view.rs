//! The version that a write builds on, and what the write has learnt from it: that decides which later commits matter.

use std::sync::Arc;
use std::time::SystemTime;

use arrow::array::RecordBatch;
use merge_core::{Batches, Entries, RecordUpdate, Result, Table, TablePlan};

use super::read_cache::ReadCache;
use crate::data::{scan, window_bytes};
use crate::error::conflict;
use crate::log::{Version, vacuums};

pub(crate) struct View {
    /// The version that the write builds on, or `None` if there was no table.
    pub(crate) base: Option<Arc<Version>>,
    pub(crate) cache: Option<ReadCache>,
    pub(crate) depends_on_all_rows: bool,
    positions: Vec<(String, Option<i64>)>,
    /// The plan, for what it has read of the record.
    plan: TablePlan,
    began: SystemTime,
}

impl View {
    pub(crate) fn new(base: Option<Arc<Version>>, plan: &TablePlan) -> Self {
        Self {
            base,
            cache: None,
            depends_on_all_rows: false,
            positions: Vec::new(),
            plan: plan.clone(),
            began: SystemTime::now(),
        }
    }

    pub(crate) fn position(&mut self, batch_name: &str) -> Result<Option<i64>> {
        let Some(base) = &self.base else { return Ok(None) };
        let number = base.batch_number(batch_name)?;
        if number.is_some() {
            // "Applied already" is a success too, and the run that applied it may have been killed before its sync.
            base.storage.sync_log()?;
        }
        self.positions.push((batch_name.to_owned(), number));
        Ok(number)
    }

    /// The update, with the entries that the write has read.
    pub(crate) fn with_recalled(&self, update: RecordUpdate) -> Result<(RecordUpdate, Entries)> {
        let recalled = self.base.as_ref().zip(self.plan.record_query()).map(|(base, query)| base.record(query));
        Ok((update, recalled.transpose()?.unwrap_or_default()))
    }

    /// What [`position`](Self::position) has answered.
    #[cfg(feature = "spark")]
    pub(crate) fn seen_position(&self, batch_name: &str) -> Option<i64> {
        self.positions.iter().find(|(name, _)| name == batch_name)?.1
    }

    /// Has any change of the table's files count as a conflict.
    #[cfg(feature = "spark")]
    pub(crate) fn depend_on_all_rows(&mut self) {
        self.depends_on_all_rows = true;
    }

    pub(crate) fn read(&mut self, table: &Table, keys: &RecordBatch, columns: &[String]) -> Result<Batches> {
        let Some(base) = &self.base else { return Ok(Box::new(std::iter::empty())) };
        // Only the last rows are kept, so there is no telling whether earlier ones have changed.
        self.depends_on_all_rows |= self.cache.take().is_some();
        let (cache, rows) = ReadCache::read(base, table, keys, columns, self.plan.memory())?;
        self.cache = Some(cache);
        Ok(rows)
    }

    /// Whether so many more `reads` like the last would decode more than the whole table.
    pub(crate) fn prefers_scan(&self, reads: usize) -> Result<bool> {
        let Some((base, cache)) = self.base.as_ref().zip(self.cache.as_ref()) else { return Ok(false) };
        // A scan's rows also go to a temporary file and back.
        Ok(cache.bytes_of_files().saturating_mul(reads as u64)
            > 3 * base.files()?.iter().map(|file| file.size).sum::<u64>())
    }

    pub(crate) fn read_all(&mut self, table: &Table, columns: &[String]) -> Result<Batches> {
        self.depends_on_all_rows = true;
        let bytes = window_bytes(self.plan.memory());
        self.base.clone().map_or(Ok(Box::new(std::iter::empty())), |base| scan::read_all(base, table, columns, bytes))
    }

    pub(crate) fn maximum(&mut self, table: &Table, column: &str) -> Result<Option<i64>> {
        self.depends_on_all_rows = true;
        self.base.as_ref().map_or(Ok(None), |base| scan::maximum(base, table, column))
    }

    /// Takes the `latest` version for its base, or fails with a conflict if that would have given other answers.
    pub(crate) fn follow(&mut self, latest: Option<Arc<Version>>) -> Result<()> {
        let (Some(base), Some(latest)) = (&self.base, latest) else {
            return Err(conflict("created or dropped the table"));
        };
        if base.metadata != latest.metadata || base.protocol != latest.protocol {
            return Err(conflict("altered the table"));
        }
        vacuums::check_none_between(base, &latest, self.began)?;
        for (name, number) in &self.positions {
            if latest.batch_number(name)? != *number {
                return Err(conflict("applied the same batch id"));
            }
        }
        if let Some(query) = self.plan.record_query() {
            self.plan.check_record(&latest.record(query)?)?;
        }
        let are_rows_same = (!self.depends_on_all_rows || base.files()? == latest.files()?)
            && self.cache.as_mut().map_or(Ok(true), |cache| cache.follow(&latest))?;
        if !are_rows_same {
            return Err(conflict("changed rows that the write had read"));
        }
        self.base = Some(latest);
        Ok(())
    }
}
