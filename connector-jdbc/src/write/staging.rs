//! Sends a session's rows to its stages, and notes what each stage then holds.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, Int64Array, RecordBatch, UInt32Array};
use arrow::compute::{SortColumn, filter_record_batch, lexsort_to_indices, not, take_record_batch};
use futures::future::BoxFuture;
use merge_core::kit::blocking;
use merge_core::kit::sql::{BatchRows, Contents, Purpose, Shape};
use merge_core::{Action, Error, KeyIndex, Part, RecordUpdate, Result, Violation};
use tokio::task::spawn_blocking;

use super::fill::Piece;
use super::script::Step;
use super::target::Target;
use super::transaction::Transaction;
use crate::dialects::Location;
use crate::tables::Worker;

/// A step's `n` is its position, shifted by so many bits, and then its number in the stage.
const POSITION_SHIFT: u32 = 32;
const LAST_POSITION: u64 = (1 << 31) - 1;

pub(super) struct Stages {
    pub(super) transaction: Transaction,
    /// The connections that fill shared stages. Without any, the transaction's own does.
    pub(super) fillers: Vec<Worker>,
    /// Statements that are queued or running while the next rows are encoded.
    pub(super) in_flight: VecDeque<BoxFuture<'static, Result<()>>>,
    pub(super) pieces_sent: usize,
    pub(super) tables: Vec<StagedTable>,
    /// The rows that a stage has refused.
    pub(super) violations: Vec<Violation>,
}

pub(super) struct StagedTable {
    pub(super) target: Arc<Target>,
    pub(super) contents: Contents,
    /// Of a table that others refer to, deletes wait until its appends are known.
    pub(super) held_parts: Option<Vec<Part>>,
    pub(super) steps: Vec<Step>,
    /// How many keys to look up the stage has refused.
    pub(super) missing: u64,
    pub(super) batches: BatchRows<Location>,
    pub(super) update: Option<RecordUpdate>,
    pub(super) is_applied: bool,
    /// Whether its updates that change nothing are left out.
    pub(super) spares_equal_rows: bool,
}

impl Stages {
    /// Stages the rows of a part that is applied by its net effect, or keys to look up.
    pub(super) async fn stage_rows(
        &mut self,
        table: usize,
        shape: &Shape,
        purpose: Purpose,
        rows: &RecordBatch,
    ) -> Result<()> {
        let (options, staged) = (&self.transaction.pool.settings.options, &self.tables[table]);
        let (batch_size, first_row) = (options.batch_size, staged.contents.rows.cast_signed());
        // In the order of their keys, staged rows meet the table's index in order. A stage with a key keeps its own.
        let key = shape.key.iter().filter(|_| !staged.target.has_keyed_stage(options.auto_commit));
        let (key, rows) = (key.filter_map(|(name, _)| rows.column_by_name(name).cloned()).collect(), rows.clone());
        let (rows, positions) = blocking(move || sorted_by(key, rows)).await?;
        for start in (0..rows.num_rows()).step_by(batch_size) {
            let rows = rows.slice(start, batch_size.min(rows.num_rows() - start));
            let StagedTable { target, contents, .. } = &mut self.tables[table];
            let is_checked = purpose != Purpose::LookUp && target.may_equate_keys();
            let key_numbers =
                if is_checked { contents.keys.number(&rows, target.plan.key(), &target.table).await? } else { None };
            let (shape, _) = contents.add(shape, purpose, rows.num_rows());
            let order = positions.slice(start, rows.num_rows()).unary(|position| first_row + i64::from(position));
            let (piece, most) =
                (Piece { rows, shape, order, key_numbers, old_keys: None }, target.plan.most_violations());
            if purpose == Purpose::Change || most == 0 {
                self.send(table, piece).await?;
            } else {
                // No stored row has a key that the stage refuses. The row that brings it is found when it is staged.
                self.tables[table].missing += self.send_around_misfits(table, piece, usize::MAX).await?.len() as u64;
            }
        }
        Ok(())
    }

    /// Stages a part's rows as steps. One that has no places of its own deletes first, then updates, and then adds.
    pub(super) async fn stage_steps(&mut self, table: usize, part: &Part) -> Result<()> {
        let (target, batch_size) =
            (Arc::clone(&self.tables[table].target), self.transaction.pool.settings.options.batch_size);
        let (key, old_keys) = (target.plan.key(), part.steps().and_then(|steps| steps.old_keys.as_ref()));
        // What a snapshot lacks goes first, unless the rows that stay may have to let go of it.
        let implied = if target.keys_to(&target.location).next().is_some() { LAST_POSITION } else { 0 };
        let position = |row: usize| match part.steps() {
            Some(steps) if steps.positions.is_valid(row) => (steps.positions.value(row) + 1).min(LAST_POSITION),
            Some(_) => implied,
            None => part.action() as u64,
        };
        let input_row = |row: usize| {
            part.steps().and_then(|steps| steps.input_rows.is_valid(row).then(|| steps.input_rows.value(row)))
        };
        for (shape, positions) in Shape::of_steps(part, key)? {
            for some in positions.values().chunks(batch_size) {
                let take = |rows: &RecordBatch| take_record_batch(rows, &UInt32Array::from(some.to_vec()));
                let (rows, old_keys) = (take(part.rows())?, old_keys.map(take).transpose()?);
                let StagedTable { contents, steps, .. } = &mut self.tables[table];
                let mut numbers = [None, None];
                for (numbers, keys) in numbers.iter_mut().zip([Some(&rows), old_keys.as_ref()]) {
                    if let (Some(keys), false) = (keys, key.is_empty()) {
                        *numbers = contents.keys.number(keys, key, &target.table).await?;
                    }
                }
                let (shape, first_row) = contents.add(&shape, Purpose::Change, some.len());
                let first_step = steps.len();
                steps.extend(some.iter().enumerate().map(|(nth, &row)| {
                    Step {
                        order: position(row as usize) << POSITION_SHIFT | (first_row + nth as u64),
                        shape,
                        keys: numbers
                            .each_ref()
                            .map(|own| own.as_ref().filter(|_| !target.plan.replaces_rows()).map(|own| own.value(nth))),
                        input_row: input_row(row as usize),
                    }
                }));
                let order =
                    Int64Array::from_iter_values(steps[first_step..].iter().map(|step| step.order.cast_signed()));
                let key_numbers = numbers[0].take().filter(|_| target.may_equate_keys());
                let piece = Piece { rows, shape, order, key_numbers, old_keys };
                let most = target
                    .plan
                    .most_violations()
                    .saturating_sub(self.violations.iter().filter(|own| own.table == table).count());
                if target.plan.most_violations() == 0 {
                    self.send(table, piece).await?;
                    continue;
                }
                for (nth, error) in self.send_around_misfits(table, piece, most).await? {
                    let Some(input_row) = input_row(some[nth] as usize) else { return Err(error) };
                    self.violations.push(Violation { table, input_row, error });
                }
            }
        }
        Ok(())
    }

    async fn send(&mut self, table: usize, piece: Piece) -> Result<()> {
        let target = Arc::clone(&self.tables[table].target);
        let (loads, target) = blocking(move || target.loads(&piece).map(|loads| (loads, target))).await?;
        let worker = self.fillers.get(self.pieces_sent % self.fillers.len().max(1)).unwrap_or(&self.transaction.worker);
        self.pieces_sent += 1;
        self.in_flight.push_back(worker.run(move |connection| {
            loads.iter().try_for_each(|load| load.send(connection)).map_err(|error| target.explain(error))
        }));
        self.wait_until_in_flight(self.fillers.len().max(1)).await
    }

    async fn send_around_misfits(&mut self, table: usize, piece: Piece, most: usize) -> Result<Vec<(usize, Error)>> {
        self.wait_until_in_flight(0).await?;
        let target = Arc::clone(&self.tables[table].target);
        self.transaction.worker.run(move |connection| target.fill_around_misfits(connection, &piece, most)).await
    }

    pub(super) async fn wait_until_in_flight(&mut self, at_most: usize) -> Result<()> {
        while self.in_flight.len() > at_most
            && let Some(oldest) = self.in_flight.pop_front()
        {
            oldest.await?;
        }
        Ok(())
    }

    /// Stages the held deletes, apart by whether their key is appended again.
    pub(super) async fn stage_held_deletes(&mut self, table: usize, parts: Vec<Part>) -> Result<()> {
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
}

/// The rows in the order of the `key`'s columns, if there are any, and the position that each had.
fn sorted_by(key: Vec<ArrayRef>, rows: RecordBatch) -> Result<(RecordBatch, UInt32Array)> {
    if key.is_empty() {
        let positions = UInt32Array::from_iter_values(0..rows.num_rows() as u32);
        return Ok((rows, positions));
    }
    let key: Vec<SortColumn> = key.into_iter().map(|values| SortColumn { values, options: None }).collect();
    let positions = lexsort_to_indices(&key, None)?;
    Ok((take_record_batch(&rows, &positions)?, positions))
}
