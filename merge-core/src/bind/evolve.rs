//! Widens the columns that are too narrow for a batch, for `--schema evolve`.
//!
//! Values decide and not types, because widening may rewrite a table, and most readers call every integer 64 bits.

use std::sync::Arc;

use arrow::datatypes::{DataType, Schema};
use rayon::prelude::*;
use tokio::task::spawn_blocking;

use super::binding::Binding;
use super::incoming::ColumnSource;
use super::index::BoundIndex;
use super::order::in_order;
use super::roles::BoundColumn;
use crate::cast::{Misfit, show_value, to_column, wider_column};
use crate::contract::{Column, Destination, Error, ErrorKind, Feature, Result};
use crate::input::Spool;

/// A column that would hold all of the batch, and the first value that needs it.
struct Widening {
    position: BoundIndex,
    wanted: Column,
    reason: String,
}

/// Widens the binding's columns to hold the batch. A value that no wider column would hold is left for the cast to refuse.
pub(crate) async fn widen(binding: Binding, spool: Arc<Spool>, destination: &dyn Destination) -> Result<Binding> {
    let (found, mut binding) = spawn_blocking(move || {
        let found = Vec::from_iter(binding.stored_columns().chain(binding.roles.time))
            .into_par_iter()
            .map(|position| widening(&binding, position, &spool));
        (found.collect::<Result<Vec<_>>>(), binding)
    })
    .await?;
    for Widening { position, wanted, reason } in found?.into_iter().flatten() {
        // A version ends where the next one starts.
        if let Some(validity) = binding.validity
            && binding.roles.time == Some(position)
            && binding.table[validity.to].data_type() == binding.column(position).data_type()
        {
            let end = &binding.table[validity.to];
            let wider = Column::new(end.field().clone().with_data_type(wanted.data_type().clone()));
            binding.table.columns[validity.to.0] = as_stored(end, &wider, &reason, &binding, destination)?;
        }
        binding.widen(position, as_stored(binding.column(position), &wanted, &reason, &binding, destination)?);
    }
    Ok(binding)
}

/// Gives the sequence columns that the table lacks the types that they had in `earlier` batches, or wider ones if
/// the values need that. It blocks.
pub(crate) fn keep_order_types(binding: &mut Binding, earlier: &Schema, spool: &Spool) -> Result<()> {
    for position in binding.roles.sequence.clone() {
        let column = binding.column(position);
        if let (false, Ok(field)) = (binding.is_stored(position), earlier.field_with_name(column.name())) {
            binding.columns[position].column = in_order(Column::new(field.clone()));
            if let Some(Widening { wanted, .. }) = widening(binding, position, spool)? {
                binding.columns[position].column = wanted;
            }
        }
    }
    Ok(())
}

/// The `wanted` column as the destination will store it in place of the narrower one.
fn as_stored(
    column: &Column,
    wanted: &Column,
    reason: &str,
    binding: &Binding,
    destination: &dyn Destination,
) -> Result<Column> {
    let is_partition = binding.table.partition_by.iter().any(|name| name == column.name());
    let stored = match is_partition && !wanted.data_type().is_integer() {
        true => Err(Error::new(ErrorKind::Unsupported, "the table is partitioned by the column")),
        false => as_retyped(column, wanted, destination),
    };
    stored.map_err(|error| {
        let length = wanted.max_length().map(|length| format!(" of length {length}")).unwrap_or_default();
        Error::unsupported(
            format!("{reason} needs the type {}{length}, but {}", wanted.data_type(), error.reason()),
            "change the column's type yourself, or correct the value",
        )
        .in_column(column.name())
    })
}

/// The `wanted` column as the destination will store it in place of the one that it has.
pub(crate) fn as_retyped(column: &Column, wanted: &Column, destination: &dyn Destination) -> Result<Column> {
    let (before, after) = (column.data_type(), wanted.data_type());
    let is_wider = match (before, after) {
        (DataType::Decimal128(few, before), DataType::Decimal128(more, after)) => before == after && few <= more,
        (DataType::Utf8, DataType::Utf8) => {
            wanted.max_length().is_none_or(|own| column.max_length().is_some_and(|old| old <= own))
        }
        _ => before.is_integer() && after.is_integer() && before.primitive_width() < after.primitive_width(),
    };
    let feature = if is_wider || before.is_nested() { Feature::WidenColumns } else { Feature::RetypeColumns };
    let refuse = |why: String| Error::unsupported(why, "write the rows to a new table");
    if !destination.capabilities().has(feature) {
        return Err(refuse(format!("the destination cannot {}", feature.describe())));
    }
    // What the table has noted on the column, such as its stored name, is no request for a new one.
    let mut bare = wanted.clone();
    let mut notes = std::mem::take(bare.field.metadata_mut());
    let mut stored = destination.new_column(bare)?;
    notes.extend(stored.field.metadata().clone());
    stored.field.set_metadata(notes);
    if after.is_decimal() && stored.data_type() != after {
        return Err(refuse("the destination has no such type".to_owned()));
    }
    Ok(stored.with_default(column.has_default()))
}

fn widening(binding: &Binding, position: BoundIndex, spool: &Spool) -> Result<Option<Widening>> {
    let BoundColumn { source: ColumnSource::Input(index, reading), column, .. } = &binding.columns[position] else {
        return Ok(None);
    };
    if column.is_numbered() {
        return Ok(None);
    }
    let mut found: Option<Widening> = None;
    for number in 0..spool.len() {
        let chunk = spool.chunk(number)?;
        let (given, so_far) = (chunk.rows.column(index.0), found.as_ref().map_or(column, |found| &found.wanted));
        if !reading.overrides_plain_text() && to_column(given, so_far).is_ok() {
            continue;
        }
        let Ok(values) = &reading.respell(given, so_far.data_type()) else { break };
        let row = match to_column(values, so_far) {
            Err(Misfit::Value { row, .. }) => row,
            Err(Misfit::Type(_)) if so_far.data_type().is_nested() => 0,
            _ => continue,
        };
        let Some(wanted) = wider_column(so_far, values) else { break };
        let reason = || format!("{}: the value {}", chunk.origin.locate(row), show_value(values, row));
        found = Some(Widening { position, wanted, reason: found.map_or_else(reason, |found| found.reason) });
    }
    Ok(found)
}
