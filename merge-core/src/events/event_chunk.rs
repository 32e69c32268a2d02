//! Turns input rows into events: cast to the table's types, checked, and each with its marker read.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, BooleanArray, RecordBatch, RecordBatchOptions, Scalar, StringArray, UInt32Array, new_null_array,
};
use arrow::buffer::BooleanBuffer;
use arrow::compute::kernels::cmp::distinct;
use arrow::compute::take;
use rayon::prelude::*;

use super::cells::Caster;
use super::faults::{Faults, Losses};
use super::reject_list::RejectLog;
use crate::bind::{Binding, BoundColumn, BoundIndex, ColumnSource, InputIndex};
use crate::cast::{Reading, cast_exactly, show_value, to_column};
use crate::contract::{BrokenRule, Column, Error, ErrorKind, Result};
use crate::input::{Chunk, Origin, Spool};
use crate::spec::{Event, NullKeys, REPLAY_MARKER, unknown_marker};

/// A chunk of the input, with the binding's columns.
#[derive(Clone)]
pub(crate) struct EventChunk {
    pub(crate) rows: RecordBatch,
    pub(crate) events: Vec<Event>,
    /// For each column, the cells that the rows do not bring, if there are any. They are NULL in `rows`.
    pub(crate) unchanged: Vec<Option<BooleanBuffer>>,
    pub(crate) origin: Origin,
    pub(crate) losses: Losses,
}

impl EventChunk {
    /// Casts and checks a chunk. `rejected` counts the rejects of all chunks.
    pub(crate) fn new(chunk: Chunk, binding: &Binding, rejected: &RejectLog) -> Result<Self> {
        let mut faults = Faults::new(&binding.write, rejected);
        let events = read_events(&chunk, binding, &mut faults)?;
        let unchanged = binding.all_columns().map(|column| unchanged_cells(&chunk, binding, column, &events)).collect();
        let rows = columns(binding, &events, |index, reading, column| {
            Caster::new(binding, column, reading).cast(chunk.rows.column(index.0), &events, &chunk.origin, &mut faults)
        })?;
        let mut this = Self { rows, events, unchanged, origin: chunk.origin.clone(), losses: Losses::default() };
        for column in binding.all_columns() {
            this.check_nulls(column, binding, &mut faults)?;
            this.check_slice(column, binding, &mut faults)?;
        }
        this.check_floor(binding, &mut faults)?;
        this.check_rules(binding, &mut faults)?;
        this.add_violations(binding, &mut faults)?;
        for (&row, error) in &faults.of_rows {
            this.events[row] = Event::Rejected;
            if binding.write.delete_missing && binding.roles.key.iter().any(|&column| this.rows[column].is_null(row)) {
                let cause = format!(
                    "a snapshot cannot set a row aside whose key is unknown, since that key would be deleted ({error})"
                );
                return Err(Error::bad_row(cause, "correct the row"));
            }
        }
        this.losses = faults.into_losses(&chunk, &binding.dropped, |row| this.events[row].brings_values())?;
        Ok(this)
    }

    pub(crate) fn brings(&self, column: BoundIndex, row: usize) -> bool {
        !self.unchanged[column].as_ref().is_some_and(|cells| cells.value(row))
    }

    fn bad_row(&self, row: usize, position: BoundIndex, cause: &str, remedy: &str) -> Error {
        let error = Error::new(ErrorKind::BadRow, format!("{}: {cause}", self.origin.locate(row)));
        error.with_remedy(remedy).in_column(self.rows.schema_ref().field(position.0).name())
    }

    fn check_nulls(&self, position: BoundIndex, binding: &Binding, faults: &mut Faults) -> Result<()> {
        let (values, is_key) = (&self.rows[position], binding.roles.key.contains(&position));
        let gets_numbered = binding.roles.identity == Some(position) && (!is_key || binding.matches_on_identity());
        if values.null_count() == 0 || gets_numbered {
            return Ok(());
        }
        let mut refuse = |matters: &dyn Fn(Event) -> bool, cause: &str, remedy: &str| {
            let mut rows = (0..self.events.len())
                .filter(|&row| values.is_null(row) && self.brings(position, row) && matters(self.events[row]));
            rows.try_for_each(|row| faults.add(row, self.bad_row(row, position, cause, remedy)))
        };
        if is_key && binding.write.null_keys == NullKeys::Refuse {
            return refuse(
                &Event::has_key,
                "the key is NULL",
                "fill it in, or let NULL equal NULL with --null-keys match",
            );
        }
        if binding.roles.log_position == Some(position) {
            return Ok(());
        }
        if binding.orders_by(position) {
            // A log says where a delete belongs, and may not know what the row had held.
            let is_replay = binding.write.op_column.as_deref() == Some(REPLAY_MARKER);
            let is_logged = (binding.roles.log_position.is_some() || is_replay) && binding.validity.is_none();
            let may_lack_it = |event: Event| match event {
                Event::Delete | Event::Before => is_logged,
                other => other == Event::PassedOver,
            };
            let remedy = "fill it in, in deletes too, or order the rows by another column";
            return refuse(&|event| !may_lack_it(event), "the sequence is NULL", remedy);
        }
        if binding.column(position).field().is_nullable() {
            return Ok(());
        }
        // Whether an upsert writes a column that updates leave out, only the destination can tell.
        let is_updated = binding.roles.updated.contains(&position) && !binding.write.ignore_null_updates;
        let is_written = |event: Event| event == Event::Insert || is_updated && event.brings_values();
        refuse(&is_written, "the value is NULL, but the column is required", "fill it in, or let the column allow NULL")
    }

    /// Finds the events that are older than what the table remembers. A snapshot's rows may be as old as they like.
    fn check_floor(&self, binding: &Binding, faults: &mut Faults) -> Result<()> {
        let (Some(floor), Some(&first), false) =
            (&binding.floor, binding.roles.sequence.first(), binding.write.delete_missing)
        else {
            return Ok(());
        };
        let order = binding.order();
        for (row, place) in order.sortable(&order.values_in(&self.rows)?)?.iter().enumerate() {
            let is_older = place.data() < floor.bytes.as_slice() && self.rows[first].is_valid(row);
            if is_older && !matches!(self.events[row], Event::PassedOver | Event::Before) {
                let (own, floor) = (show_value(&self.rows[first], row), floor.show());
                let cause =
                    format!("the sequence {own} is before {floor}, and the table has forgotten what happened then");
                faults.add(
                    row,
                    self.bad_row(
                        row,
                        first,
                        &cause,
                        "leave the row out, set it aside with --on-error skip, or if it is not late, add --in-order",
                    ),
                )?;
            }
        }
        Ok(())
    }

    /// Finds the rows that break the table's own rules by the cells that they bring.
    fn check_rules(&self, binding: &Binding, faults: &mut Faults) -> Result<()> {
        let Some(rules) = &binding.table.rules.0 else { return Ok(()) };
        let is_new = !binding.write.has_unique_keys() || binding.write.refuses_known_keys();
        let is_written = |column: &BoundIndex| {
            let roles = &binding.roles;
            roles.identity != Some(*column) && (is_new || roles.key.contains(column) || roles.updated.contains(column))
        };
        let written: Vec<BoundIndex> = binding.stored_columns().filter(is_written).collect();
        let rows = self.rows.project(&BoundIndex::positions(&written))?;
        for BrokenRule { row, columns, why } in rules.broken(&rows, is_new)? {
            let is_brought = |&column: &BoundIndex| {
                let is_kept = binding.ignores_nulls(column) && self.rows[column].is_null(row);
                !columns.iter().any(|name| name == binding.column(column).name())
                    || self.brings(column, row) && !is_kept
            };
            if self.events[row].brings_values() && (is_new || written.iter().all(is_brought)) {
                faults.add(
                    row,
                    binding.write.bad_row(format!("{}: {why}", self.origin.locate(row)), "correct the row"),
                )?;
            }
        }
        Ok(())
    }

    /// Adds the rows that the destination has refused in an earlier attempt.
    fn add_violations(&self, binding: &Binding, faults: &mut Faults) -> Result<()> {
        let first = self.origin.first_in_input;
        for (number, violation) in binding.violations.range(first..first + self.events.len() as u64) {
            let row = (number - first) as usize;
            let cause = format!("{}: {}", self.origin.locate(row), violation.reason());
            let error = binding.write.bad_row(cause, "correct the row");
            faults.add(row, violation.column().into_iter().fold(error, Error::in_column))?;
        }
        Ok(())
    }

    fn check_slice(&self, position: BoundIndex, binding: &Binding, faults: &mut Faults) -> Result<()> {
        let Some((_, text)) = binding.roles.slice.iter().find(|(column, _)| *column == position) else { return Ok(()) };
        let (values, wanted) = (&self.rows[position], constant(text, binding.column(position), "--where")?);
        distinct(values, &Scalar::new(wanted))?.values().set_indices().try_for_each(|row| {
            let cause = format!("the value {} is outside the slice, which has {text:?}", show_value(values, row));
            faults.add(row, self.bad_row(row, position, &cause, "leave the row out, or correct --where"))
        })
    }
}

/// What each row asks for. A row that could not be read, or whose marker has no meaning, is rejected.
fn read_events(chunk: &Chunk, binding: &Binding, faults: &mut Faults) -> Result<Vec<Event>> {
    let mut events = match &binding.marker {
        Some((index, markers)) => markers.read(chunk, index.0)?,
        None if binding.write.updates_known_keys() => vec![Event::Upsert; chunk.rows.num_rows()],
        None => vec![Event::Insert; chunk.rows.num_rows()],
    };
    chunk.deletes.iter().for_each(|&row| events[row] = Event::Delete);
    for (row, error) in &chunk.refusals {
        faults.add(*row, error.copied())?;
        events[*row] = Event::Rejected;
    }
    for (row, cause) in &chunk.faults {
        faults.add(*row, Error::new(ErrorKind::Input, cause))?;
        events[*row] = Event::Rejected;
    }
    if let Some((index, _)) = &binding.marker {
        for row in (0..events.len()).filter(|&row| events[row] == Event::Rejected) {
            faults.add(row, unknown_marker(chunk, index.0, row))?;
        }
    }
    Ok(events)
}

/// The cells of a column that the rows do not bring, if a row that is written has such a one.
fn unchanged_cells(chunk: &Chunk, binding: &Binding, column: BoundIndex, events: &[Event]) -> Option<BooleanBuffer> {
    let ColumnSource::Input(index, _) = &binding.columns[column].source else { return None };
    let cells = chunk.unchanged.get(chunk.rows.schema_ref().field(index.0).name())?;
    let only_adds = !binding.write.has_unique_keys() && binding.is_null_by_default(column);
    let matters =
        binding.may_be_left_out(column) && !only_adds && cells.set_indices().any(|row| events[row].brings_values());
    matters.then(|| cells.clone())
}

/// Casts every chunk on all cores, and keeps what `keep` makes of each. It reports the earliest chunk's error.
pub(crate) fn cast_all<T: Send>(
    spool: &Spool,
    binding: &Binding,
    keep: impl Fn(EventChunk) -> T + Sync,
) -> Result<Vec<T>> {
    let rejected = RejectLog::default();
    let chunks = (0..spool.len())
        .into_par_iter()
        .map(|index| EventChunk::new(spool.chunk(index)?, binding, &rejected).map(&keep));
    chunks.collect::<Vec<_>>().into_iter().collect()
}

/// One row with the write's constants, and NULL elsewhere. As an event it is a delete.
pub(crate) fn constants_row(binding: &Binding) -> Result<RecordBatch> {
    columns(binding, &[Event::Delete], |_, _, position| Ok(new_null_array(binding.column(position).data_type(), 1)))
}

/// The values of `--where` as one row, if there are any.
pub(crate) fn slice_row(binding: &Binding) -> Result<Option<RecordBatch>> {
    let cells = binding.roles.slice.iter().map(|(position, text)| {
        let column = binding.column(*position);
        Ok((column.name(), constant(text, column, "--where")?, true))
    });
    let cells = cells.collect::<Result<Vec<_>>>()?;
    Ok((!cells.is_empty()).then(|| RecordBatch::try_from_iter_with_nullable(cells)).transpose()?)
}

/// Rows of the bound columns, one for each event. `of_input` gives the values of those that come from the input.
fn columns(
    binding: &Binding,
    events: &[Event],
    mut of_input: impl FnMut(InputIndex, &Reading, BoundIndex) -> Result<ArrayRef>,
) -> Result<RecordBatch> {
    let columns = binding.all_columns().zip(&binding.columns).map(|(position, BoundColumn { source, column, .. })| {
        let values = match source {
            ColumnSource::Input(index, reading) => of_input(*index, reading, position),
            ColumnSource::Constant(text) => {
                constant(text, column, "the constant").and_then(|value| repeat(&value, events.len()))
            }
            ColumnSource::Null => Ok(new_null_array(column.data_type(), events.len())),
            ColumnSource::IsDeleted => {
                let flags = BooleanArray::from(events.iter().map(|event| !event.brings_values()).collect::<Vec<_>>());
                cast_exactly(&(Arc::new(flags) as ArrayRef), column.data_type())
            }
        };
        values.map_err(|error| error.in_column(column.name()))
    });
    let options = RecordBatchOptions::new().with_row_count(Some(events.len()));
    Ok(RecordBatch::try_new_with_options(
        binding.schema(binding.all_columns()),
        columns.collect::<Result<_>>()?,
        &options,
    )?)
}

/// An option's text as one value of the column. `what` names the option in an error.
pub(crate) fn constant(text: &str, column: &Column, what: &str) -> Result<ArrayRef> {
    let text: ArrayRef = Arc::new(StringArray::from(vec![text]));
    to_column(&text, column).map_err(|misfit| misfit.explain(&text, |_| what.to_owned()).in_column(column.name()))
}

fn repeat(value: &dyn Array, times: usize) -> Result<ArrayRef> {
    Ok(take(value, &UInt32Array::from(vec![0; times]), None)?)
}
