//! What a write has its table remember that concerns all keys: truncations, snapshots and new columns.

use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryArray, RecordBatch, UInt32Array};
use arrow::compute::take;
use futures::TryStreamExt;

use super::lowering::Lowering;
use crate::bind::{Binding, Position};
use crate::cast::cast_exactly;
use crate::contract::{Feature, KeyIndex, Result};
use crate::destinations::map_blocking;
use crate::events::{Pick, Summary, Timeline, slice_row};
use crate::past::{Mask, PastEvents, PastKind, PastLayout, Recall};
use crate::spec::Event;

/// Gives the lowering what the table remembers, with the columns that this write adds.
pub(crate) async fn begin_remembering(
    mut recall: Recall,
    binding: &Binding,
    lowering: &mut Lowering<'_>,
) -> Result<()> {
    let is_own = |column: &_| [binding.roles.watermark, binding.roles.soft_delete].contains(&Some(*column));
    let is_new =
        |column: &_| binding.adds(binding.column(*column)) && binding.may_be_left_out(*column) && !is_own(column);
    let added = binding.names(&binding.stored_columns().filter(is_new).collect::<Vec<_>>());
    if !added.is_empty()
        && !lowering.starts_empty
        && binding.capabilities.has(Feature::Snapshots)
        && let Some(latest) = latest_stored(binding, lowering).await?
    {
        lowering.new_past.added.extend(added.into_iter().map(|name| (name, latest.clone())));
        recall.added.extend(lowering.new_past.added.clone());
    }
    lowering.recall = Some(Arc::new(recall));
    Ok(())
}

/// The latest place that a stored row shows.
async fn latest_stored(binding: &Binding, lowering: &mut Lowering<'_>) -> Result<Option<Position>> {
    let (order, is_history) = (binding.order(), binding.validity.is_some());
    if !is_history && !binding.stores_sequence() {
        return Ok(None);
    }
    let mut columns = order.names();
    if is_history && binding.stores_sequence() {
        columns.extend(binding.names(&binding.roles.sequence));
    }
    let of_rows = move |rows: RecordBatch| {
        let mut places = vec![order.values_in(&rows)?];
        if is_history {
            let times = rows.columns()[1..].iter().map(|own| cast_exactly(own, order.columns[0].data_type()));
            places.extend(times.map(|times| Ok(vec![times?])).collect::<Result<Vec<_>>>()?);
        }
        let extremes = places.iter().map(|values| order.extremes(values, |_| true)).collect::<Result<Vec<_>>>()?;
        Ok(extremes.into_iter().flatten().map(|[_, latest]| latest).max())
    };
    let latest = map_blocking(lowering.session.read_all(lowering.table, &columns).await?, of_rows);
    Ok(latest.try_collect::<Vec<_>>().await?.into_iter().max().flatten())
}

/// Has the table remember the batch's truncations, and the batch itself if it is a snapshot. `place` is that of the
/// batch as a whole.
pub(super) fn remember(timeline: &Timeline, place: Option<&[ArrayRef]>, lowering: &mut Lowering<'_>) -> Result<()> {
    let (Some(recall), 0) = (&lowering.recall, lowering.bucket) else { return Ok(()) };
    let (events, binding) = (&timeline.events, &timeline.events.binding);
    let order = binding.order();
    let of_kind = |kind, count: usize, [brought, kept]: [Mask; 2], values: Vec<(String, ArrayRef)>| {
        let masks = [brought, kept].map(|mask| BinaryArray::from_iter_values(vec![mask.0; count]));
        PastEvents::new(&vec![kind; count], masks, values)
    };
    let truncations =
        timeline.steps.iter().filter(|step| step.event == Event::Truncate && events.has_firm_place(step.at));
    let picks: Vec<Pick> = truncations.map(|step| step.at.into()).collect();
    if !picks.is_empty() {
        let places = match place {
            Some(place) if binding.roles.sequence.is_empty() => place.to_vec(),
            _ => order.values_in(&events.gather(&picks, &Vec::from_iter(binding.all_columns()))?)?,
        };
        let (count, values) = (places[0].len(), order.names().into_iter().zip(places).collect());
        lowering.new_past.of_table.push(of_kind(PastKind::Truncate, count, Default::default(), values)?);
    }
    if let (true, Some(place)) = (binding.write.delete_missing, place) {
        let slice = slice_of(&events.summary, binding)?;
        let count = slice.as_ref().map_or(1, RecordBatch::num_rows);
        let mut values: Vec<(String, ArrayRef)> = slice.iter().flat_map(named_columns).collect();
        let masks = [recall.mask(&binding.stored_names()), recall.mask(values.iter().map(|(name, _)| name))];
        for (name, value) in order.names().into_iter().zip(place) {
            values.retain(|(other, _)| *other != name);
            values.push((name, take(value, &UInt32Array::from(vec![0; count]), None)?));
        }
        lowering.new_past.of_table.push(of_kind(PastKind::Snapshot, count, masks, values)?);
    }
    Ok(())
}

/// The values that a snapshot is limited to, if it is.
pub(super) fn slice_of(summary: &Summary, binding: &Binding) -> Result<Option<RecordBatch>> {
    summary.scopes.clone().map_or_else(|| slice_row(binding), |values| Ok(Some(values)))
}

fn named_columns(rows: &RecordBatch) -> impl Iterator<Item = (String, ArrayRef)> {
    rows.schema_ref().fields().iter().map(|field| field.name().clone()).zip(rows.columns().iter().cloned())
}

/// The latest place of the remembered snapshots that had the batch's slice, or any of its scopes, or the whole table.
pub(super) fn latest_snapshot(recall: &Recall, summary: &Summary, binding: &Binding) -> Result<Option<Position>> {
    let (events, layout) = (&recall.of_table, PastLayout::of(binding));
    let mut overlaps: Vec<bool> = (0..events.len()).map(|event| events.kept(event).is_empty()).collect();
    if let Some(slice) = slice_of(summary, binding)? {
        let names: Vec<String> = named_columns(&slice).map(|(name, _)| name).collect();
        if let Some(values) = names.iter().map(|name| events.values(name).cloned()).collect::<Option<Vec<_>>>() {
            let mask = recall.mask(&names);
            for (event, _) in KeyIndex::of(slice.columns())?.0.find(&values)? {
                overlaps[event] |= events.kept(event) == mask.0;
            }
        }
    }
    let counts = |event: usize| overlaps[event] && events.kind(event) == PastKind::Snapshot;
    Ok(layout.order.extremes(&events.places(&layout), counts)?.map(|[_, latest]| latest))
}
