//! Runs the user's own statement for each row, in one transaction with the ledger.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringArray};
use arrow::datatypes::DataType;
use async_trait::async_trait;
use merge_core::sql::{Query, after_commits};
use merge_core::{BatchId, Counts, Part, Result, Session, TablePlan, cast_exactly};
use serde_json::{Value, json};
use tokio::task::spawn_blocking;

use crate::catalog::Location;
use crate::connection::{ATTEMPTS, Connection};
use crate::failure;
use crate::ledger::LedgerRow;
use crate::setup::prepare_ledger;
use crate::transaction::Transaction;

/// Past this many values, Snowflake's drivers no longer send them in the request.
const MOST_VALUES: usize = 65_280;

pub(crate) struct QuerySession {
    transaction: Transaction,
    query: Query,
    /// What the ledger knows the statement as, if there is a batch id.
    location: Option<Location>,
    sent: u64,
    committed: Counts,
    ledger_row: Option<LedgerRow>,
    batch: Option<BatchId>,
}

impl QuerySession {
    pub(crate) async fn begin(connection: Arc<Connection>, query: &str, plans: &[TablePlan]) -> Result<Self> {
        let query = Query::new(query, plans, true)?;
        let mut transaction = Transaction::new(connection);
        let mut location = None;
        for plan in plans.iter().filter(|plan| plan.has_batch_id()) {
            let own = Location::of(&transaction.connection, &format!("\"{}\"", query.ledger_name))?;
            prepare_ledger(&mut transaction, plan, location.insert(own)).await?;
        }
        transaction.begin().await?;
        Ok(Self { transaction, query, location, sent: 0, committed: Counts::default(), ledger_row: None, batch: None })
    }

    async fn send(&mut self, part: Part) -> Result<()> {
        let connection = Arc::clone(&self.transaction.connection);
        let options = &connection.account.settings.options;
        let (rows, values) = (part.rows().num_rows(), part.columns(&self.query.parameters)?);
        let parameters: Vec<_> = spawn_blocking(move || values.iter().map(parameter).collect::<Result<_>>()).await??;
        // Snowflake takes arrays of values only in a VALUES clause.
        let takes_arrays = self.query.is_insert() && !self.query.sql.to_lowercase().contains("select");
        let rows_at_once = if takes_arrays { (MOST_VALUES / parameters.len().max(1)).max(1) } else { 1 };
        for start in (0..rows).step_by(options.batch_size) {
            let end = rows.min(start.saturating_add(options.batch_size));
            for first in (start..end).step_by(rows_at_once) {
                let bind = |(kind, texts): &(&str, StringArray)| {
                    let mut cells = (first..end.min(first + rows_at_once))
                        .map(|row| json!(texts.is_valid(row).then(|| texts.value(row))));
                    json!({"type": kind, "value": if takes_arrays { cells.collect() } else { cells.next().unwrap_or(Value::Null) }})
                };
                let reply = connection.submit(&self.query.sql, parameters.iter().map(bind).collect(), ATTEMPTS).await?;
                if !reply.success {
                    return Err(failure::of_statement(&reply));
                }
            }
            self.sent += (end - start) as u64;
            if options.auto_commit {
                self.transaction.commit_batch(|| self.committed = Counts::new(self.sent, 0, 0)).await?;
            }
        }
        Ok(())
    }

    async fn finish(&mut self) -> Result<Vec<Counts>> {
        if let Some((row, batch)) = self.ledger_row.take().zip(self.batch.take()) {
            self.transaction.claim(row, &batch).await?;
        }
        // What the statement did is its own affair, so each row sent counts as inserted.
        self.transaction.commit().await.map(|()| vec![Counts::new(self.sent, 0, 0)])
    }
}

/// The type to bind as, and the values' text. Snowflake converts text to whatever the statement needs.
fn parameter(values: &ArrayRef) -> Result<(&'static str, StringArray)> {
    Ok(match values.as_binary_opt::<i32>() {
        Some(bytes) => ("BINARY", bytes.iter().map(|bytes| bytes.map(hex::encode)).collect()),
        None => ("TEXT", cast_exactly(values, &DataType::Utf8)?.as_string().clone()),
    })
}

#[async_trait]
impl Session for QuerySession {
    async fn position(&mut self, _: usize, batch_name: &str) -> Result<Option<i64>> {
        let Some(location) = &self.location else { return Ok(None) };
        Ok(self.ledger_row.insert(LedgerRow::read(&self.transaction.connection, location, batch_name).await?).number())
    }

    async fn stage(&mut self, _: usize, part: Part) -> Result<()> {
        self.send(part).await.map_err(|error| after_commits(error, self.committed))
    }

    async fn apply(&mut self, _: usize, batch: Option<&BatchId>) -> Result<()> {
        self.batch = batch.cloned();
        Ok(())
    }

    async fn commit(mut self: Box<Self>) -> Result<Vec<Counts>> {
        let outcome = self.finish().await.map_err(|error| after_commits(error, self.committed));
        self.transaction.end(outcome).await
    }

    async fn abort(self: Box<Self>) -> Result<()> {
        self.transaction.end(Ok(())).await
    }
}
