//! Runs a write's tables together: reads their inputs, makes attempts until one commits, and redoes after a conflict.

use std::sync::Arc;
use std::time::Duration;

use tracing::{Instrument, debug, debug_span, warn};

use super::dry_run::DryRun;
use super::report::Report;
use super::table_run::{Outcome, Request, TableRun};
use crate::contract::{Destination, Error, ErrorKind, Result, Session, plain_spelling};
use crate::destinations::{backoff, blocking};
use crate::events::{Reject, as_rows};
use crate::input::{Budget, Input};
use crate::spec::{SchemaPolicy, Write};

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
        // Where tables commit one by one, the rejects are safe before their batch counts as done.
        let of_rejects = rejects_tables(destination, &mut tables, budget).await?;
        let own_start = of_rejects.len();
        tables.splice(..0, of_rejects);
        self.attempt_until_done(&mut tables).await?;
        Ok(Report { tables: tables[own_start..].iter().filter_map(|table| table.report(destination)).collect() })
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

    async fn attempt_until_done(&self, tables: &mut [TableRun]) -> Result<()> {
        for (failures, wait) in (0..).zip(backoff(Duration::from_millis(3), Duration::from_millis(500))) {
            let Err(mut error) = self.attempt(tables).instrument(debug_span!("attempt", failures)).await else { break };
            for (name, counts) in error.take_committed() {
                tables.iter_mut().filter(|table| table.write.table == name).for_each(|table| table.applied(counts));
            }
            if !self.destination.should_redo(&error, failures + 1) {
                return Err(tables.iter().fold(error, |error, table| match table.outcome {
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

    /// One session, for the tables that have no outcome yet.
    async fn attempt(&self, tables: &mut [TableRun]) -> Result<()> {
        let mut pending: Vec<&mut TableRun> = tables.iter_mut().filter(|table| table.outcome.is_none()).collect();
        if pending.is_empty() {
            return Ok(());
        }
        let only_name = if let [only] = pending.as_slice() { only.name.clone() } else { String::new() };
        let mut session = self.begin(&mut pending).await.map_err(|error| error.in_table(&only_name))?;
        let mut are_applied = Vec::new();
        for (position, table) in pending.iter_mut().enumerate() {
            let span = debug_span!("apply", table = table.name);
            match self.apply(table, session.as_mut(), position).instrument(span).await {
                Ok(is_applied) => are_applied.push(is_applied),
                Err(error) => {
                    if let Err(error) = session.abort().await {
                        warn!(%error, "could not clean up after a failed write");
                    }
                    return Err(error.in_table(&table.name));
                }
            }
        }
        let counts = match are_applied.contains(&true) {
            true => {
                session.commit().instrument(debug_span!("commit")).await.map_err(|error| error.in_table(&only_name))?
            }
            false => session.abort().await.map(|()| Vec::new())?,
        };
        for (position, (table, is_applied)) in pending.into_iter().zip(are_applied).enumerate() {
            match is_applied {
                true => table.applied(counts.get(position).copied().unwrap_or_default()),
                false => table.outcome = Some(Outcome::AlreadyApplied),
            }
        }
        Ok(())
    }

    /// Prepares each table for the state that it has now, and starts a session for their plans.
    async fn begin(&self, tables: &mut [&mut TableRun]) -> Result<Box<dyn Session>> {
        let mut plans = Vec::new();
        for table in tables.iter_mut() {
            let prepared = table.prepare(self.destination.as_ref()).instrument(debug_span!("prepare")).await;
            plans.push(prepared.map_err(|error| error.in_table(&table.name))?.plan);
        }
        if tables[0].write.dry_run {
            return Ok(Box::new(DryRun::new(Arc::clone(&self.destination), &plans)));
        }
        self.destination.begin(&plans).instrument(debug_span!("begin")).await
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
        write.validate()?;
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

/// An append to each rejects table that has any to take, under the batch id of the first table that sends it some.
async fn rejects_tables(
    destination: &dyn Destination,
    tables: &mut [TableRun],
    budget: Budget,
) -> Result<Vec<TableRun>> {
    for table in tables.iter_mut().filter(|table| table.write.rejects_table.is_some()) {
        table.prepare(destination).await.map_err(|error| error.in_table(&table.name))?;
    }
    let mut senders: Vec<(&String, &TableRun)> =
        tables.iter().filter_map(|table| Some((table.write.rejects_table.as_ref()?, table))).collect();
    senders.retain(|(_, table)| !table.rejects().is_empty() && !table.write.dry_run);
    senders.sort_by_key(|(name, _)| plain_spelling(name));
    let mut appends = Vec::new();
    for together in senders.chunk_by(|left, right| plain_spelling(left.0) == plain_spelling(right.0)) {
        let (name, TableRun { write: first, .. }) = together[0];
        let rejects: Vec<_> = together
            .iter()
            .flat_map(|(_, table)| table.rejects().iter().map(|reject| (table.name.as_str(), reject)))
            .collect();
        let append = Write {
            // Tables that share a batch id may be written one at a time.
            batch_id: first.batch_name().map(|id| format!("{id} {}", first.table)),
            batch_number: first.batch_number,
            reapply: first.reapply,
            ..Write::append(name).schema(SchemaPolicy::Ignore)
        };
        let read = TableRun::read(destination, (append, Input::from(as_rows(&rejects)?)).into(), budget).await;
        appends.push(read.map_err(|error| error.in_table(name))?);
    }
    Ok(appends)
}
