//! One table's share of a write: its input, what is prepared from it, and its outcome.

use std::sync::Arc;

use serde_json::Value;
use tokio::task::spawn_blocking;
use tracing::{Instrument, debug, debug_span, warn};

use super::batch::{Batch, Staged};
use super::report::{Status, TableReport};
use crate::bind::{Binding, survey, widen};
use crate::contract::{
    Atomicity, BatchId, Column, Counts, Destination, Error, Feature, Result, Session, Table, TableDef,
};
use crate::destinations::blocking;
use crate::events::Reject;
use crate::input::{Budget, Input, Spool};
use crate::modes::check_batch;
use crate::spec::{SchemaPolicy, Write, without_placeholders};

#[derive(Clone, Copy)]
pub(crate) enum Outcome {
    Applied(Counts),
    AlreadyApplied,
}

/// What a caller asks of one table.
pub(crate) struct Request {
    pub(crate) write: Write,
    pub(crate) input: Input,
    /// In a stream, the stored position that the batch follows on from. From any other, it is not applied.
    pub(crate) follows: Option<Option<u64>>,
}

impl From<(Write, Input)> for Request {
    fn from((write, input): (Write, Input)) -> Self {
        Self { write, input, follows: None }
    }
}

/// One table's share of a write, from the reading of its input through every attempt to its report.
pub(crate) struct TableRun {
    pub(crate) write: Write,
    follows: Option<Option<u64>>,
    /// What reports and errors call the table.
    pub(crate) name: String,
    spool: Arc<Spool>,
    budget: Budget,
    prepared: Option<Batch>,
    /// Whether core resolves its change set against the stored rows.
    is_resolved: bool,
    staged: Staged,
    pub(crate) outcome: Option<Outcome>,
    /// Whether its rejects have been saved, so that they must not change any more.
    pub(crate) has_kept_rejects: bool,
}

impl TableRun {
    /// Reads the whole input.
    pub(crate) async fn read(destination: &dyn Destination, request: Request, budget: Budget) -> Result<Self> {
        let (write, input, follows) = (request.write.effective(), request.input, request.follows);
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
            follows,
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

    /// Binds the write to the table as it is now, and casts the rows for that.
    pub(crate) async fn prepare(&mut self, destination: &dyn Destination) -> Result<Batch> {
        let existing = destination.describe(&self.write.table).await?;
        if let Some(prepared) = self.prepared.as_ref().filter(|prepared| prepared.binding.before == existing) {
            return Ok(prepared.clone());
        }
        let (binding, spool, budget) = (self.bind(existing, destination).await?, Arc::clone(&self.spool), self.budget);
        let prepared = blocking(move || Batch::new(spool, binding, budget)).await?;
        let truncates = prepared.binding.deletes_need_stored_rows() && prepared.summary.truncates;
        let needs = [(Feature::StoredRows, prepared.plan.reads), (Feature::Snapshots, truncates)];
        needs.into_iter().filter(|need| need.1).try_for_each(|need| destination.capabilities().require(need.0))?;
        check_batch(&self.spool, &prepared.binding, &prepared.summary, &prepared.plan)?;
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
        match evolves && binding.before.is_some() {
            true => widen(binding, Arc::clone(&self.spool), destination).await,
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
            let is_overtaken = self.follows.is_some_and(|follows| follows.map(u64::cast_signed) != stored);
            let is_applied = stored >= Some(number) && !self.write.reapply;
            // Rejects may be mended a few at a time, so a second batch of them need not be a repeat of the first.
            if is_applied && self.write.mended {
                return Err(Error::input(
                    "the table has taken mended rejects under this batch id already",
                    "if these are other rows, add --reapply",
                ));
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
        let Batch { binding, summary, plan, .. } = self.prepared.as_ref()?;
        let untouched = TableReport {
            received: self.spool.rows,
            dropped_columns: binding.dropped.clone(),
            ..TableReport::untouched(self.name.clone())
        };
        let Outcome::Applied(counts) = self.outcome? else { return Some(untouched) };
        let (losses, unknown_marker) = (&summary.losses, summary.passed_over);
        if unknown_marker > 0 && self.write.passes_unknown_markers_over() {
            warn!(table = self.name, rows = unknown_marker, "passed over rows whose marker is not i, u or d");
        }
        let name = |column: &Column| column.name().to_owned();
        let created = plan.creates() && destination.has_tables();
        let new_columns = if created { plan.table().columns() } else { plan.new_columns() };
        Some(TableReport {
            status: if self.write.dry_run { Status::DryRun } else { Status::Applied },
            new_types: new_columns
                .iter()
                .chain(plan.widened_columns())
                .map(|column| (name(column), spelt_type(column)))
                .collect(),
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
            created,
            added_columns: plan.new_columns().iter().map(name).collect(),
            widened_columns: plan.widened_columns().into_iter().map(name).collect(),
            unstored_sequence: binding
                .names(binding.roles.sequence.iter().filter(|column| !binding.is_stored(**column))),
            ..untouched
        })
    }
}

/// The column's type as a table definition would spell it.
fn spelt_type(column: &Column) -> Value {
    match column.max_length() {
        Some(length) if column.data_type().is_string() => format!("varchar({length})").into(),
        _ => TableDef::type_json(column.data_type()).unwrap_or_else(|| column.data_type().to_string().into()),
    }
}
