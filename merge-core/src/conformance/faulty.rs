//! Wraps a destination so that a write can be failed or held up at any of its steps.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use arrow::array::RecordBatch;
use async_trait::async_trait;
use tokio::sync::Notify;

use crate::contract::{
    BatchId, BatchStream, Capabilities, Column, Counts, Destination, Entries, Error, ErrorKind, Part, PastRows,
    RecordQuery, RecordUpdate, Result, Session, Table, TablePlan, Violation,
};

pub(super) const INJECTED: &str = "injected failure";

pub(super) enum Fault {
    /// Fails the step of this number instead of taking it. The commit is the last step.
    AtStep(usize),
    /// Commits, and reports that the outcome is unknown.
    LostAcknowledgement,
    /// Waits before the first commit until released. Unless it `redoes`, a conflict then ends the write.
    PauseBeforeCommit { redoes: bool },
}

pub(super) struct Trigger {
    fault: Fault,
    steps: AtomicUsize,
    commits: AtomicUsize,
    pub(super) paused: Notify,
    pub(super) released: Notify,
}

impl Trigger {
    fn step(&self) -> Result<()> {
        let step = self.steps.fetch_add(1, Ordering::Relaxed);
        match self.fault {
            Fault::AtStep(failing) if failing == step => Err(Error::new(ErrorKind::Destination, INJECTED)),
            _ => Ok(()),
        }
    }
}

pub(super) struct Faulty<T> {
    inner: T,
    pub(super) trigger: Arc<Trigger>,
}

impl Faulty<Arc<dyn Destination>> {
    pub(super) fn new(inner: Arc<dyn Destination>, fault: Fault) -> Self {
        let trigger =
            Trigger { fault, steps: 0.into(), commits: 0.into(), paused: Notify::new(), released: Notify::new() };
        Self { inner, trigger: Arc::new(trigger) }
    }
}

#[async_trait]
impl Destination for Faulty<Arc<dyn Destination>> {
    fn capabilities(&self) -> Capabilities {
        self.inner.capabilities()
    }

    async fn describe(&self, table: &str) -> Result<Option<Table>> {
        self.trigger.step()?;
        self.inner.describe(table).await
    }

    async fn begin(&self, plans: &[TablePlan]) -> Result<Box<dyn Session>> {
        self.trigger.step()?;
        Ok(Box::new(Faulty { inner: self.inner.begin(plans).await?, trigger: Arc::clone(&self.trigger) }))
    }

    async fn scan(&self, table: &str) -> Result<BatchStream> {
        self.inner.scan(table).await
    }

    async fn read_record(&self, table: &str, query: &RecordQuery) -> Result<Entries> {
        self.trigger.step()?;
        self.inner.read_record(table, query).await
    }

    async fn read_past(&self, table: &str, rows: PastRows) -> Result<BatchStream> {
        self.inner.read_past(table, rows).await
    }

    fn new_column(&self, wanted: Column) -> Result<Column> {
        self.inner.new_column(wanted)
    }

    async fn parse(
        &self,
        table: &str,
        column: &str,
        texts: Vec<String>,
        most: usize,
    ) -> Result<Vec<Result<String, String>>> {
        self.inner.parse(table, column, texts, most).await
    }

    fn should_redo(&self, error: &Error, failures: u32) -> bool {
        !matches!(self.trigger.fault, Fault::PauseBeforeCommit { redoes: false })
            && self.inner.should_redo(error, failures)
    }
}

#[async_trait]
impl Session for Faulty<Box<dyn Session>> {
    async fn position(&mut self, table: usize, batch_name: &str) -> Result<Option<i64>> {
        self.trigger.step()?;
        self.inner.position(table, batch_name).await
    }

    async fn read(&mut self, table: usize, keys: &RecordBatch, columns: &[String]) -> Result<BatchStream> {
        self.trigger.step()?;
        self.inner.read(table, keys, columns).await
    }

    async fn read_all(&mut self, table: usize, columns: &[String]) -> Result<BatchStream> {
        self.trigger.step()?;
        self.inner.read_all(table, columns).await
    }

    async fn prefers_scan(&mut self, table: usize, reads: usize) -> Result<bool> {
        self.inner.prefers_scan(table, reads).await
    }

    fn spare_equal_rows(&mut self, table: usize, columns: &[String]) -> bool {
        self.inner.spare_equal_rows(table, columns)
    }

    fn takes_selections(&self, table: usize) -> bool {
        self.inner.takes_selections(table)
    }

    async fn record(&mut self, table: usize, batch: &BatchId) -> Result<()> {
        self.trigger.step()?;
        self.inner.record(table, batch).await
    }

    async fn maximum(&mut self, table: usize, column: &str) -> Result<Option<i64>> {
        self.trigger.step()?;
        self.inner.maximum(table, column).await
    }

    async fn stage(&mut self, table: usize, part: Part) -> Result<()> {
        self.trigger.step()?;
        self.inner.stage(table, part).await
    }

    async fn write_record(&mut self, table: usize, update: RecordUpdate) -> Result<()> {
        self.trigger.step()?;
        self.inner.write_record(table, update).await
    }

    async fn apply(&mut self, table: usize, batch: Option<&BatchId>) -> Result<()> {
        self.trigger.step()?;
        self.inner.apply(table, batch).await
    }

    async fn check(&mut self) -> Result<Vec<Violation>> {
        self.inner.check().await
    }

    async fn commit(self: Box<Self>) -> Result<Vec<Counts>> {
        self.trigger.step()?;
        match self.trigger.fault {
            Fault::LostAcknowledgement => {
                return self.inner.commit().await.and(Err(Error::new(ErrorKind::CommitUnknown, INJECTED)));
            }
            Fault::PauseBeforeCommit { .. } if self.trigger.commits.fetch_add(1, Ordering::Relaxed) == 0 => {
                self.trigger.paused.notify_one();
                self.trigger.released.notified().await;
            }
            _ => {}
        }
        self.inner.commit().await
    }

    async fn abort(self: Box<Self>) -> Result<()> {
        self.inner.abort().await
    }
}
