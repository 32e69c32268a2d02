//! A destination that only pretends to commit, and then reads as if it had.
//!
//! A dimension has to be committed before its facts can be bound, since the destination may number its rows. So such a
//! write is rehearsed here first, and a bad fact stops it before any table has changed.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch};
use arrow::compute::{concat_batches, filter_record_batch};
use arrow::datatypes::{DataType, Int64Type};
use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;

use crate::cast::cast_exactly;
use crate::contract::{
    Action, BatchId, BatchStream, Capabilities, Column, Counts, Destination, Entries, Error, KeyIndex, Part, PastRows,
    RecordQuery, RecordUpdate, Result, Session, Table, TablePlan, plain_spelling,
};
use crate::destinations::{apply_parts, blocking, map_blocking, read_by_keys, with_columns_of};
use crate::write::dry_run::DryRun;
use crate::write::resolve::distinct_keys;

#[derive(Clone)]
pub(in crate::write) struct Rehearsal {
    real: Arc<dyn Destination>,
    /// The commits of the tables that are looked into, by their plain names. The others' rows are not kept.
    commits: Arc<Mutex<HashMap<String, Vec<Arc<Commit>>>>>,
}

/// What one commit has done to a table.
struct Commit {
    plan: TablePlan,
    /// The keys that it has touched, and the rows that it has left for them or added.
    touched: Option<KeyIndex>,
    rows: RecordBatch,
    entries: Entries,
}

impl Rehearsal {
    pub(in crate::write) fn new<'a>(real: Arc<dyn Destination>, looked_into: impl Iterator<Item = &'a str>) -> Self {
        let commits = looked_into.map(|name| (plain_spelling(name), Vec::new())).collect();
        Self { real, commits: Arc::new(Mutex::new(commits)) }
    }

    fn commits_of(&self, table: &str) -> Vec<Arc<Commit>> {
        self.commits.lock().get(&plain_spelling(table)).cloned().unwrap_or_default()
    }

    /// The rows after the pretended commits. It may leave out those that have none of the `keys`.
    async fn rows(&self, name: &str, keys: Option<&RecordBatch>) -> Result<BatchStream> {
        let commits = self.commits_of(name);
        let real = match commits.first() {
            Some(first) => first.plan.before.clone(),
            None => self.real.describe(name).await?,
        };
        let can_look_up = |real: &Table, keys: &RecordBatch| {
            let is_as_stored = |name: &str, own: &DataType| real.column(name).map(Column::data_type) == Some(own);
            keys.schema_ref().fields().iter().all(|field| is_as_stored(field.name(), field.data_type()))
        };
        let mut rows = match (real, keys) {
            (None, _) => stream::empty().boxed(),
            (Some(real), Some(keys)) if can_look_up(&real, keys) => {
                let all: Vec<String> = real.names().into_iter().map(str::to_owned).collect();
                stream::iter(read_by_keys(self.real.as_ref(), (name, &real), keys, &all).await?).map(Ok).boxed()
            }
            _ => self.real.scan(name).await?,
        };
        for commit in commits {
            let own = stream::iter([Ok(commit.rows.clone())]);
            rows = match commit.plan.clears() {
                true => own.boxed(),
                false => map_blocking(rows, move |rows| commit.untouched(&rows)).chain(own).boxed(),
            };
        }
        Ok(rows)
    }

    async fn read(&self, plan: &TablePlan, keys: &RecordBatch, columns: &[String]) -> Result<BatchStream> {
        let (rows, keys, schema) =
            (self.rows(plan.name(), Some(keys)).await?, keys.clone(), plan.table.nullable_schema());
        let wanted: Vec<usize> = columns.iter().map(|name| schema.index_of(name)).collect::<Result<_, _>>()?;
        let key_schema = keys.schema();
        let (index, _) = blocking(move || KeyIndex::of(keys.columns())).await?;
        Ok(map_blocking(rows, move |rows| {
            let rows = with_columns_of(&schema, &rows)?;
            let found = are_in(&index, with_columns_of(&key_schema, &rows)?.columns())?;
            Ok(filter_record_batch(&rows.project(&wanted)?, &found)?)
        }))
    }
}

fn are_in(index: &KeyIndex, key: &[ArrayRef]) -> Result<BooleanArray> {
    let mut found = vec![false; key.first().map_or(0, |values| values.len())];
    index.find(key)?.into_iter().for_each(|(row, _)| found[row] = true);
    Ok(found.into())
}

impl Commit {
    fn untouched(&self, rows: &RecordBatch) -> Result<RecordBatch> {
        let rows = with_columns_of(&self.plan.table.nullable_schema(), rows)?;
        let Some(touched) = &self.touched else { return Ok(rows) };
        let key: Vec<ArrayRef> = self.plan.key.iter().filter_map(|name| rows.column_by_name(name).cloned()).collect();
        Ok(filter_record_batch(&rows, &arrow::compute::not(&are_in(touched, &key)?)?)?)
    }
}

#[async_trait]
impl Destination for Rehearsal {
    fn capabilities(&self) -> Capabilities {
        self.real.capabilities().in_rehearsal()
    }

    async fn describe(&self, table: &str) -> Result<Option<Table>> {
        match self.commits_of(table).last() {
            Some(last) => Ok(Some(last.plan.table.clone())),
            None => self.real.describe(table).await,
        }
    }

    async fn begin(&self, plans: &[TablePlan]) -> Result<Box<dyn Session>> {
        let drafts = plans.iter().map(|plan| Draft {
            parts: self.commits.lock().contains_key(&plain_spelling(plan.name())).then(Vec::new),
            plan: plan.clone(),
            update: None,
        });
        let counting = DryRun::new(Arc::new(self.clone()), plans);
        Ok(Box::new(Pretence { rehearsal: self.clone(), counting, drafts: drafts.collect() }))
    }

    async fn scan(&self, table: &str) -> Result<BatchStream> {
        self.rows(table, None).await
    }

    async fn positions(&self, table: &str, batch_names: &[String]) -> Result<Vec<Option<i64>>> {
        if self.commits_of(table).iter().any(|commit| commit.plan.creates()) {
            return Ok(vec![None; batch_names.len()]);
        }
        self.real.positions(table, batch_names).await
    }

    async fn read_record(&self, table: &str, query: &RecordQuery) -> Result<Entries> {
        let commits = self.commits_of(table);
        let is_new = commits.iter().any(|commit| commit.plan.creates());
        let mut entries = if is_new { Entries::new() } else { self.real.read_record(table, query).await? };
        entries.extend(commits.iter().flat_map(|commit| query.select(&commit.entries)));
        Ok(entries)
    }

    async fn renamed_columns(&self, table: &str) -> Result<Vec<(String, String)>> {
        match self.real.describe(table).await? {
            Some(_) => self.real.renamed_columns(table).await,
            None => Ok(Vec::new()),
        }
    }

    async fn read_past(&self, table: &str, rows: PastRows) -> Result<BatchStream> {
        self.real.read_past(table, rows).await
    }

    fn new_column(&self, wanted: Column) -> Result<Column> {
        self.real.new_column(wanted)
    }

    async fn parse(
        &self,
        table: &str,
        column: &str,
        texts: Vec<String>,
        most: usize,
    ) -> Result<Vec<Result<String, String>>> {
        self.real.parse(table, column, texts, most).await
    }

    fn display_name(&self, table: &str) -> String {
        self.real.display_name(table)
    }

    fn should_redo(&self, error: &Error, failures: u32) -> bool {
        self.real.should_redo(error, failures)
    }
}

struct Pretence {
    rehearsal: Rehearsal,
    counting: DryRun,
    drafts: Vec<Draft>,
}

struct Draft {
    plan: TablePlan,
    /// `None` if no look-up reads the table.
    parts: Option<Vec<Part>>,
    update: Option<RecordUpdate>,
}

impl Pretence {
    async fn work_out(&mut self, table: usize, parts: Vec<Part>) -> Result<Commit> {
        let (plan, schema) = (self.drafts[table].plan.clone(), self.drafts[table].plan.table.nullable_schema());
        let keyed = parts.iter().filter(|part| part.action() != Action::Append).map(|part| part.columns(&plan.key));
        let (keyed, own) = (keyed.collect::<Result<Vec<_>>>()?, plan.clone());
        let (mut stored, mut touched) = (Vec::new(), None);
        if !keyed.is_empty() {
            let (keys, index, _) = blocking(move || distinct_keys(&own, &keyed)).await?;
            let all: Vec<String> = plan.table.names().into_iter().map(str::to_owned).collect();
            (stored, touched) = (self.read(table, &keys, &all).await?.try_collect().await?, Some(index));
        }
        let mut highest = Vec::new();
        for column in plan.table.columns.iter().filter(|own| own.is_numbered() && own.data_type().is_numeric()) {
            highest.push((schema.index_of(column.name())?, self.maximum(table, column.name()).await?.unwrap_or(0)));
        }
        let entries = self.drafts[table].update.as_ref().map(|update| update.entries(Counts::default(), None));
        blocking(move || {
            let lenient = TablePlan { table: Table::from_schema(&schema), ..plan.clone() };
            let mut columns = apply_parts(&lenient, &concat_batches(&schema, &stored)?, &parts)?.0.into_parts().1;
            for (position, highest) in highest {
                columns[position] = numbered(&columns[position], highest)?;
            }
            let (rows, entries) = (RecordBatch::try_new(schema, columns)?, entries.transpose()?.unwrap_or_default());
            Ok(Commit { plan, touched, rows, entries })
        })
        .await
    }
}

/// The values with numbers in place of NULL, much as the destination would give them.
fn numbered(values: &ArrayRef, highest: i64) -> Result<ArrayRef> {
    let (known, mut free) = (cast_exactly(values, &DataType::Int64)?, highest.saturating_add(1)..=i64::MAX);
    let all: Int64Array = known.as_primitive::<Int64Type>().iter().map(|own| own.or_else(|| free.next())).collect();
    cast_exactly(&(Arc::new(all) as ArrayRef), values.data_type())
}

#[async_trait]
impl Session for Pretence {
    async fn position(&mut self, table: usize, batch_name: &str) -> Result<Option<i64>> {
        self.counting.position(table, batch_name).await
    }

    async fn read(&mut self, table: usize, keys: &RecordBatch, columns: &[String]) -> Result<BatchStream> {
        self.rehearsal.read(&self.drafts[table].plan, keys, columns).await
    }

    async fn read_all(&mut self, table: usize, columns: &[String]) -> Result<BatchStream> {
        self.counting.read_all(table, columns).await
    }

    async fn record(&mut self, table: usize, batch: &BatchId) -> Result<()> {
        self.counting.record(table, batch).await
    }

    async fn maximum(&mut self, table: usize, column: &str) -> Result<Option<i64>> {
        self.counting.maximum(table, column).await
    }

    async fn stage(&mut self, table: usize, part: Part) -> Result<()> {
        self.drafts[table].parts.iter_mut().for_each(|parts| parts.push(part.clone()));
        self.counting.stage(table, part).await
    }

    async fn write_record(&mut self, table: usize, update: RecordUpdate) -> Result<()> {
        self.drafts[table].update = Some(update);
        Ok(())
    }

    async fn apply(&mut self, table: usize, batch: Option<&BatchId>) -> Result<()> {
        self.counting.apply(table, batch).await
    }

    async fn commit(mut self: Box<Self>) -> Result<Vec<Counts>> {
        for table in 0..self.drafts.len() {
            let Some(parts) = self.drafts[table].parts.take() else { continue };
            let commit = self.work_out(table, parts).await?;
            self.rehearsal.commits.lock().entry(plain_spelling(commit.plan.name())).or_default().push(commit.into());
        }
        Box::new(self.counting).commit().await
    }
}
