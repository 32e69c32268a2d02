//! Finds the stored keys that a batch lacks, for a snapshot or a truncation to delete.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch};
use arrow::compute::{concat_batches, filter_record_batch};
use arrow::datatypes::{DataType, Schema};
use futures::TryStreamExt;

use super::history::Stamps;
use super::lowering::Lowering;
use super::stored::{Held, batch_keys, divide, of_bucket, other_spelling};
use super::table_events::slice_of;
use crate::bind::Binding;
use crate::cast::{cast_exactly, show_value};
use crate::contract::{BatchStream, Error, KeyIndex, Result, distinct_rows};
use crate::destinations::blocking;
use crate::events::{Pick, Timeline};
use crate::spec::Event;

/// The distinct stored keys that the bucket lacks, or `None` where none can be missing.
pub(super) async fn find(timeline: &Arc<Timeline>, lowering: &mut Lowering<'_>) -> Result<Option<RecordBatch>> {
    let binding = &timeline.events.binding;
    let truncates = timeline.steps.iter().any(|step| step.event == Event::Truncate);
    if lowering.starts_empty || !truncates && !binding.write.delete_missing {
        return Ok(None);
    }
    let slice = slice_of(&timeline.events.summary, binding)?;
    if slice.as_ref().is_some_and(|values| values.num_rows() == 0) {
        return Ok(None);
    }
    let (mut stored, shared) = (stored_keys(binding, slice.as_ref(), lowering).await?, Arc::clone(timeline));
    let stamps = lowering.stamps.clone();
    let mut comparison = blocking(move || Comparison::new(shared, stamps)).await?;
    let mut held = Held::within(lowering);
    while let Some(rows) = stored.try_next().await? {
        let missing;
        (missing, comparison) = blocking(move || comparison.missing_of(&rows).map(|own| (own, comparison))).await?;
        held.push(missing);
    }
    let missing = held.into_rows(lowering)?;
    let missing_rows = missing.iter().map(RecordBatch::num_rows).sum::<usize>();
    lowering.live_rows += comparison.live_rows;
    lowering.has_later_versions |= comparison.has_later_versions;
    lowering.missing_rows += missing_rows;
    let (missing, unlisted) = blocking(move || comparison.finish(&missing)).await?;
    let has_text = unlisted.columns().iter().any(|column| column.data_type() == &DataType::Utf8);
    // Another spelling of a key may be missing from another bucket.
    if (missing_rows > 0 || lowering.buckets.is_some()) && unlisted.num_rows() > 0 && has_text {
        check_spelling(&unlisted, slice.as_ref(), lowering).await?;
    }
    Ok(Some(missing))
}

/// The stored rows of the slice that belong to the bucket, with their key and what shows whether they are live.
/// The first bucket of a spilled batch reads those of all, and divides them.
async fn stored_keys(
    binding: &Binding,
    slice: Option<&RecordBatch>,
    lowering: &mut Lowering<'_>,
) -> Result<BatchStream> {
    let piles = match lowering.listed.clone() {
        Some(piles) => piles,
        None => {
            let mut columns = binding.names(binding.roles.key.iter().chain(&binding.roles.soft_delete));
            let own = binding.validity.iter().flat_map(|validity| validity.columns());
            columns.extend(own.map(|column| binding.table[column].name().to_owned()));
            let stored = match slice {
                Some(values) => lowering.session.read(lowering.table, values, &columns).await?,
                None => lowering.session.read_all(lowering.table, &columns).await?,
            };
            let Some(buckets) = lowering.buckets.clone() else { return Ok(stored) };
            Arc::clone(lowering.listed.insert(divide(stored, buckets, true).await?))
        }
    };
    Ok(of_bucket(piles, lowering.bucket))
}

/// The keys of a bucket, beside the stored rows that have been listed so far. Its methods block.
struct Comparison {
    timeline: Arc<Timeline>,
    stamps: Option<Stamps>,
    keys: RecordBatch,
    /// The index of the keys, each key's number in it, and by that number whether a stored row has had it.
    index: KeyIndex,
    numbers: Vec<u32>,
    is_listed: Vec<bool>,
    live_rows: usize,
    has_later_versions: bool,
}

impl Comparison {
    fn new(timeline: Arc<Timeline>, stamps: Option<Stamps>) -> Result<Self> {
        let (binding, keys) = (&timeline.events.binding, batch_keys(&timeline)?);
        let (mut index, numbers) = KeyIndex::of(&binding.by_meaning(keys.columns()))?;
        // A snapshot does not lack the key of a row that was rejected.
        if binding.write.delete_missing {
            let rejected: Vec<Pick> = timeline.rejected.iter().map(|&at| at.into()).collect();
            index.insert(&binding.by_meaning(timeline.events.gather(&rejected, &binding.roles.key)?.columns()))?;
        }
        Ok(Self {
            is_listed: vec![false; index.len()],
            timeline,
            stamps,
            keys,
            index,
            numbers,
            live_rows: 0,
            has_later_versions: false,
        })
    }

    /// The keys of those of the `stored` rows that are live, and that the bucket lacks.
    fn missing_of(&mut self, stored: &RecordBatch) -> Result<RecordBatch> {
        let binding = &self.timeline.events.binding;
        let mut is_missing = are_live(binding, stored, self.stamps.as_ref())?;
        if let Some(stamps) = &self.stamps {
            let are_open = stamps.are_live(&stored.columns()[binding.roles.key.len()..], false)?;
            self.has_later_versions |= are_open.iter().zip(&is_missing).any(|(is_open, is_live)| *is_open && !is_live);
        }
        self.live_rows += is_missing.iter().filter(|is_live| **is_live).count();
        for (row, key) in self.index.find(&binding.by_meaning(stored.columns()))? {
            (is_missing[row], self.is_listed[key as usize]) = (false, true);
        }
        let stored_keys =
            RecordBatch::try_new(self.keys.schema(), stored.columns()[..self.keys.num_columns()].to_vec())?;
        Ok(filter_record_batch(&stored_keys, &is_missing.into())?)
    }

    /// The distinct keys that the bucket lacks, and the bucket's keys that no stored row had.
    fn finish(self, missing: &[RecordBatch]) -> Result<(RecordBatch, RecordBatch)> {
        let is_unlisted: BooleanArray = self.numbers.iter().map(|key| Some(!self.is_listed[*key as usize])).collect();
        let missing = distinct_rows(&concat_batches(self.keys.schema_ref(), missing)?)?;
        Ok((missing, filter_record_batch(&self.keys, &is_unlisted)?))
    }
}

/// Whether each stored row counts as present. After the key, the rows have the soft-delete column, or a history's own
/// columns, or nothing.
fn are_live(binding: &Binding, rows: &RecordBatch, stamps: Option<&Stamps>) -> Result<Vec<bool>> {
    match (&rows.columns()[binding.roles.key.len()..], stamps) {
        // A truncation also reaches a key that is gone: it may be earlier than its delete, or later than its sequence.
        _ if !binding.write.delete_missing => Ok(vec![true; rows.num_rows()]),
        (own, Some(stamps)) => stamps.are_live(own, binding.remembers && binding.write.as_of.is_some()),
        ([deleted], None) => Ok(flags(deleted)?.iter().map(|is_deleted| is_deleted != Some(true)).collect()),
        _ => Ok(vec![true; rows.num_rows()]),
    }
}

/// The rows of a table that count as present: those that are neither softly deleted nor closed. It blocks.
pub(crate) fn live_rows(rows: &RecordBatch, binding: &Binding) -> Result<RecordBatch> {
    Ok(filter_record_batch(rows, &are_present(rows, binding)?.into())?)
}

/// The same, for each row.
pub(super) fn are_present(rows: &RecordBatch, binding: &Binding) -> Result<Vec<bool>> {
    let values = |name: &str| Ok::<_, Error>(Arc::clone(rows.column(rows.schema_ref().index_of(name)?)));
    Ok(match (binding.validity, binding.roles.soft_delete) {
        (Some(validity), _) => {
            let own = validity.columns().map(|column| values(binding.table[column].name()));
            Stamps::new(binding, validity)?.are_live(&own.collect::<Result<Vec<_>>>()?, false)?
        }
        (None, Some(column)) => {
            flags(&values(binding.column(column).name())?)?.iter().map(|flag| flag != Some(true)).collect()
        }
        (None, None) => vec![true; rows.num_rows()],
    })
}

pub(super) fn flags(values: &ArrayRef) -> Result<BooleanArray> {
    Ok(cast_exactly(values, &DataType::Boolean)?.as_boolean().clone())
}

/// Refuses a key that the table spells otherwise. Under a collation, `abc` in the batch may mean the stored `ABC`, which would be both kept and deleted. Such a
/// key was not listed, and yet the destination finds it inside the slice.
async fn check_spelling(
    unlisted: &RecordBatch,
    slice: Option<&RecordBatch>,
    lowering: &mut Lowering<'_>,
) -> Result<()> {
    let names = |schema: &Schema| schema.fields().iter().map(|field| field.name().clone()).collect::<Vec<_>>();
    let (mut columns, of_slice) = (names(unlisted.schema_ref()), slice.map(|rows| names(rows.schema_ref())));
    for name in of_slice.iter().flatten() {
        if !columns.contains(name) {
            columns.push(name.clone());
        }
    }
    let index = slice.map(|values| KeyIndex::of(values.columns()).map(|(index, _)| index)).transpose()?;
    for rows in lowering.read(unlisted, &columns).await? {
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
