//! Reads what the keys of a bucket need, and follows each.

use std::sync::Arc;

use super::rows::{Rows, Snapshot};
use crate::bind::BoundIndex;
use crate::contract::{Column, Result};
use crate::destinations::blocking;
use crate::events::Timeline;
use crate::modes::frame::{self, fills_updates};
use crate::modes::lowered::{Lowered, ready};
use crate::modes::lowering::Lowering;
use crate::modes::stored::Stored;
use crate::modes::{identity, missing, table_events};

pub(in crate::modes) async fn lower(timeline: Arc<Timeline>, lowering: &mut Lowering<'_>) -> Result<Lowered> {
    let (binding, summary) = (Arc::clone(&timeline.events.binding), Arc::clone(&timeline.events.summary));
    let is_needed = |column: &BoundIndex| {
        let is_filled = fills_updates(&timeline.events) && summary.partial.contains(column);
        binding.write.delete_missing || binding.roles.sequence.contains(column) || is_filled
    };
    let needed: Vec<BoundIndex> =
        binding.roles.updated.iter().copied().filter(is_needed).chain(binding.roles.soft_delete).collect();
    let mut columns = binding.names(&needed);
    let more: Vec<Column> = match binding.remembers || binding.write.delete_missing {
        true => binding.unbound_columns().cloned().collect(),
        false => Vec::new(),
    };
    let all: Vec<String> =
        binding.stored_names().into_iter().chain(more.iter().map(|own| own.name().to_owned())).collect();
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
        frame::lower(&timeline, &stored, &more, |frame, keys_events, changes| {
            let rows = Rows::new(frame, &snapshot)?;
            keys_events.iter().try_for_each(|key| changes.of_key(key, |changes| rows.follow(key, changes)))
        })
    })
    .await?;
    lowering.new_past.of_keys.extend(decided.past);
    let parts = ready(identity::number_new_rows(decided.parts, &binding, lowering).await?);
    Ok(Lowered { parts, tally: decided.tally, shown: Some(decided.shown) })
}
