//! Matches the keyed parts of a change set with stored rows: which rows each changes, and which of its own are new.

use std::sync::Arc;

use arrow::array::{ArrayRef, UInt32Array};
use arrow::compute::take_record_batch;
use merge_core::{Action, Counts, KeyIndex, Part, Result, TablePlan};
use rayon::prelude::*;

use super::merge::{FileUpdates, Merge, PartRow};
use super::new_rows::NewRows;
use super::read_cache::ReadCache;
use crate::files::FileDeletes;
use crate::read::{FileHits, Keys, project};
use crate::table::{DataFile, Snapshot};

/// Keyed parts, with their keys numbered.
pub(super) struct NumberedParts {
    pub(super) parts: Vec<Part>,
    pub(super) index: Arc<KeyIndex>,
    /// For each part, its own rows' positions and their keys' numbers.
    own_rows: Vec<(UInt32Array, Vec<u32>)>,
    /// The update or delete of each key.
    pub(super) change_of_key: Vec<Option<PartRow>>,
}

impl NumberedParts {
    /// Also returns each part's key columns.
    pub(super) fn new(plan: &TablePlan, parts: Vec<Part>) -> Result<(Self, Vec<Vec<ArrayRef>>)> {
        let index = parts.first().and_then(Part::selection).map(|first| Arc::clone(first.index()));
        let shares = |index: &Arc<KeyIndex>| {
            parts.iter().all(|part| part.selection().is_some_and(|own| Arc::ptr_eq(own.index(), index)))
        };
        let index = index.filter(shares);
        let parts = if index.is_some() {
            parts
        } else {
            parts.into_iter().map(Part::without_selection).collect::<Result<_>>()?
        };
        let key_columns: Vec<_> = parts.par_iter().map(|part| part.columns(plan.key())).collect::<Result<_>>()?;
        let (index, own_rows): (_, Vec<_>) = match index {
            Some(index) => {
                let selections = parts.iter().filter_map(Part::selection);
                (index, selections.map(|own| (own.positions().clone(), own.key_numbers().to_vec())).collect())
            }
            None => {
                let (schema, count) =
                    (project(plan.table(), plan.key()), parts.iter().map(|part| part.rows().num_rows()).sum());
                let mut index = KeyIndex::new(schema.fields().iter().map(|field| field.data_type().clone()), count)?;
                let numbers: Vec<_> = key_columns.iter().map(|columns| index.insert(columns)).collect::<Result<_>>()?;
                let all_rows = |own: Vec<u32>| (UInt32Array::from_iter_values(0..own.len() as u32), own);
                (index.into(), numbers.into_iter().map(all_rows).collect())
            }
        };
        let mut change_of_key = vec![None; index.len()];
        for (part, (rows, numbers)) in
            own_rows.iter().enumerate().filter(|(part, _)| parts[*part].action() != Action::Insert)
        {
            for (&row, &key) in rows.values().iter().zip(numbers) {
                change_of_key[key as usize] = Some(PartRow { part: part as u32, row });
            }
        }
        Ok((Self { parts, index, own_rows, change_of_key }, key_columns))
    }

    /// What these `changes` of stored rows come to.
    pub(super) fn counts(&self, changes: impl Iterator<Item = PartRow>) -> Counts {
        let mut counts = Counts::default();
        for change in changes {
            let is_delete = self.parts[change.part as usize].action() == Action::Delete;
            counts.deleted += u64::from(is_delete);
            counts.updated += u64::from(!is_delete);
        }
        counts
    }

    /// How many rows are new, given whether the key of each number `is_stored`.
    pub(super) fn new_count(&self, is_stored: &[bool]) -> u64 {
        self.adding().flat_map(|(_, (_, keys))| keys).filter(|key| !is_stored[**key as usize]).count() as u64
    }

    /// Writes those rows.
    pub(super) fn write_new(&self, is_stored: &[bool], new_rows: &mut NewRows<impl DataFile>) -> Result<()> {
        let take_new = |(part, (rows, keys)): &(&Part, &(UInt32Array, Vec<u32>))| {
            let new = rows.values().iter().zip(keys).filter(|(_, key)| !is_stored[**key as usize]);
            take_record_batch(part.rows(), &UInt32Array::from_iter_values(new.map(|(row, _)| *row)))
        };
        for parts in Vec::from_iter(self.adding()).chunks(2 * rayon::current_num_threads()) {
            for rows in parts.par_iter().map(take_new).collect::<Result<Vec<_>, _>>()? {
                new_rows.insert(&rows)?;
            }
        }
        Ok(())
    }

    /// The parts that add the rows of absent keys, each with its own rows.
    fn adding(&self) -> impl Iterator<Item = (&Part, &(UInt32Array, Vec<u32>))> {
        self.parts
            .iter()
            .zip(&self.own_rows)
            .filter(|(part, _)| matches!(part.action(), Action::Insert | Action::Upsert))
    }
}

/// Parts in memory, ready to be matched with any version of the table.
pub(super) struct Matcher<F> {
    numbered: NumberedParts,
    keys: Keys<F>,
}

/// What the parts have found in one version.
pub(super) struct Matches<F> {
    pub(super) found: Vec<FileHits<F>>,
    pub(super) counts: Counts,
    is_stored: Vec<bool>,
    /// For each of the files, the positions that change.
    changes: Vec<Vec<(u64, PartRow)>>,
}

impl<F: DataFile> Matcher<F> {
    pub(super) fn new(plan: &TablePlan, parts: Vec<Part>) -> Result<Self> {
        let _span = tracing::debug_span!("index").entered();
        let (numbered, key_columns) = NumberedParts::new(plan, parts)?;
        let keys = Keys::with_index(project(plan.table(), plan.key()), &key_columns, Arc::clone(&numbered.index));
        Ok(Self { numbered, keys })
    }

    pub(super) fn find(
        &mut self,
        snapshot: &impl Snapshot<File = F>,
        cache: Option<&ReadCache<F>>,
    ) -> Result<Matches<F>> {
        let Self { numbered, keys } = self;
        let cached = cache.map_or(Ok(None), |cache| cache.search(keys, &numbered.parts))?;
        let found = cached.map_or_else(|| tracing::debug_span!("search").in_scope(|| keys.search(snapshot)), Ok)?;
        let mut is_stored = vec![false; keys.len()];
        found.iter().flat_map(|file| &file.hits).for_each(|(_, key)| is_stored[*key as usize] = true);
        let changes_of = |file: &FileHits<F>| {
            file.hits.iter().filter_map(|&(at, key)| Some((at, numbered.change_of_key[key as usize]?))).collect()
        };
        let changes: Vec<Vec<_>> = found.par_iter().map(changes_of).collect();
        let mut counts = numbered.counts(changes.iter().flatten().map(|(_, change)| *change));
        counts.inserted = numbered.new_count(&is_stored);
        Ok(Matches { found, counts, is_stored, changes })
    }

    /// The files that lose rows.
    pub(super) fn deletes(&self, plan: &TablePlan, matches: &Matches<F>) -> Vec<FileDeletes<F>> {
        let merge = self.merge(plan, matches);
        let files = merge.files.par_iter().zip(&matches.found).filter_map(|(file, found)| {
            let gone = merge.leaving_rows(file);
            (!gone.is_empty()).then(|| FileDeletes { open: file.open.clone(), gone: gone | &found.hidden })
        });
        files.collect()
    }

    /// Writes the updated rows and the new ones.
    pub(super) fn write_rows(
        &self,
        plan: &TablePlan,
        matches: &Matches<F>,
        cache: Option<&ReadCache<F>>,
        new_rows: &mut NewRows<F>,
    ) -> Result<()> {
        self.merge(plan, matches).write_updated(cache, new_rows)?;
        self.numbered.write_new(&matches.is_stored, new_rows)
    }

    /// What the parts do to the stored rows among the `matches`.
    fn merge<'a>(&'a self, plan: &'a TablePlan, matches: &'a Matches<F>) -> Merge<'a, F> {
        let files = matches.found.iter().zip(&matches.changes);
        let files = files.map(|(file, changes)| FileUpdates { open: &file.open, changes });
        Merge { plan, parts: &self.numbered.parts, files: files.collect() }
    }
}
