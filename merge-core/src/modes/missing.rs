//! Finds the stored keys that a batch lacks, for a snapshot or a truncation to delete.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch};
use arrow::compute::{concat_batches, filter_record_batch};
use arrow::datatypes::{DataType, Schema};
use tokio::task::spawn_blocking;

use super::Carried;
use super::stored::{batch_keys, other_spelling};
use crate::bind::Binding;
use crate::cast::{cast_exactly, show_value};
use crate::destination::Session;
use crate::error::Result;
use crate::event_chunk::slice_row;
use crate::events::Pick;
use crate::guards;
use crate::keys::{KeyIndex, distinct_rows};
use crate::markers::Event;
use crate::timeline::Timeline;

/// Distinct keys, or `None` where none can be missing.
pub(super) async fn find(
    timeline: &Arc<Timeline>,
    carried: &mut Carried,
    session: &mut dyn Session,
    table: usize,
) -> Result<Option<RecordBatch>> {
    let binding = &timeline.events.binding;
    let truncates = timeline.steps.iter().any(|step| step.event == Event::Truncate);
    if binding.starts_empty() || !truncates && !binding.write.delete_missing {
        return Ok(None);
    }
    let own = binding.validity.iter().flat_map(|validity| [validity.to, validity.current]);
    let liveness = own.map(|column| binding.plan.table.columns[column].name().to_owned());
    let columns: Vec<String> =
        binding.names(&[&binding.key, binding.soft_delete.as_slice()].concat()).into_iter().chain(liveness).collect();
    let slice = timeline.events.summary.scopes.clone().map_or_else(|| slice_row(binding), |values| Ok(Some(values)))?;
    let mut listed = match &slice {
        Some(values) if values.num_rows() == 0 => return Ok(None),
        _ if carried.listed.is_some() => Vec::new(),
        Some(values) => session.read(table, values, &columns).await?,
        None => session.read_all(table, &columns).await?,
    };
    if let (Some(buckets), None) = (carried.buckets.clone(), &carried.listed) {
        let all = std::mem::take(&mut listed);
        carried.listed = Some(spawn_blocking(move || buckets.divide(all)).await??.into());
    }
    let (shared, piles, bucket) = (Arc::clone(timeline), carried.listed.clone(), carried.bucket);
    let compared = spawn_blocking(move || compare(&shared, &piles.map_or(Ok(listed), |piles| piles.read(bucket))?));
    let Comparison { missing, unlisted, live_rows, missing_rows } = compared.await??;
    carried.live_rows += live_rows;
    carried.missing_rows += missing_rows;
    if binding.write.delete_missing && carried.is_last() {
        let is_empty = carried.buckets.is_none() && timeline.events.chunks.is_empty();
        guards::check_missing_share(&binding.write, is_empty, carried.missing_rows, carried.live_rows)?;
    }
    let has_text = unlisted.columns().iter().any(|column| column.data_type() == &DataType::Utf8);
    // Another spelling of a key may be missing from another bucket.
    if (missing_rows > 0 || carried.buckets.is_some()) && unlisted.num_rows() > 0 && has_text {
        check_spelling(&unlisted, slice.as_ref(), session, table).await?;
    }
    Ok(Some(missing))
}

struct Comparison {
    /// The live keys that are listed and not in the batch.
    missing: RecordBatch,
    /// The batch's keys that are not listed.
    unlisted: RecordBatch,
    live_rows: usize,
    missing_rows: usize,
}

fn compare(timeline: &Timeline, listed: &[RecordBatch]) -> Result<Comparison> {
    let (binding, keys) = (&timeline.events.binding, batch_keys(timeline)?);
    let by_meaning = |rows: &RecordBatch| binding.by_meaning(rows.columns());
    let (mut index, numbers) = KeyIndex::of(&by_meaning(&keys))?;
    // A rejected row's key counts as present.
    let rejected: Vec<Pick> =
        timeline.rejected.iter().filter(|_| binding.write.delete_missing).map(|&at| at.into()).collect();
    index.insert(&by_meaning(&timeline.events.gather(&rejected, &binding.key)?))?;
    let (mut is_listed, mut missing, mut live_rows) = (vec![false; index.len()], Vec::new(), 0);
    for rows in listed {
        let mut is_missing = are_live(binding, rows)?;
        live_rows += is_missing.iter().filter(|is_live| **is_live).count();
        for (row, key) in index.find(&by_meaning(rows))? {
            (is_missing[row], is_listed[key as usize]) = (false, true);
        }
        let own_keys = RecordBatch::try_new(keys.schema(), rows.columns()[..keys.num_columns()].to_vec())?;
        missing.push(filter_record_batch(&own_keys, &is_missing.into())?);
    }
    let missing = concat_batches(keys.schema_ref(), &missing)?;
    let is_unlisted: BooleanArray = numbers.iter().map(|key| Some(!is_listed[*key as usize])).collect();
    let unlisted = filter_record_batch(&keys, &is_unlisted)?;
    Ok(Comparison { missing: distinct_rows(&missing)?, unlisted, live_rows, missing_rows: missing.num_rows() })
}

/// After the key, the rows have the soft-delete column, or a history's end and flag, or nothing.
fn are_live(binding: &Binding, rows: &RecordBatch) -> Result<Vec<bool>> {
    match &rows.columns()[binding.key.len()..] {
        // A truncation also reaches a key that is gone: it may be earlier than its delete, or later than its sequence.
        _ if !binding.write.delete_missing => Ok(vec![true; rows.num_rows()]),
        [deleted] => Ok(flags(deleted)?.iter().map(|is_deleted| is_deleted != Some(true)).collect()),
        [ends, current] => are_open(ends, current),
        _ => Ok(vec![true; rows.num_rows()]),
    }
}

/// Rows from before the table had a history have NULL in both, and count as open.
pub(super) fn are_open(ends: &ArrayRef, current: &ArrayRef) -> Result<Vec<bool>> {
    Ok(flags(current)?.iter().enumerate().map(|(row, is_current)| is_current.unwrap_or(ends.is_null(row))).collect())
}

pub(super) fn flags(values: &ArrayRef) -> Result<BooleanArray> {
    Ok(cast_exactly(values, &DataType::Boolean)?.as_boolean().clone())
}

/// Under a collation, `abc` in the batch may mean the stored `ABC`, which would be both kept and deleted. Such a
/// key was not listed, and yet the destination finds it inside the slice.
async fn check_spelling(
    unlisted: &RecordBatch,
    slice: Option<&RecordBatch>,
    session: &mut dyn Session,
    table: usize,
) -> Result<()> {
    let names = |schema: &Schema| schema.fields().iter().map(|field| field.name().clone()).collect::<Vec<_>>();
    let (mut columns, of_slice) = (names(unlisted.schema_ref()), slice.map(|rows| names(rows.schema_ref())));
    for name in of_slice.iter().flatten() {
        columns.extend((!columns.contains(name)).then(|| name.clone()));
    }
    let index = slice.map(|values| KeyIndex::of(values.columns()).map(|(index, _)| index)).transpose()?;
    for rows in session.read(table, unlisted, &columns).await? {
        let values: Vec<ArrayRef> =
            of_slice.iter().flatten().filter_map(|name| rows.column_by_name(name).cloned()).collect();
        let inside = match &index {
            Some(index) => index.find(&values)?.first().map(|(row, _)| *row),
            None => (0..rows.num_rows()).next(),
        };
        if let Some(row) = inside {
            let key: Vec<String> =
                rows.columns()[..unlisted.num_columns()].iter().map(|values| show_value(values, row)).collect();
            return Err(other_spelling(&format!("to {} a stored key", key.join(", "))));
        }
    }
    Ok(())
}
