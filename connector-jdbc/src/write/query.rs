//! Runs the user's own statement for each row.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use async_trait::async_trait;
use merge_core::kit::sql::{BatchRows, Query, QueryRunner, QuerySession};
use merge_core::{BatchId, Counts, RecordUpdate, Result, TablePlan};

use super::fill::Load;
use super::transaction::{self, Transaction};
use super::{ledger, record};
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
    let (tables, plan) = (transaction.tables.clone(), plans[0].clone());
    let begun = transaction.worker.run(move |connection| {
        transaction::start_clock(connection);
        let keeps_record = record::prepare(connection, &tables[0], &plan)?;
        transaction::lock(connection, &tables)?;
        ledger::prepare(connection, &tables[0], plan.has_batch_id(), false)?;
        if keeps_record {
            record::open(connection, &tables[0], &plan)?;
        }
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
            let encoded = parameters
                .iter()
                .map(|values| encode::parameter(values, !connection.vendor.facts().has_decimals, &connection.driver));
            let encoded: Vec<ArrayRef> = encoded.collect::<Result<_>>()?;
            let rows = 0..encoded.first().map_or(0, |values| values.len());
            let ranges = match connection.driver.stops_arrays || is_insert && connection.driver.stops_array_inserts {
                true => encode::statement_ranges(&encoded, rows),
                false => rows.map(|row| row..row + 1).collect(),
            };
            let send =
                || ranges.into_iter().try_for_each(|rows| Load::for_each_row(&sql, &encoded, rows).send(connection));
            // An instant that is sent without its offset is in UTC.
            let has_instants =
                parameters.iter().any(|values| matches!(values.data_type(), DataType::Timestamp(_, Some(_))));
            if has_instants { send() } else { connection.in_own_zone(send) }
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

    async fn commit(mut self, batch: Option<BatchId>, record: Option<(RecordUpdate, Counts)>) -> Result<()> {
        self.batches.record(batch.as_ref());
        let records = record.map(|(update, counts)| ((self.transaction.tables[0].clone(), update), counts));
        self.transaction.commit(self.batches.recorded, records.into_iter().collect()).await
    }

    async fn abort(self) -> Result<()> {
        self.transaction.roll_back().await;
        Ok(())
    }
}
