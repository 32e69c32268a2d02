//! The five actions, on a table in memory. This is all that a connector knows of merging.

use merge_core::arrow::array::{ArrayRef, RecordBatch, UInt32Array, new_null_array};
use merge_core::arrow::compute::{concat_batches, take, take_record_batch};
use merge_core::{Action, Counts, Error, ErrorKind, KeyIndex, Part, Result, TablePlan};

/// The table after the change set. Every part is judged against `stored`, never against another part's result.
pub(crate) fn apply(plan: &TablePlan, stored: &RecordBatch, parts: &[Part]) -> Result<(RecordBatch, Counts)> {
    let before = assemble(plan, |name| stored.column_by_name(name).cloned(), stored.num_rows())?;
    let before = if plan.clears() { before.slice(0, 0) } else { before };
    let mut counts = Counts::new(0, 0, (stored.num_rows() - before.num_rows()) as u64);
    let mut is_kept = vec![true; before.num_rows()];
    let mut new_rows = Vec::new();

    for part in parts {
        let matches = if part.action() == Action::Append { Vec::new() } else { find_matches(plan, &before, part)? };
        let mut is_absent = vec![true; part.rows().num_rows()];
        for &(stored_row, own_row) in &matches {
            is_absent[own_row as usize] = false;
            is_kept[stored_row] &= part.action() == Action::Insert;
        }
        match part.action() {
            Action::Delete => counts.deleted += matches.len() as u64,
            Action::Update | Action::Upsert => {
                counts.updated += matches.len() as u64;
                new_rows.push(updated_rows(plan, &before, part, &matches)?);
            }
            Action::Insert | Action::Append => {}
        }
        if matches!(part.action(), Action::Upsert | Action::Insert | Action::Append) {
            let added = select(part.rows(), &is_absent)?;
            counts.inserted += added.num_rows() as u64;
            new_rows.push(assemble(plan, |name| added.column_by_name(name).cloned(), added.num_rows())?);
        }
    }
    Ok((concat_batches(&plan.table().schema(), [&select(&before, &is_kept)?].into_iter().chain(&new_rows))?, counts))
}

/// Pairs of a stored row and the part's row with its key. A part's keys are distinct, so a key's number is its row.
fn find_matches(plan: &TablePlan, stored: &RecordBatch, part: &Part) -> Result<Vec<(usize, u32)>> {
    let keys = part.columns(plan.key())?;
    let mut index = KeyIndex::new(keys.iter().map(|column| column.data_type().clone()), part.rows().num_rows())?;
    index.insert(&keys)?;
    index.find(&plan.key().iter().filter_map(|name| stored.column_by_name(name).cloned()).collect::<Vec<_>>())
}

fn updated_rows(plan: &TablePlan, stored: &RecordBatch, part: &Part, matches: &[(usize, u32)]) -> Result<RecordBatch> {
    let stored_rows: UInt32Array = matches.iter().map(|pair| pair.0 as u32).collect();
    let own_rows: UInt32Array = matches.iter().map(|pair| pair.1).collect();
    let (schema, mut columns, _) = take_record_batch(stored, &stored_rows)?.into_parts();
    for (name, values) in part.update_columns().iter().zip(part.columns(part.update_columns())?) {
        columns[schema.index_of(name)?] = take(&values, &own_rows, None)?;
    }
    assemble(plan, |name| Some(columns[schema.index_of(name).ok()?].clone()), matches.len())
}

fn select(rows: &RecordBatch, is_selected: &[bool]) -> Result<RecordBatch> {
    Ok(take_record_batch(
        rows,
        &(0..rows.num_rows() as u32).filter(|row| is_selected[*row as usize]).collect::<UInt32Array>(),
    )?)
}

/// Rows with all of the table's columns: NULL where `column` has none, which a required column refuses.
fn assemble(plan: &TablePlan, column: impl Fn(&str) -> Option<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    let columns = plan
        .table()
        .columns()
        .iter()
        .map(|own| column(own.name()).unwrap_or_else(|| new_null_array(own.data_type(), rows)));
    RecordBatch::try_new(plan.table().schema(), columns.collect())
        .map_err(|error| Error::new(ErrorKind::BadRow, error.to_string()))
}
