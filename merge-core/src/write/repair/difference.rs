//! Turns a keyed table's rows into those that a repair wants, where they are the ones that it expects. It blocks.

use std::collections::BTreeSet;

use arrow::array::{RecordBatch, UInt32Array};

use super::rows::{Cells, Keys, changed_by_others, schema_of, show_rows};
use crate::bind::Binding;
use crate::contract::{Action, Column, Part, Result};
use crate::destinations::with_columns_of;
use crate::modes::DBT_ID;

/// The rows of the keys in question.
pub(super) struct States {
    /// Before the first batch that is played again.
    pub(super) before: Vec<RecordBatch>,
    /// After all of them as they were, and as they are to be.
    pub(super) expected: Vec<RecordBatch>,
    pub(super) wanted: Vec<RecordBatch>,
    pub(super) stored: Vec<RecordBatch>,
    /// For each column that has a default, the keys for which an event of the wanted table brings NULL there.
    pub(super) nulled: Vec<(String, Keys)>,
}

/// The rows of one key in each of the states.
struct Key<'a> {
    before: &'a [u32],
    expected: &'a [u32],
    wanted: &'a [u32],
    stored: &'a [u32],
}

struct Comparison<'a> {
    cells: Cells<'a>,
    /// A version's start, by which the rows of a key are paired.
    start: Vec<usize>,
    /// The columns that number rows. A played row has NULL there if it is new.
    numbers: Vec<usize>,
    values: Vec<usize>,
    /// Those among the values that some batch writes, and those that each does. In the others a played row may have NULL
    /// for a default.
    written: Vec<usize>,
    always_written: Vec<usize>,
    tracked: Vec<usize>,
    /// The columns that have a default, each with whether an event brings NULL there for each row's key.
    nulled: Vec<(usize, Vec<bool>)>,
}

#[derive(Default)]
struct Changes {
    deleted: Vec<u32>,
    /// A stored row, the one that was expected, and the one that is wanted.
    updated: Vec<[u32; 3]>,
    added: Vec<Vec<Option<u32>>>,
}

/// The change set. `brought` has the columns of each batch that was played.
pub(super) fn difference(states: &States, brought: &[Vec<String>], binding: &Binding) -> Result<Vec<Part>> {
    let all = [&states.before, &states.expected, &states.wanted, &states.stored];
    let mut end = 0;
    let ends = all.map(|rows| {
        end += rows.iter().map(RecordBatch::num_rows).sum::<usize>() as u32;
        end
    });
    let mut comparison = Comparison::new(
        Cells::new(&binding.table, &all.into_iter().flatten().cloned().collect::<Vec<_>>())?,
        brought,
        binding,
    );
    for (name, keys) in &states.nulled {
        let column = comparison.cells.position(name);
        comparison.nulled.extend(column.zip(Some(keys.has_rows(&comparison.cells.rows)?)));
    }
    let key: Vec<Column> = binding.roles.key.iter().map(|&column| binding.column(column).clone()).collect();
    let (mut changes, mut conflicts) = (Changes::default(), Vec::new());
    for mut rows in comparison.cells.groups(&key)? {
        let state = |row: u32| ends.partition_point(|end| *end <= row);
        let by_cells = |left: u32, right: u32| {
            comparison
                .cells
                .compare(&comparison.start, left, right)
                .then_with(|| comparison.cells.compare(&comparison.written, left, right))
        };
        rows.sort_by(|&left, &right| state(left).cmp(&state(right)).then_with(|| by_cells(left, right)));
        let [before, expected, wanted, stored] = [0, 1, 2, 3].map(|own| {
            &rows[rows.partition_point(|&row| state(row) < own)..rows.partition_point(|&row| state(row) <= own)]
        });
        let key = Key { before, expected, wanted, stored };
        if comparison.is_unchanged(&key) {
            continue;
        }
        if comparison.is_as_expected(&key) {
            comparison.add_changes(&key, &mut changes);
        } else {
            conflicts.push(rows[0]);
        }
    }
    if !conflicts.is_empty() {
        let keys = with_columns_of(&schema_of(&key), &comparison.cells.rows)?;
        return Err(changed_by_others(&format!("the rows of {}", show_rows(&keys, &conflicts))));
    }
    comparison.parts(changes, &binding.matched_names())
}

impl<'a> Comparison<'a> {
    fn new(cells: Cells<'a>, brought: &[Vec<String>], binding: &Binding) -> Self {
        let positions = |names: Vec<String>| names.iter().filter_map(|name| cells.position(name)).collect::<Vec<_>>();
        let (columns, identity) = (binding.table.columns(), positions(binding.names(&binding.roles.identity)));
        let key = positions(binding.names(&binding.roles.key));
        let is_number =
            |column: &usize| (columns[*column].is_numbered() || identity.contains(column)) && !key.contains(column);
        let is_value = |column: &usize| {
            !is_number(column)
                && !columns[*column].is_computed()
                && !columns[*column].name().eq_ignore_ascii_case(DBT_ID)
        };
        let values: Vec<usize> = (0..columns.len()).filter(is_value).collect();
        let own: Vec<usize> =
            binding.validity.iter().flat_map(|validity| validity.columns()).map(|column| column.0).collect();
        let own = [own, positions(binding.names(&binding.roles.soft_delete))].concat();
        let is_in = |names: &Vec<String>, column: usize| names.iter().any(|name| name == columns[column].name());
        let among_values = |is_it: &dyn Fn(usize) -> bool| {
            values.iter().copied().filter(|&column| own.contains(&column) || is_it(column)).collect::<Vec<_>>()
        };
        let written = among_values(&|column| brought.iter().any(|names| is_in(names, column)));
        let sequence = binding
            .write
            .sequence
            .iter()
            .filter_map(|name| columns.iter().position(|own| own.name().eq_ignore_ascii_case(name)));
        let untracked = [own.clone(), sequence.collect()].concat();
        Self {
            start: binding.validity.iter().map(|validity| validity.from.0).collect(),
            numbers: (0..columns.len()).filter(is_number).collect(),
            always_written: among_values(&|column| brought.iter().all(|names| is_in(names, column))),
            tracked: written.iter().copied().filter(|column| !untracked.contains(column)).collect(),
            nulled: Vec::new(),
            written,
            values,
            cells,
        }
    }

    fn differ(&self, column: usize, left: u32, right: u32) -> bool {
        self.cells.compare(&[column], left, right).is_ne()
    }

    /// Whether a played row's NULL stands for the column's default, since neither an old row nor an event has put it there.
    fn is_default(&self, column: usize, row: u32, key: &Key) -> bool {
        self.cells.is_null(column, row)
            && self.nulled.iter().any(|(own, is_nulled)| *own == column && !is_nulled[row as usize])
            && key.before.iter().all(|&old| !self.cells.is_null(column, old))
    }

    fn is_unchanged(&self, key: &Key) -> bool {
        let is_same = |(&left, &right): (&u32, &u32)| {
            [&self.values, &self.numbers].iter().all(|columns| self.cells.compare(columns, left, right).is_eq())
        };
        key.expected.len() == key.wanted.len() && key.expected.iter().zip(key.wanted).all(is_same)
    }

    /// Whether the table has the rows that the batches have left, in the columns that they write and those that change.
    fn is_as_expected(&self, key: &Key) -> bool {
        let is_same = |(&expected, &stored): (&u32, &u32)| {
            let wanted = self.at_start(key.wanted, expected).first();
            let matters = |column: usize| {
                self.written.contains(&column) || wanted.is_some_and(|&wanted| self.differ(column, expected, wanted))
            };
            let may_be_default = |column: usize| {
                let may_be_unwritten =
                    !self.always_written.contains(&column) || self.cells.table.columns()[column].has_default();
                self.cells.is_null(column, expected) && may_be_unwritten
            };
            self.values
                .iter()
                .all(|&column| !self.differ(column, expected, stored) || may_be_default(column) || !matters(column))
        };
        key.expected.len() == key.stored.len() && key.expected.iter().zip(key.stored).all(is_same)
    }

    /// Those of a key's rows that start when this one does.
    fn at_start<'r>(&self, rows: &'r [u32], row: u32) -> &'r [u32] {
        let rest = &rows[rows.partition_point(|&own| self.cells.compare(&self.start, own, row).is_lt())..];
        &rest[..rest.partition_point(|&own| self.cells.compare(&self.start, own, row).is_eq())]
    }

    fn add_changes(&self, key: &Key, changes: &mut Changes) {
        let is_new = |row: u32| self.numbers.iter().all(|&column| self.cells.is_null(column, row));
        let has_numbers_of = |wanted: u32, stored: u32| {
            self.numbers
                .iter()
                .all(|&column| self.cells.is_null(column, wanted) || !self.differ(column, wanted, stored))
        };
        // A number that a wanted row has had all along is not free for another.
        let is_free = |stored: u32| key.wanted.iter().all(|&wanted| is_new(wanted) || !has_numbers_of(wanted, stored));
        let (mut gone, mut kept) = (Vec::new(), BTreeSet::new());
        for &stored in key.stored {
            let is_same_row =
                |wanted: u32| if is_new(wanted) { is_free(stored) } else { has_numbers_of(wanted, stored) };
            match [key.stored, key.expected, key.wanted].map(|rows| self.at_start(rows, stored)) {
                [[_], &[expected], &[wanted]] if is_same_row(wanted) => {
                    kept.insert(wanted);
                    self.add_update([stored, expected, wanted], key, changes);
                }
                _ => gone.push(stored),
            }
        }
        changes.deleted.extend(&gone);
        gone.retain(|&stored| is_free(stored));
        for &wanted in key.wanted.iter().filter(|wanted| !kept.contains(wanted)) {
            // A version that only starts at another time keeps its number.
            let same = gone
                .iter()
                .position(|&stored| is_new(wanted) && self.cells.compare(&self.tracked, stored, wanted).is_eq());
            let numbered = same.map_or(wanted, |position| gone.remove(position));
            let cell = |column: usize| {
                let (own, row) = (
                    &self.cells.table.columns()[column],
                    if self.numbers.contains(&column) { numbered } else { wanted },
                );
                let is_left_out = own.is_computed()
                    || own.is_numbered() && self.cells.is_null(column, row)
                    || self.is_default(column, row, key);
                (!is_left_out).then_some(row)
            };
            changes.added.push((0..self.cells.table.columns().len()).map(cell).collect());
        }
    }

    /// Updates a stored row. No update can give a cell its default, so for that the row is written anew.
    fn add_update(&self, rows @ [stored, expected, wanted]: [u32; 3], key: &Key, changes: &mut Changes) {
        let changes_cell = |column: usize| self.values.contains(&column) && self.differ(column, expected, wanted);
        let resets = |column: usize| changes_cell(column) && self.is_default(column, wanted, key);
        if self.nulled.iter().any(|(column, _)| resets(*column)) {
            let cell = |(column, own): (usize, &Column)| {
                (!own.is_computed() && !resets(column)).then_some(if changes_cell(column) { wanted } else { stored })
            };
            changes.deleted.push(stored);
            changes.added.push(self.cells.table.columns().iter().enumerate().map(cell).collect());
        } else if self.cells.compare(&self.values, expected, wanted).is_ne() {
            changes.updated.push(rows);
        }
    }

    fn parts(&self, Changes { deleted, updated, added }: Changes, key: &[String]) -> Result<Vec<Part>> {
        let mut parts = Vec::from_iter(self.cells.delete(deleted, key)?);
        if !updated.is_empty() {
            let changes = |column: usize, [_, expected, wanted]: [u32; 3]| self.differ(column, expected, wanted);
            let is_needed = |column: &usize| {
                key.iter().any(|name| name == self.cells.table.columns()[*column].name())
                    || self.values.contains(column) && updated.iter().any(|&rows| changes(*column, rows))
            };
            let sources = |column: usize| {
                UInt32Array::from_iter_values(
                    updated.iter().map(|&rows| if changes(column, rows) { rows[2] } else { rows[0] }),
                )
            };
            let cells = (0..self.cells.table.columns().len()).filter(is_needed).map(|column| (column, sources(column)));
            parts.push(self.cells.part(Action::Update, cells.collect(), key)?);
        }
        parts.extend(self.cells.appends(added)?);
        Ok(parts)
    }
}
