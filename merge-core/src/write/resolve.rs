//! Resolves a change set against the stored rows, for a destination that may have to apply it twice.
//!
//! "Update if present" is not safe to replay once an insert has run, so every condition is decided here.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, UInt32Array};
use arrow::compute::{concat_batches, interleave, take, take_record_batch};
use arrow::datatypes::Schema;

use crate::contract::{Action, Column, Counts, Error, ErrorKind, KeyIndex, Part, Result, TablePlan};
use crate::destinations::blocking;
use crate::modes::{LazyParts, Lowering, all_at_once};

/// The parts in the form that [`Atomicity::Convergent`](crate::Atomicity) describes, and the rows that they change.
pub(crate) async fn resolve(
    parts: Vec<LazyParts>,
    plan: &TablePlan,
    lowering: &mut Lowering<'_>,
) -> Result<(Vec<Part>, Counts)> {
    if parts.is_empty() {
        return Ok(Default::default());
    }
    let own = plan.clone();
    let keyed = blocking(move || Keyed::new(parts, &own)).await?;
    let is_carried = |column: &&Column| {
        let is_kept = |part: &Part| !part.update_columns().iter().any(|name| name == column.name());
        let mut updates = keyed.parts.iter().filter(|part| matches!(part.action(), Action::Update | Action::Upsert));
        !column.is_computed() && !plan.key.iter().any(|name| name == column.name()) && updates.any(is_kept)
    };
    let key = plan.key.iter().filter_map(|name| plan.table.column(name));
    let columns: Vec<&Column> = key.chain(plan.table.columns.iter().filter(is_carried)).collect();
    let names: Vec<String> = columns.iter().map(|column| column.name().to_owned()).collect();
    let schema = Arc::new(Schema::new(columns.iter().map(|column| column.nullable_field()).collect::<Vec<_>>()));
    let stored = if lowering.starts_empty { Vec::new() } else { lowering.read(&keyed.keys, &names).await? };
    let plan = plan.clone();
    blocking(move || keyed.against(&concat_batches(&schema, &stored)?, &plan)).await
}

/// The parts of a change set, with their distinct keys.
struct Keyed {
    parts: Vec<Part>,
    index: KeyIndex,
    /// For each part, its rows' numbers in the index.
    numbers: Vec<Vec<u32>>,
    keys: RecordBatch,
}

impl Keyed {
    fn new(parts: Vec<LazyParts>, plan: &TablePlan) -> Result<Self> {
        let parts = all_at_once(parts)?;
        let columns: Vec<Vec<ArrayRef>> = parts.iter().map(|part| part.columns(&plan.key)).collect::<Result<_>>()?;
        let (keys, index, numbers) = distinct_keys(plan, &columns)?;
        Ok(Self { parts, index, numbers, keys })
    }

    /// Decides every condition of the parts by the `stored` rows, which start with the key's columns.
    fn against(&self, stored: &RecordBatch, plan: &TablePlan) -> Result<(Vec<Part>, Counts)> {
        let mut owners: Vec<(u32, u32)> = self
            .index
            .find(&stored.columns()[..plan.key.len()])?
            .into_iter()
            .map(|(row, key)| (key, row as u32))
            .collect();
        owners.sort_unstable();
        let rows_of = |key: u32| {
            &owners[owners.partition_point(|owner| owner.0 < key)..owners.partition_point(|owner| owner.0 <= key)]
        };
        let mut is_deleted = vec![false; self.index.len()];
        for (_, keys) in self.parts.iter().zip(&self.numbers).filter(|(part, _)| part.action() == Action::Delete) {
            keys.iter().for_each(|&key| is_deleted[key as usize] = true);
        }

        let (mut resolved, mut counts) = (Vec::new(), Counts::default());
        for (part, keys) in self.parts.iter().zip(&self.numbers) {
            let (mut kept, mut updates) = (Vec::new(), Vec::new());
            for (row, &key) in (0..).zip(keys) {
                match (part.action(), rows_of(key)) {
                    (Action::Delete | Action::Update, []) | (Action::Insert, [_, ..]) => {}
                    (Action::Delete, gone) => {
                        counts.deleted += gone.len() as u64;
                        kept.push(row);
                    }
                    (Action::Update | Action::Upsert, reached @ [_, ..]) => {
                        updates.extend(reached.iter().map(|owner| (row, owner.1)))
                    }
                    (Action::Append, [_, ..]) if !is_deleted[key as usize] => {
                        return Err(Error::new(
                            ErrorKind::Conflict,
                            "another writer added a key that this write took for new",
                        ));
                    }
                    _ => kept.push(row),
                }
            }
            let action = if part.action() == Action::Delete { Action::Delete } else { Action::Upsert };
            counts +=
                Counts::new(if action == Action::Upsert { kept.len() as u64 } else { 0 }, updates.len() as u64, 0);
            resolved.push(Part::new(action, take_record_batch(part.rows(), &UInt32Array::from(kept))?, &[]));
            if !updates.is_empty() {
                resolved.push(whole_rows(part, stored, &updates)?);
            }
        }
        resolved.retain(|part| part.rows().num_rows() > 0);
        Ok((resolved, counts))
    }
}

/// Of some parts' key `columns`: the distinct keys, their index, and for each part its rows' numbers in that.
pub(crate) fn distinct_keys(
    plan: &TablePlan,
    columns: &[Vec<ArrayRef>],
) -> Result<(RecordBatch, KeyIndex, Vec<Vec<u32>>)> {
    let types = plan.key.iter().filter_map(|name| Some(plan.table.column(name)?.data_type().clone()));
    let mut index = KeyIndex::new(types, 0)?;
    let numbers: Vec<Vec<u32>> = columns.iter().map(|key| index.insert(key)).collect::<Result<_>>()?;
    let mut first_rows = Vec::new();
    for (part, numbers) in numbers.iter().enumerate() {
        for (row, &number) in numbers.iter().enumerate() {
            if number as usize == first_rows.len() {
                first_rows.push((part, row));
            }
        }
    }
    let distinct = plan.key.iter().enumerate().map(|(position, name)| {
        let arrays: Vec<&dyn Array> = columns.iter().map(|key| key[position].as_ref()).collect();
        Ok((name, interleave(&arrays, &first_rows)?, true))
    });
    Ok((RecordBatch::try_from_iter_with_nullable(distinct.collect::<Result<Vec<_>>>()?)?, index, numbers))
}

/// Each pair's stored row, as its row of the part updates it.
fn whole_rows(part: &Part, stored: &RecordBatch, pairs: &[(u32, u32)]) -> Result<Part> {
    let (own_rows, stored_rows): (Vec<u32>, Vec<u32>) = pairs.iter().copied().unzip();
    let (own_rows, stored_rows) = (UInt32Array::from(own_rows), UInt32Array::from(stored_rows));
    let names = stored.schema_ref().fields().iter().map(|field| field.name());
    let kept = names.zip(stored.columns()).filter(|(name, _)| !part.update_columns().contains(name));
    let kept = kept.map(|(name, values)| Ok((name, take(values, &stored_rows, None)?, true)));
    let written = part.update_columns().iter().zip(part.columns(part.update_columns())?);
    let written = written.map(|(name, values)| Ok((name, take(&values, &own_rows, None)?, true)));
    Ok(Part::new(
        Action::Upsert,
        RecordBatch::try_from_iter_with_nullable(kept.chain(written).collect::<Result<Vec<_>>>()?)?,
        &[],
    ))
}
