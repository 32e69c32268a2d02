//! One table's transaction: its files, its commit, and catching up after a lost race.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use arrow::array::RecordBatch;
use merge_core::kit::own_bytes;
use merge_core::{
    Action, BatchId, Batches, Column, Counts, Entries, Error, Lookups, Part, RecordUpdate, Result, TablePlan,
    Transaction,
};
use rayon::prelude::*;
use serde_json::{Value, json};
use tracing::debug_span;

use super::merge::{Effect, Merge};
use super::new_rows::{NewRows, Outputs, Written};
use super::new_table;
use super::view::View;
use crate::data::{FileDeletes, OpenFile, Output, Replacer, are_same_rows};
use crate::error::conflict;
use crate::format::{APPEND_ONLY, DELETION_VECTORS, DataFile, Identities, Mapping, Properties, Statistics};
use crate::log::{Commit, Definition, Log, Races, Version};
use crate::storage::UncommittedFiles;
use crate::upkeep::compact;

/// About what the matching of one key needs beside its row: its index, its hit and its change.
const BYTES_TO_MATCH: usize = 48;

pub(crate) struct TableTransaction {
    plan: TablePlan,
    view: View,
    log: Arc<Log>,
    definition: Definition,
    outputs: Outputs,
    identities: Identities,
    /// Whether every file is written again, for a column's other type or name. They could stay only under typeWidening
    /// or column mapping, which many readers lack.
    rewrites: bool,
    /// Rows that are added whatever the table holds, and their files.
    appending: NewRows,
    appended: Written,
    /// What those rows, and the earlier rounds of a change set too large for memory, have done.
    earlier_counts: Counts,
    earlier_deletes: BTreeMap<String, FileDeletes>,
    keyed_parts: Vec<Part>,
    keyed_bytes: usize,
    merge: Option<Merge>,
    /// What the merge did to the base, and the files of its updated and new rows.
    merged: Option<(Effect, Written)>,
    replacer: Replacer,
    batches: Vec<BatchId>,
    record: Option<(RecordUpdate, Entries)>,
    commit: Option<Commit>,
    follow_up: Option<Box<dyn FnOnce() -> Result<()> + Send + Sync>>,
}

impl TableTransaction {
    pub(crate) fn begin(log: Arc<Log>, plan: TablePlan, properties: &Properties) -> Result<Self> {
        let base = log.latest()?;
        plan.check_against(base.as_ref().map(|base| &base.layout.table))?;
        if base.is_none() {
            new_table::check_place(log.storage.as_ref())?;
        }
        let definition = Definition::new(base.as_deref(), &plan, properties)?;
        let changes_names = !plan.dropped_columns().is_empty() || !plan.renamed_columns().is_empty();
        let is_mapped = base.as_ref().is_some_and(|base| base.layout.mapping != Mapping::None);
        // A nested type only gains members.
        let is_retyped =
            |(before, now): (Column, &Column)| before.data_type() != now.data_type() && !now.data_type().is_nested();
        let rewrites = plan.kept_columns().into_iter().zip(plan.table().columns()).any(is_retyped);
        let rewrites = (rewrites || changes_names && !is_mapped) && !plan.clears();
        let base = match base {
            Some(base) if changes_names => Some(base.read_as(base.layout.with_names_of(&plan))?.into()),
            base => base,
        };
        let may_delete = base.is_some() && !plan.clears() && (rewrites || !plan.key().is_empty());

        let uncommitted = Arc::new(UncommittedFiles::new(Arc::clone(&log.storage)));
        let changes = (may_delete && definition.has_change_feed())
            .then(|| Output::for_changes(Arc::clone(&uncommitted), plan.table(), &definition));
        let data = Output::new(uncommitted, plan.table(), &definition, base.as_deref())?.within(plan.memory());
        let changes = changes.transpose()?.map(|output| output.within(plan.memory()));
        let outputs = Outputs { data, changes, rules: definition.rules.clone() };
        let may_hide = definition.metadata.is_enabled(DELETION_VECTORS) && definition.protocol.has("deletionVectors");
        let mut view = View::new(base, &plan);
        view.depends_on_all_rows = plan.clears() || rewrites;
        Ok(Self {
            identities: Identities::of(plan.table())?,
            appending: NewRows::new(&outputs),
            replacer: Replacer::new(&outputs.data, may_hide && !rewrites),
            plan,
            view,
            log,
            definition,
            outputs,
            rewrites,
            appended: Written::default(),
            earlier_counts: Counts::default(),
            earlier_deletes: BTreeMap::new(),
            keyed_bytes: 0,
            keyed_parts: Vec::new(),
            merge: None,
            merged: None,
            batches: Vec::new(),
            record: None,
            commit: None,
            follow_up: None,
        })
    }

    /// Has some work done after the commit.
    #[cfg(feature = "spark")]
    pub(crate) fn followed_by(self, work: impl FnOnce() -> Result<()> + Send + Sync + 'static) -> Self {
        Self { follow_up: Some(Box::new(work)), ..self }
    }

    /// Merges the parts so far and lets go of them. Each is judged against the base, so rounds do not affect each other.
    fn merge_round(&mut self) -> Result<()> {
        let Some(base) = &self.view.base else { return Ok(()) };
        let mut merge = Merge::new(&self.plan, std::mem::take(&mut self.keyed_parts))?;
        // Without its parts, a round cannot be redone after another writer's commit.
        (self.keyed_bytes, self.view.depends_on_all_rows) = (0, true);
        let effect = merge.find_matches(base, self.view.cache.as_ref())?;
        self.earlier_counts += effect.counts;
        add_deletes(&mut self.earlier_deletes, merge.deletes(&effect));
        merge.write_rows(&effect, self.view.cache.as_ref(), &mut self.identities, &mut self.appending)
    }

    /// Works out the commit that follows the base. When the base has moved on, it keeps the files that still hold.
    fn plan_commit(&mut self) -> Result<Commit> {
        self.outputs.data.uncommitted.expect_commit()?;
        let effect = match (&mut self.merge, &self.view.base) {
            (Some(merge), Some(base)) => Some(merge.find_matches(base, self.view.cache.as_ref())?),
            _ => None,
        };
        let mut counts = effect.as_ref().map_or_else(Counts::default, |effect| effect.counts);
        let deletes = self.deletes(effect.as_ref())?;
        let mut removed: Vec<DataFile> = deletes.iter().map(|file| file.open.file.clone()).collect();
        if let Some(base) = &self.view.base
            && self.plan.clears()
        {
            removed.extend_from_slice(base.files()?);
            counts.deleted = base.files()?.iter().map(|file| live_rows(base, file)).sum::<Result<u64>>()?;
        }
        self.check_may_remove(&removed)?;
        let replacements =
            debug_span!("write_files").in_scope(|| self.write_files(effect, &deletes, !removed.is_empty()))?;
        debug_span!("sync").in_scope(|| self.outputs.data.uncommitted.wait_until_durable())?;
        self.identities.record_marks(&mut self.definition.metadata)?;
        counts += self.earlier_counts;
        Ok(self.commit_of(replacements, removed, counts))
    }

    /// The files that lose rows in any round. If a column gets another type, that is every file.
    fn deletes(&self, effect: Option<&Effect>) -> Result<Vec<FileDeletes>> {
        let mut by_path = self.earlier_deletes.clone();
        if let (Some(merge), Some(effect)) = (&self.merge, effect) {
            add_deletes(&mut by_path, merge.deletes(effect));
        }
        let mut deletes: Vec<FileDeletes> = by_path.into_values().collect();
        if let Some(base) = &self.view.base
            && self.rewrites
        {
            deletes.extend(all_others(base, &deletes)?);
        }
        Ok(deletes)
    }

    fn check_may_remove(&self, removed: &[DataFile]) -> Result<()> {
        if removed.is_empty() || !self.definition.metadata.is_enabled(APPEND_ONLY) {
            return Ok(());
        }
        Err(Error::unsupported(
            "the table is append-only, and the write would change or delete rows",
            "only add rows, or lift the rule with -o delta.appendOnly=false",
        ))
    }

    /// Writes the merged and the appended rows, and meanwhile replaces the files that lose rows. Returns the
    /// replacements. Change files are written only if the commit `removes` any file.
    fn write_files(&mut self, effect: Option<Effect>, deletes: &[FileDeletes], removes: bool) -> Result<Vec<DataFile>> {
        let Self { view, merge, merged, outputs, identities, replacer, appending, .. } = self;
        let write_rows = || {
            let (Some(merge), Some(effect)) = (merge.as_ref(), effect) else { return Ok(None) };
            if let Some((before, written)) = merged.take()
                && are_same_rows(&before.found, &effect.found)
            {
                return Ok(Some((effect, written)));
            }
            let mut new_rows = NewRows::new(outputs);
            merge.write_rows(&effect, view.cache.as_ref(), identities, &mut new_rows)?;
            Ok::<_, Error>(Some((effect, new_rows.finish(removes)?)))
        };
        let ((rows, appended), replacements) =
            rayon::join(|| rayon::join(write_rows, || appending.finish(removes)), || replacer.replace(deletes));
        let (appended, replacements) = (appended?, replacements?);
        self.merged = rows?;
        self.appended.data.extend(appended.data);
        self.appended.changes.extend(appended.changes);
        Ok(replacements)
    }

    /// The files of the merged and of the appended rows.
    fn written(&self) -> impl Iterator<Item = &Written> {
        self.merged.iter().map(|(_, written)| written).chain([&self.appended])
    }

    fn commit_of(&self, replacements: Vec<DataFile>, removed: Vec<DataFile>, counts: Counts) -> Commit {
        let change_files: Vec<DataFile> = self.written().flat_map(|written| written.changes.clone()).collect();
        Commit {
            operation: self.operation(),
            changes_data: !self.rewrites || self.outputs.changes.is_none() || !change_files.is_empty(),
            change_files: if removed.is_empty() { Vec::new() } else { change_files },
            is_blind: self.merge.is_none() && self.view.cache.is_none() && !self.view.depends_on_all_rows,
            batches: self.batches.clone(),
            record: self.record.clone(),
            replacements: replacements.len(),
            added: replacements.into_iter().chain(self.written().flat_map(|written| written.data.clone())).collect(),
            removed,
            counts,
        }
    }

    fn operation(&self) -> (&'static str, Value) {
        if self.plan.alters() && self.plan.key().is_empty() && self.appended.data.is_empty() && !self.plan.clears() {
            return ("UPDATE SCHEMA", json!({}));
        }
        if self.plan.key().is_empty() {
            let mode = if self.plan.clears() { "Overwrite" } else { "Append" };
            return (
                "WRITE",
                json!({"mode": mode, "partitionBy": json!(self.plan.table().partition_by()).to_string()}),
            );
        }
        let equalities =
            self.plan.key().iter().map(|name| format!("target.`{0}` <=> source.`{0}`", name.replace('`', "``")));
        ("MERGE", json!({"predicate": equalities.collect::<Vec<_>>().join(" AND ")}))
    }
}

impl Lookups for TableTransaction {
    fn read(&mut self, keys: &RecordBatch, columns: &[String]) -> Result<Batches> {
        self.view.read(self.plan.table(), keys, columns)
    }

    fn read_all(&mut self, columns: &[String]) -> Result<Batches> {
        self.view.read_all(self.plan.table(), columns)
    }

    fn prefers_scan(&mut self, reads: usize) -> Result<bool> {
        self.view.prefers_scan(reads)
    }

    fn maximum(&mut self, column: &str) -> Result<Option<i64>> {
        self.view.maximum(self.plan.table(), column)
    }
}

impl Transaction for TableTransaction {
    fn position(&mut self, batch_name: &str) -> Result<Option<i64>> {
        self.view.position(batch_name)
    }

    fn lookups(&mut self) -> Option<&mut dyn Lookups> {
        Some(self)
    }

    fn stage(&mut self, part: Part) -> Result<()> {
        self.identities.observe(&part)?;
        let is_empty = self.view.base.is_none() || self.plan.clears();
        match part.action() {
            Action::Update | Action::Delete if is_empty => {}
            Action::Update | Action::Delete | Action::Upsert | Action::Insert if !is_empty => {
                let (all, selection) = (part.rows().num_rows().max(1), part.selection());
                let bytes = (own_bytes(part.rows()) / all + BYTES_TO_MATCH)
                    * selection.map_or(all, |own| own.positions().len());
                if self.keyed_bytes + bytes > self.plan.memory() && !self.keyed_parts.is_empty() {
                    debug_span!("round").in_scope(|| self.merge_round())?;
                }
                self.keyed_bytes += bytes;
                self.keyed_parts.push(part);
            }
            _ => {
                let part = part.without_selection()?;
                self.earlier_counts.inserted += part.rows().num_rows() as u64;
                self.appending.insert(&self.identities.number(part.rows())?)?;
            }
        }
        Ok(())
    }

    fn takes_selections(&self) -> bool {
        true
    }

    fn write_record(&mut self, update: RecordUpdate) -> Result<()> {
        self.record = Some(self.view.with_recalled(update)?);
        Ok(())
    }

    fn prepare(&mut self, batches: Vec<BatchId>) -> Result<()> {
        self.batches = batches;
        let parts = std::mem::take(&mut self.keyed_parts);
        self.merge = (!parts.is_empty()).then(|| Merge::new(&self.plan, parts)).transpose()?;
        self.commit = Some(self.plan_commit()?);
        Ok(())
    }

    fn commit(&mut self) -> Result<Counts> {
        let mut commit = self.commit.take().unwrap_or_default();
        let mut races = Races::new();
        while !commit.write(self.view.base.as_deref(), &self.definition, &self.outputs.data.uncommitted)? {
            races.lost()?;
            if !self.plan.dropped_columns().is_empty() || !self.plan.renamed_columns().is_empty() {
                return Err(conflict("committed first"));
            }
            self.view.follow(self.log.latest()?)?;
            commit = self.plan_commit()?;
        }
        Ok(self.commit.insert(commit).counts)
    }

    /// After its commit, a merge joins the small files that merges have left where it has added another.
    fn after_commit(&mut self) -> Result<()> {
        self.follow_up.take().map_or(Ok(()), |work| work())?;
        let (Some(base), Some(commit)) = (&self.view.base, &self.commit) else { return Ok(()) };
        if self.plan.key().is_empty() && !self.plan.follows_source() || self.plan.clears() {
            return Ok(());
        }
        let partitions = self.written().flat_map(|written| &written.data).map(|file| &file.constants.partition_values);
        compact::tidy(&self.log, &self.definition, base, commit, &partitions.collect())
    }
}

fn add_deletes(by_path: &mut BTreeMap<String, FileDeletes>, more: Vec<FileDeletes>) {
    for file in more {
        by_path.entry(file.open.file.path.clone()).and_modify(|known| known.gone |= &file.gone).or_insert(file);
    }
}

/// Each file that is not among the `deletes`, with the rows that are hidden in it.
fn all_others(version: &Version, deletes: &[FileDeletes]) -> Result<Vec<FileDeletes>> {
    let paths: HashSet<&str> = deletes.iter().map(|file| file.open.file.path.as_str()).collect();
    let others = version.files()?.par_iter().filter(|file| !paths.contains(file.path.as_str()));
    others
        .map(|file| Ok(FileDeletes { open: OpenFile::new(version, file)?, gone: version.hidden_rows(file)? }))
        .collect()
}

fn live_rows(version: &Version, file: &DataFile) -> Result<u64> {
    let stored = match Statistics::of(file).num_records {
        Some(rows) => rows,
        None => OpenFile::new(version, file)?.row_count(),
    };
    Ok(stored.saturating_sub(file.hidden_count()))
}
