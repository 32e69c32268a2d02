//! One attempt at a write to tables: define, upload, copy, lock, merge, commit.
//!
//! The lock is taken just before the MERGE, so that other writers need not wait for an upload. A write that
//! reads stored rows takes it first.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::take_record_batch;
use async_trait::async_trait;
use futures::{StreamExt, stream};
use merge_core::kit::map_blocking;
use merge_core::kit::sql::{BatchRows, KeyLookup, Purpose, Shape, after_commits, parse_maximum, with_asked_keys};
use merge_core::sql::Dialect;
use merge_core::{BatchId, BatchStream, Column, Counts, Part, RecordUpdate, Result, Session, TablePlan};

use super::stage::Stage;
use super::transaction::Transaction;
use super::{apply, identities, setup};
use crate::protocol::{Connection, conflict};
use crate::tables::{Location, Masks, OpenRecord, SnowflakeSql, ledger, select_rows, types};

pub(crate) struct TableSession {
    transaction: Transaction,
    tables: Vec<StagedTable>,
}

struct StagedTable {
    stage: Stage,
    batches: BatchRows<Location>,
    record: Option<OpenRecord>,
    masks: Masks,
    is_applied: bool,
}

impl TableSession {
    pub(crate) async fn begin(connection: Arc<Connection>, plans: &[TablePlan]) -> Result<Self> {
        let mut transaction = Transaction::new(connection);
        let prepare = async {
            let mut stages = setup::prepare(&mut transaction, plans).await?;
            if plans.iter().any(TablePlan::reads) {
                transaction.begin().await?;
                for record in stages.iter_mut().filter_map(|(_, record, _)| record.as_mut()) {
                    record.check(&transaction.connection).await?;
                }
            }
            Ok(stages)
        };
        match prepare.await {
            Ok(stages) => {
                let tables = stages.into_iter().map(|(stage, record, masks)| StagedTable {
                    masks,
                    record,
                    stage,
                    batches: BatchRows::default(),
                    is_applied: false,
                });
                Ok(Self { transaction, tables: tables.collect() })
            }
            Err(error) => transaction.end(Err(error)).await,
        }
    }

    /// Applies the stages and commits. It adds to `committed` what `auto_commit` has made durable.
    async fn merge(&mut self, committed: &mut Counts) -> Result<Vec<Counts>> {
        let connection = Arc::clone(&self.transaction.connection);
        let options = &connection.account.settings.options;
        if self.tables.iter().any(|table| table.stage.plan.reads()) {
            self.transaction.turn().await?;
        }
        self.transaction.begin().await?;
        let mut order: Vec<usize> = (0..self.tables.len()).filter(|&table| self.tables[table].is_applied).collect();
        // Writers that lock tables in one order cannot deadlock.
        order.sort_by_key(|&table| self.tables[table].stage.location.clone());
        for &table in &order {
            check_still_empty(&connection, &self.tables[table].stage).await?;
            if let Some(record) = &mut self.tables[table].record {
                record.check(&connection).await?;
            }
        }
        if !options.auto_commit {
            self.claim_batches().await?;
        }

        let (mut counts, mut total) = (vec![Counts::default(); self.tables.len()], Counts::default());
        for table in order {
            let stage = &self.tables[table].stage;
            let clear = stage.plan.clears().then(|| stage.statements().clear());
            let repeats = identities::repeats(&connection, stage).await?;
            let changes = apply::statements(stage, options).into_iter().map(|sql| (sql, options.auto_commit));
            for (sql, commits) in clear.map(|sql| (sql, false)).into_iter().chain(changes) {
                let done = async { connection.execute(&sql, &[]).await?.counts().await };
                let done = done.await.map_err(|error| error.in_table(stage.plan.name()))?;
                counts[table] += done;
                total += done;
                if done.inserted > 0 {
                    identities::check(&connection, stage, &repeats).await?;
                }
                if commits {
                    self.transaction.commit().await?;
                    *committed = total;
                    self.transaction.begin_next().await?;
                }
            }
        }
        for (table, counts) in self.tables.iter().zip(&counts) {
            if let Some(record) = &table.record {
                record.write(&connection, *counts).await?;
            }
        }
        self.claim_batches().await?;
        self.transaction.commit().await.map(|()| counts)
    }

    async fn claim_batches(&mut self) -> Result<()> {
        for (row, batch) in self.tables.iter_mut().flat_map(|table| std::mem::take(&mut table.batches.recorded)) {
            self.transaction.claim(row, &batch).await?;
        }
        Ok(())
    }
}

/// Fails with a conflict if a new table has rows already. The change set for a new table takes every key for absent,
/// but another writer may have got the lock first.
async fn check_still_empty(connection: &Connection, stage: &Stage) -> Result<()> {
    if !stage.plan.creates() || stage.plan.clears() || stage.plan.key().is_empty() {
        return Ok(());
    }
    let any_row = connection.execute(&format!("SELECT 1 FROM {} LIMIT 1", stage.location.quoted()), &[]).await?;
    any_row.records().await?.first(0).map_or(Ok(()), |_| Err(conflict("another writer filled the new table")))
}

#[async_trait]
impl Session for TableSession {
    async fn position(&mut self, table: usize, batch_name: &str) -> Result<Option<i64>> {
        let write = &mut self.tables[table];
        let row = match &write.record {
            Some(record) => record.ledger_row(&self.transaction.connection, batch_name).await?,
            None => ledger::read(&self.transaction.connection, &write.stage.location, batch_name).await?,
        };
        Ok(write.batches.position(row))
    }

    async fn read(&mut self, table: usize, keys: &RecordBatch, columns: &[String]) -> Result<BatchStream> {
        self.tables[table].masks.check(columns)?;
        let stage = &mut self.tables[table].stage;
        let (mut lookups, mut streams) = (Vec::new(), Vec::new());
        for (shape, positions) in Shape::of_keys(keys)? {
            let (first_row, keys) = (stage.contents.rows, take_record_batch(keys, &positions)?);
            let number = stage.add(&shape, Purpose::LookUp, keys.clone()).await?;
            lookups.push(KeyLookup { number, shape, keys, first_row });
        }
        stage.load().await?;
        for lookup in lookups {
            let (select, selected) = lookup.select(&stage.statements(), columns, types::as_text);
            let (found, columns) =
                (select_rows(&self.transaction.connection, &select, selected).await?, columns.to_vec());
            streams.push(map_blocking(found, move |found| with_asked_keys(&found, &lookup.keys, &columns)));
        }
        Ok(stream::iter(streams).flatten().boxed())
    }

    async fn read_all(&mut self, table: usize, columns: &[String]) -> Result<BatchStream> {
        self.tables[table].masks.check(columns)?;
        let stage = &self.tables[table].stage;
        let selected: Vec<Column> =
            columns.iter().filter_map(|name| stage.plan.table().column(name).cloned()).collect();
        stage.location.scan(&self.transaction.connection, selected).await
    }

    async fn record(&mut self, table: usize, batch: &BatchId) -> Result<()> {
        self.tables[table].batches.record(Some(batch));
        Ok(())
    }

    async fn maximum(&mut self, table: usize, column: &str) -> Result<Option<i64>> {
        self.tables[table].masks.check(&[column])?;
        let sql = format!(
            "SELECT MAX({})::VARCHAR FROM {}",
            SnowflakeSql.quote(column),
            self.tables[table].stage.location.quoted()
        );
        let found = self.transaction.connection.execute(&sql, &[]).await?.records().await?;
        parse_maximum(found.first(0), column)
    }

    async fn stage(&mut self, table: usize, part: Part) -> Result<()> {
        let stage = &mut self.tables[table].stage;
        for (shape, rows) in Shape::of_part(&part, stage.plan.key())? {
            stage.add(&shape, Purpose::Change, rows).await?;
        }
        Ok(())
    }

    async fn write_record(&mut self, table: usize, update: RecordUpdate) -> Result<()> {
        if let Some(record) = &mut self.tables[table].record {
            record.update = Some(update);
        }
        Ok(())
    }

    async fn apply(&mut self, table: usize, batch: Option<&BatchId>) -> Result<()> {
        let write = &mut self.tables[table];
        write.stage.load().await?;
        write.stage.check_keys().await?;
        write.is_applied = true;
        write.batches.record(batch);
        Ok(())
    }

    async fn commit(mut self: Box<Self>) -> Result<Vec<Counts>> {
        let mut committed = Counts::default();
        let outcome = self.merge(&mut committed).await;
        self.transaction.end(outcome.map_err(|error| after_commits(error, committed))).await
    }

    async fn abort(self: Box<Self>) -> Result<()> {
        drop(self.tables);
        self.transaction.end(Ok(())).await
    }
}
