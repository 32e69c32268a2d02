//! Lowers a batch that no stored row has a say in, without reading any.
//!
//! A table that does not store the sequence knows the order of a key's events from its memory alone. If the batch is
//! later than all of that, and each of its rows replaces every cell, only the memory has to learn of it.

use std::sync::Arc;

use arrow::array::BinaryArray;
use rayon::prelude::*;

use crate::bind::BoundIndex;
use crate::contract::Result;
use crate::destinations::blocking;
use crate::events::{Pick, RowRef, Timeline};
use crate::modes::blind;
use crate::modes::lowered::Lowered;
use crate::modes::lowering::Lowering;
use crate::past::{Mask, PastEvents, PastKind, Recall};
use crate::spec::Event;

/// Whether the bucket's events can be applied as they come.
pub(super) fn is_ahead(timeline: &Timeline, recall: &Recall) -> bool {
    let (binding, summary) = (&timeline.events.binding, &timeline.events.summary);
    let (write, roles) = (&binding.write, &binding.roles);
    let replaces_every_cell = write.only_upserts()
        && summary.partial.is_empty()
        && binding.unbound_columns().next().is_none()
        && binding.stored_columns().all(|column| roles.key.contains(&column) || roles.updated.contains(&column));
    replaces_every_cell
        && recall.of_keys.len() + recall.of_table.len() == 0
        && roles.sequence.iter().all(|&column| !binding.is_stored(column))
        && roles.soft_delete.or(roles.identity).is_none()
        && !write.spares_equal_rows()
        && !summary.truncates
        && timeline.moves.is_empty()
        && !timeline.events.takes_steps()
}

pub(super) async fn lower(
    timeline: Arc<Timeline>,
    recall: Arc<Recall>,
    lowering: &mut Lowering<'_>,
) -> Result<Lowered> {
    let (is_stored, selects) = (lowering.starts_empty.then_some(false), lowering.gives_selections);
    let (lowered, past) = blocking(move || {
        let (lowered, past) =
            rayon::join(|| blind::lower(&timeline, selects, |_| is_stored), || last_events(&timeline, &recall));
        Ok((lowered, past?))
    })
    .await?;
    lowering.new_past.of_keys.extend(past);
    Ok(lowered)
}

/// Each key's last delete, and its last row after that.
fn last_events(timeline: &Timeline, recall: &Recall) -> Result<Vec<PastEvents>> {
    let (events, binding) = (&timeline.events, &timeline.events.binding);
    let mut last: Vec<[Option<RowRef>; 2]> = vec![[None; 2]; timeline.keys.len()];
    for step in &timeline.steps {
        let [delete, row] = &mut last[step.key as usize];
        (*delete, *row) = if step.event == Event::Delete { (Some(step.at), None) } else { (*delete, Some(step.at)) };
    }
    let is_value = |column: &BoundIndex| binding.may_be_left_out(*column) && binding.roles.watermark != Some(*column);
    let brought = recall.mask(&binding.names(&binding.stored_columns().filter(is_value).collect::<Vec<_>>()));
    let columns = [binding.roles.key.as_slice(), &binding.roles.sequence].concat();
    let mut past = Vec::new();
    for (nth, (kind, brought)) in
        [(PastKind::Delete, Mask::default()), (PastKind::Update, brought)].into_iter().enumerate()
    {
        let picks: Vec<Pick> =
            last.iter().filter_map(|own| own[nth]).filter(|&at| events.has_firm_place(at)).map(Pick::from).collect();
        let pieces = picks.par_chunks(events.rows_per_piece()).map(|picks| {
            let masks = [&brought.0[..], &[]].map(|mask| BinaryArray::from_iter_values(vec![mask; picks.len()]));
            let values = events.gather(picks, &columns)?.columns().to_vec();
            PastEvents::new(&vec![kind; picks.len()], masks, binding.names(&columns).into_iter().zip(values))
        });
        past.extend(pieces.collect::<Result<Vec<_>>>()?);
    }
    Ok(past)
}
