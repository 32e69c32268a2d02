//! One attempt at a write to tables: lock, create, fill the stages, apply, commit.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::{BooleanArray, RecordBatch};
use arrow::compute::{filter_record_batch, not, take_record_batch};
use async_trait::async_trait;
use futures::future::{BoxFuture, try_join_all};
use futures::{StreamExt, stream};
use merge_core::kit::sql::{
    BatchRows, Contents, KeyLookup, Purpose, Shape, after_commits, parse_maximum, with_asked_keys,
};
use merge_core::kit::{blocking, map_blocking};
use merge_core::{
    Action, BatchId, BatchStream, Column, Counts, Error, KeyIndex, Part, RecordUpdate, Result, Session, TablePlan,
};
use tokio::task::spawn_blocking;

use super::stage::{Piece, Target};
use super::transaction::Transaction;
use super::{apply, ledger, setup};
use crate::dialects::Location;
use crate::tables::{Pool, Worker, decode};

pub(crate) struct TableSession {
    transaction: Transaction,
    /// The connections that fill shared stages. Without any, the transaction's own does.
    fillers: Vec<Worker>,
    /// Statements that are queued or running while the next rows are encoded.
    in_flight: VecDeque<BoxFuture<'static, Result<()>>>,
    pieces_sent: usize,
    tables: Vec<StagedTable>,
}

struct StagedTable {
    target: Arc<Target>,
    contents: Contents,
    /// Of a table that others refer to, deletes wait until its appends are known.
    held_parts: Option<Vec<Part>>,
    batches: BatchRows<Location>,
    update: Option<RecordUpdate>,
    is_applied: bool,
}

impl TableSession {
    pub(crate) async fn begin(pool: Arc<Pool>, plans: &[TablePlan]) -> Result<Self> {
        let parallelism = pool.settings.options.parallelism.unwrap_or(1);
        let mut transaction = Transaction::new(Arc::clone(&pool)).await?;
        let fillers = try_join_all((0..if parallelism > 1 { parallelism } else { 0 }).map(|_| pool.take())).await?;
        let targets = match setup::prepare(&mut transaction, fillers.first(), plans).await {
            Ok(targets) => targets,
            Err(error) => return transaction.fail(error).await,
        };
        let tables = targets.iter().map(|target| StagedTable {
            held_parts: targets.iter().any(|other| other.parents.contains(&target.location)).then(Vec::new),
            target: Arc::clone(target),
            contents: Contents::default(),
            batches: BatchRows::default(),
            update: None,
            is_applied: false,
        });
        Ok(Self { tables: tables.collect(), transaction, fillers, in_flight: VecDeque::new(), pieces_sent: 0 })
    }

    async fn stage_rows(&mut self, table: usize, shape: &Shape, purpose: Purpose, rows: &RecordBatch) -> Result<()> {
        let batch_size = self.transaction.pool.settings.options.batch_size;
        for start in (0..rows.num_rows()).step_by(batch_size) {
            let rows = rows.slice(start, batch_size.min(rows.num_rows() - start));
            let StagedTable { target, contents, .. } = &mut self.tables[table];
            let is_checked = purpose != Purpose::LookUp && target.may_equate_keys();
            let key_numbers = if is_checked { contents.keys.number(&rows, target.plan.key()).await? } else { None };
            let (shape, first_row) = contents.add(shape, purpose, rows.num_rows());
            self.send(table, Piece { rows, shape, first_row, key_numbers }).await?;
        }
        Ok(())
    }

    async fn send(&mut self, table: usize, piece: Piece) -> Result<()> {
        let target = Arc::clone(&self.tables[table].target);
        let loads = blocking(move || target.loads(&piece)).await?;
        let worker = self.fillers.get(self.pieces_sent % self.fillers.len().max(1)).unwrap_or(&self.transaction.worker);
        self.pieces_sent += 1;
        self.in_flight.push_back(worker.run(move |connection| loads.iter().try_for_each(|load| load.send(connection))));
        self.wait_until_in_flight(self.fillers.len().max(1)).await
    }

    async fn wait_until_in_flight(&mut self, at_most: usize) -> Result<()> {
        while self.in_flight.len() > at_most
            && let Some(oldest) = self.in_flight.pop_front()
        {
            oldest.await?;
        }
        Ok(())
    }

    /// Stages the held deletes, apart by whether their key is appended again.
    async fn stage_held_deletes(&mut self, table: usize, parts: Vec<Part>) -> Result<()> {
        let target = Arc::clone(&self.tables[table].target);
        let split = spawn_blocking(move || {
            let key = target.plan.key();
            let mut appended =
                KeyIndex::new(key.iter().filter_map(|name| Some(target.table.column(name)?.data_type().clone())), 0)?;
            for columns in
                parts.iter().filter(|part| part.action() == Action::Append).filter_map(|part| part.columns(key).ok())
            {
                appended.insert(&columns)?;
            }
            let mut split = Vec::new();
            for part in parts.iter().filter(|part| part.action() == Action::Delete) {
                for (shape, rows) in Shape::of_part(part, key)? {
                    let mut returns = vec![false; rows.num_rows()];
                    let columns: Vec<_> = key.iter().filter_map(|name| rows.column_by_name(name).cloned()).collect();
                    appended.find(&columns)?.into_iter().for_each(|(row, _)| returns[row] = true);
                    let returns = BooleanArray::from(returns);
                    split.push((shape.clone(), Purpose::MakeRoom, filter_record_batch(&rows, &returns)?));
                    split.push((shape, Purpose::Change, filter_record_batch(&rows, &not(&returns)?)?));
                }
            }
            Ok::<_, Error>(split)
        });
        for (shape, purpose, rows) in split.await?? {
            self.stage_rows(table, &shape, purpose, &rows).await?;
        }
        Ok(())
    }

    /// Lets the fillers finish before their stage is dropped, and keeps their connections.
    async fn release_fillers(&mut self) {
        futures::future::join_all(self.in_flight.drain(..)).await;
        self.fillers.drain(..).for_each(|filler| self.transaction.pool.give_back(filler));
    }
}

#[async_trait]
impl Session for TableSession {
    async fn position(&mut self, table: usize, batch_name: &str) -> Result<Option<i64>> {
        let (target, name) = (Arc::clone(&self.tables[table].target), batch_name.to_owned());
        let row = self
            .transaction
            .worker
            .run(move |connection| ledger::read(connection, target.filed.as_ref().unwrap_or(&target.location), &name))
            .await?;
        Ok(self.tables[table].batches.position(row))
    }

    async fn read(&mut self, table: usize, keys: &RecordBatch, columns: &[String]) -> Result<BatchStream> {
        let mut lookups = Vec::new();
        for (shape, positions) in Shape::of_keys(keys)? {
            let (first_row, keys) = (self.tables[table].contents.rows, take_record_batch(keys, &positions)?);
            self.stage_rows(table, &shape, Purpose::LookUp, &keys).await?;
            let mut shapes = self.tables[table].contents.shapes.iter();
            let number = shapes.position(|staged| staged.purpose == Purpose::LookUp && staged.shape == shape);
            lookups.push(KeyLookup { number: number.unwrap_or_default(), shape, keys, first_row });
        }
        self.wait_until_in_flight(0).await?;
        let streams = lookups.into_iter().map(|lookup| {
            let (target, columns) = (Arc::clone(&self.tables[table].target), columns.to_vec());
            let (select, selected) =
                lookup.select(&target.statements(), &columns, |column, own| target.vendor.read_expression(column, own));
            let staged: Vec<String> =
                lookup.shape.columns.iter().map(|name| target.statements().stage_column(name)).collect();
            let found = self.transaction.worker.stream(move |connection, take| {
                target
                    .vendor
                    .prepare_stage(&target.stage, &staged)
                    .map(|sql| connection.execute(&sql, &[]))
                    .transpose()?;
                decode::read(connection, &select, &selected, take)
            });
            map_blocking(found, move |found| with_asked_keys(&found, &lookup.keys, &columns))
        });
        Ok(stream::iter(streams.collect::<Vec<_>>()).flatten().boxed())
    }

    async fn read_all(&mut self, table: usize, columns: &[String]) -> Result<BatchStream> {
        let target = Arc::clone(&self.tables[table].target);
        let columns: Vec<Column> = columns.iter().filter_map(|name| target.table.column(name).cloned()).collect();
        Ok(self.transaction.worker.stream(move |connection, take| {
            let select =
                format!("SELECT {} FROM {} t", decode::expressions(connection, &columns).join(", "), target.quoted);
            decode::read(connection, &select, &columns, take)
        }))
    }

    async fn record(&mut self, table: usize, batch: &BatchId) -> Result<()> {
        self.tables[table].batches.record(Some(batch));
        Ok(())
    }

    async fn maximum(&mut self, table: usize, column: &str) -> Result<Option<i64>> {
        let sql = self.tables[table].target.statements().maximum(column);
        let maximum = self.transaction.worker.run(move |connection| connection.value(&sql, &[])).await?;
        parse_maximum(maximum.as_deref(), column)
    }

    async fn stage(&mut self, table: usize, part: Part) -> Result<()> {
        let StagedTable { target, held_parts, .. } = &mut self.tables[table];
        if !target.plan.key().is_empty()
            && let Some(held) = held_parts.as_mut()
        {
            held.push(part.clone());
            if part.action() == Action::Delete {
                return Ok(());
            }
        }
        for (shape, rows) in Shape::of_part(&part, target.plan.key())? {
            self.stage_rows(table, &shape, Purpose::Change, &rows).await?;
        }
        Ok(())
    }

    async fn write_record(&mut self, table: usize, update: RecordUpdate) -> Result<()> {
        self.tables[table].update = Some(update);
        Ok(())
    }

    /// The statements wait for the commit, since their order depends on all tables.
    async fn apply(&mut self, table: usize, batch: Option<&BatchId>) -> Result<()> {
        if let Some(parts) = self.tables[table].held_parts.take().filter(|parts| !parts.is_empty()) {
            self.stage_held_deletes(table, parts).await?;
        }
        self.wait_until_in_flight(0).await?;
        let write = &mut self.tables[table];
        let (target, contents) = (Arc::clone(&write.target), std::mem::take(&mut write.contents));
        let checked = self
            .transaction
            .worker
            .run(move |connection| apply::check_stage(connection, &target, &contents).map(|()| contents));
        (write.contents, write.is_applied) = (checked.await?, true);
        write.batches.record(batch);
        Ok(())
    }

    async fn commit(mut self: Box<Self>) -> Result<Vec<Counts>> {
        self.release_fillers().await;
        let Self { transaction, tables, .. } = *self;
        let is_applied: Vec<bool> = tables.iter().map(|table| table.is_applied).collect();
        let batches = tables.iter().flat_map(|table| table.batches.recorded.clone()).collect();
        let updates = tables
            .iter()
            .filter(|table| table.is_applied)
            .map(|table| table.target.filed.clone().zip(table.update.clone()));
        let updates: Vec<_> = updates.collect();
        let applied: Vec<_> =
            tables.into_iter().filter(|table| table.is_applied).map(|table| (table.target, table.contents)).collect();
        let locked = transaction.tables.clone();
        let counts = match transaction.worker.run(move |connection| apply::apply(connection, &applied, &locked)).await {
            Ok(counts) => counts,
            Err(error) => return transaction.fail(error).await,
        };
        let mut committed = Counts::default();
        if transaction.pool.settings.options.auto_commit {
            counts.iter().for_each(|counts| committed += *counts);
        }
        let records =
            updates.into_iter().zip(&counts).filter_map(|(update, counts)| Some((update?, *counts))).collect();
        transaction.commit(batches, records).await.map_err(|error| after_commits(error, committed))?;
        let mut counts = counts.into_iter();
        Ok(is_applied
            .into_iter()
            .map(|is_applied| is_applied.then(|| counts.next()).flatten().unwrap_or_default())
            .collect())
    }

    async fn abort(mut self: Box<Self>) -> Result<()> {
        self.release_fillers().await;
        self.transaction.roll_back().await;
        Ok(())
    }
}
