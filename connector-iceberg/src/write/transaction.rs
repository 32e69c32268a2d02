//! One table's transaction: its commit, and catching up after a lost race.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use arrow::compute::take;
use merge_core::{BatchId, Counts, Lookups, Part, RecordUpdate, Result, TablePlan, Transaction};
use merge_lake::storage::UncommittedFiles;
use merge_lake::table::{Races, conflict};
use merge_lake::write::{FileChanges, Outputs, RowFiller, TableWrite};

use super::definition;
use super::hiding::hider;
use crate::format::evolve::with_names_of;
use crate::format::write_defaults;
use crate::settings::Settings;
use crate::table::{Commit, TableHandle, Version, check_retyped_values, data_output, lacks_retyped_fields};
use crate::upkeep::tidy;

pub(crate) struct TableTransaction {
    plan: TablePlan,
    write: TableWrite<Version>,
    table: Arc<TableHandle>,
    /// The version that the commit follows. That of a new table is empty, and is not the view's.
    base: Arc<Version>,
    uncommitted: Arc<UncommittedFiles>,
    commit: Commit,
}

/// The columns that have a default for new rows, each with that as an array of one.
struct Defaults(Vec<(String, ArrayRef)>);

impl RowFiller for Defaults {
    fn fill(&self, rows: &RecordBatch) -> Result<RecordBatch> {
        let names = rows.schema_ref().fields().iter().map(|field| field.name());
        let mut columns: Vec<_> = names.zip(rows.columns().iter().cloned()).collect();
        for (name, value) in self.0.iter().filter(|(name, _)| rows.column_by_name(name).is_none()) {
            columns.push((name, take(value, &UInt32Array::from(vec![0; rows.num_rows()]), None)?));
        }
        Ok(if columns.len() == rows.num_columns() { rows.clone() } else { RecordBatch::try_from_iter(columns)? })
    }
}

impl TableTransaction {
    pub(crate) fn begin(table: Arc<TableHandle>, plan: TablePlan, settings: &Settings) -> Result<Self> {
        let latest = table.latest()?;
        plan.check_against(latest.as_ref().map(|latest| &latest.layout.table))?;
        let (base, updates) = match latest {
            None => (table.stage(definition::draft(&plan, settings)?)?, Vec::new()),
            Some(latest) => {
                if !plan.clears() {
                    check_retyped_values(&latest)?;
                }
                let updates = definition::updates(latest.metadata(), &plan, settings)?;
                match changes_names(&plan) {
                    true => (latest.read_as(&with_names_of(latest.metadata().schema()?, &plan))?.into(), updates),
                    false => (latest, updates),
                }
            }
        };
        let metadata = base.metadata().with(&updates);
        let uncommitted = Arc::new(UncommittedFiles::new(Arc::clone(&base.loaded().storage)));
        let outputs = Outputs {
            data: data_output(Arc::clone(&uncommitted), plan.table(), &metadata)?.within(plan.memory()),
            changes: None,
            filler: Arc::new(Defaults(write_defaults(metadata.schema()?)?)),
        };
        let rewrites = !plan.clears() && lacks_retyped_fields(&base, &metadata)?;
        let stored = (!plan.creates()).then(|| Arc::clone(&base));
        let write = TableWrite::new(&plan, stored, outputs, hider(&metadata), rewrites);
        Ok(Self { plan, write, table, base, uncommitted, commit: Commit { updates, ..Commit::default() } })
    }

    /// Works out the files of the commit that follows the base.
    fn plan_commit(&mut self) -> Result<()> {
        let FileChanges { removed, replacements, added, counts, .. } = self.write.changes(|_| Ok(()))?;
        self.commit = Commit { removed, replacements, added, counts, ..std::mem::take(&mut self.commit) };
        Ok(())
    }
}

fn changes_names(plan: &TablePlan) -> bool {
    !plan.dropped_columns().is_empty() || !plan.renamed_columns().is_empty()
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
        self.commit.record = Some(self.write.view.with_recalled(update)?);
        Ok(())
    }

    fn prepare(&mut self, batches: Vec<BatchId>) -> Result<()> {
        self.commit.batches = batches;
        self.plan_commit()
    }

    fn commit(&mut self) -> Result<Counts> {
        let mut races = Races::default();
        while !self.commit.write(&self.table, &self.base, &self.uncommitted)? {
            races.lost()?;
            if changes_names(&self.plan) {
                return Err(conflict("committed first"));
            }
            self.write.view.follow(self.table.latest()?)?;
            self.base = self.write.view.base.clone().ok_or_else(|| conflict("created the table"))?;
            self.plan_commit()?;
        }
        Ok(self.commit.counts)
    }

    /// After its commit, a merge joins the small files that merges have left where it has added another.
    fn after_commit(&mut self) -> Result<()> {
        if self.plan.key().is_empty() && !self.plan.follows_source() || self.plan.clears() {
            return Ok(());
        }
        tidy(&self.table, &self.base, &self.commit)
    }
}
