//! Gives new rows their identity: the one they bring, the destination's, or the next free number.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
use arrow::compute::{filter_record_batch, is_not_null, is_null};
use arrow::datatypes::{DataType, Int64Type};
use tokio::task::spawn_blocking;

use super::blind;
use super::lowered::{Lowered, all_at_once, ready};
use super::lowering::Lowering;
use super::stored::Stored;
use crate::bind::Binding;
use crate::cast::{cast_exactly, is_whole};
use crate::contract::{Action, Column, Error, ErrorKind, Part, Result};
use crate::destinations::blocking;
use crate::events::Timeline;

/// Lowers a write that numbers new rows. Counting up needs to know which keys are new, so only then is anything read.
pub(super) async fn lower(timeline: Arc<Timeline>, lowering: &mut Lowering<'_>) -> Result<Lowered> {
    let binding = Arc::clone(&timeline.events.binding);
    let counts_up = binding.roles.identity.is_some_and(|identity| {
        !binding.column(identity).is_numbered()
            && timeline.events.chunks.iter().any(|chunk| chunk.rows[identity].null_count() > 0)
    });
    let stored = match counts_up {
        true => Some(Stored::read(&timeline, None, &[], lowering).await?),
        false => None,
    };
    let known = lowering.starts_empty.then_some(false);
    let is_stored = move |key| stored.as_ref().map_or(known, |stored| Some(!stored.rows_of(key).is_empty()));
    let (parts, tally) = spawn_blocking(move || {
        let Lowered { parts, tally, .. } = blind::lower(&timeline, false, is_stored);
        (all_at_once(parts), tally)
    })
    .await?;
    Ok(Lowered { parts: ready(number_new_rows(parts?, &binding, lowering).await?), tally, shown: None })
}

/// Lowers an overwrite by key. The rows that take the place of others are new, and so get new numbers.
pub(super) async fn replace_keys(timeline: Arc<Timeline>, lowering: &mut Lowering<'_>) -> Result<Lowered> {
    let (binding, are_keys_new) = (Arc::clone(&timeline.events.binding), lowering.starts_empty);
    let mut lowered = blocking(move || Ok(blind::replace_keys(&timeline, are_keys_new))).await?;
    if binding.roles.identity.is_some() {
        let parts = blocking(move || all_at_once(lowered.parts)).await?;
        lowered.parts = ready(number_new_rows(parts, &binding, lowering).await?);
    }
    Ok(lowered)
}

/// Fills the NULL identities of the rows that `parts` add, or leaves them to the destination.
pub(crate) async fn number_new_rows(
    parts: Vec<Part>,
    binding: &Binding,
    lowering: &mut Lowering<'_>,
) -> Result<Vec<Part>> {
    let Some(identity) = binding.roles.identity.map(|position| binding.column(position).clone()) else {
        return Ok(parts);
    };
    let (adding, mut others): (Vec<Part>, Vec<Part>) =
        parts.into_iter().partition(|part| !matches!(part.action(), Action::Update | Action::Delete));
    if adding
        .iter()
        .all(|part| part.rows().column_by_name(identity.name()).is_none_or(|values| values.null_count() == 0))
    {
        others.extend(adding);
    } else if identity.is_numbered() {
        others.extend(blocking(move || leave_to_destination(&adding, &identity)).await?);
    } else {
        if !can_count(&identity) {
            let cause =
                format!("new rows need an identity, but one of type {} cannot be counted up", identity.data_type());
            return Err(Error::schema(cause, "give every row its identity, or use an integer column")
                .in_column(identity.name()));
        }
        if !lowering.starts_empty {
            read_maximum(&identity, lowering).await?;
        }
        // Other buckets' identities are not at hand to be stepped over one by one.
        let maximum =
            lowering.highest_identity.max(lowering.buckets.as_ref().and_then(|buckets| buckets.highest_identity));
        let (numbered, maximum) = blocking(move || count_up(&adding, &identity, maximum)).await?;
        lowering.highest_identity = maximum;
        others.extend(numbered);
    }
    Ok(others)
}

fn can_count(identity: &Column) -> bool {
    is_whole(identity.data_type())
}

/// Raises the highest identity to that of the stored rows, once in a write.
async fn read_maximum(identity: &Column, lowering: &mut Lowering<'_>) -> Result<()> {
    if !lowering.has_read_maximum {
        let stored = lowering.session.maximum(lowering.table, identity.name()).await?;
        (lowering.highest_identity, lowering.has_read_maximum) = (lowering.highest_identity.max(stored), true);
    }
    Ok(())
}

/// Looks at the stored identities before their rows may go, and if the record knows of none yet. `remembered` is the
/// table's identity column, which an overwrite does not name.
pub(crate) async fn note_identities(
    binding: &Binding,
    remembered: Option<&str>,
    lowering: &mut Lowering<'_>,
) -> Result<()> {
    let own = binding.roles.identity.map(|position| binding.column(position));
    let Some(identity) = own.or_else(|| binding.table.column(remembered?)) else { return Ok(()) };
    let may_delete =
        binding.write.has_deletes() || binding.write.replaces_stored_rows() || binding.remembers || binding.write.redo;
    let is_ours = can_count(identity) && !identity.is_numbered() && binding.capabilities.keeps_record();
    if is_ours && binding.before.is_some() && (may_delete || lowering.highest_identity.is_none()) {
        match read_maximum(identity, lowering).await {
            // Identities beyond 64 bits are never counted up.
            Err(error) if error.kind() == ErrorKind::BadRow => {}
            read => read?,
        }
    }
    Ok(())
}

/// Whether the part leaves the identity to the destination. Such parts are staged last, so that the destination knows every identity that it must not give out.
pub(crate) fn lacks_identity(part: &Part, identity: Option<&str>) -> bool {
    identity.is_some_and(|name| part.rows().column_by_name(name).is_none())
}

fn leave_to_destination(parts: &[Part], identity: &Column) -> Result<Vec<Part>> {
    let mut split = Vec::new();
    for part in parts {
        let position = part.rows().schema_ref().index_of(identity.name())?;
        let identities = part.rows().column(position);
        let brought = filter_record_batch(part.rows(), &is_not_null(identities)?)?;
        let mut missing = filter_record_batch(part.rows(), &is_null(identities)?)?;
        missing.remove_column(position);
        let halves = [brought, missing].into_iter().filter(|rows| rows.num_rows() > 0);
        split.extend(halves.map(|rows| Part::new(part.action(), rows, part.update_columns())));
    }
    split.sort_by_key(|part| lacks_identity(part, Some(identity.name())));
    Ok(split)
}

/// Counts from the maximum so far, as one row at a time would, but steps over the numbers that later
/// rows bring: otherwise two new rows would share one.
fn count_up(parts: &[Part], identity: &Column, mut maximum: Option<i64>) -> Result<(Vec<Part>, Option<i64>)> {
    let name = [identity.name().to_owned()];
    let as_numbers =
        |part: &Part| Ok(cast_exactly(&part.columns(&name)?[0], &DataType::Int64)?.as_primitive::<Int64Type>().clone());
    let identities: Vec<Int64Array> = parts.iter().map(as_numbers).collect::<Result<_>>()?;
    let brought: HashSet<i64> = identities.iter().flatten().flatten().collect();
    let exhausted =
        || Error::bad_row("the identity column has run out of numbers", "widen its type").in_column(identity.name());

    let mut numbered = Vec::new();
    for (part, identities) in parts.iter().zip(&identities) {
        let mut filled = Vec::with_capacity(identities.len());
        for own in identities {
            let free = || (maximum.unwrap_or(0).checked_add(1)?..=i64::MAX).find(|number| !brought.contains(number));
            let number = own.or_else(free).ok_or_else(exhausted)?;
            maximum = maximum.max(Some(number));
            filled.push(number);
        }
        let filled: ArrayRef = Arc::new(Int64Array::from(filled));
        let (schema, mut columns, _) = part.rows().clone().into_parts();
        columns[schema.index_of(identity.name())?] =
            cast_exactly(&filled, identity.data_type()).map_err(|_| exhausted())?;
        numbered.push(Part::new(part.action(), RecordBatch::try_new(schema, columns)?, part.update_columns()));
    }
    Ok((numbered, maximum))
}
