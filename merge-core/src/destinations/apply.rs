//! Applies a change set to rows in memory.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, new_null_array};
use arrow::compute::{concat_batches, filter_record_batch, interleave};
use arrow::datatypes::{DataType, SchemaRef};
use arrow::error::ArrowError;

use crate::cast::cast_exactly;
use crate::contract::{Action, Counts, Error, ErrorKind, KeyIndex, Part, Result, TablePlan};

/// A row of a change set: the position of its part, and its own in that part.
type PartRow = (usize, usize);

/// The table's rows after the change set, and the counts. This is the meaning of the five actions, for a connector that
/// rewrites a table whole. It blocks.
///
/// The `stored` rows are those before the write. They may lack new columns, or have narrower types.
///
/// # Errors
/// [`ErrorKind::BadRow`] if a required column would be NULL.
pub fn apply_parts(plan: &TablePlan, stored: &RecordBatch, parts: &[Part]) -> Result<(RecordBatch, Counts)> {
    let schema = plan.table().schema();
    let before = match plan.clears() {
        true => RecordBatch::new_empty(Arc::clone(&schema)),
        false => with_columns_of(&schema, &with_new_names(plan, stored)?)?,
    };
    let stored_keys: Vec<ArrayRef> =
        plan.key().iter().filter_map(|name| before.column_by_name(name).cloned()).collect();
    let mut changes: Vec<Option<PartRow>> = vec![None; before.num_rows()];
    let mut added = Vec::new();
    for (position, part) in parts.iter().enumerate() {
        let mut is_new = vec![part.action() >= Action::Upsert; part.rows().num_rows()];
        if part.action() != Action::Append {
            // A part's keys are distinct, so a key's number is its row.
            for (stored_row, row) in KeyIndex::of(&part.columns(plan.key())?)?.0.find(&stored_keys)? {
                is_new[row as usize] = false;
                if part.action() != Action::Insert {
                    changes[stored_row] = Some((position, row as usize));
                }
            }
        }
        added.push(with_columns_of(&schema, &filter_record_batch(part.rows(), &is_new.into())?)?);
    }

    let is_delete = |change: &Option<PartRow>| change.is_some_and(|(part, _)| parts[part].action() == Action::Delete);
    let kept: Vec<(usize, Option<PartRow>)> =
        changes.into_iter().enumerate().filter(|(_, change)| !is_delete(change)).collect();
    let counts = Counts {
        inserted: added.iter().map(|rows| rows.num_rows() as u64).sum(),
        updated: kept.iter().filter(|(_, change)| change.is_some()).count() as u64,
        deleted: (stored.num_rows() - kept.len()) as u64,
    };
    added.insert(0, updated(&before, &kept, parts)?);
    Ok((concat_batches(&schema, &added)?, counts))
}

/// The `kept` rows of `before`, each with the cells of its update if it has one.
fn updated(before: &RecordBatch, kept: &[(usize, Option<PartRow>)], parts: &[Part]) -> Result<RecordBatch> {
    let columns = before.schema_ref().fields().iter().zip(before.columns()).map(|(field, old)| {
        let sources = parts.iter().map(|part| part.rows().column_by_name(field.name()).unwrap_or(old));
        let sources: Vec<&dyn Array> = sources.chain([old]).map(AsRef::as_ref).collect();
        let writes_column = |(part, _): &PartRow| parts[*part].update_columns().contains(field.name());
        let picks = kept.iter().map(|(row, change)| change.filter(writes_column).unwrap_or((parts.len(), *row)));
        interleave(&sources, &picks.collect::<Vec<_>>())
    });
    RecordBatch::try_new(before.schema(), columns.collect::<Result<_, _>>()?).map_err(breaks_schema)
}

/// Stored rows without the columns that the plan drops, and with the names that it gives.
pub(super) fn with_new_names(plan: &TablePlan, rows: &RecordBatch) -> Result<RecordBatch> {
    let columns = rows.schema_ref().fields().iter().map(|field| field.name()).zip(rows.columns());
    let kept = columns.filter(|(name, _)| !plan.dropped.contains(name)).map(|(name, values)| {
        let new = plan.renamed.iter().find(|(old, _)| old == name).map(|(_, new)| new);
        (new.unwrap_or(name), Arc::clone(values), true)
    });
    Ok(if plan.dropped.is_empty() && plan.renamed.is_empty() {
        rows.clone()
    } else {
        // A column that no table has keeps the count of the rows, if all others go.
        let counter = String::new();
        let counted = (&counter, new_null_array(&DataType::Null, rows.num_rows()), true);
        RecordBatch::try_from_iter_with_nullable(kept.chain([counted]).collect::<Vec<_>>())?
    })
}

/// The rows with the columns of `schema`, in its types. A column that they lack is NULL.
pub(crate) fn with_columns_of(schema: &SchemaRef, rows: &RecordBatch) -> Result<RecordBatch> {
    let columns = schema.fields().iter().map(|field| match rows.column_by_name(field.name()) {
        Some(values) => cast_exactly(values, field.data_type()),
        None => Ok(new_null_array(field.data_type(), rows.num_rows())),
    });
    RecordBatch::try_new(Arc::clone(schema), columns.collect::<Result<_>>()?).map_err(breaks_schema)
}

fn breaks_schema(error: ArrowError) -> Error {
    Error::new(ErrorKind::BadRow, error.to_string()).with_source(error)
}
