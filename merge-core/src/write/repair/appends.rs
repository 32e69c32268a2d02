//! Repairs a table without a key, whose rows are known only by their values.

use std::sync::Arc;

use arrow::array::{Array, RecordBatch};
use arrow::datatypes::DataType;
use futures::TryStreamExt;

use super::chain::Chain;
use super::keyed::NewBatch;
use super::rows::{Cells, Keys, changed_by_others, schema_of, show_rows};
use super::sandbox::{NAME, bind};
use super::source::{Source, not_kept};
use crate::bind::Binding;
use crate::contract::{Atomicity, Column, Error, Feature, Part, Result, Table};
use crate::destinations::{blocking, map_blocking, with_columns_of};
use crate::events::KeptPage;
use crate::modes::Lowering;
use crate::record::Trait;
use crate::spec::Write;

/// All that a repair has read before its session.
pub(super) struct AppendRepair {
    table: Table,
    /// The rows that go, those of the later batches where the table cannot tell them apart otherwise, and those that come.
    rows: [Vec<RecordBatch>; 3],
    /// The columns by which a row that goes is known.
    compared: Vec<Column>,
    /// The columns that the change set is matched by.
    pub(super) key: Vec<Column>,
    replaces_keys: bool,
}

impl AppendRepair {
    pub(super) async fn read(
        source: Source<'_>,
        chain: &Chain,
        new: Option<NewBatch>,
        binding: &Binding,
    ) -> Result<Self> {
        binding.capabilities.require(Feature::Snapshots)?;
        let (table, all) = (binding.table.clone(), Arc::new(Keys::all(Vec::new())));
        let (mut old, mut later) = (Vec::new(), Vec::new());
        for &position in &chain.batches {
            let (link, is_removed) = (&chain.links[position], chain.removed.contains(&position));
            let is_append = match &link.step {
                Some(step) => step.key.is_empty(),
                None => Write::new("", link.write.mode).only_adds() && link.write.deleted == 0,
            };
            if !is_append {
                return Err(not_kept(link, source.destination));
            }
            if is_removed || !old.is_empty() && link.kept().is_some_and(|step| !step.is(Trait::ImpliesEvents)) {
                let own = bind(&Write::append(NAME), &source.step(link)?.columns, &table)?;
                let rows = source.events(link, &all, own.into()).await?.into_iter().map(|(_, values)| values);
                if is_removed { old.extend(rows) } else { later.extend(rows) }
            }
        }
        let new: Vec<RecordBatch> =
            new.iter().flat_map(|new| &new.events).map(KeptPage::values).collect::<Result<_>>()?;
        let is_in_all =
            |column: &&Column, all: &[RecordBatch]| all.iter().all(|rows| rows.column_by_name(column.name()).is_some());
        let compared: Vec<Column> =
            table.columns().iter().filter(|column| !column.is_computed() && is_in_all(column, &old)).cloned().collect();
        let is_matchable =
            |column: &&Column| !column.data_type().is_nested() && !column.is_respelt() && is_in_all(column, &new);
        let is_whole = |column: &&Column| {
            let has_nulls =
                |rows: &RecordBatch| rows.column_by_name(column.name()).is_some_and(|values| values.null_count() > 0);
            !column.data_type().is_floating() && !old.iter().chain(&new).any(has_nulls)
        };
        let numbered =
            table.columns().iter().find(|column| column.is_numbered() && !binding.capabilities.keeps_versions());
        let mut key: Vec<Column> = numbered.map_or_else(
            || compared.iter().filter(is_matchable).filter(is_whole).cloned().collect(),
            |own| vec![own.clone()],
        );
        if key.is_empty() && !old.is_empty() {
            binding.capabilities.require(Feature::NullKeys)?;
            let any = compared.iter().find(is_matchable).cloned();
            key.push(any.ok_or_else(|| {
                Error::unsupported("the batch has no column that its rows could be found by", "delete them yourself")
            })?);
        }
        if old.is_empty() {
            key.clear();
        }
        let replaces_keys = binding.capabilities.atomicity() == Atomicity::Convergent;
        Ok(Self { table, rows: [old, later, new], compared, key, replaces_keys })
    }

    /// The change set: the delete of each key that loses a row, and the appends of its other rows and of the new ones.
    pub(super) async fn lower(self: &Arc<Self>, lowering: &mut Lowering<'_>) -> Result<Vec<Part>> {
        let columns: Vec<String> = self.table.names().into_iter().map(str::to_owned).collect();
        let (is_by_number, own) = (self.key.iter().any(Column::is_numbered), Arc::clone(self));
        let mut stored = Vec::new();
        if !self.key.is_empty() {
            let keys = blocking(move || match is_by_number {
                true => Keys::of(own.compared.clone(), &own.rows[0]),
                false => Keys::of(own.key.clone(), &[own.rows[0].clone(), own.rows[2].clone()].concat()),
            });
            let keys = Arc::new(keys.await?);
            let (rows, own) = (lowering.session.read_all(lowering.table, &columns).await?, Arc::clone(&keys));
            stored = map_blocking(rows, move |rows| own.select(&rows, true)).try_collect().await?;
            let has_text = self.key.iter().any(|column| column.data_type() == &DataType::Utf8);
            if let Some(keys) = keys.listed().filter(|keys| has_text && keys.num_rows() > 0) {
                let count = |rows: &[RecordBatch]| rows.iter().map(RecordBatch::num_rows).sum::<usize>();
                if count(&lowering.read(keys, &[self.key[0].name().to_owned()]).await?) != count(&stored) {
                    let cause = "the database takes some of the batch's rows for others that are spelt differently, and would delete those too";
                    return Err(Error::unsupported(
                        cause,
                        "give the table a column that numbers its rows, or delete them yourself",
                    ));
                }
            }
        }
        let own = Arc::clone(self);
        blocking(move || own.difference(&stored)).await
    }

    fn difference(&self, stored: &[RecordBatch]) -> Result<Vec<Part>> {
        let [old, later, new] = &self.rows;
        let mut end = 0;
        let all = [old.as_slice(), later, new, stored];
        let ends = all.map(|rows| {
            end += rows.iter().map(RecordBatch::num_rows).sum::<usize>() as u32;
            end
        });
        let (cells, columns) = (Cells::new(&self.table, &all.concat())?, self.table.columns());
        let is_new = |column: &Column| new.iter().all(|rows| rows.column_by_name(column.name()).is_some());
        // A row that comes as it goes stays, with its defaults.
        let can_stay =
            columns.iter().all(|column| column.is_computed() || is_new(column) == self.compared.contains(column));
        // Copies differ at most in what the batch did not bring. Its own have NULL there, or defaults that rise with time.
        let mut by_age = Vec::from_iter(0..columns.len());
        by_age.sort_by_key(|&column| (!columns[column].is_numbered(), !columns[column].data_type().is_temporal()));
        let (mut is_gone, mut missing, mut added) = (vec![false; end as usize], Vec::new(), Vec::new());
        for rows in cells.groups(&self.compared)? {
            let part = |nth: usize| {
                rows.iter()
                    .copied()
                    .filter(move |row| ends.partition_point(|end| end <= row) == nth)
                    .collect::<Vec<_>>()
            };
            let (old, later, new, mut stored) = (part(0), part(1), part(2), part(3));
            let staying = if can_stay { old.len().min(new.len()) } else { 0 };
            added.extend(&new[staying..]);
            if stored.len() < old.len() && staying < old.len() {
                missing.push(old[0]);
                continue;
            }
            let nulls = |row: u32| by_age.iter().filter(|&&column| cells.is_null(column, row)).count();
            stored.sort_by(|left, right| {
                nulls(*left).cmp(&nulls(*right)).then_with(|| cells.compare(&by_age, *left, *right))
            });
            let newer = later.len().min(stored.len().saturating_sub(old.len()));
            stored.iter().rev().skip(newer).take(old.len() - staying).for_each(|&row| is_gone[row as usize] = true);
        }
        if !missing.is_empty() {
            let rows = with_columns_of(&schema_of(&self.compared), &cells.rows)?;
            return Err(changed_by_others(&format!("or deleted the rows with {}", show_rows(&rows, &missing))));
        }

        let is_stored = |row: &u32| *row >= ends[2];
        let whole = |row: u32| columns.iter().map(|column| (!column.is_computed()).then_some(row)).collect::<Vec<_>>();
        let brought = |row: u32| columns.iter().map(|column| is_new(column).then_some(row)).collect::<Vec<_>>();
        let (mut deleted, mut appended) = (Vec::new(), Vec::new());
        for rows in if self.key.is_empty() { Vec::new() } else { cells.groups(&self.key)? } {
            // A destination without transactions replaces all rows of a key, so a new row takes the stored ones along.
            let gets_rows = rows.iter().any(|row| (ends[1]..ends[2]).contains(row)) && self.replaces_keys;
            if let Some(&first) = rows.iter().find(|&row| is_stored(row) && (gets_rows || is_gone[*row as usize])) {
                deleted.push(first);
                appended.extend(
                    rows.iter().filter(|&row| is_stored(row) && !is_gone[*row as usize]).map(|&row| whole(row)),
                );
            }
        }
        appended.extend(added.into_iter().map(brought));
        let key: Vec<String> = self.key.iter().map(|column| column.name().to_owned()).collect();
        let delete = if deleted.is_empty() { None } else { cells.delete(deleted, &key)? };
        Ok(delete.into_iter().chain(cells.appends(appended)?).collect())
    }
}
