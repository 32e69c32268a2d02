//! Runs a write's tables together: reads their inputs, makes attempts until one commits, and redoes after a conflict.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tracing::{Instrument, debug, debug_span, warn};

use super::dry_run::DryRun;
use super::lookup::{Rehearsal, in_their_order, phases};
use super::rejects_table::rejects_tables;
use super::report::{Report, Status};
use super::request::Request;
use super::table_run::{Outcome, TableRun};
use crate::contract::{Destination, Error, ErrorKind, Result, Session, TablePlan, Violation, plain_spelling};
use crate::destinations::{backoff, blocking};
use crate::events::Reject;
use crate::input::Budget;
use crate::shape::Language;
use crate::spec::Write;

pub(crate) type KeepRejects = dyn Fn(&[Reject]) -> Result<()> + Send + Sync;

/// How many rejects of a table a report lists, if they have been saved and memory is limited.
const REPORTED_REJECTS: usize = 10_000;

/// A destination, and the settings that hold for every write to it.
#[derive(Clone)]
pub(crate) struct Driver {
    pub(crate) destination: Arc<dyn Destination>,
    pub(crate) keep_rejects: Option<Arc<KeepRejects>>,
    pub(crate) memory_limit: Option<usize>,
    pub(crate) language: Option<Arc<dyn Language>>,
}

impl Driver {
    pub(crate) async fn run(&self, requests: Vec<Request>) -> Result<Report> {
        let destination = self.destination.as_ref();
        let writes: Vec<&Write> = requests.iter().map(|request| &request.write).collect();
        check_writes(destination, &writes)?;
        let (phases, budget) = (phases(&writes)?, Budget::new(self.memory_limit, requests.len()));
        let mut tables = Vec::new();
        for request in requests {
            tables.push(self.read(request, budget).await?);
        }
        let lookups = || tables.iter().flat_map(|table| table.write.lookup.values());
        if phases.len() > 1 || lookups().any(|lookup| lookup.placeholder) {
            let is_dry_run = tables[0].write.dry_run;
            let rehearsal = Rehearsal::new(Arc::clone(&self.destination), lookups().map(|own| own.table.as_str()));
            let keep_rejects = self.keep_rejects.clone().filter(|_| is_dry_run);
            let rehearsing = Self { destination: Arc::new(rehearsal), keep_rejects, ..self.clone() };
            let rehearsed = rehearsing.run_phases(tables.iter().map(TableRun::rehearsed).collect(), &phases, budget);
            let mut report = rehearsed.instrument(debug_span!("rehearse")).await.map_err(|mut error| {
                error.take_committed();
                error
            })?;
            if is_dry_run {
                let applied = report.tables.iter_mut().filter(|table| table.status == Status::Applied);
                applied.for_each(|table| (table.status, table.version) = (Status::DryRun, None));
                return Ok(report);
            }
        }
        self.run_phases(tables, &phases, budget).await
    }

    async fn read(&self, request: Request, budget: Budget) -> Result<TableRun> {
        let name = self.destination.display_name(&request.write.table);
        let table = TableRun::read(self.destination.as_ref(), request, self.language.as_deref(), budget);
        table.instrument(debug_span!("read", table = name)).await.map_err(|error| error.in_table(&name))
    }

    /// Commits the tables of each phase together, after their placeholders.
    async fn run_phases(&self, tables: Vec<TableRun>, phases: &[Vec<usize>], budget: Budget) -> Result<Report> {
        let (mut waiting, mut done) = (BTreeMap::from_iter(tables.into_iter().enumerate()), BTreeMap::new());
        for phase in phases {
            let mut tables: Vec<TableRun> = phase.iter().filter_map(|position| waiting.remove(position)).collect();
            let written = async {
                for table in &mut tables {
                    self.add_placeholders(table, budget).await.map_err(|error| table.explain(error))?;
                }
                self.attempt_until_done(&mut tables, budget).await
            };
            Box::pin(written).await.map_err(|error| with_committed(error, done.values()))?;
            done.extend(phase.iter().copied().zip(tables));
        }
        let are_kept = self.memory_limit.is_some() && self.keep_rejects.is_some();
        let (most, mut tables) = (if are_kept { REPORTED_REJECTS } else { usize::MAX }, Vec::new());
        for table in done.values() {
            let report = table.report_with_rejects(self.destination.as_ref(), most).await;
            tables.push(report.map_err(|error| with_committed(error, done.values()))?);
        }
        Ok(Report { tables })
    }

    async fn add_placeholders(&self, table: &mut TableRun, budget: Budget) -> Result<()> {
        let write = table.write.clone();
        for (column, _) in in_their_order(&write).into_iter().filter(|(_, lookup)| lookup.placeholder) {
            let Some(request) = table.missing_keys(column, self.destination.as_ref()).await? else { continue };
            let mut dimension = [self.read(request, budget).await?];
            let added = self.attempt_until_done(&mut dimension, budget).await;
            added.map_err(|error| error.within(&format!("a placeholder for `{column}`")))?;
            table.placeholders += dimension[0].report(self.destination.as_ref()).inserted;
        }
        Ok(())
    }

    /// The number that a table has stored under each of the batch ids.
    pub(crate) async fn positions(&self, table: &str, batch_ids: &[String]) -> Result<Vec<Option<u64>>> {
        let destination = self.destination.as_ref();
        let read = async {
            if destination.has_tables() && destination.describe(table).await?.is_none() {
                return Ok(vec![None; batch_ids.len()]);
            }
            let positions = destination.positions(table, batch_ids).await?;
            Ok(positions.into_iter().map(|number| number?.try_into().ok()).collect())
        };
        read.await.map_err(|error: Error| error.in_table(&destination.display_name(table)))
    }

    async fn attempt_until_done(&self, tables: &mut [TableRun], budget: Budget) -> Result<()> {
        let mut of_rejects = Vec::new();
        for (failures, wait) in (0..).zip(backoff(Duration::from_millis(3), Duration::from_millis(500))) {
            let attempt = self.attempt_within_constraints(tables, &mut of_rejects, budget);
            let Err(mut error) = attempt.instrument(debug_span!("attempt", failures)).await else { break };
            for (name, counts) in error.take_committed() {
                let all = of_rejects.iter_mut().chain(&mut *tables);
                all.filter(|table| table.write.table == name).for_each(|table| table.applied(counts));
            }
            if !self.destination.should_redo(&error, failures + 1) {
                return Err(with_committed(error, of_rejects.iter().chain(&*tables)));
            }
            // A server needs longer to come back than another writer needs to finish.
            let wait = if error.kind() == ErrorKind::Connection { wait * 20 } else { wait };
            debug!(%error, ?wait, "redoing the write");
            tokio::time::sleep(wait).await;
        }
        Ok(())
    }

    /// Writes the tables' net changes. If the destination's constraints refuse those, it writes each event as a step,
    /// and then again without the rows that it still refuses.
    async fn attempt_within_constraints(
        &self,
        tables: &mut [TableRun],
        of_rejects: &mut Vec<TableRun>,
        budget: Budget,
    ) -> Result<()> {
        loop {
            self.prepare(tables).await?;
            of_rejects.retain(|table| table.outcome.is_some());
            of_rejects.extend(rejects_tables(self.destination.as_ref(), tables, of_rejects, budget).await?);
            self.prepare(of_rejects).await?;
            // Where tables commit one by one, the rejects are safe before their batch counts as done.
            let pending = of_rejects.iter_mut().chain(&mut *tables).filter(|table| table.outcome.is_none());
            match self.attempt(pending.collect()).await {
                Ok(true) => return Ok(()),
                Ok(false) => debug!("redoing the write without the rows that were refused, or in more buckets"),
                Err(error) if error.is_violation() && self.destination.capabilities().takes_steps() => {
                    if tables.iter_mut().map(TableRun::go_stepwise).filter(|is_new| *is_new).count() == 0 {
                        return Err(error);
                    }
                    debug!(%error, "redoing the write in steps");
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// Prepares each table that has no outcome yet, for the state that it has now.
    async fn prepare(&self, tables: &mut [TableRun]) -> Result<()> {
        for table in tables.iter_mut().filter(|table| table.outcome.is_none()) {
            let started = Instant::now();
            let prepared = Box::pin(table.prepare(self.destination.as_ref())).instrument(debug_span!("prepare")).await;
            table.seconds.prepare += started.elapsed();
            prepared.map_err(|error| table.explain(error))?;
        }
        Ok(())
    }

    /// One session, for tables that are prepared. Returns false if the destination has refused some rows, or a
    /// batch has to be divided further.
    async fn attempt(&self, mut pending: Vec<&mut TableRun>) -> Result<bool> {
        if pending.is_empty() {
            return Ok(true);
        }
        let only_name = if let [only] = pending.as_slice() { only.name.clone() } else { String::new() };
        let (plans, mut started): (Vec<TablePlan>, _) =
            (pending.iter().filter_map(|table| table.plan()).collect(), Instant::now());
        let mut session = match pending[0].write.dry_run {
            true => Box::new(DryRun::new(Arc::clone(&self.destination), &plans)),
            false => self
                .destination
                .begin(&plans)
                .instrument(debug_span!("begin"))
                .await
                .map_err(|error| error.in_table(&only_name))?,
        };
        let are_applied = match self.apply(&mut pending, session.as_mut(), &mut started).await {
            Ok(Some(are_applied)) => are_applied,
            refused => {
                if let Err(error) = session.abort().await {
                    warn!(%error, "could not clean up after a failed write");
                }
                return refused.map(|_| false).map_err(|error| error.in_table(&only_name));
            }
        };
        let counts = match are_applied.contains(&true) {
            true => session.commit().instrument(debug_span!("commit")).await,
            false => session.abort().await.map(|()| Vec::new()),
        };
        pending.iter_mut().for_each(|table| table.seconds.commit += started.elapsed());
        let counts = counts.map_err(|error| error.in_table(&only_name))?;
        for (position, (table, is_applied)) in pending.into_iter().zip(are_applied).enumerate() {
            match is_applied {
                true => table.applied(counts.get(position).copied().unwrap_or_default()),
                false => table.outcome = Some(Outcome::AlreadyApplied),
            }
        }
        Ok(true)
    }

    /// Applies the tables, and hands their rejects to the caller, once. Returns whether each was applied, or had the batch
    /// already. It is `None` if the attempt has to be made again.
    async fn apply(
        &self,
        pending: &mut [&mut TableRun],
        session: &mut dyn Session,
        started: &mut Instant,
    ) -> Result<Option<Vec<bool>>> {
        let mut are_applied = Vec::new();
        for (position, table) in pending.iter_mut().enumerate() {
            let span = debug_span!("apply", table = table.name);
            let applied = table.apply(session, position).instrument(span).await;
            table.seconds.stage += std::mem::replace(started, Instant::now()).elapsed();
            are_applied.push(applied.map_err(|error| table.explain(error))?);
            if table.make_room() {
                return Ok(None);
            }
            let violations = table.take_violations();
            if !violations.is_empty() {
                return violations
                    .into_iter()
                    .try_for_each(|(input_row, error)| table.add_violation(input_row, error))
                    .map(|()| None);
            }
        }
        let violations = session.check().instrument(debug_span!("check")).await?;
        if !violations.is_empty() {
            for Violation { table, input_row, error } in violations {
                pending[table].add_violation(input_row, error)?;
            }
            return Ok(None);
        }
        for (table, _) in pending.iter_mut().zip(&are_applied).filter(|(_, is_applied)| **is_applied) {
            let is_due = table.write.sets_rows_aside() && !std::mem::replace(&mut table.has_kept_rejects, true);
            if let (true, Some(keep)) = (is_due, self.keep_rejects.clone()) {
                let summary = table.summary();
                let keep_all = move || match &summary.losses.rejects {
                    none if none.is_empty() => keep(&[]),
                    rejects => rejects.by_chunk().try_for_each(|some| keep(&some?)),
                };
                blocking(keep_all).await.map_err(|error| table.explain(error))?;
            }
        }
        Ok(Some(are_applied))
    }
}

/// The error, which then names those of the tables that have been committed.
fn with_committed<'a>(error: Error, tables: impl Iterator<Item = &'a TableRun>) -> Error {
    tables.fold(error, |error, table| match table.outcome {
        Some(Outcome::Applied(counts)) => error.with_committed(&table.name, counts),
        _ => error,
    })
}

/// Checks the writes' options against each other and against the destination, before any input is read.
pub(crate) fn check_writes(destination: &dyn Destination, writes: &[&Write]) -> Result<()> {
    for (position, write) in writes.iter().enumerate() {
        write.validate_all_but_key()?;
        let name = destination.display_name(&write.table);
        for feature in write.features() {
            destination.capabilities().require(feature).map_err(|error| error.in_table(&name))?;
        }
        if write.dry_run != writes[0].dry_run {
            return Err(Error::usage(
                "only some tables of the write are in a dry run",
                "ask for it in all, or in none",
            ));
        }
        // Each change set is judged against the table as it was, so a second one would not see the first.
        let mut others = writes[..position]
            .iter()
            .map(|earlier| &earlier.table)
            .chain(writes.iter().flat_map(|any| &any.rejects_table));
        if others.any(|other| plain_spelling(other) == plain_spelling(&write.table)) {
            return Err(Error::usage("it is in the write twice", "give it all its input in one entry, or write twice")
                .in_table(&name));
        }
    }
    Ok(())
}
