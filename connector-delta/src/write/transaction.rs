//! One table's transaction: its commit, and catching up after a lost race.

use std::sync::Arc;

use arrow::array::RecordBatch;
use merge_core::{
    BatchId, Column, Counts, Entries, Error, Lookups, Part, RecordUpdate, Result, TablePlan, Transaction,
};
use merge_lake::files::RowHider;
use merge_lake::storage::UncommittedFiles;
use merge_lake::table::{Races, conflict};
use merge_lake::write::{FileChanges, Outputs, RowFiller, TableWrite};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::new_table;
use crate::data::{DeletionVectors, change_output, data_output};
use crate::format::{APPEND_ONLY, DELETION_VECTORS, DataFile, Identities, Mapping, Properties, Rules};
use crate::log::{Commit, Definition, Log, Version};
use crate::upkeep::compact;

pub(crate) struct TableTransaction {
    plan: TablePlan,
    write: TableWrite<Version>,
    log: Arc<Log>,
    definition: Definition,
    uncommitted: Arc<UncommittedFiles>,
    filler: Arc<Filler>,
    /// Whether every file is written again while the change data feed has to know which rows have changed.
    rewrites_under_feed: bool,
    batches: Vec<BatchId>,
    record: Option<(RecordUpdate, Entries)>,
    commit: Option<Commit>,
    follow_up: Option<Box<dyn FnOnce() -> Result<()> + Send + Sync>>,
}

/// The table's identity columns, and its constraints and generated columns.
struct Filler {
    identities: Mutex<Identities>,
    rules: Option<Arc<Rules>>,
}

impl RowFiller for Filler {
    fn observe(&self, part: &Part) -> Result<()> {
        self.identities.lock().observe(part)
    }

    fn fill(&self, rows: &RecordBatch) -> Result<RecordBatch> {
        self.identities.lock().number(rows)
    }

    fn complete(&self, rows: &RecordBatch) -> Result<RecordBatch> {
        self.rules.as_ref().map_or_else(|| Ok(rows.clone()), |rules| rules.complete(rows))
    }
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
        // For a column's other type or name, files could stay only under typeWidening or column mapping, which many
        // readers lack.
        let rewrites = plan.kept_columns().into_iter().zip(plan.table().columns()).any(is_retyped);
        let rewrites = (rewrites || changes_names && !is_mapped) && !plan.clears();
        let base = match base {
            Some(base) if changes_names => Some(base.read_as(base.layout.with_names_of(&plan))?.into()),
            base => base,
        };
        let may_delete = base.is_some() && !plan.clears() && (rewrites || !plan.key().is_empty());

        let uncommitted = Arc::new(UncommittedFiles::new(Arc::clone(&log.storage)));
        // Otherwise readers of the feed tell the changes from the data files.
        let changes = (may_delete && definition.has_change_feed())
            .then(|| change_output(Arc::clone(&uncommitted), plan.table(), &definition));
        let changes = changes.transpose()?.map(|output| output.within(plan.memory()));
        let data = data_output(Arc::clone(&uncommitted), plan.table(), &definition, base.as_deref())?;
        let filler =
            Arc::new(Filler { identities: Identities::of(plan.table())?.into(), rules: definition.rules.clone() });
        let may_hide = definition.metadata.is_enabled(DELETION_VECTORS) && definition.protocol.has("deletionVectors");
        let hider = may_hide.then(|| Box::new(DeletionVectors) as Box<dyn RowHider<DataFile>>);
        let rewrites_under_feed = rewrites && changes.is_some();
        let outputs = Outputs { data: data.within(plan.memory()), changes, filler: filler.clone() };
        Ok(Self {
            write: TableWrite::new(&plan, base, outputs, hider, rewrites),
            plan,
            log,
            definition,
            uncommitted,
            filler,
            rewrites_under_feed,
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

    /// Works out the commit that follows the base.
    fn plan_commit(&mut self) -> Result<Commit> {
        self.uncommitted.expect_commit()?;
        let is_append_only = self.definition.metadata.is_enabled(APPEND_ONLY);
        let FileChanges { removed, replacements, added, change_files, counts, is_blind } =
            self.write.changes(|removed| if is_append_only { check_none_removed(removed) } else { Ok(()) })?;
        self.filler.identities.lock().record_marks(&mut self.definition.metadata)?;
        Ok(Commit {
            operation: self.operation(!added.is_empty()),
            changes_data: !self.rewrites_under_feed || !change_files.is_empty(),
            change_files: if removed.is_empty() { Vec::new() } else { change_files },
            is_blind,
            batches: self.batches.clone(),
            record: self.record.clone(),
            replacements: replacements.len(),
            added: [replacements, added].concat(),
            removed,
            counts,
        })
    }

    fn operation(&self, adds_rows: bool) -> (&'static str, Value) {
        if self.plan.alters() && self.plan.key().is_empty() && !adds_rows && !self.plan.clears() {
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

fn check_none_removed(removed: &[DataFile]) -> Result<()> {
    if removed.is_empty() {
        return Ok(());
    }
    Err(Error::unsupported(
        "the table is append-only, and the write would change or delete rows",
        "only add rows, or lift the rule with -o delta.appendOnly=false",
    ))
}

impl Transaction for TableTransaction {
    fn position(&mut self, batch_name: &str) -> Result<Option<i64>> {
        self.write.view.position(batch_name)
    }

    fn lookups(&mut self) -> Option<&mut dyn Lookups> {
        Some(&mut self.write.view)
    }

    fn stage(&mut self, part: Part) -> Result<()> {
        self.write.stage(part)
    }

    fn takes_selections(&self) -> bool {
        true
    }

    fn write_record(&mut self, update: RecordUpdate) -> Result<()> {
        self.record = Some(self.write.view.with_recalled(update)?);
        Ok(())
    }

    fn prepare(&mut self, batches: Vec<BatchId>) -> Result<()> {
        self.batches = batches;
        self.commit = Some(self.plan_commit()?);
        Ok(())
    }

    fn commit(&mut self) -> Result<Counts> {
        let mut commit = self.commit.take().unwrap_or_default();
        let mut races = Races::default();
        while !commit.write(self.write.view.base.as_deref(), &self.definition, &self.uncommitted)? {
            races.lost()?;
            if !self.plan.dropped_columns().is_empty() || !self.plan.renamed_columns().is_empty() {
                return Err(conflict("committed first"));
            }
            self.write.view.follow(self.log.latest()?)?;
            commit = self.plan_commit()?;
        }
        Ok(self.commit.insert(commit).counts)
    }

    /// After its commit, a merge joins the small files that merges have left where it has added another.
    fn after_commit(&mut self) -> Result<()> {
        self.follow_up.take().map_or(Ok(()), |work| work())?;
        let (Some(base), Some(commit)) = (&self.write.view.base, &self.commit) else { return Ok(()) };
        if self.plan.key().is_empty() && !self.plan.follows_source() || self.plan.clears() {
            return Ok(());
        }
        let partitions = commit.added[commit.replacements..].iter().map(|file| &file.constants.partition_values);
        compact::tidy(&self.log, &self.definition, base, commit, &partitions.collect())
    }
}
