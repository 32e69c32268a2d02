//! One attempt at a write to tables: lock, create, fill the stages, apply, commit.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::take_record_batch;
use async_trait::async_trait;
use futures::future::try_join_all;
use futures::{StreamExt, stream};
use merge_core::kit::map_blocking;
use merge_core::kit::sql::{
    BatchRows, Contents, KeyLookup, Purpose, Shape, after_commits, parse_maximum, with_asked_keys,
};
use merge_core::{
    Action, BatchId, BatchStream, Column, Counts, Part, RecordUpdate, Result, Session, TablePlan, Violation,
};

use super::schedule::{Outcome, apply_steps};
use super::staging::{StagedTable, Stages};
use super::transaction::Transaction;
use super::{apply, ledger, setup};
use crate::tables::{Connection, Pool, decode};

pub(crate) struct TableSession {
    stages: Stages,
    is_stepwise: bool,
    /// The counts of all tables, once their statements have run.
    counts: Option<Vec<Counts>>,
}

impl TableSession {
    pub(crate) async fn begin(pool: Arc<Pool>, plans: &[TablePlan]) -> Result<Self> {
        let is_stepwise = plans.iter().any(TablePlan::is_stepwise);
        let parallelism = pool.settings.options.parallelism.filter(|_| !is_stepwise).unwrap_or(1);
        let mut transaction = Transaction::new(Arc::clone(&pool)).await?;
        let fillers = try_join_all((0..if parallelism > 1 { parallelism } else { 0 }).map(|_| pool.take())).await?;
        let targets = match setup::prepare(&mut transaction, fillers.first(), plans).await {
            Ok(targets) => targets,
            Err(error) => return transaction.fail(error).await,
        };
        let tables = targets.iter().map(|target| StagedTable {
            held_parts: targets.iter().any(|other| other.keys_to(&target.location).next().is_some()).then(Vec::new),
            steps: Vec::new(),
            missing: 0,
            target: Arc::clone(target),
            contents: Contents::default(),
            batches: BatchRows::default(),
            update: None,
            is_applied: false,
            spares_equal_rows: false,
        });
        let stages = Stages {
            tables: tables.collect(),
            transaction,
            fillers,
            in_flight: VecDeque::new(),
            pieces_sent: 0,
            violations: Vec::new(),
        };
        Ok(Self { stages, is_stepwise, counts: None })
    }

    /// Lets the fillers finish before their stage is dropped, and keeps their connections.
    async fn release_fillers(&mut self) {
        futures::future::join_all(self.stages.in_flight.drain(..)).await;
        let Stages { fillers, transaction, .. } = &mut self.stages;
        fillers.drain(..).for_each(|filler| transaction.pool.give_back(filler));
    }
}

#[async_trait]
impl Session for TableSession {
    async fn position(&mut self, table: usize, batch_name: &str) -> Result<Option<i64>> {
        let (target, name) = (Arc::clone(&self.stages.tables[table].target), batch_name.to_owned());
        let row = self
            .stages
            .transaction
            .worker
            .run(move |connection| ledger::read(connection, target.filed.as_ref().unwrap_or(&target.location), &name))
            .await?;
        Ok(self.stages.tables[table].batches.position(row))
    }

    async fn read(&mut self, table: usize, keys: &RecordBatch, columns: &[String]) -> Result<BatchStream> {
        let mut lookups = Vec::new();
        for (shape, positions) in Shape::of_keys(keys)? {
            let (first_row, keys) = (self.stages.tables[table].contents.rows, take_record_batch(keys, &positions)?);
            self.stages.stage_rows(table, &shape, Purpose::LookUp, &keys).await?;
            let mut shapes = self.stages.tables[table].contents.shapes.iter();
            let number = shapes.position(|staged| staged.purpose == Purpose::LookUp && staged.shape == shape);
            lookups.push(KeyLookup { number: number.unwrap_or_default(), shape, keys, first_row });
        }
        self.stages.wait_until_in_flight(0).await?;
        let streams = lookups.into_iter().map(|lookup| {
            let (target, columns) = (Arc::clone(&self.stages.tables[table].target), columns.to_vec());
            let (select, selected) =
                lookup.select(&target.statements(), &columns, |column, own| target.vendor.read_expression(column, own));
            let (key, are_many) = (lookup.shape.columns.clone(), lookup.keys.num_rows() > 1000);
            let found = self.stages.transaction.worker.stream(move |connection, take| {
                target.ready_stage(connection, &key)?;
                if are_many {
                    decode::read_by_cursor(connection, &select, &selected, take)
                } else {
                    decode::read(connection, &select, &selected, take)
                }
            });
            map_blocking(found, move |found| with_asked_keys(&found, &lookup.keys, &columns))
        });
        Ok(stream::iter(streams.collect::<Vec<_>>()).flatten().boxed())
    }

    async fn read_all(&mut self, table: usize, columns: &[String]) -> Result<BatchStream> {
        let target = Arc::clone(&self.stages.tables[table].target);
        let columns: Vec<Column> = columns.iter().filter_map(|name| target.table.column(name).cloned()).collect();
        Ok(self.stages.transaction.worker.stream(move |connection, take| {
            let select =
                format!("SELECT {} FROM {} t", decode::expressions(connection, &columns).join(", "), target.quoted);
            decode::read_by_cursor(connection, &select, &columns, take)
        }))
    }

    async fn record(&mut self, table: usize, batch: &BatchId) -> Result<()> {
        self.stages.tables[table].batches.record(Some(batch));
        Ok(())
    }

    async fn maximum(&mut self, table: usize, column: &str) -> Result<Option<i64>> {
        let sql = self.stages.tables[table].target.statements().maximum(column);
        let maximum = self.stages.transaction.worker.run(move |connection| connection.value(&sql, &[])).await?;
        parse_maximum(maximum.as_deref(), column)
    }

    async fn stage(&mut self, table: usize, part: Part) -> Result<()> {
        let StagedTable { target, held_parts, .. } = &mut self.stages.tables[table];
        let makes_room = self.is_stepwise && target.plan.replaces_rows() && part.action() == Action::Delete;
        if self.is_stepwise && !makes_room {
            return self.stages.stage_steps(table, &part).await;
        }
        if !target.plan.key().is_empty()
            && !makes_room
            && let Some(held) = held_parts.as_mut()
        {
            held.push(part.clone());
            if part.action() == Action::Delete {
                return Ok(());
            }
        }
        for (shape, rows) in Shape::of_part(&part, target.plan.key())? {
            self.stages
                .stage_rows(table, &shape, if makes_room { Purpose::MakeRoom } else { Purpose::Change }, &rows)
                .await?;
        }
        Ok(())
    }

    fn spare_equal_rows(&mut self, table: usize, columns: &[String]) -> bool {
        let StagedTable { target, spares_equal_rows, .. } = &mut self.stages.tables[table];
        let are_exact = target.staged(columns).iter().all(|(_, stored)| target.vendor.tells_equal_values(stored));
        *spares_equal_rows = are_exact && !columns.is_empty() && !self.is_stepwise;
        *spares_equal_rows
    }

    async fn write_record(&mut self, table: usize, update: RecordUpdate) -> Result<()> {
        self.stages.tables[table].update = Some(update);
        Ok(())
    }

    /// The statements wait for the check, since their order depends on all tables.
    async fn apply(&mut self, table: usize, batch: Option<&BatchId>) -> Result<()> {
        if let Some(parts) = self.stages.tables[table].held_parts.take().filter(|parts| !parts.is_empty()) {
            self.stages.stage_held_deletes(table, parts).await?;
        }
        self.stages.wait_until_in_flight(0).await?;
        let Stages { tables, transaction, violations, .. } = &mut self.stages;
        let write = &mut tables[table];
        if violations.is_empty() {
            let (target, mut contents, missing, spares) = (
                Arc::clone(&write.target),
                std::mem::take(&mut write.contents),
                write.missing,
                write.spares_equal_rows,
            );
            let check = move |connection: &Connection| {
                target.check_stage(connection, &contents, missing)?;
                if spares {
                    apply::leave_out_equal_rows(connection, &target, &mut contents)?;
                }
                Ok(contents)
            };
            write.contents = transaction.worker.run(check).await?;
        }
        write.is_applied = true;
        write.batches.record(batch);
        Ok(())
    }

    async fn check(&mut self) -> Result<Vec<Violation>> {
        self.release_fillers().await;
        if !self.stages.violations.is_empty() {
            return Ok(std::mem::take(&mut self.stages.violations));
        }
        let positions: Vec<usize> =
            (0..self.stages.tables.len()).filter(|&table| self.stages.tables[table].is_applied).collect();
        let applied = self.stages.tables.iter_mut().filter(|table| table.is_applied);
        let (tables, mut steps): (Vec<_>, Vec<_>) = applied
            .map(|table| {
                ((Arc::clone(&table.target), std::mem::take(&mut table.contents)), std::mem::take(&mut table.steps))
            })
            .unzip();
        let (locked, is_stepwise) = (self.stages.transaction.tables.clone(), self.is_stepwise);
        let run = move |connection: &Connection| {
            tables.iter().try_for_each(apply::check_order_is_free)?;
            steps.iter_mut().for_each(|steps| steps.sort_unstable_by_key(|step| step.order));
            apply::in_own_zone(connection, &tables, || match is_stepwise {
                true => apply_steps(connection, &tables, &steps),
                false => apply::apply(connection, &tables, &locked).map(Outcome::Applied),
            })
        };
        match self.stages.transaction.worker.run(run).await? {
            Outcome::Applied(counts) => {
                let mut all = vec![Counts::default(); self.stages.tables.len()];
                positions.into_iter().zip(counts).for_each(|(table, own)| all[table] = own);
                self.counts = Some(all);
                Ok(Vec::new())
            }
            Outcome::Refused(violations) => {
                Ok(violations.into_iter().map(|own| Violation { table: positions[own.table], ..own }).collect())
            }
        }
    }

    async fn commit(mut self: Box<Self>) -> Result<Vec<Counts>> {
        if self.counts.is_none()
            && let Some(error) =
                self.check().await.map_or_else(Some, |violations| violations.into_iter().next().map(|own| own.error))
        {
            return self.stages.transaction.fail(error).await;
        }
        let (Stages { transaction, tables, .. }, counts) = (self.stages, self.counts.unwrap_or_default());
        let batches = tables.iter().flat_map(|table| table.batches.recorded.clone()).collect();
        let mut committed = Counts::default();
        if transaction.pool.settings.options.auto_commit {
            counts.iter().for_each(|counts| committed += *counts);
        }
        let applied = tables.into_iter().zip(&counts).filter(|(table, _)| table.is_applied);
        let records = applied
            .filter_map(|(table, counts)| Some((table.target.filed.clone().zip(table.update)?, *counts)))
            .collect();
        transaction.commit(batches, records).await.map_err(|error| after_commits(error, committed))?;
        Ok(counts)
    }

    async fn abort(mut self: Box<Self>) -> Result<()> {
        self.release_fillers().await;
        self.stages.transaction.roll_back().await;
        Ok(())
    }
}
