//! A destination in memory, for tests of code that writes.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use futures::StreamExt;
use parking_lot::Mutex;

use super::apply::apply_parts;
use super::scan::Scan;
use crate::contract::{
    Alterations, Atomicity, BatchId, BatchStream, Capabilities, Counts, Destination, Entries, Error, ErrorKind,
    Feature, Name, Part, RecordQuery, RecordUpdate, Result, Session, Table, TablePlan, ValueType,
};

/// Tables in memory, with every feature and type. Clones share their tables.
///
/// It is meant for test-sized data: each write copies its tables, on the caller's thread.
///
/// ```
/// use merge_core::{Memory, Sink, Write};
///
/// #[derive(serde::Serialize)]
/// struct Order {
///     id: i64,
/// }
///
/// # tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap().block_on(async {
/// let memory = Memory::new();
/// Sink::new(memory.clone()).write_rows(&Write::append("orders"), &[Order { id: 1 }]).await?;
/// assert_eq!(memory.rows("orders").map(|rows| rows.num_rows()), Some(1));
/// # Ok::<(), merge_core::Error>(()) }).unwrap();
/// ```
#[derive(Debug, Clone, Default)]
pub struct Memory {
    tables: Arc<Mutex<HashMap<String, Arc<Stored>>>>,
}

#[derive(Debug)]
struct Stored {
    table: Table,
    rows: RecordBatch,
    batches: HashMap<String, i64>,
    record: Entries,
}

impl Memory {
    /// A destination with no tables.
    pub fn new() -> Self {
        Self::default()
    }

    /// Makes a table of these rows and their schema, in place of any of that name.
    pub fn insert(&self, table: &str, rows: RecordBatch) {
        self.insert_as(table, Table::from_schema(rows.schema_ref()), rows);
    }

    pub(crate) fn insert_as(&self, name: &str, table: Table, rows: RecordBatch) {
        let stored = Stored { table, rows, batches: HashMap::new(), record: Entries::new() };
        self.tables.lock().insert(name.to_owned(), Arc::new(stored));
    }

    /// Drops a table.
    pub fn remove(&self, table: &str) {
        self.tables.lock().remove(table);
    }

    /// A table's rows, if it exists.
    pub fn rows(&self, table: &str) -> Option<RecordBatch> {
        self.tables.lock().get(table).map(|stored| stored.rows.clone())
    }
}

#[async_trait]
impl Destination for Memory {
    fn capabilities(&self) -> Capabilities {
        Capabilities::new(Atomicity::WholeWrite)
            .with_features(Feature::ALL.iter().copied())
            .with_types(ValueType::ALL.iter().copied())
            .with_record()
            .with_alterations(Alterations::WithCommit)
    }

    async fn describe(&self, table: &str) -> Result<Option<Table>> {
        Ok(self.tables.lock().get(&Name::unquoted(table)?).map(|stored| stored.table.clone()))
    }

    async fn begin(&self, plans: &[TablePlan]) -> Result<Box<dyn Session>> {
        let tables = plans.iter().map(|plan| {
            let name = Name::unquoted(plan.name())?;
            let base = self.tables.lock().get(&name).cloned();
            plan.check_against(base.as_ref().map(|base| &base.table))?;
            if let Some((query, base)) = plan.record_query().zip(base.as_ref()) {
                plan.check_record(&query.select(&base.record))?;
            }
            let batches = base.as_ref().map(|base| base.batches.clone()).unwrap_or_default();
            Ok(Draft { name, plan: plan.clone(), base, batches, parts: Vec::new(), update: None, result: None })
        });
        Ok(Box::new(MemorySession { memory: self.clone(), tables: tables.collect::<Result<_>>()? }))
    }

    async fn read_record(&self, table: &str, query: &RecordQuery) -> Result<Entries> {
        let tables = self.tables.lock();
        Ok(tables.get(&Name::unquoted(table)?).map(|stored| query.select(&stored.record)).unwrap_or_default())
    }

    async fn scan(&self, table: &str) -> Result<BatchStream> {
        Ok(futures::stream::iter(self.rows(&Name::unquoted(table)?).map(Ok)).boxed())
    }
}

struct MemorySession {
    memory: Memory,
    tables: Vec<Draft>,
}

/// One table of a session. Its commit fails if the table is no longer the `base`.
struct Draft {
    name: String,
    plan: TablePlan,
    base: Option<Arc<Stored>>,
    batches: HashMap<String, i64>,
    parts: Vec<Part>,
    update: Option<RecordUpdate>,
    result: Option<(Stored, Counts)>,
}

#[async_trait]
impl Session for MemorySession {
    async fn position(&mut self, table: usize, batch_name: &str) -> Result<Option<i64>> {
        Ok(self.tables[table].base.as_ref().and_then(|base| base.batches.get(batch_name).copied()))
    }

    async fn read(&mut self, table: usize, keys: &RecordBatch, columns: &[String]) -> Result<BatchStream> {
        Scan { destination: &self.memory, plan: &self.tables[table].plan }.read(keys, columns).await
    }

    async fn read_all(&mut self, table: usize, columns: &[String]) -> Result<BatchStream> {
        Scan { destination: &self.memory, plan: &self.tables[table].plan }.read_all(columns).await
    }

    async fn record(&mut self, table: usize, batch: &BatchId) -> Result<()> {
        self.tables[table].batches.insert(batch.name.clone(), batch.number);
        Ok(())
    }

    async fn maximum(&mut self, table: usize, column: &str) -> Result<Option<i64>> {
        Scan { destination: &self.memory, plan: &self.tables[table].plan }.maximum(column).await
    }

    async fn stage(&mut self, table: usize, part: Part) -> Result<()> {
        self.tables[table].parts.push(part);
        Ok(())
    }

    async fn write_record(&mut self, table: usize, update: RecordUpdate) -> Result<()> {
        self.tables[table].update = Some(update);
        Ok(())
    }

    async fn apply(&mut self, table: usize, batch: Option<&BatchId>) -> Result<()> {
        let draft = &mut self.tables[table];
        let empty = RecordBatch::new_empty(draft.plan.table().schema());
        let (rows, counts) =
            apply_parts(&draft.plan, draft.base.as_ref().map_or(&empty, |base| &base.rows), &draft.parts)?;
        let mut batches = draft.batches.clone();
        batches.extend(batch.map(|batch| (batch.name.clone(), batch.number)));
        let mut record = draft.base.as_ref().map(|base| base.record.clone()).unwrap_or_default();
        if let Some(update) = &draft.update {
            update.apply_to(&mut record, counts)?;
        }
        draft.result = Some((Stored { table: draft.plan.table().clone(), rows, batches, record }, counts));
        Ok(())
    }

    async fn commit(self: Box<Self>) -> Result<Vec<Counts>> {
        let mut tables = self.memory.tables.lock();
        if self
            .tables
            .iter()
            .any(|draft| tables.get(&draft.name).map(Arc::as_ptr) != draft.base.as_ref().map(Arc::as_ptr))
        {
            return Err(Error::new(ErrorKind::Conflict, "another writer changed the table"));
        }
        let publish = |draft: Draft| {
            let (stored, counts) = draft.result?;
            tables.insert(draft.name, Arc::new(stored));
            Some(counts)
        };
        Ok(self.tables.into_iter().map(publish).map(Option::unwrap_or_default).collect())
    }
}
