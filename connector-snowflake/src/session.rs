//! One attempt at a write to tables: define, upload, copy, lock, merge, commit.
//!
//! The lock is taken just before the MERGE, so that other writers need not wait for an upload. A write that
//! reads stored rows takes it first.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::take_record_batch;
use arrow::datatypes::{DataType, Field};
use async_trait::async_trait;
use futures::TryStreamExt;
use merge_core::sql::{Dialect, Shape, after_commits, with_asked_keys};
use merge_core::{BatchId, Column, Counts, Error, ErrorKind, Part, Result, Session, TablePlan};
use tokio::task::spawn_blocking;

use crate::connection::Connection;
use crate::failure::conflict;
use crate::ledger::LedgerRow;
use crate::stage::Stage;
use crate::transaction::Transaction;
use crate::types::{self, SnowflakeSql};
use crate::{apply, setup};

pub(crate) struct TableSession {
    transaction: Transaction,
    tables: Vec<TableWrite>,
}

struct TableWrite {
    stage: Stage,
    /// By batch name, the ledger's rows that were read and not yet given a new number.
    ledger_rows: HashMap<String, LedgerRow>,
    batches: Vec<(LedgerRow, BatchId)>,
    is_applied: bool,
}

impl TableSession {
    pub(crate) async fn begin(connection: Arc<Connection>, plans: &[TablePlan]) -> Result<Self> {
        let mut transaction = Transaction::new(connection);
        let prepare = async {
            let stages = setup::prepare(&mut transaction, plans).await?;
            if plans.iter().any(TablePlan::reads) {
                transaction.begin().await?;
            }
            Ok(stages)
        };
        match prepare.await {
            Ok(stages) => {
                let tables = stages.into_iter().map(|stage| TableWrite {
                    stage,
                    ledger_rows: HashMap::new(),
                    batches: Vec::new(),
                    is_applied: false,
                });
                Ok(Self { transaction, tables: tables.collect() })
            }
            Err(error) => transaction.end(Err(error)).await,
        }
    }

    /// Adds to `committed` what `auto_commit` has made durable.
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
        }
        if !options.auto_commit {
            self.claim_batches().await?;
        }

        let (mut counts, mut total) = (vec![Counts::default(); self.tables.len()], Counts::default());
        for table in order {
            let stage = &self.tables[table].stage;
            let clear = stage.plan.clears().then(|| stage.statements().clear());
            let changes = apply::statements(stage, options).into_iter().map(|sql| (sql, options.auto_commit));
            for (sql, commits) in clear.map(|sql| (sql, false)).into_iter().chain(changes) {
                let done = async { connection.execute(&sql, &[]).await?.counts().await };
                let done = done.await.map_err(|error| error.in_table(stage.plan.name()))?;
                counts[table] += done;
                total += done;
                if commits {
                    self.transaction.commit_batch(|| *committed = total).await?;
                }
            }
        }
        self.claim_batches().await?;
        self.transaction.commit().await.map(|()| counts)
    }

    async fn claim_batches(&mut self) -> Result<()> {
        for (row, batch) in self.tables.iter_mut().flat_map(|table| std::mem::take(&mut table.batches)) {
            self.transaction.claim(row, &batch).await?;
        }
        Ok(())
    }
}

/// The change set for a new table takes every key for absent, but another writer may have got the lock first.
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
        let row = LedgerRow::read(&self.transaction.connection, &write.stage.location, batch_name).await?;
        Ok(write.ledger_rows.entry(batch_name.to_owned()).or_insert(row).number())
    }

    async fn read(&mut self, table: usize, keys: &RecordBatch, columns: &[String]) -> Result<Vec<RecordBatch>> {
        let stage = &mut self.tables[table].stage;
        let mut lookups = Vec::new();
        for (shape, positions) in Shape::of_keys(keys)? {
            let (first_row, keys) = (stage.rows, take_record_batch(keys, &positions)?);
            lookups.push((stage.add(shape.clone(), true, keys.clone()).await?, shape, first_row, keys));
        }
        stage.load().await?;

        let others = columns.iter().filter(|name| keys.column_by_name(name).is_none());
        let mut selected: Vec<Column> = others.filter_map(|name| stage.plan.table().column(name).cloned()).collect();
        selected.iter().try_for_each(types::check_unmasked)?;
        let expressions: Vec<String> = selected.iter().map(types::read_expression).collect();
        selected.push(Column::new(Field::new("", DataType::UInt32, true)));
        let mut batches = Vec::new();
        for (number, shape, first_row, keys) in lookups {
            let expressions = [&expressions[..], &[format!("(s.n - {first_row})::VARCHAR")]].concat();
            // An earlier read may have staged keys of the same shape.
            let select =
                format!("{} AND s.n >= {first_row}", stage.statements().select_matches(number, &shape, &expressions));
            let mut pages = self.transaction.connection.execute(&select, &[]).await?.pages();
            while let Some(page) = pages.try_next().await? {
                let (selected, keys, columns) = (selected.clone(), keys.clone(), columns.to_vec());
                batches.push(
                    spawn_blocking(move || with_asked_keys(&types::from_page(page, &selected)?, &keys, &columns))
                        .await??,
                );
            }
        }
        Ok(batches)
    }

    async fn read_all(&mut self, table: usize, columns: &[String]) -> Result<Vec<RecordBatch>> {
        let stage = &self.tables[table].stage;
        let selected: Arc<[Column]> =
            columns.iter().filter_map(|name| stage.plan.table().column(name).cloned()).collect();
        selected.iter().try_for_each(types::check_unmasked)?;
        let expressions: Vec<String> = selected.iter().map(types::read_expression).collect();
        let select = format!("SELECT {} FROM {} t", expressions.join(", "), stage.location.quoted());
        let batches = self.transaction.connection.execute(&select, &[]).await?.pages().and_then(|page| {
            let selected = Arc::clone(&selected);
            async move { spawn_blocking(move || types::from_page(page, &selected)).await? }
        });
        batches.try_collect().await
    }

    async fn record(&mut self, table: usize, batch: &BatchId) -> Result<()> {
        let write = &mut self.tables[table];
        write.batches.extend(write.ledger_rows.remove(&batch.name).map(|row| (row, batch.clone())));
        Ok(())
    }

    async fn maximum(&mut self, table: usize, column: &str) -> Result<Option<i64>> {
        let sql = format!(
            "SELECT MAX({})::VARCHAR FROM {}",
            SnowflakeSql.quote(column),
            self.tables[table].stage.location.quoted()
        );
        let found = self.transaction.connection.execute(&sql, &[]).await?.records().await?;
        let unreadable =
            |_| Error::new(ErrorKind::BadRow, "the largest identity is no 64-bit integer").in_column(column);
        found.first(0).map(|maximum| maximum.parse().map_err(unreadable)).transpose()
    }

    async fn stage(&mut self, table: usize, part: Part) -> Result<()> {
        let stage = &mut self.tables[table].stage;
        for (shape, rows) in Shape::of_part(&part, stage.plan.key())? {
            stage.add(shape, false, rows).await?;
        }
        Ok(())
    }

    async fn apply(&mut self, table: usize, batch: Option<&BatchId>) -> Result<()> {
        let write = &mut self.tables[table];
        write.stage.load().await?;
        write.stage.check_keys().await?;
        write.is_applied = true;
        match batch {
            Some(batch) => self.record(table, batch).await,
            None => Ok(()),
        }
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
