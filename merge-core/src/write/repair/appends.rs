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

/// Each pattern of NULLs in a key takes a database a statement of its own.
const MOST_NULLABLE: usize = 3;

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
                None => link.write.mode.is_some_and(|mode| Write::new("", mode).only_adds()) && link.write.deleted == 0,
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
        let is_matchable = |column: &&Column| {
            !column.data_type().is_nested() && !column.is_respelt() && !column.is_parsed() && is_in_all(column, &new)
        };
        let is_whole = |column: &&Column| {
            let has_nulls =
                |rows: &RecordBatch| rows.column_by_name(column.name()).is_some_and(|values| values.null_count() > 0);
            !old.iter().chain(&new).any(has_nulls)
        };
        let exact = compared.iter().filter(is_matchable).filter(|column| !column.data_type().is_floating());
        let (whole, with_nulls): (Vec<&Column>, Vec<&Column>) = exact.partition(is_whole);
        let nullable = if binding.capabilities.has(Feature::NullKeys) { MOST_NULLABLE } else { 0 };
        let numbered =
            table.columns().iter().find(|column| column.is_numbered() && !binding.capabilities.keeps_versions());
        let mut key: Vec<Column> = numbered.map_or_else(
            || whole.into_iter().chain(with_nulls.into_iter().take(nullable)).cloned().collect(),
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
        let (mut is_gone, mut missing, mut added) = (vec![false; end as usize], Vec::new(), Vec::new());
        for rows in cells.groups(&self.compared)? {
            let part = |nth: usize| {
                rows.iter()
                    .copied()
                    .filter(move |row| ends.partition_point(|end| end <= row) == nth)
                    .collect::<Vec<_>>()
            };
            let (old, later, new, stored) = (part(0), part(1), part(2), part(3));
            let staying = if can_stay { old.len().min(new.len()) } else { 0 };
            added.extend(&new[staying..]);
            if stored.len() < old.len() && staying < old.len() {
                missing.push(old[0]);
                continue;
            }
            if staying < old.len() {
                let own = self.own_copies(&cells, stored, later, old.len())?;
                own[staying..].iter().for_each(|&row| is_gone[row as usize] = true);
            }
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

    /// The `count` rows that are the batch's own, among the `stored` ones that equal them in all that it brought. The
    /// `later` batches' rows claim theirs first. Of the rest, its own are the newest, with NULL where it brought nothing.
    fn own_copies(&self, cells: &Cells, mut stored: Vec<u32>, mut later: Vec<u32>, count: usize) -> Result<Vec<u32>> {
        let columns = self.table.columns();
        let among = |is_it: &dyn Fn(&Column) -> bool| {
            (0..columns.len()).filter(|&own| is_it(&columns[own])).collect::<Vec<_>>()
        };
        let (numbers, times) = (among(&Column::is_numbered), among(&|column| column.data_type().is_temporal()));
        let filled = |row: u32| (0..columns.len()).filter(|&column| !cells.is_null(column, row)).collect::<Vec<_>>();
        stored.sort_by(|&left, &right| {
            let by_nulls = || filled(right).len().cmp(&filled(left).len());
            cells.compare(&numbers, left, right).then_with(by_nulls).then_with(|| cells.compare(&times, left, right))
        });
        later.sort_by_cached_key(|&row| std::cmp::Reverse(filled(row).len()));
        for row in later {
            let brought = filled(row);
            if let Some(position) = stored.iter().rposition(|&own| cells.compare(&brought, own, row).is_eq())
                && stored.len() > count
            {
                stored.remove(position);
            }
        }
        let own = stored.split_off(stored.len() - count);
        let is_in_doubt = |&other: &u32| {
            let is_as_old =
                numbers.is_empty() && filled(other) == filled(own[0]) && cells.compare(&times, other, own[0]).is_eq();
            is_as_old && cells.compare(&filled(other), other, own[0]).is_ne()
        };
        if stored.iter().any(is_in_doubt) {
            let rows = show_rows(&with_columns_of(&schema_of(&self.compared), &cells.rows)?, &own[..1]);
            let cause = format!(
                "the table has several rows with {rows} that differ in other columns, so it cannot be known which are the batch's"
            );
            return Err(Error::input(cause, "delete them yourself"));
        }
        Ok(own)
    }
}
