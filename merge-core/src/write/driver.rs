//! Runs a write's tables together: reads their inputs, makes attempts until one commits, and redoes after a conflict.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tracing::{Instrument, debug, debug_span, warn};

use super::dry_run::DryRun;
use super::rejects_table::rejects_tables;
use super::report::Report;
use super::request::Request;
use super::table_run::{Outcome, TableRun};
use crate::contract::{Destination, Error, ErrorKind, Result, Session, TablePlan, plain_spelling};
use crate::destinations::{backoff, blocking};
use crate::events::Reject;
use crate::input::Budget;
use crate::spec::Write;

pub(crate) type KeepRejects = dyn Fn(&[Reject]) -> Result<()> + Send + Sync;

/// A destination, and the settings that hold for every write to it.
#[derive(Clone)]
pub(crate) struct Driver {
    pub(crate) destination: Arc<dyn Destination>,
    pub(crate) keep_rejects: Option<Arc<KeepRejects>>,
    pub(crate) memory_limit: Option<usize>,
}

impl Driver {
    pub(crate) async fn run(&self, requests: Vec<Request>) -> Result<Report> {
        let destination = self.destination.as_ref();
        check_writes(destination, &requests.iter().map(|request| &request.write).collect::<Vec<_>>())?;
        let (mut tables, budget) = (Vec::new(), Budget::new(self.memory_limit, requests.len()));
        for request in requests {
            let name = destination.display_name(&request.write.table);
            let table =
                TableRun::read(destination, request, budget).instrument(debug_span!("read", table = name)).await;
            tables.push(table.map_err(|error| error.in_table(&name))?);
        }
        self.attempt_until_done(&mut tables, budget).await?;
        Ok(Report { tables: tables.iter().map(|table| table.report(destination)).collect() })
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
            let attempt = async {
                self.prepare(tables).await?;
                of_rejects.retain(|table: &TableRun| table.outcome.is_some());
                of_rejects.extend(rejects_tables(self.destination.as_ref(), tables, &of_rejects, budget).await?);
                self.prepare(&mut of_rejects).await?;
                // Where tables commit one by one, the rejects are safe before their batch counts as done.
                self.attempt(
                    of_rejects.iter_mut().chain(&mut *tables).filter(|table| table.outcome.is_none()).collect(),
                )
                .await
            };
            let Err(mut error) = attempt.instrument(debug_span!("attempt", failures)).await else { break };
            for (name, counts) in error.take_committed() {
                let all = of_rejects.iter_mut().chain(&mut *tables);
                all.filter(|table| table.write.table == name).for_each(|table| table.applied(counts));
            }
            if !self.destination.should_redo(&error, failures + 1) {
                return Err(of_rejects.iter().chain(&*tables).fold(error, |error, table| match table.outcome {
                    Some(Outcome::Applied(counts)) => error.with_committed(&table.name, counts),
                    _ => error,
                }));
            }
            // A server needs longer to come back than another writer needs to finish.
            let wait = if error.kind() == ErrorKind::Connection { wait * 20 } else { wait };
            debug!(%error, ?wait, "redoing the write");
            tokio::time::sleep(wait).await;
        }
        Ok(())
    }

    /// Prepares each table that has no outcome yet, for the state that it has now.
    async fn prepare(&self, tables: &mut [TableRun]) -> Result<()> {
        for table in tables.iter_mut().filter(|table| table.outcome.is_none()) {
            let started = Instant::now();
            let prepared = table.prepare(self.destination.as_ref()).instrument(debug_span!("prepare")).await;
            table.seconds.prepare += started.elapsed();
            prepared.map_err(|error| table.explain(error))?;
        }
        Ok(())
    }

    /// One session, for tables that are prepared.
    async fn attempt(&self, mut pending: Vec<&mut TableRun>) -> Result<()> {
        if pending.is_empty() {
            return Ok(());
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
        let mut are_applied = Vec::new();
        for (position, table) in pending.iter_mut().enumerate() {
            let span = debug_span!("apply", table = table.name);
            let applied = self.apply(table, session.as_mut(), position).instrument(span).await;
            table.seconds.stage += std::mem::replace(&mut started, Instant::now()).elapsed();
            match applied {
                Ok(is_applied) => are_applied.push(is_applied),
                Err(error) => {
                    if let Err(error) = session.abort().await {
                        warn!(%error, "could not clean up after a failed write");
                    }
                    return Err(table.explain(error));
                }
            }
        }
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
        Ok(())
    }

    /// Applies one table, and hands its rejects to the caller, once. Returns false if it has the batch already.
    async fn apply(&self, table: &mut TableRun, session: &mut dyn Session, position: usize) -> Result<bool> {
        let is_applied = table.apply(session, position).await?;
        if is_applied && table.write.sets_rows_aside() && !table.has_kept_rejects {
            table.has_kept_rejects = true;
            if let Some(keep) = self.keep_rejects.clone() {
                let rejects = table.rejects().to_vec();
                blocking(move || keep(&rejects)).await?;
            }
        }
        Ok(is_applied)
    }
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
