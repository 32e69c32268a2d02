//! One table's share of a session: its files, its commit, and catching up after a lost race. Everything here blocks.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use arrow::array::RecordBatch;
use merge_core::{Action, BatchId, Counts, Error, ErrorKind, Part, Result, TablePlan};
use rayon::prelude::*;
use serde_json::{Value, json};
use tracing::debug_span;

use crate::actions::DataFile;
use crate::commit::{Commit, Races};
use crate::compact;
use crate::definition::Definition;
use crate::identity::Identities;
use crate::log::{Log, Version};
use crate::merge::{Effect, Merge};
use crate::new_rows::{NewRows, Outputs, Written};
use crate::new_table;
use crate::output::Output;
use crate::properties::{APPEND_ONLY, DELETION_VECTORS, Properties};
use crate::reader::OpenFile;
use crate::rewrite::{Replacer, Thinned};
use crate::search::are_same_rows;
use crate::session::TableWork;
use crate::statistics::Statistics;
use crate::storage::Additions;
use crate::view::View;

pub(crate) struct TableWrite {
    plan: TablePlan,
    view: View,
    log: Arc<Log>,
    definition: Definition,
    outputs: Outputs,
    identities: Identities,
    /// Whether a column gets another type. Its files could stay only under typeWidening, which many readers lack.
    retypes: bool,
    /// Rows that are added whatever the table holds, and their files.
    appending: NewRows,
    appended: Written,
    /// What those rows, and the earlier rounds of a change set too large for memory, have done.
    settled: Counts,
    thinned_earlier: BTreeMap<String, Thinned>,
    keyed_parts: Vec<Part>,
    keyed_bytes: usize,
    merge: Option<Merge>,
    /// What the merge did to the base, and the files of its updated and new rows.
    merged: Option<(Effect, Written)>,
    replacer: Replacer,
    batches: Vec<BatchId>,
    commit: Option<Commit>,
}

impl TableWrite {
    pub(crate) fn begin(log: Arc<Log>, plan: TablePlan, properties: &Properties) -> Result<Self> {
        let base = log.latest()?;
        plan.check_against(base.as_ref().map(|base| &base.layout.table))?;
        if base.is_none() {
            new_table::check_place(log.storage.as_ref())?;
        }
        let definition = Definition::new(base.as_deref(), &plan, properties)?;
        let mut columns = base.iter().flat_map(|base| base.layout.table.columns()).zip(plan.table().columns());
        let retypes = columns.any(|(before, now)| before.data_type() != now.data_type()) && !plan.clears();
        let may_thin = base.is_some() && !plan.clears() && (retypes || !plan.key().is_empty());

        let additions = Arc::new(Additions::new(Arc::clone(&log.storage)));
        let changes = (may_thin && definition.has_change_feed())
            .then(|| Output::for_changes(Arc::clone(&additions), plan.table(), &definition));
        let data = Output::new(additions, plan.table(), &definition, base.as_deref())?.within(plan.memory());
        let outputs = Outputs { data, changes: changes.transpose()?.map(|output| output.within(plan.memory())) };
        let may_hide = definition.metadata.is_enabled(DELETION_VECTORS) && definition.protocol.has("deletionVectors");
        let mut view = View::new(base);
        view.depends_on_all_rows = plan.clears() || retypes;
        Ok(Self {
            identities: Identities::of(plan.table())?,
            appending: NewRows::new(&outputs),
            replacer: Replacer::new(&outputs.data, may_hide && !retypes),
            plan,
            view,
            log,
            definition,
            outputs,
            retypes,
            appended: Written::default(),
            settled: Counts::default(),
            thinned_earlier: BTreeMap::new(),
            keyed_bytes: 0,
            keyed_parts: Vec::new(),
            merge: None,
            merged: None,
            batches: Vec::new(),
            commit: None,
        })
    }

    /// Merges the parts so far and lets go of them. Each is judged against the base, so rounds do not affect each other.
    fn merge_round(&mut self) -> Result<()> {
        let Some(base) = &self.view.base else { return Ok(()) };
        let mut merge = Merge::new(&self.plan, std::mem::take(&mut self.keyed_parts))?;
        // Without its parts, a round cannot be redone after another writer's commit.
        (self.keyed_bytes, self.view.depends_on_all_rows) = (0, true);
        let effect = merge.meet(base, self.view.recalled.as_ref())?;
        self.settled += effect.counts;
        add_thinned(&mut self.thinned_earlier, merge.thinned(&effect));
        merge.write_rows(&effect, self.view.recalled.as_ref(), &mut self.identities, &mut self.appending)
    }

    /// Works out the commit that follows the base. When the base has moved on, it keeps the files that still hold.
    fn prepare(&mut self) -> Result<Commit> {
        let Self { view, merge, merged, outputs, identities, replacer, appending, .. } = self;
        let (base, recalled) = (view.base.as_deref(), view.recalled.as_ref());
        let effect = merge.as_mut().zip(base).map(|(merge, base)| merge.meet(base, recalled)).transpose()?;
        let mut counts = effect.as_ref().map_or_else(Counts::default, |effect| effect.counts);
        let mut thinned = self.thinned_earlier.clone();
        merge.iter().zip(&effect).for_each(|(merge, effect)| add_thinned(&mut thinned, merge.thinned(effect)));
        let mut thinned: Vec<Thinned> = thinned.into_values().collect();
        let mut cleared = Vec::new();
        if let Some(base) = base.filter(|_| self.plan.clears()) {
            cleared = base.files()?.to_vec();
            counts.deleted = cleared.iter().map(|file| live_rows(base, file)).sum::<Result<u64>>()?;
        }
        if let Some(base) = base.filter(|_| self.retypes) {
            thinned.extend(all_others(base, &thinned)?);
        }
        let removed: Vec<DataFile> = thinned.iter().map(|file| file.open.file.clone()).chain(cleared).collect();
        let removes = !removed.is_empty();
        if removes && self.definition.metadata.is_enabled(APPEND_ONLY) {
            let cause = "the table is append-only, and the write would change or delete rows";
            return Err(Error::new(ErrorKind::Unsupported, cause)
                .with_remedy("only add rows, or lift the rule with -o delta.appendOnly=false"));
        }

        let write_rows = || {
            let (Some(merge), Some(effect)) = (merge.as_ref(), effect) else { return Ok(None) };
            if let Some((_, written)) = merged.take().filter(|(before, _)| are_same_rows(&before.found, &effect.found))
            {
                return Ok(Some((effect, written)));
            }
            let mut new_rows = NewRows::new(outputs);
            merge.write_rows(&effect, recalled, identities, &mut new_rows)?;
            Ok::<_, Error>(Some((effect, new_rows.finish(removes)?)))
        };
        let ((rows, appended), replacements) = debug_span!("write_files").in_scope(|| {
            rayon::join(|| rayon::join(write_rows, || appending.finish(removes)), || replacer.replace(&thinned))
        });
        let (appended, mut added) = (appended?, replacements?);
        self.merged = rows?;
        debug_span!("sync").in_scope(|| self.outputs.data.additions.settle())?;
        self.appended.data.extend(appended.data);
        self.appended.changes.extend(appended.changes);
        self.identities.record_marks(&mut self.definition.metadata)?;

        let written = || self.merged.iter().map(|(_, written)| written).chain([&self.appended]);
        added.extend(written().flat_map(|written| written.data.clone()));
        counts += self.settled;
        Ok(Commit {
            operation: self.operation(),
            change_files: written().filter(|_| removes).flat_map(|written| written.changes.clone()).collect(),
            changes_data: !self.retypes
                || self.outputs.changes.is_none()
                || written().any(|written| !written.changes.is_empty()),
            is_blind: self.merge.is_none() && self.view.recalled.is_none() && !self.view.depends_on_all_rows,
            batches: self.batches.clone(),
            added,
            removed,
            counts,
        })
    }

    fn operation(&self) -> (&'static str, Value) {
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

impl TableWork for TableWrite {
    fn position(&mut self, batch_name: String) -> Result<Option<i64>> {
        self.view.position(batch_name)
    }

    fn read(&mut self, keys: &RecordBatch, columns: &[String]) -> Result<Vec<RecordBatch>> {
        self.view.read(self.plan.table(), keys, columns)
    }

    fn read_all(&mut self, columns: &[String]) -> Result<Vec<RecordBatch>> {
        self.view.read_all(self.plan.table(), columns)
    }

    fn record(&mut self, batch: BatchId) -> Result<()> {
        self.batches.push(batch);
        Ok(())
    }

    fn maximum(&mut self, column: &str) -> Result<Option<i64>> {
        self.view.maximum(self.plan.table(), column)
    }

    fn stage(&mut self, part: Part) -> Result<()> {
        self.identities.observe(&part)?;
        let is_empty = self.view.base.is_none() || self.plan.clears();
        match part.action() {
            Action::Update | Action::Delete if is_empty => {}
            Action::Update | Action::Delete | Action::Upsert | Action::Insert if !is_empty => {
                let bytes = merge_core::own_bytes(part.rows());
                if self.keyed_bytes + bytes > self.plan.memory() && !self.keyed_parts.is_empty() {
                    debug_span!("round").in_scope(|| self.merge_round())?;
                }
                self.keyed_bytes += bytes;
                self.keyed_parts.push(part);
            }
            _ => {
                self.settled.inserted += part.rows().num_rows() as u64;
                self.appending.insert(&self.identities.number(part.rows())?)?;
            }
        }
        Ok(())
    }

    fn apply(&mut self, batch: Option<BatchId>) -> Result<()> {
        self.batches.extend(batch);
        let parts = std::mem::take(&mut self.keyed_parts);
        self.merge = (!parts.is_empty()).then(|| Merge::new(&self.plan, parts)).transpose()?;
        self.commit = Some(self.prepare()?);
        Ok(())
    }

    fn commit(&mut self) -> Result<Option<Counts>> {
        let Some(mut commit) = self.commit.take() else { return Ok(None) };
        let mut races = Races::default();
        while !commit.write(self.view.base.as_deref(), &self.definition, &self.outputs.data.additions)? {
            races.lost()?;
            self.view.follow(self.log.latest()?)?;
            commit = self.prepare()?;
        }
        Ok(Some(self.commit.insert(commit).counts))
    }

    /// After its commit, a merge joins the small files that merges have left where it has added another.
    fn tidy(&mut self) -> Result<()> {
        let (Some(base), Some(commit)) = (&self.view.base, &self.commit) else { return Ok(()) };
        if self.plan.key().is_empty() || self.plan.clears() {
            return Ok(());
        }
        let written = self.merged.iter().map(|(_, written)| written).chain([&self.appended]);
        let partitions = written.flat_map(|written| &written.data).map(|file| &file.constants.partition_values);
        compact::tidy(&self.log, &self.definition, base, commit, &partitions.collect())
    }
}

fn add_thinned(by_path: &mut BTreeMap<String, Thinned>, more: Vec<Thinned>) {
    for file in more {
        by_path.entry(file.open.file.path.clone()).and_modify(|known| known.gone |= &file.gone).or_insert(file);
    }
}

/// Each file that is not thinned already, with the rows that are hidden in it.
fn all_others(version: &Version, thinned: &[Thinned]) -> Result<Vec<Thinned>> {
    let paths: HashSet<&str> = thinned.iter().map(|file| file.open.file.path.as_str()).collect();
    let others = version.files()?.par_iter().filter(|file| !paths.contains(file.path.as_str()));
    others.map(|file| Ok(Thinned { open: OpenFile::new(version, file)?, gone: version.hidden_rows(file)? })).collect()
}

fn live_rows(version: &Version, file: &DataFile) -> Result<u64> {
    let stored = match Statistics::of(file).num_records {
        Some(rows) => rows,
        None => OpenFile::new(version, file)?.row_count(),
    };
    Ok(stored.saturating_sub(file.hidden_count()))
}
