//! One attempt at a write, which runs the blocking work of each of its tables off the async runtime.

use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::RecordBatch;
use async_trait::async_trait;
use merge_core::{BatchId, Counts, Error, ErrorKind, Part, Result, Session};
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tracing::Span;

/// One table's share of a [`Session`], whose methods say what these do. They block.
pub(crate) trait TableWork: Send {
    fn position(&mut self, batch_name: String) -> Result<Option<i64>>;

    fn read(&mut self, keys: &RecordBatch, columns: &[String]) -> Result<Vec<RecordBatch>>;

    fn read_all(&mut self, _columns: &[String]) -> Result<Vec<RecordBatch>> {
        Err(Error::new(ErrorKind::Unsupported, "the engine does not list stored rows"))
    }

    fn record(&mut self, _batch: BatchId) -> Result<()> {
        Err(Error::new(ErrorKind::Unsupported, "the engine stores one batch id in a write"))
    }

    fn maximum(&mut self, column: &str) -> Result<Option<i64>>;

    fn stage(&mut self, part: Part) -> Result<()>;

    fn apply(&mut self, batch: Option<BatchId>) -> Result<()>;

    /// The counts, or `None` for a table that was not applied.
    fn commit(&mut self) -> Result<Option<Counts>>;

    /// Upkeep after all tables have committed.
    fn tidy(&mut self) -> Result<()> {
        Ok(())
    }
}

/// Closed when the session is dropped, so that work under way can stop.
pub(crate) type Wanted = watch::Receiver<()>;

#[derive(Default)]
pub(crate) struct DeltaSession {
    tables: Vec<Arc<Mutex<Box<dyn TableWork>>>>,
    /// Each table's name in its plan, and in messages.
    names: Vec<(String, String)>,
    is_wanted: watch::Sender<()>,
}

impl DeltaSession {
    pub(crate) fn wanted(&self) -> Wanted {
        self.is_wanted.subscribe()
    }

    pub(crate) fn add(&mut self, name: &str, display_name: String, table: Box<dyn TableWork>) {
        self.tables.push(Arc::new(Mutex::new(table)));
        self.names.push((name.to_owned(), display_name));
    }

    async fn on<T: Send + 'static>(
        &self,
        table: usize,
        work: impl FnOnce(&mut dyn TableWork) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let table = self
            .tables
            .get(table)
            .cloned()
            .ok_or_else(|| Error::new(ErrorKind::Usage, "no such table in the session"))?;
        let span = Span::current();
        spawn_blocking(move || span.in_scope(|| work(table.lock().unwrap_or_else(PoisonError::into_inner).as_mut())))
            .await?
    }
}

#[async_trait]
impl Session for DeltaSession {
    async fn position(&mut self, table: usize, batch_name: &str) -> Result<Option<i64>> {
        let name = batch_name.to_owned();
        self.on(table, move |table| table.position(name)).await
    }

    async fn read(&mut self, table: usize, keys: &RecordBatch, columns: &[String]) -> Result<Vec<RecordBatch>> {
        let (keys, columns) = (keys.clone(), columns.to_vec());
        self.on(table, move |table| table.read(&keys, &columns)).await
    }

    async fn read_all(&mut self, table: usize, columns: &[String]) -> Result<Vec<RecordBatch>> {
        let columns = columns.to_vec();
        self.on(table, move |table| table.read_all(&columns)).await
    }

    async fn record(&mut self, table: usize, batch: &BatchId) -> Result<()> {
        let batch = batch.clone();
        self.on(table, move |table| table.record(batch)).await
    }

    async fn maximum(&mut self, table: usize, column: &str) -> Result<Option<i64>> {
        let column = column.to_owned();
        self.on(table, move |table| table.maximum(&column)).await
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
        for (table, (name, display_name)) in self.names.clone().into_iter().enumerate() {
            match self.on(table, |table| table.commit()).await.map_err(|error| error.in_table(&display_name)) {
                Ok(counts) => {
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
            let tidied = self.on(table, |table| table.tidy()).await;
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
