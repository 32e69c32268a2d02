//! Append and overwrite: every row is added, once the table or a slice of it has been emptied if need be.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::take_record_batch;

use super::lowered::{Lowered, ready};
use super::steps::with_places;
use crate::bind::{Binding, BoundIndex};
use crate::contract::{Action, Part, Result};
use crate::events::RejectLog;
use crate::events::{EventChunk, slice_row};
use crate::input::Spool;

pub(crate) fn lower_unkeyed(spool: &Arc<Spool>, binding: &Arc<Binding>, starts_empty: bool) -> Result<Lowered> {
    let slice = if binding.write.replaces_slice() && !starts_empty { slice_row(binding)? } else { None };
    let mut parts = ready(slice.map(|row| Part::new(Action::Delete, row, &[])).into_iter().collect());
    for index in 0..spool.len() {
        let (spool, binding) = (Arc::clone(spool), Arc::clone(binding));
        parts.push(Box::new(move || {
            let chunk = EventChunk::new(spool.chunk(index)?, &binding, &RejectLog::default())?;
            let number = |row: u32| chunk.origin.first_in_input + u64::from(row);
            appends(&chunk, binding.is_stepwise.then_some(&number))
        }));
    }
    Ok(Lowered { parts, ..Lowered::default() })
}

/// One part for each set of columns that rows bring, so that the others take their defaults. For steps, `input_number`
/// gives each row's.
pub(super) fn appends(chunk: &EventChunk, input_number: Option<&dyn Fn(u32) -> u64>) -> Result<Vec<Part>> {
    let append = |rows: RecordBatch| Part::new(Action::Append, rows, &[]);
    if input_number.is_none()
        && chunk.unchanged.iter().all(Option::is_none)
        && chunk.events.iter().all(|event| event.brings_values())
    {
        return Ok(vec![append(chunk.rows.clone())]);
    }
    let all = 0..chunk.rows.num_columns();
    let mut groups: BTreeMap<Vec<usize>, Vec<u32>> = BTreeMap::new();
    for row in (0..chunk.rows.num_rows()).filter(|&row| chunk.events[row].brings_values()) {
        let brought: Vec<usize> = all.clone().filter(|&column| chunk.brings(BoundIndex(column), row)).collect();
        // No INSERT can name no column, so such a row is one of NULLs.
        groups.entry(if brought.is_empty() { all.clone().collect() } else { brought }).or_default().push(row as u32);
    }
    let part = |(columns, rows): (Vec<usize>, Vec<u32>)| {
        let numbers = input_number.map(|number| rows.iter().copied().map(number).collect());
        let rows = take_record_batch(&chunk.rows.project(&columns)?, &UInt32Array::from(rows))?;
        Ok(append(if let Some(numbers) = numbers { with_places(rows, numbers, Vec::new())? } else { rows }))
    };
    groups.into_iter().map(part).collect()
}
