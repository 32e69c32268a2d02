//! A destination in memory, for tests of code that writes.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, UInt32Array, new_null_array};
use arrow::compute::{concat_batches, interleave, take_record_batch};
use arrow::datatypes::{DataType, Int64Type};
use async_trait::async_trait;
use futures::StreamExt;

use crate::{
    Action, Atomicity, BatchId, BatchStream, Capabilities, Counts, Destination, Error, ErrorKind, Feature, KeyIndex,
    Name, Part, Result, Session, Table, TablePlan, ValueType, cast_exactly,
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
}

impl Memory {
    /// A destination with no tables.
    pub fn new() -> Self {
        Self::default()
    }

    /// Makes a table of these rows and their schema, in place of any of that name.
    pub fn insert(&self, table: &str, rows: RecordBatch) {
        let stored = Stored { table: Table::from_schema(rows.schema_ref()), rows, batches: HashMap::new() };
        self.lock().insert(table.to_owned(), Arc::new(stored));
    }

    /// Drops a table.
    pub fn remove(&self, table: &str) {
        self.lock().remove(table);
    }

    /// A table's rows, if it exists.
    pub fn rows(&self, table: &str) -> Option<RecordBatch> {
        self.lock().get(table).map(|stored| stored.rows.clone())
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<String, Arc<Stored>>> {
        self.tables.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn unquoted(table: &str) -> Result<String> {
    Ok(Name::split(table)?.iter().map(Name::as_str).collect::<Vec<_>>().join("."))
}

#[async_trait]
impl Destination for Memory {
    fn capabilities(&self) -> Capabilities {
        Capabilities::new(Atomicity::WholeWrite)
            .with_features(Feature::ALL.iter().copied())
            .with_types(ValueType::ALL.iter().copied())
    }

    async fn describe(&self, table: &str) -> Result<Option<Table>> {
        Ok(self.lock().get(&unquoted(table)?).map(|stored| stored.table.clone()))
    }

    async fn begin(&self, plans: &[TablePlan]) -> Result<Box<dyn Session>> {
        let tables = plans.iter().map(|plan| {
            let name = unquoted(plan.name())?;
            let base = self.lock().get(&name).cloned();
            plan.check_against(base.as_ref().map(|base| &base.table))?;
            let rows = match &base {
                Some(base) => with_all_columns(&base.rows, plan.table())?,
                None => RecordBatch::new_empty(plan.table().schema()),
            };
            let batches = base.as_ref().map(|base| base.batches.clone()).unwrap_or_default();
            Ok(Draft { name, plan: plan.clone(), base, rows, batches, parts: Vec::new(), result: None })
        });
        Ok(Box::new(MemorySession { memory: self.clone(), tables: tables.collect::<Result<_>>()? }))
    }

    async fn scan(&self, table: &str) -> Result<BatchStream> {
        Ok(futures::stream::iter(self.rows(&unquoted(table)?).map(Ok)).boxed())
    }
}

struct MemorySession {
    memory: Memory,
    tables: Vec<Draft>,
}

struct Draft {
    name: String,
    plan: TablePlan,
    base: Option<Arc<Stored>>,
    /// The base's rows, with the plan's columns.
    rows: RecordBatch,
    batches: HashMap<String, i64>,
    parts: Vec<Part>,
    result: Option<(Stored, Counts)>,
}

#[async_trait]
impl Session for MemorySession {
    async fn position(&mut self, table: usize, batch_name: &str) -> Result<Option<i64>> {
        Ok(self.tables[table].base.as_ref().and_then(|base| base.batches.get(batch_name).copied()))
    }

    async fn read(&mut self, table: usize, keys: &RecordBatch, columns: &[String]) -> Result<Vec<RecordBatch>> {
        let rows = &self.tables[table].rows;
        let names: Vec<String> = keys.schema_ref().fields().iter().map(|field| field.name().clone()).collect();
        let found = matches(project(rows, &names)?.columns(), keys.columns())?;
        Ok(vec![take_record_batch(
            &project(rows, columns)?,
            &found.iter().map(|(row, _)| *row as u32).collect::<UInt32Array>(),
        )?])
    }

    async fn read_all(&mut self, table: usize, columns: &[String]) -> Result<Vec<RecordBatch>> {
        Ok(vec![project(&self.tables[table].rows, columns)?])
    }

    async fn record(&mut self, table: usize, batch: &BatchId) -> Result<()> {
        self.tables[table].batches.insert(batch.name.clone(), batch.number);
        Ok(())
    }

    async fn maximum(&mut self, table: usize, column: &str) -> Result<Option<i64>> {
        let values =
            cast_exactly(project(&self.tables[table].rows, &[column.to_owned()])?.column(0), &DataType::Int64)?;
        Ok(arrow::compute::max(values.as_primitive::<Int64Type>()))
    }

    async fn stage(&mut self, table: usize, part: Part) -> Result<()> {
        self.tables[table].parts.push(part);
        Ok(())
    }

    async fn apply(&mut self, table: usize, batch: Option<&BatchId>) -> Result<()> {
        let draft = &mut self.tables[table];
        let (rows, counts) = draft.apply()?;
        let mut batches = draft.batches.clone();
        batches.extend(batch.map(|batch| (batch.name.clone(), batch.number)));
        draft.result = Some((Stored { table: draft.plan.table().clone(), rows, batches }, counts));
        Ok(())
    }

    async fn commit(self: Box<Self>) -> Result<Vec<Counts>> {
        let mut tables = self.memory.lock();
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

impl Draft {
    fn apply(&self) -> Result<(RecordBatch, Counts)> {
        let table = self.plan.table();
        let stored = if self.plan.clears() { self.rows.slice(0, 0) } else { self.rows.clone() };
        let mut counts = Counts::new(0, 0, (self.rows.num_rows() - stored.num_rows()) as u64);
        // For each stored row, the part and row that change it.
        let mut changes: Vec<Option<(usize, usize)>> = vec![None; stored.num_rows()];
        let mut added = Vec::new();
        for (number, part) in self.parts.iter().enumerate() {
            let mut is_new = vec![part.action() >= Action::Upsert; part.rows().num_rows()];
            if part.action() != Action::Append {
                for (row, own) in
                    matches(project(&stored, self.plan.key())?.columns(), &part.columns(self.plan.key())?)?
                {
                    is_new[own] = false;
                    changes[row] = changes[row].or((part.action() != Action::Insert).then_some((number, own)));
                }
            }
            let new_rows: UInt32Array = (0..is_new.len() as u32).filter(|row| is_new[*row as usize]).collect();
            counts.inserted += new_rows.len() as u64;
            added.push(with_all_columns(&take_record_batch(part.rows(), &new_rows)?, table)?);
        }

        let is_deleted = |change: &Option<(usize, usize)>| {
            change.is_some_and(|(part, _)| self.parts[part].action() == Action::Delete)
        };
        counts.deleted += changes.iter().filter(|change| is_deleted(change)).count() as u64;
        counts.updated = changes.iter().filter(|change| change.is_some() && !is_deleted(change)).count() as u64;
        let columns = table.columns().iter().zip(stored.columns()).map(|(column, old)| {
            let written = |part: usize| self.parts[part].update_columns().iter().any(|name| name == column.name());
            let sources = self.parts.iter().map(|part| part.rows().column_by_name(column.name()).unwrap_or(old));
            let sources: Vec<&dyn Array> = sources.chain([old]).map(AsRef::as_ref).collect();
            let kept = changes.iter().enumerate().filter(|(_, change)| !is_deleted(change));
            let picks =
                kept.map(|(row, change)| change.filter(|(part, _)| written(*part)).unwrap_or((self.parts.len(), row)));
            Ok((column.name(), interleave(&sources, &picks.collect::<Vec<_>>())?))
        });
        added.insert(0, with_all_columns(&RecordBatch::try_from_iter(columns.collect::<Result<Vec<_>>>()?)?, table)?);
        Ok((concat_batches(&table.schema(), &added)?, counts))
    }
}

/// Pairs of a stored row and the row of the distinct `keys` that it matches.
fn matches(stored: &[ArrayRef], keys: &[ArrayRef]) -> Result<Vec<(usize, usize)>> {
    let (index, _) = KeyIndex::of(keys)?;
    Ok(index.find(stored)?.into_iter().map(|(row, key)| (row, key as usize)).collect())
}

fn project(rows: &RecordBatch, names: &[String]) -> Result<RecordBatch> {
    Ok(rows.project(&names.iter().map(|name| rows.schema_ref().index_of(name)).collect::<Result<Vec<_>, _>>()?)?)
}

fn with_all_columns(rows: &RecordBatch, table: &Table) -> Result<RecordBatch> {
    let columns = table.columns().iter().map(|column| match rows.column_by_name(column.name()) {
        Some(values) => cast_exactly(values, column.data_type()),
        None => Ok(new_null_array(column.data_type(), rows.num_rows())),
    });
    RecordBatch::try_new(table.schema(), columns.collect::<Result<_>>()?)
        .map_err(|error| Error::new(ErrorKind::BadRow, error.to_string()))
}
