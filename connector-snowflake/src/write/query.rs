//! Runs the user's own statement for each row.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringArray};
use arrow::datatypes::DataType;
use async_trait::async_trait;
use merge_core::kit::sql::{BatchRows, Query, QueryRunner, QuerySession};
use merge_core::kit::{blocking, cast_exactly};
use merge_core::{BatchId, Counts, RecordUpdate, Result, TablePlan};
use serde_json::{Value, json};

use super::setup::prepare_ledger;
use super::transaction::Transaction;
use crate::protocol::{ATTEMPTS, Connection, failure};
use crate::tables::{Beside, Location, OpenRecord};

/// Past this many values, Snowflake's drivers no longer send them in the request.
const MOST_VALUES: usize = 65_280;

pub(crate) struct Runner {
    transaction: Transaction,
    /// The statement's record, if there is a batch id.
    record: Option<OpenRecord>,
    batches: BatchRows<Location>,
}

pub(crate) async fn begin(
    connection: Arc<Connection>,
    query: &str,
    plans: &[TablePlan],
) -> Result<QuerySession<Runner>> {
    let query = Query::new(query, plans, true)?;
    let (mut transaction, mut record) = (Transaction::new(Arc::clone(&connection)), None);
    for plan in plans.iter().filter(|plan| plan.has_batch_id()) {
        let own = Location::of(&connection, &format!("\"{}\"", query.ledger_name))?;
        Beside(&connection, &own).prepare(plan).await?;
        prepare_ledger(&mut transaction, plan, &own, true).await?;
        record = Some(OpenRecord::new(&connection, &own, plan).await?);
    }
    transaction.begin().await?;
    if let Some(record) = &mut record {
        record.check(&connection).await?;
    }
    let runner = Runner { transaction, record, batches: BatchRows::default() };
    Ok(QuerySession::new(runner, query, &connection.account.settings.options))
}

/// The type to bind as, and the values' text. Snowflake converts text to whatever the statement needs.
fn parameter(values: &ArrayRef) -> Result<(&'static str, StringArray)> {
    Ok(match values.as_binary_opt::<i32>() {
        Some(bytes) => ("BINARY", bytes.iter().map(|bytes| bytes.map(hex::encode)).collect()),
        None => ("TEXT", cast_exactly(values, &DataType::Utf8)?.as_string().clone()),
    })
}

#[async_trait]
impl QueryRunner for Runner {
    async fn position(&mut self, batch_name: &str) -> Result<Option<i64>> {
        let Some(record) = &self.record else { return Ok(None) };
        Ok(self.batches.position(record.ledger_row(&self.transaction.connection, batch_name).await?))
    }

    async fn run(&mut self, query: &Query, values: Vec<ArrayRef>) -> Result<()> {
        let rows = values.first().map_or(0, |values| values.len());
        let parameters: Vec<_> = blocking(move || values.iter().map(parameter).collect()).await?;
        // Snowflake takes arrays of values only in a VALUES clause.
        let takes_arrays = query.is_insert() && !query.sql.to_lowercase().contains("select");
        let rows_at_once = if takes_arrays { (MOST_VALUES / parameters.len().max(1)).max(1) } else { 1 };
        for first in (0..rows).step_by(rows_at_once) {
            let bind = |(kind, texts): &(&str, StringArray)| {
                let mut cells = (first..rows.min(first + rows_at_once))
                    .map(|row| json!(texts.is_valid(row).then(|| texts.value(row))));
                json!({"type": kind, "value": if takes_arrays { cells.collect() } else { cells.next().unwrap_or(Value::Null) }})
            };
            let reply =
                self.transaction.connection.submit(&query.sql, parameters.iter().map(bind).collect(), ATTEMPTS).await?;
            if !reply.success {
                return Err(failure::of_statement(&reply));
            }
        }
        Ok(())
    }

    async fn commit_batch(&mut self) -> Result<()> {
        self.transaction.commit().await
    }

    async fn begin_next(&mut self) -> Result<()> {
        self.transaction.begin_next().await
    }

    async fn commit(mut self, batch: Option<BatchId>, update: Option<(RecordUpdate, Counts)>) -> Result<()> {
        self.batches.record(batch.as_ref());
        let commit = async {
            if let Some((mut record, (update, counts))) = self.record.zip(update) {
                record.update = Some(update);
                record.write(&self.transaction.connection, counts).await?;
            }
            for (row, batch) in self.batches.recorded {
                self.transaction.claim(row, &batch).await?;
            }
            self.transaction.commit().await
        };
        let outcome = commit.await;
        self.transaction.end(outcome).await
    }

    async fn abort(self) -> Result<()> {
        self.transaction.end(Ok(())).await
    }
}
