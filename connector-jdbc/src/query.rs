//! Runs the user's own statement for each row, in one transaction with the ledger.

use std::sync::Arc;

use arrow::array::ArrayRef;
use async_trait::async_trait;
use merge_core::sql::{Query, after_commits};
use merge_core::{BatchId, Counts, Part, Result, Session, TablePlan};
use tokio::task::spawn_blocking;

use crate::catalog::Location;
use crate::encode;
use crate::ledger::{self, LedgerRow};
use crate::stage::Load;
use crate::transaction::{self, Transaction};
use crate::worker::Pool;

pub(crate) struct QuerySession {
    transaction: Transaction,
    query: Query,
    sent: u64,
    ledger_row: Option<LedgerRow>,
    batch: Option<BatchId>,
}

impl QuerySession {
    pub(crate) async fn begin(pool: Arc<Pool>, query: &str, plans: &[TablePlan]) -> Result<Self> {
        let mut transaction = Transaction::new(pool).await?;
        let query = Query::new(query, plans, transaction.worker.vendor.has_backslash_escapes())?;
        let schema = transaction.worker.run(|connection| connection.vendor.default_schema(connection)).await?;
        transaction.tables = vec![Location { schema, name: query.ledger_name.clone() }];
        let (tables, has_batch_id) = (transaction.tables.clone(), plans.iter().any(TablePlan::has_batch_id));
        let begun = transaction.worker.run(move |connection| {
            transaction::start_clock(connection);
            transaction::lock(connection, &tables)?;
            ledger::prepare(connection, &tables[0], has_batch_id, false)?;
            transaction::start(connection)
        });
        begun.await?;
        Ok(Self { transaction, query, sent: 0, ledger_row: None, batch: None })
    }

    fn committed(&self) -> Counts {
        Counts::new(if self.transaction.pool.settings.options.auto_commit { self.sent } else { 0 }, 0, 0)
    }
}

#[async_trait]
impl Session for QuerySession {
    async fn position(&mut self, _: usize, batch_name: &str) -> Result<Option<i64>> {
        let (table, name) = (self.transaction.tables[0].clone(), batch_name.to_owned());
        let row = self.transaction.worker.run(move |connection| LedgerRow::read(connection, &table, &name)).await?;
        Ok(self.ledger_row.insert(row).number())
    }

    async fn stage(&mut self, _: usize, part: Part) -> Result<()> {
        let (rows, values) = (part.rows().num_rows(), part.columns(&self.query.parameters)?);
        let vendor = self.transaction.worker.vendor;
        // As a double, 1.1 would reach a decimal column as 1.1000000000000001.
        let encode = move |values: &ArrayRef| encode::parameter(values, !vendor.has_decimals());
        let encoded: Vec<_> = spawn_blocking(move || values.iter().map(encode).collect::<Result<_>>()).await??;
        let takes_arrays =
            vendor.driver().stops_arrays || self.query.is_insert() && vendor.driver().stops_array_inserts;
        let batch_size = self.transaction.pool.settings.options.batch_size;
        for start in (0..rows).step_by(batch_size) {
            let batch = start..rows.min(start + batch_size);
            let ranges = match takes_arrays {
                true => encode::statement_ranges(&encoded, batch.clone()),
                false => batch.clone().map(|row| row..row + 1).collect(),
            };
            let loads: Vec<Load> =
                ranges.into_iter().map(|rows| Load::for_each_row(&self.query.sql, &encoded, rows)).collect();
            let commits = self.transaction.pool.settings.options.auto_commit;
            let sent = self.transaction.worker.run(move |connection| {
                loads.iter().try_for_each(|load| load.send(connection))?;
                if commits { transaction::commit_batch(connection) } else { Ok(()) }
            });
            sent.await.map_err(|error| after_commits(error, self.committed()))?;
            self.sent += batch.len() as u64;
            if commits {
                let tables = self.transaction.tables.clone();
                let begun = self.transaction.worker.run(move |connection| transaction::go_on(connection, &tables));
                begun.await.map_err(|error| after_commits(error, self.committed()))?;
            }
        }
        Ok(())
    }

    async fn apply(&mut self, _: usize, batch: Option<&BatchId>) -> Result<()> {
        self.batch = batch.cloned();
        Ok(())
    }

    /// What the statement did is its own affair, so each row sent counts as inserted.
    async fn commit(self: Box<Self>) -> Result<Vec<Counts>> {
        let committed = self.committed();
        let batches = self.ledger_row.zip(self.batch).into_iter().collect();
        self.transaction.commit(batches).await.map_err(|error| after_commits(error, committed))?;
        Ok(vec![Counts::new(self.sent, 0, 0)])
    }

    async fn abort(self: Box<Self>) -> Result<()> {
        self.transaction.roll_back().await;
        Ok(())
    }
}
