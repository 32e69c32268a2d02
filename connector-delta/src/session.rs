//! One attempt at a write, which runs the blocking work of each of its tables off the async runtime.

use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::RecordBatch;
use async_trait::async_trait;
use merge_core::{BatchId, Counts, Error, ErrorKind, Part, Result, Session};
use tokio::runtime::Handle;
use tokio::task::spawn_blocking;
use tracing::Span;

use crate::table_write::TableWrite;

pub(crate) struct DeltaSession {
    tables: Vec<Arc<Mutex<TableWrite>>>,
}

impl DeltaSession {
    pub(crate) fn new(tables: Vec<TableWrite>) -> Self {
        Self { tables: tables.into_iter().map(|table| Arc::new(Mutex::new(table))).collect() }
    }

    async fn on<T: Send + 'static>(
        &self,
        table: usize,
        work: impl FnOnce(&mut TableWrite) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let table = self
            .tables
            .get(table)
            .cloned()
            .ok_or_else(|| Error::new(ErrorKind::Usage, "no such table in the session"))?;
        let span = Span::current();
        spawn_blocking(move || span.in_scope(|| work(&mut table.lock().unwrap_or_else(PoisonError::into_inner))))
            .await?
    }
}

#[async_trait]
impl Session for DeltaSession {
    async fn position(&mut self, table: usize, batch_name: &str) -> Result<Option<i64>> {
        let name = batch_name.to_owned();
        self.on(table, move |table| table.view.position(name)).await
    }

    async fn read(&mut self, table: usize, keys: &RecordBatch, columns: &[String]) -> Result<Vec<RecordBatch>> {
        let (keys, columns) = (keys.clone(), columns.to_vec());
        self.on(table, move |table| table.view.read(table.plan.table(), &keys, &columns)).await
    }

    async fn read_all(&mut self, table: usize, columns: &[String]) -> Result<Vec<RecordBatch>> {
        let columns = columns.to_vec();
        self.on(table, move |table| table.view.read_all(table.plan.table(), &columns)).await
    }

    async fn record(&mut self, table: usize, batch: &BatchId) -> Result<()> {
        let batch = batch.clone();
        self.on(table, move |table| {
            table.record(batch);
            Ok(())
        })
        .await
    }

    async fn maximum(&mut self, table: usize, column: &str) -> Result<Option<i64>> {
        let column = column.to_owned();
        self.on(table, move |table| table.view.maximum(table.plan.table(), &column)).await
    }

    async fn stage(&mut self, table: usize, part: Part) -> Result<()> {
        self.on(table, move |table| table.stage(part)).await
    }

    async fn apply(&mut self, table: usize, batch: Option<&BatchId>) -> Result<()> {
        let batch = batch.cloned();
        self.on(table, move |table| table.apply(batch)).await
    }

    async fn commit(self: Box<Self>) -> Result<Vec<Counts>> {
        let mut all_counts = Vec::new();
        let mut committed: Vec<(String, Counts)> = Vec::new();
        for table in 0..self.tables.len() {
            match self.on(table, |table| Ok((table.plan.name().to_owned(), table.commit()?))).await {
                Ok((name, counts)) => {
                    all_counts.push(counts.unwrap_or_default());
                    committed.extend(counts.map(|counts| (name, counts)));
                }
                Err(error) => {
                    self.abort().await?;
                    return Err(committed
                        .iter()
                        .fold(error, |error, (name, counts)| error.with_committed(name, *counts)));
                }
            }
        }
        for table in 0..self.tables.len() {
            let tidied = self.on(table, TableWrite::tidy).await;
            tidied.unwrap_or_else(|error| tracing::warn!(%error, "the write is done, but small files were not joined"));
        }
        // What a lost race left over goes too.
        self.abort().await.map(|()| all_counts)
    }

    async fn abort(mut self: Box<Self>) -> Result<()> {
        // Dropping the tables removes their files.
        let tables = std::mem::take(&mut self.tables);
        Ok(spawn_blocking(move || drop(tables)).await?)
    }
}

impl Drop for DeltaSession {
    fn drop(&mut self) {
        let tables = std::mem::take(&mut self.tables);
        if let (false, Ok(runtime)) = (tables.is_empty(), Handle::try_current()) {
            runtime.spawn_blocking(move || drop(tables));
        }
    }
}
