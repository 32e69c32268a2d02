//! Runs the user's own statement for each row.

use std::sync::Arc;

use arrow::array::ArrayRef;
use async_trait::async_trait;
use merge_core::kit::sql::{BatchRows, Query, QueryRunner, QuerySession};
use merge_core::{BatchId, Result, TablePlan};

use super::ledger;
use super::stage::Load;
use super::transaction::{self, Transaction};
use crate::dialects::Location;
use crate::odbc::encode;
use crate::tables::{Connection, Pool};

pub(crate) struct Runner {
    transaction: Transaction,
    batches: BatchRows<Location>,
}

pub(crate) async fn begin(pool: Arc<Pool>, query: &str, plans: &[TablePlan]) -> Result<QuerySession<Runner>> {
    let mut transaction = Transaction::new(Arc::clone(&pool)).await?;
    let query = Query::new(query, plans, transaction.worker.vendor.facts().has_backslash_escapes)?;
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
    Ok(QuerySession::new(Runner { transaction, batches: BatchRows::default() }, query, &pool.settings.options))
}

#[async_trait]
impl QueryRunner for Runner {
    async fn position(&mut self, batch_name: &str) -> Result<Option<i64>> {
        let (table, name) = (self.transaction.tables[0].clone(), batch_name.to_owned());
        Ok(self
            .batches
            .position(self.transaction.worker.run(move |connection| ledger::read(connection, &table, &name)).await?))
    }

    async fn run(&mut self, query: &Query, parameters: Vec<ArrayRef>) -> Result<()> {
        let (sql, is_insert) = (query.sql.clone(), query.is_insert());
        let run = move |connection: &Connection| {
            // As a double, 1.1 would reach a decimal column as 1.1000000000000001.
            let encoded =
                parameters.iter().map(|values| encode::parameter(values, !connection.vendor.facts().has_decimals));
            let encoded: Vec<ArrayRef> = encoded.collect::<Result<_>>()?;
            let rows = 0..encoded.first().map_or(0, |values| values.len());
            let ranges = match connection.driver.stops_arrays || is_insert && connection.driver.stops_array_inserts {
                true => encode::statement_ranges(&encoded, rows),
                false => rows.map(|row| row..row + 1).collect(),
            };
            ranges.into_iter().try_for_each(|rows| Load::for_each_row(&sql, &encoded, rows).send(connection))
        };
        self.transaction.worker.run(run).await
    }

    async fn commit_batch(&mut self) -> Result<()> {
        self.transaction.worker.run(transaction::commit_batch).await
    }

    async fn begin_next(&mut self) -> Result<()> {
        let tables = self.transaction.tables.clone();
        self.transaction.worker.run(move |connection| transaction::go_on(connection, &tables)).await
    }

    async fn commit(mut self, batch: Option<BatchId>) -> Result<()> {
        self.batches.record(batch.as_ref());
        self.transaction.commit(self.batches.recorded).await
    }

    async fn abort(self) -> Result<()> {
        self.transaction.roll_back().await;
        Ok(())
    }
}
