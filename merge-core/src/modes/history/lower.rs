//! Reads the versions of a bucket's keys, follows each key, and completes the rows that that gives.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch, StringArray, UInt32Array};
use arrow::compute::{concat_batches, filter_record_batch, take};
use arrow::datatypes::{DataType, Field};
use futures::TryStreamExt;

use super::adopt::{DBT_ID, DBT_TIME, is_per_version};
use super::stamps::{Stamps, stamp};
use super::times::History;
use crate::bind::{Binding, Validity};
use crate::contract::{Action, Column, Error, ErrorKind, Feature, KeyIndex, Part, Result, distinct_rows};
use crate::destinations::blocking;
use crate::events::Timeline;
use crate::modes::lowered::{Lowered, ready};
use crate::modes::lowering::Lowering;
use crate::modes::stored::Stored;
use crate::modes::{changes, identity, missing, table_events};

pub(in crate::modes) async fn lower(timeline: Arc<Timeline>, lowering: &mut Lowering<'_>) -> Result<Lowered> {
    let binding = Arc::clone(&timeline.events.binding);
    let validity = binding.validity.ok_or_else(|| Error::new(ErrorKind::Usage, "type 2 has no validity columns"))?;
    let mut more: Vec<Column> = validity.columns().map(|column| binding.table[column].clone()).collect();
    // A history without a flag is read as one whose flags are all NULL.
    more.resize(3, Column::new(Field::new("", DataType::Boolean, true)));
    let is_inherited = |column: &&Column| !more.contains(column) && !is_per_version(column, &binding);
    more.extend(binding.unbound_columns().filter(is_inherited).cloned().collect::<Vec<_>>());
    let mut columns = binding.stored_names();
    columns.extend(more.iter().map(|column| column.name().to_owned()).filter(|name| !name.is_empty()));

    let stamps = match lowering.stamps.clone() {
        Some(stamps) => stamps,
        None => take_stamps(&binding, validity, lowering).await?,
    };
    table_events::remember(&timeline, Some(std::slice::from_ref(&stamps.now)), lowering)?;
    let missing = missing::find(&timeline, lowering).await?;
    let (stored, own) = (Stored::read(&timeline, missing, &columns, lowering).await?, stamps.clone());
    let mut decided = blocking(move || {
        let mut decided = changes::lower(&timeline, &stored, &more, |frame, keys_events, changes| {
            let history = History::new(frame, &own)?;
            keys_events.iter().try_for_each(|key| history.follow(key, changes))
        })?;
        let binding = &timeline.events.binding;
        decided.parts = decided.parts.into_iter().map(|part| with_dbt_columns(part, binding)).collect::<Result<_>>()?;
        Ok(decided)
    })
    .await?;
    if stamps.adds_flag && !lowering.starts_empty {
        let flags = flag_other_versions(&decided.parts, &binding, &stamps, lowering).await?;
        decided.parts.extend(flags);
    }
    lowering.new_past.of_keys.extend(decided.past);
    let parts = ready(identity::number_new_rows(decided.parts, &binding, lowering).await?);
    Ok(Lowered { parts, tally: decided.tally, shown: Some(decided.shown) })
}

/// Reads the clock, once for all buckets. A snapshot that the table does not remember stores its time as a batch number.
async fn take_stamps(binding: &Binding, validity: Validity, lowering: &mut Lowering<'_>) -> Result<Stamps> {
    let stamps = Stamps::new(binding, validity)?;
    if binding.write.is_dated_snapshot() {
        let batch = stamps.as_batch_id(binding)?;
        if let Some(stored) = lowering.session.position(lowering.table, &batch.name).await?
            && !lowering.starts_empty
            && !binding.write.reapply
        {
            stamps.check_not_before(&batch, stored)?;
        }
        if !binding.remembers {
            lowering.session.record(lowering.table, &batch).await?;
        }
    }
    Ok(lowering.stamps.insert(stamps).clone())
}

/// Gives the new versions of a dbt snapshot an id of their own, and their start as the time of their change.
fn with_dbt_columns(part: Part, binding: &Binding) -> Result<Part> {
    let (rows, Some(validity), Action::Append) = (part.rows(), binding.validity, part.action()) else {
        return Ok(part);
    };
    let mut own: Vec<(&str, ArrayRef)> = Vec::new();
    for column in binding.unbound_columns() {
        if column.name().eq_ignore_ascii_case(DBT_ID) {
            let ids = (0..rows.num_rows()).map(|_| format!("{:032x}", rand::random::<u128>()));
            own.push((column.name(), stamp(&(Arc::new(StringArray::from_iter_values(ids)) as ArrayRef), column)?));
        } else if column.name().eq_ignore_ascii_case(DBT_TIME) {
            let starts = part.columns(&[binding.table[validity.from].name().to_owned()])?;
            own.push((column.name(), stamp(&starts[0], column)?));
        }
    }
    let names = rows.schema_ref().fields().iter().map(|field| field.name().as_str());
    let all = names.zip(rows.columns().iter().cloned()).chain(own).map(|(name, values)| (name, values, true));
    Ok(Part::new(Action::Append, RecordBatch::try_from_iter_with_nullable(all)?, &[]))
}

/// The updates that fill a new flag in the versions which the write leaves alone otherwise. They come with the last bucket.
async fn flag_other_versions(
    parts: &[Part],
    binding: &Arc<Binding>,
    stamps: &Stamps,
    lowering: &mut Lowering<'_>,
) -> Result<Vec<Part>> {
    let Some(Validity { to, current: Some(flag), .. }) = binding.validity else { return Ok(Vec::new()) };
    let (matched, flag) = (binding.matched_names(), binding.table[flag].name().to_owned());
    lowering.written_versions.extend(parts.iter().map(|part| part.columns(&matched)).collect::<Result<Vec<_>>>()?);
    if !lowering.is_last_bucket() {
        return Ok(Vec::new());
    }
    binding.capabilities.require(Feature::Snapshots)?;
    let columns = [matched.clone(), vec![binding.table[to].name().to_owned()]].concat();
    let stored: Vec<RecordBatch> = lowering.session.read_all(lowering.table, &columns).await?.try_collect().await?;
    let (written, stamps) = (std::mem::take(&mut lowering.written_versions), stamps.clone());
    let can_match_null = binding.capabilities.has(Feature::NullKeys);
    blocking(move || {
        let Some(first) = stored.first() else { return Ok(Vec::new()) };
        let stored = distinct_rows(&concat_batches(first.schema_ref(), &stored)?)?;
        let (key, ends) = (&stored.columns()[..matched.len()], stored.column(matched.len()));
        let mut index = KeyIndex::new(key.iter().map(|values| values.data_type().clone()), stored.num_rows())?;
        written.iter().try_for_each(|keys| index.insert(keys).map(drop))?;
        let mut next = index.len() as u32;
        let is_due = |(row, number): (usize, u32)| {
            let is_first = number == next;
            next += u32::from(is_first);
            Some(is_first && (can_match_null || key.iter().all(|values| values.is_valid(row))))
        };
        let due: BooleanArray = index.insert(key)?.into_iter().enumerate().map(is_due).collect();
        let are_open = UInt32Array::from_iter_values(stamps.are_endless(ends)?.into_iter().map(u32::from));
        let columns = matched.iter().zip(key.iter().cloned()).chain([(&flag, take(&stamps.flags, &are_open, None)?)]);
        let rows = RecordBatch::try_from_iter_with_nullable(columns.map(|(name, values)| (name, values, true)))?;
        let rows = filter_record_batch(&rows, &due)?;
        Ok(if rows.num_rows() == 0 { Vec::new() } else { vec![Part::new(Action::Update, rows, &[flag])] })
    })
    .await
}
