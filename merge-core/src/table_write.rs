//! One table's share of a write: its input, what is prepared from it, and its outcome.

use std::sync::Arc;

use tokio::task::spawn_blocking;
use tracing::{Instrument, debug, debug_span, warn};

use crate::batch::{Batch, Staged};
use crate::bind::Binding;
use crate::budget::Budget;
use crate::capabilities::{Atomicity, Feature};
use crate::cast::survey;
use crate::change_set::BatchId;
use crate::destination::{Destination, Session};
use crate::error::{Error, ErrorKind, Result};
use crate::input::Input;
use crate::layout::require;
use crate::markers::without_placeholders;
use crate::rejects::Reject;
use crate::report::{Counts, Status, TableReport};
use crate::spec::{Mode, SchemaPolicy, Write};
use crate::spool::Spool;
use crate::table::{Column, Table};
use crate::table_def::TableDef;
use crate::{evolve, guards};

#[derive(Clone, Copy)]
pub(crate) enum Outcome {
    Applied(Counts),
    AlreadyApplied,
}

/// It lasts across attempts.
pub(crate) struct TableWrite {
    pub(crate) write: Write,
    pub(crate) name: String,
    spool: Arc<Spool>,
    budget: Budget,
    prepared: Option<Batch>,
    /// Whether core settles its change set.
    is_resolved: bool,
    staged: Staged,
    pub(crate) outcome: Option<Outcome>,
    /// Whether its rejects have been saved, so that they must not change any more.
    pub(crate) has_kept_rejects: bool,
}

impl TableWrite {
    pub(crate) async fn read(
        destination: &dyn Destination,
        write: Write,
        input: Input,
        budget: Budget,
    ) -> Result<Self> {
        // A wrong name or password should not have to wait for a large input.
        match destination.describe(&write.table).await {
            Err(error) if destination.should_redo(&error, 1) => debug!(%error, "left to the first attempt"),
            described => drop(Binding::new(&write, &input.schema, &[], described?, destination)?),
        }
        let input = without_placeholders(input, &write);
        let spool = Spool::fill(input, budget.input(write.is_keyed())).await?;
        if spool.rows > 0 && spool.schema.fields().is_empty() {
            return Err(Error::schema("the input has rows but no columns", "check that it is the right input"));
        }
        let name = destination.display_name(&write.table);
        let is_resolved = (write.is_keyed() || write.replaces_slice())
            && destination.capabilities().atomicity() == Atomicity::Convergent
            && !write.dry_run;
        Ok(Self {
            write,
            name,
            spool: Arc::new(spool),
            prepared: None,
            budget,
            is_resolved,
            staged: Staged::default(),
            outcome: None,
            has_kept_rejects: false,
        })
    }

    pub(crate) fn applied(&mut self, mut counts: Counts) {
        counts += self.staged.resolved;
        self.outcome = Some(Outcome::Applied(counts));
    }

    pub(crate) async fn prepare(&mut self, destination: &dyn Destination) -> Result<Batch> {
        let existing = destination.describe(&self.write.table).await?;
        if let Some(prepared) = self.prepared.as_ref().filter(|prepared| prepared.binding.plan.before == existing) {
            return Ok(prepared.clone());
        }
        let (binding, spool, budget) = (self.bind(existing, destination).await?, Arc::clone(&self.spool), self.budget);
        let prepared = spawn_blocking(move || Batch::new(spool, binding, budget)).await??;
        let truncates = prepared.binding.weighs_deletes() && prepared.summary.truncates;
        let needs = [(Feature::StoredRows, prepared.binding.plan.reads), (Feature::Snapshots, truncates)];
        needs.into_iter().filter(|need| need.1).try_for_each(|need| require(destination, need.0))?;
        guards::check_batch(&self.spool, &prepared.binding, &prepared.summary)?;
        if (self.has_kept_rejects || self.prepared.is_some() && self.write.rejects_table.is_some())
            && self.rejects() != prepared.summary.losses.rejects
        {
            return Err(Error::schema(
                "another writer altered the table, and other rows are now bad",
                "run the write again",
            ));
        }
        Ok(self.prepared.insert(prepared).clone())
    }

    pub(crate) fn rejects(&self) -> &[Reject] {
        self.prepared.as_ref().map_or(&[], |prepared| &prepared.summary.losses.rejects)
    }

    async fn bind(&self, existing: Option<Table>, destination: &dyn Destination) -> Result<Binding> {
        let (write, spool, own) = (&self.write, Arc::clone(&self.spool), self.write.clone());
        let (known, evolves) = (write.columns_of(existing.as_ref()).to_vec(), write.schema == SchemaPolicy::Evolve);
        let adds_columns = known.is_empty() && destination.has_tables() || evolves;
        let surveyed = spawn_blocking(move || survey(&spool, &own, &known, adds_columns))
            .instrument(debug_span!("survey"))
            .await??;
        let binding = Binding::new(write, &self.spool.schema, &surveyed, existing, destination)?;
        match evolves && !binding.plan.creates() {
            true => evolve::widen(binding, Arc::clone(&self.spool), destination).await,
            false => Ok(binding),
        }
    }

    /// Stages and applies the change set. Returns false if the table has the batch already.
    pub(crate) async fn apply(&mut self, session: &mut dyn Session, table: usize) -> Result<bool> {
        let Some(prepared) = &self.prepared else { return Ok(false) };
        let mut batch = None;
        if let Some(name) = self.write.batch_name() {
            let number = self.write.batch_number.unwrap_or(0).cast_signed();
            let stored = session.position(table, &name).await?;
            let is_overtaken = self.write.follows.is_some_and(|follows| follows.map(u64::cast_signed) != stored);
            let is_applied = stored >= Some(number) && !self.write.reapply;
            // Rejects may be mended a few at a time, so a second batch of them need not be a repeat of the first.
            if is_applied && self.write.mended {
                return Err(Error::new(
                    ErrorKind::Input,
                    "the table has taken mended rejects under this batch id already",
                )
                .with_remedy("if these are other rows, add --reapply"));
            }
            if is_applied || is_overtaken {
                return Ok(false);
            }
            // Reapplying an old batch must not make the later ones look new.
            batch = Some(BatchId { name, number: stored.map_or(number, |stored| stored.max(number)) });
        }
        self.staged = prepared.stage(session, table, self.is_resolved).await?;
        session.apply(table, batch.as_ref()).await?;
        Ok(true)
    }

    pub(crate) fn report(&self, destination: &dyn Destination) -> Option<TableReport> {
        let Batch { binding, summary, .. } = self.prepared.as_ref()?;
        let untouched = TableReport {
            received: self.spool.rows,
            dropped_columns: binding.dropped.clone(),
            ..TableReport::untouched(self.name.clone())
        };
        let Outcome::Applied(counts) = self.outcome? else { return Some(untouched) };
        let (losses, unknown_marker) = (&summary.losses, summary.passed_over);
        if unknown_marker > 0 && self.write.mode == Mode::Merge {
            warn!(table = self.name, rows = unknown_marker, "passed over rows whose marker is not i, u or d");
        }
        let name = |column: &Column| column.name().to_owned();
        let plan = &binding.plan;
        let created = plan.table.columns.iter().filter(|_| plan.creates() && destination.has_tables());
        let new_types = created.chain(plan.new_columns()).chain(plan.widened_columns()).map(|column| {
            let spelt = column
                .max_length()
                .filter(|_| column.data_type().is_string())
                .map(|length| format!("varchar({length})").into());
            (
                name(column),
                spelt
                    .or(TableDef::type_json(column.data_type()))
                    .unwrap_or_else(|| column.data_type().to_string().into()),
            )
        });
        Some(TableReport {
            status: if self.write.dry_run { Status::DryRun } else { Status::Applied },
            new_types: new_types.collect(),
            rejected: losses.rejects.len() as u64,
            rejects: losses.rejects.clone(),
            nulled: losses.nulled,
            rounded: losses.rounded,
            truncated: losses.truncated,
            inserted: counts.inserted,
            updated: counts.updated,
            deleted: counts.deleted,
            unknown_marker,
            stale: self.staged.tally.stale_rows,
            unchanged_keys: self.staged.tally.unchanged_keys(counts),
            created: binding.plan.creates() && destination.has_tables(),
            added_columns: binding.plan.new_columns().iter().map(name).collect(),
            widened_columns: binding.plan.widened_columns().into_iter().map(name).collect(),
            unstored_sequence: binding.names(&binding.unstored_sequence()),
            ..untouched
        })
    }
}
