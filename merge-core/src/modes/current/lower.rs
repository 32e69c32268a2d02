//! Reads what the keys of a bucket need, and follows each.

use std::sync::Arc;

use super::ahead;
use super::rows::{Rows, Snapshot};
use crate::bind::BoundIndex;
use crate::contract::{Column, Result};
use crate::destinations::blocking;
use crate::events::Timeline;
use crate::modes::frame::fills_updates;
use crate::modes::lowered::{Lowered, ready};
use crate::modes::lowering::Lowering;
use crate::modes::stored::Stored;
use crate::modes::{changes, identity, missing, table_events};

pub(in crate::modes) async fn lower(timeline: Arc<Timeline>, lowering: &mut Lowering<'_>) -> Result<Lowered> {
    if let Some(recall) = lowering.recall.clone().filter(|recall| ahead::is_ahead(&timeline, recall)) {
        return ahead::lower(timeline, recall, lowering).await;
    }
    let (binding, summary) = (Arc::clone(&timeline.events.binding), Arc::clone(&timeline.events.summary));
    let is_needed = |column: &BoundIndex| {
        let is_filled = fills_updates(&timeline.events) && summary.partial.contains(column);
        binding.write.spares_equal_rows() || binding.roles.sequence.contains(column) || is_filled
    };
    let needed: Vec<BoundIndex> = binding
        .roles
        .updated
        .iter()
        .copied()
        .filter(is_needed)
        .chain(binding.roles.soft_delete)
        .chain(binding.roles.soft_delete.and(binding.roles.identity))
        .collect();
    let moves_rows = !timeline.moves.is_empty();
    let mut columns = binding.names(&needed);
    let more: Vec<Column> = match binding.remembers || binding.write.delete_missing || moves_rows {
        true => binding.unbound_columns().cloned().collect(),
        false => Vec::new(),
    };
    let all: Vec<String> =
        binding.stored_names().into_iter().chain(more.iter().map(|own| own.name().to_owned())).collect();
    // A destination that takes steps moves the row itself.
    if moves_rows && !timeline.events.takes_steps() {
        columns.extend(all.iter().cloned());
    }
    let mut snapshot = Snapshot { age: lowering.age, latest: summary.latest.clone(), latest_before: None };
    if let Some(recall) = &lowering.recall {
        // A late delete or a late insert may take cells away, and the row is then written anew with the others.
        let may_reset = recall.of_keys.len() > 0
            && (summary.deletes || binding.roles.soft_delete.is_some() || !binding.write.exclude.is_empty());
        columns.extend(all.iter().filter(|name| may_reset || recall.added.contains_key(*name)).cloned());
        if binding.write.delete_missing {
            snapshot.latest_before = table_events::latest_snapshot(recall, &summary, &binding)?;
        }
    }
    table_events::remember(&timeline, summary.latest.as_ref().map(|latest| latest.values.as_slice()), lowering)?;

    let missing = missing::find(&timeline, lowering).await?;
    let mut stored = Stored::read(&timeline, missing.clone(), &columns, lowering).await?;
    if binding.write.delete_missing && stored.has_repeated_key() {
        stored = Stored::read(&timeline, missing, &all, lowering).await?;
    }
    let decided = blocking(move || {
        changes::lower(&timeline, &stored, &more, |frame, keys_events, changes| {
            Rows::new(frame, &snapshot)?.follow_all(keys_events, &timeline, changes)
        })
    })
    .await?;
    lowering.new_past.of_keys.extend(decided.past);
    let parts = ready(identity::number_new_rows(decided.parts, &binding, lowering).await?);
    Ok(Lowered { parts, tally: decided.tally, shown: Some(decided.shown) })
}
