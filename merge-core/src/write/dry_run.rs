//! The session of a dry run, which reads what a write would and counts what it would change.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, stream};
use tokio::task::spawn_blocking;

use super::resolve::distinct_keys;
use crate::contract::{Action, BatchId, BatchStream, Counts, Destination, Error, Part, Result, Session, TablePlan};
use crate::destinations::{Scan, blocking, read_by_keys};

pub(crate) struct DryRun {
    destination: Arc<dyn Destination>,
    tables: Vec<DryTable>,
}

struct DryTable {
    plan: Arc<TablePlan>,
    /// The action and the keys of each part that is not an append.
    keyed: Vec<(Action, Vec<ArrayRef>)>,
    counts: Counts,
}

impl DryRun {
    pub(crate) fn new(destination: Arc<dyn Destination>, plans: &[TablePlan]) -> Self {
        let tables = plans.iter().map(|plan| DryTable {
            plan: Arc::new(plan.clone()),
            keyed: Vec::new(),
            counts: Counts::default(),
        });
        Self { destination, tables: tables.collect() }
    }

    fn scan(&self, table: usize) -> Scan<'_> {
        Scan { destination: self.destination.as_ref(), plan: &self.tables[table].plan }
    }
}

#[async_trait]
impl Session for DryRun {
    async fn position(&mut self, table: usize, batch_name: &str) -> Result<Option<i64>> {
        let plan = &self.tables[table].plan;
        if plan.creates() && self.destination.has_tables() {
            return Ok(None);
        }
        Ok(self.destination.positions(plan.name(), &[batch_name.to_owned()]).await?.pop().flatten())
    }

    /// A table that the write would alter has to be scanned.
    async fn read(&mut self, table: usize, keys: &RecordBatch, columns: &[String]) -> Result<BatchStream> {
        let plan = &self.tables[table].plan;
        if plan.before.as_ref() != Some(&plan.table) {
            return self.scan(table).read(keys, columns).await;
        }
        let found = read_by_keys(self.destination.as_ref(), (plan.name(), &plan.table), keys, columns).await?;
        Ok(stream::iter(found).map(Ok).boxed())
    }

    async fn read_all(&mut self, table: usize, columns: &[String]) -> Result<BatchStream> {
        self.scan(table).read_all(columns).await
    }

    async fn record(&mut self, _: usize, _: &BatchId) -> Result<()> {
        Ok(())
    }

    async fn maximum(&mut self, table: usize, column: &str) -> Result<Option<i64>> {
        self.scan(table).maximum(column).await
    }

    async fn stage(&mut self, table: usize, part: Part) -> Result<()> {
        let DryTable { plan, keyed, counts } = &mut self.tables[table];
        match part.action() {
            Action::Append => counts.inserted += part.rows().num_rows() as u64,
            action => keyed.push((action, part.columns(plan.key())?)),
        }
        Ok(())
    }

    async fn apply(&mut self, table: usize, _: Option<&BatchId>) -> Result<()> {
        let (plan, keyed) = (Arc::clone(&self.tables[table].plan), std::mem::take(&mut self.tables[table].keyed));
        if plan.clears() {
            let first = [plan.table.columns[0].name().to_owned()];
            let counts = self.scan(table).read_all(&first).await?.map_ok(|rows| rows.num_rows() as u64);
            self.tables[table].counts.deleted = counts.try_collect::<Vec<_>>().await?.iter().sum();
        }
        if keyed.is_empty() {
            return Ok(());
        }
        let shared = Arc::clone(&plan);
        let (keys, index, numbers, keyed) = blocking(move || {
            let columns: Vec<Vec<ArrayRef>> = keyed.iter().map(|(_, key)| key.clone()).collect();
            distinct_keys(&shared, &columns).map(|(keys, index, numbers)| (keys, index, numbers, keyed))
        })
        .await?;
        let stored =
            if plan.clears() { Vec::new() } else { self.read(table, &keys, plan.key()).await?.try_collect().await? };
        let counts = spawn_blocking(move || {
            let (mut rows_of_key, mut counts) = (vec![0; index.len()], Counts::default());
            for rows in stored {
                index.find(rows.columns())?.into_iter().for_each(|(_, key)| rows_of_key[key as usize] += 1);
            }
            for ((action, _), keys) in keyed.iter().zip(numbers) {
                for rows in keys.into_iter().map(|key| rows_of_key[key as usize]) {
                    match action {
                        Action::Delete => counts.deleted += rows,
                        Action::Upsert | Action::Insert if rows == 0 => counts.inserted += 1,
                        Action::Upsert | Action::Update => counts.updated += rows,
                        Action::Insert | Action::Append => {}
                    }
                }
            }
            Ok::<_, Error>(counts)
        });
        self.tables[table].counts += counts.await??;
        Ok(())
    }

    async fn commit(self: Box<Self>) -> Result<Vec<Counts>> {
        Ok(self.tables.iter().map(|table| table.counts).collect())
    }
}
