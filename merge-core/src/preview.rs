//! The session of a dry run, which reads what a write would and counts what it would change.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, UInt32Array, new_null_array};
use arrow::compute::take_record_batch;
use arrow::datatypes::{DataType, Int64Type};
use async_trait::async_trait;
use futures::TryStreamExt;
use tokio::task::spawn_blocking;

use crate::capabilities::{Atomicity, Feature};
use crate::cast::cast_exactly;
use crate::change_set::{Action, BatchId, Part, TablePlan};
use crate::destination::{Destination, Session};
use crate::error::{Error, Result};
use crate::keys::KeyIndex;
use crate::report::Counts;
use crate::resolve::distinct_keys;

pub(crate) struct Preview {
    destination: Arc<dyn Destination>,
    tables: Vec<Previewed>,
}

struct Previewed {
    plan: Arc<TablePlan>,
    /// The action and the keys of each part that is not an append.
    keyed: Vec<(Action, Vec<ArrayRef>)>,
    counts: Counts,
}

impl Preview {
    pub(crate) fn new(destination: Arc<dyn Destination>, plans: &[TablePlan]) -> Self {
        let tables = plans.iter().map(|plan| Previewed {
            plan: Arc::new(plan.clone()),
            keyed: Vec::new(),
            counts: Counts::default(),
        });
        Self { destination, tables: tables.collect() }
    }

    /// Scans the table, and keeps what `keep` makes of the named columns of each batch, in the plan's types.
    async fn scan<T: Send + 'static>(
        &self,
        table: usize,
        columns: &[String],
        keep: impl Fn(RecordBatch) -> Result<T> + Send + Sync + 'static,
    ) -> Result<Vec<T>> {
        let plan = &self.tables[table].plan;
        if plan.creates() {
            return Ok(Vec::new());
        }
        let wanted: Vec<_> = columns.iter().filter_map(|name| plan.table.column(name).cloned()).collect();
        let keep = Arc::new(move |rows: RecordBatch| {
            let columns = wanted.iter().map(|column| match rows.column_by_name(column.name()) {
                Some(values) => Ok((column.name(), cast_exactly(values, column.data_type())?, true)),
                None => Ok((column.name(), new_null_array(column.data_type(), rows.num_rows()), true)),
            });
            keep(RecordBatch::try_from_iter_with_nullable(columns.collect::<Result<Vec<_>>>()?)?)
        });
        let kept = self.destination.scan(plan.name()).await?.and_then(|rows| {
            let keep = Arc::clone(&keep);
            async move { spawn_blocking(move || keep(rows)).await? }
        });
        kept.try_collect().await
    }
}

#[async_trait]
impl Session for Preview {
    async fn position(&mut self, table: usize, batch_name: &str) -> Result<Option<i64>> {
        let plan = &self.tables[table].plan;
        if plan.creates() && self.destination.has_tables() {
            return Ok(None);
        }
        Ok(self.destination.positions(plan.name(), &[batch_name.to_owned()]).await?.pop().flatten())
    }

    /// A session of the destination's own finds keys without a scan. It will not do where it would have to alter
    /// the table, or where beginning one finishes an interrupted write.
    async fn read(&mut self, table: usize, keys: &RecordBatch, columns: &[String]) -> Result<Vec<RecordBatch>> {
        let (plan, capabilities) = (&self.tables[table].plan, self.destination.capabilities());
        let can_look_up = capabilities.has(Feature::StoredRows) && capabilities.atomicity() != Atomicity::Convergent;
        if can_look_up && plan.before.as_ref() == Some(&plan.table) {
            let mut session =
                self.destination.begin(&[TablePlan::for_reading(plan.name(), plan.before.clone())]).await?;
            let found = session.read(0, keys, columns).await;
            return session.abort().await.and(found);
        }
        let (index, _) = KeyIndex::of(keys.columns())?;
        let (count, names) = (keys.num_columns(), keys.schema_ref().fields().iter().map(|field| field.name().clone()));
        let matching = move |rows: RecordBatch| {
            let found: UInt32Array = index.find(&rows.columns()[..count])?.iter().map(|(row, _)| *row as u32).collect();
            Ok(take_record_batch(&rows.project(&(count..rows.num_columns()).collect::<Vec<_>>())?, &found)?)
        };
        self.scan(table, &names.chain(columns.iter().cloned()).collect::<Vec<_>>(), matching).await
    }

    async fn read_all(&mut self, table: usize, columns: &[String]) -> Result<Vec<RecordBatch>> {
        self.scan(table, columns, Ok).await
    }

    async fn record(&mut self, _: usize, _: &BatchId) -> Result<()> {
        Ok(())
    }

    async fn maximum(&mut self, table: usize, column: &str) -> Result<Option<i64>> {
        let largest = |rows: RecordBatch| {
            Ok(arrow::compute::max(cast_exactly(rows.column(0), &DataType::Int64)?.as_primitive::<Int64Type>()))
        };
        Ok(self.scan(table, &[column.to_owned()], largest).await?.into_iter().max().flatten())
    }

    async fn stage(&mut self, table: usize, part: Part) -> Result<()> {
        let Previewed { plan, keyed, counts } = &mut self.tables[table];
        match part.action() {
            Action::Append => counts.inserted += part.rows().num_rows() as u64,
            action => keyed.push((action, part.columns(plan.key())?)),
        }
        Ok(())
    }

    async fn apply(&mut self, table: usize, _: Option<&BatchId>) -> Result<()> {
        let (plan, keyed) = (Arc::clone(&self.tables[table].plan), std::mem::take(&mut self.tables[table].keyed));
        if plan.clears() {
            let first = [plan.table.columns[0].name().to_owned()];
            self.tables[table].counts.deleted =
                self.scan(table, &first, |rows| Ok(rows.num_rows() as u64)).await?.iter().sum();
        }
        if keyed.is_empty() {
            return Ok(());
        }
        let shared = Arc::clone(&plan);
        let (keys, index, numbers, keyed) = spawn_blocking(move || {
            let columns: Vec<Vec<ArrayRef>> = keyed.iter().map(|(_, key)| key.clone()).collect();
            distinct_keys(&shared, &columns).map(|(keys, index, numbers)| (keys, index, numbers, keyed))
        })
        .await??;
        let stored = if plan.clears() { Vec::new() } else { self.read(table, &keys, plan.key()).await? };
        let counts = spawn_blocking(move || {
            let (mut rows_of_key, mut counts) = (vec![0; index.len()], Counts::default());
            for rows in stored {
                index.find(rows.columns())?.into_iter().for_each(|(_, key)| rows_of_key[key as usize] += 1);
            }
            for ((action, _), keys) in keyed.iter().zip(numbers) {
                for rows in keys.into_iter().map(|key| rows_of_key[key as usize]) {
                    match action {
                        Action::Delete => counts.deleted += rows,
                        Action::Upsert | Action::Insert if rows == 0 => counts.inserted += 1,
                        Action::Upsert | Action::Update => counts.updated += rows,
                        Action::Insert | Action::Append => {}
                    }
                }
            }
            Ok::<_, Error>(counts)
        });
        self.tables[table].counts += counts.await??;
        Ok(())
    }

    async fn commit(self: Box<Self>) -> Result<Vec<Counts>> {
        Ok(self.tables.iter().map(|table| table.counts).collect())
    }
}
