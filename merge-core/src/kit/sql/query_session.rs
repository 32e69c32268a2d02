//! The session that runs the user's own statement for each row, in one transaction with the ledger.

use arrow::array::ArrayRef;
use async_trait::async_trait;

use super::options::{SinkOptions, after_commits};
use super::query::Query;
use crate::contract::{BatchId, Counts, Part, RecordUpdate, Result, Session};

/// A transaction of a database, in which the statement is run.
#[async_trait]
pub trait QueryRunner: Send + 'static {
    /// The number that the ledger has for the batch name.
    async fn position(&mut self, batch_name: &str) -> Result<Option<i64>>;

    /// Runs the statement once for each row of the `parameters`.
    async fn run(&mut self, query: &Query, parameters: Vec<ArrayRef>) -> Result<()>;

    /// Commits what has been run, for `auto_commit`.
    async fn commit_batch(&mut self) -> Result<()>;

    /// Begins the transaction that follows such a commit.
    async fn begin_next(&mut self) -> Result<()>;

    /// Stores the batch id, whose position has been asked for, and the record of rows with these counts. Then commits.
    async fn commit(self, batch: Option<BatchId>, record: Option<(RecordUpdate, Counts)>) -> Result<()>;

    /// Rolls back.
    async fn abort(self) -> Result<()>;
}

/// A session for the `query` option. What the statement does is its own affair, so each row sent counts as inserted.
pub struct QuerySession<R> {
    runner: R,
    query: Query,
    batch_size: usize,
    auto_commit: bool,
    sent: Counts,
    committed: Counts,
    batch: Option<BatchId>,
    update: Option<RecordUpdate>,
}

impl<R: QueryRunner> QuerySession<R> {
    /// A session in the `runner`'s transaction, which has begun.
    pub fn new(runner: R, query: Query, &SinkOptions { batch_size, auto_commit, .. }: &SinkOptions) -> Self {
        Self {
            runner,
            query,
            batch_size,
            auto_commit,
            sent: Counts::default(),
            committed: Counts::default(),
            batch: None,
            update: None,
        }
    }

    async fn send(&mut self, part: &Part) -> Result<()> {
        let (rows, parameters) = (part.rows().num_rows(), part.columns(&self.query.parameters)?);
        for start in (0..rows).step_by(self.batch_size) {
            let length = self.batch_size.min(rows - start);
            self.runner.run(&self.query, parameters.iter().map(|values| values.slice(start, length)).collect()).await?;
            self.sent.inserted += length as u64;
            if self.auto_commit {
                self.runner.commit_batch().await?;
                self.committed = self.sent;
                self.runner.begin_next().await?;
            }
        }
        Ok(())
    }
}

#[async_trait]
impl<R: QueryRunner> Session for QuerySession<R> {
    async fn position(&mut self, _: usize, batch_name: &str) -> Result<Option<i64>> {
        self.runner.position(batch_name).await
    }

    async fn stage(&mut self, _: usize, part: Part) -> Result<()> {
        self.send(&part).await.map_err(|error| after_commits(error, self.committed))
    }

    async fn write_record(&mut self, _: usize, update: RecordUpdate) -> Result<()> {
        self.update = Some(update);
        Ok(())
    }

    async fn apply(&mut self, _: usize, batch: Option<&BatchId>) -> Result<()> {
        self.batch = batch.cloned();
        Ok(())
    }

    async fn commit(self: Box<Self>) -> Result<Vec<Counts>> {
        self.runner
            .commit(self.batch, self.update.zip(Some(self.sent)))
            .await
            .map_err(|error| after_commits(error, self.committed))?;
        Ok(vec![self.sent])
    }

    async fn abort(self: Box<Self>) -> Result<()> {
        self.runner.abort().await
    }
}
