//! Makes a destination of a store that commits table by table: one session over a transaction for each.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::task::spawn_blocking;
use tracing::warn;

use super::runtime::{blocking, stream_of};
use super::scan::Scan;
use crate::contract::{
    BatchId, BatchStream, Capabilities, Column, Counts, Destination, Entries, Lookups, Part, PastRows, RecordQuery,
    RecordUpdate, Result, Session, Table, TablePlan, TableStore, Transaction, plain_spelling,
};

#[async_trait]
impl<S: TableStore> Destination for S {
    fn capabilities(&self) -> Capabilities {
        TableStore::capabilities(self)
    }

    async fn describe(&self, table: &str) -> Result<Option<Table>> {
        let (store, table) = (self.clone(), table.to_owned());
        blocking(move || TableStore::describe(&store, &table)).await
    }

    async fn begin(&self, plans: &[TablePlan]) -> Result<Box<dyn Session>> {
        let (store, plans) = (self.clone(), plans.to_vec());
        Ok(Box::new(blocking(move || PerTable::begin(store, plans)).await?))
    }

    async fn scan(&self, table: &str) -> Result<BatchStream> {
        let (store, table) = (self.clone(), table.to_owned());
        blocking(move || TableStore::scan(&store, &table)).await.map(stream_of)
    }

    async fn scan_columns(&self, table: &str, columns: &[String]) -> Result<BatchStream> {
        let (store, table, columns) = (self.clone(), table.to_owned(), columns.to_vec());
        blocking(move || TableStore::scan_columns(&store, &table, &columns)).await.map(stream_of)
    }

    async fn read_record(&self, table: &str, query: &RecordQuery) -> Result<Entries> {
        let (store, table, query) = (self.clone(), table.to_owned(), query.clone());
        blocking(move || TableStore::read_record(&store, &table, &query)).await
    }

    async fn read_past(&self, table: &str, rows: PastRows) -> Result<BatchStream> {
        let (store, table) = (self.clone(), table.to_owned());
        blocking(move || TableStore::read_past(&store, &table, rows)).await.map(stream_of)
    }

    async fn renamed_columns(&self, table: &str) -> Result<Vec<(String, String)>> {
        let (store, table) = (self.clone(), table.to_owned());
        blocking(move || TableStore::renamed_columns(&store, &table)).await
    }

    async fn upkeep_due(&self, table: &str) -> Result<Vec<String>> {
        let (store, table) = (self.clone(), table.to_owned());
        blocking(move || TableStore::upkeep_due(&store, &table)).await
    }

    async fn purge(&self, table: &str, dry_run: bool) -> Result<Vec<String>> {
        let (store, table) = (self.clone(), table.to_owned());
        blocking(move || TableStore::purge(&store, &table, dry_run)).await
    }

    fn new_column(&self, wanted: Column) -> Result<Column> {
        TableStore::new_column(self, wanted)
    }

    async fn parse(
        &self,
        table: &str,
        column: &str,
        texts: Vec<String>,
        _: usize,
    ) -> Result<Vec<Result<String, String>>> {
        let (store, table, column) = (self.clone(), table.to_owned(), column.to_owned());
        blocking(move || Ok(TableStore::parse(&store, &table, &column, texts))).await
    }

    fn display_name(&self, table: &str) -> String {
        TableStore::display_name(self, table)
    }
}

struct PerTable {
    destination: Arc<dyn Destination>,
    tables: Vec<OpenTable>,
}

struct OpenTable {
    plan: TablePlan,
    transaction: Arc<Mutex<Box<dyn Transaction>>>,
    /// The batch ids that have been recorded so far.
    batches: Vec<BatchId>,
    is_prepared: bool,
    takes_selections: bool,
    _cancel_guard: Box<dyn Send + Sync>,
}

impl PerTable {
    fn begin(store: impl TableStore, plans: Vec<TablePlan>) -> Result<Self> {
        store.check_together(&plans)?;
        let mut by_name: Vec<(usize, TablePlan)> = plans.into_iter().enumerate().collect();
        by_name.sort_by_cached_key(|(_, plan)| plain_spelling(plan.name()));
        let mut tables = BTreeMap::new();
        for (position, plan) in by_name {
            let name = TableStore::display_name(&store, plan.name());
            let mut transaction = TableStore::begin(&store, &plan).map_err(|error| error.in_table(&name))?;
            if let Some(query) = plan.record_query()
                && !plan.creates()
            {
                plan.check_record(&TableStore::read_record(&store, plan.name(), query)?)?;
            }
            let takes_selections = transaction.takes_selections();
            let (_cancel_guard, transaction) = (transaction.cancel_guard(), Arc::new(Mutex::new(transaction)));
            tables.insert(
                position,
                OpenTable {
                    plan,
                    transaction,
                    batches: Vec::new(),
                    is_prepared: false,
                    takes_selections,
                    _cancel_guard,
                },
            );
        }
        Ok(Self { destination: Arc::new(store), tables: tables.into_values().collect() })
    }

    /// Runs `work` on a table's transaction, off the async runtime.
    async fn on<T: Send + 'static>(
        &self,
        table: usize,
        work: impl FnOnce(&mut dyn Transaction) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let transaction = Arc::clone(&self.tables[table].transaction);
        blocking(move || work(transaction.lock().as_mut())).await
    }

    /// The answer of the transaction's own look-ups, or `None` if it has none.
    async fn look_up<T: Send + 'static>(
        &self,
        table: usize,
        ask: impl FnOnce(&mut dyn Lookups) -> Result<T> + Send + 'static,
    ) -> Result<Option<T>> {
        self.on(table, |transaction| transaction.lookups().map(ask).transpose()).await
    }

    fn scan(&self, table: usize) -> Scan<'_> {
        Scan { destination: self.destination.as_ref(), plan: &self.tables[table].plan }
    }

    /// Commits the prepared tables in the write's order. An error names those that were committed before it. The commits
    /// are one piece of work, so that a write which is dropped meanwhile does not stop between two tables.
    async fn commit_each(&self) -> Result<Vec<Counts>> {
        let prepared = || self.tables.iter().enumerate().filter(|(_, table)| table.is_prepared);
        let due: Vec<_> = prepared()
            .map(|(position, table)| (position, table.plan.name().to_owned(), Arc::clone(&table.transaction)))
            .collect();
        let (destination, mut counts) = (Arc::clone(&self.destination), vec![Counts::default(); self.tables.len()]);
        let counts = blocking(move || {
            for (turn, (position, name, transaction)) in due.iter().enumerate() {
                counts[*position] = transaction.lock().commit().map_err(|error| {
                    let error = error.in_table(&destination.display_name(name));
                    due[..turn].iter().fold(error, |error, (own, name, _)| error.with_committed(name, counts[*own]))
                })?;
            }
            Ok(counts)
        })
        .await?;
        for (position, _) in prepared() {
            if let Err(error) = self.on(position, |transaction| transaction.after_commit()).await {
                warn!(%error, "the write is done, but the upkeep after it failed");
            }
        }
        Ok(counts)
    }

    /// Drops the cancel guards at once, and returns the transactions, whose dropping may block.
    fn close(&mut self) -> impl Send + use<> {
        self.tables.drain(..).map(|table| table.transaction).collect::<Vec<_>>()
    }
}

#[async_trait]
impl Session for PerTable {
    async fn position(&mut self, table: usize, batch_name: &str) -> Result<Option<i64>> {
        let name = batch_name.to_owned();
        self.on(table, move |transaction| transaction.position(&name)).await
    }

    async fn read(&mut self, table: usize, keys: &RecordBatch, columns: &[String]) -> Result<BatchStream> {
        let (own_keys, own_columns) = (keys.clone(), columns.to_vec());
        match self.look_up(table, move |lookups| lookups.read(&own_keys, &own_columns)).await? {
            Some(rows) => Ok(stream_of(rows)),
            None => self.scan(table).read(keys, columns).await,
        }
    }

    async fn read_all(&mut self, table: usize, columns: &[String]) -> Result<BatchStream> {
        let own_columns = columns.to_vec();
        match self.look_up(table, move |lookups| lookups.read_all(&own_columns)).await? {
            Some(rows) => Ok(stream_of(rows)),
            None => self.scan(table).read_all(columns).await,
        }
    }

    /// Without look-ups of its own, each read is a scan.
    async fn prefers_scan(&mut self, table: usize, reads: usize) -> Result<bool> {
        Ok(self.look_up(table, move |lookups| lookups.prefers_scan(reads)).await?.unwrap_or(reads > 1))
    }

    async fn maximum(&mut self, table: usize, column: &str) -> Result<Option<i64>> {
        let own_column = column.to_owned();
        match self.look_up(table, move |lookups| lookups.maximum(&own_column)).await? {
            Some(maximum) => Ok(maximum),
            None => self.scan(table).maximum(column).await,
        }
    }

    async fn record(&mut self, table: usize, batch: &BatchId) -> Result<()> {
        self.tables[table].batches.push(batch.clone());
        Ok(())
    }

    async fn stage(&mut self, table: usize, part: Part) -> Result<()> {
        self.on(table, move |transaction| transaction.stage(part)).await
    }

    fn takes_selections(&self, table: usize) -> bool {
        self.tables[table].takes_selections
    }

    async fn write_record(&mut self, table: usize, update: RecordUpdate) -> Result<()> {
        self.on(table, move |transaction| transaction.write_record(update)).await
    }

    async fn apply(&mut self, table: usize, batch: Option<&BatchId>) -> Result<()> {
        let batches = self.tables[table].batches.iter().chain(batch).cloned().collect();
        self.on(table, move |transaction| transaction.prepare(batches)).await?;
        self.tables[table].is_prepared = true;
        Ok(())
    }

    async fn commit(self: Box<Self>) -> Result<Vec<Counts>> {
        let counts = self.commit_each().await;
        self.abort().await.and(counts)
    }

    async fn abort(mut self: Box<Self>) -> Result<()> {
        let transactions = self.close();
        Ok(spawn_blocking(move || drop(transactions)).await?)
    }
}

impl Drop for PerTable {
    fn drop(&mut self) {
        if let (false, Ok(runtime)) = (self.tables.is_empty(), Handle::try_current()) {
            let transactions = self.close();
            runtime.spawn_blocking(move || drop(transactions));
        }
    }
}
