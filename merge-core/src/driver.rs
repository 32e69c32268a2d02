//! Runs every write: validate, bind, cast, order, lower, stage, apply, commit, and redo after a conflict.

use std::sync::Arc;
use std::time::Duration;

use tokio::task::spawn_blocking;
use tracing::{Instrument, debug, debug_span, warn};

use crate::budget::Budget;
use crate::change_set::TablePlan;
use crate::destination::Destination;
use crate::error::{Error, ErrorKind, Result};
use crate::input::Input;
use crate::layout::require;
use crate::preview::Preview;
use crate::rejects;
use crate::report::Report;
use crate::sink::Sink;
use crate::spec::{OnError, SchemaPolicy, Write};
use crate::table_write::{Outcome, TableWrite};

pub(crate) async fn run(sink: &Sink, writes: Vec<(Write, Input)>) -> Result<Report> {
    let destination = sink.destination.as_ref();
    check_writes(destination, &writes.iter().map(|(write, _)| write).collect::<Vec<_>>())?;
    let (mut tables, budget) = (Vec::new(), Budget::new(sink.memory_limit, writes.len()));
    for (write, input) in writes {
        let name = destination.display_name(&write.table);
        let table = TableWrite::read(destination, write.effective(), input, budget)
            .instrument(debug_span!("read", table = name))
            .await;
        tables.push(table.map_err(|error| error.in_table(&name))?);
    }
    // Where tables commit one by one, the rejects are safe before their batch counts as done.
    let of_rejects = rejects_tables(destination, &mut tables, budget).await?;
    let own_start = of_rejects.len();
    tables.splice(..0, of_rejects);

    let mut failures = 0;
    while let Err(mut error) = attempt(sink, &mut tables).instrument(debug_span!("attempt", failures)).await {
        for (name, counts) in error.take_committed() {
            tables.iter_mut().filter(|table| table.write.table == name).for_each(|table| table.applied(counts));
        }
        failures += 1;
        if !destination.should_redo(&error, failures) {
            let committed = tables.iter().filter_map(|table| match table.outcome {
                Some(Outcome::Applied(counts)) => Some((&table.name, counts)),
                _ => None,
            });
            return Err(committed.fold(error, |error, (name, counts)| error.with_committed(name, counts)));
        }
        // Random waits keep writers that collided from colliding again. A server needs longer to come back.
        let longest = if error.kind() == ErrorKind::Connection { 100 } else { 5 };
        let wait = Duration::from_millis(rand::random_range(0..=longest << failures.min(8)));
        debug!(%error, ?wait, "redoing the write");
        tokio::time::sleep(wait).await;
    }
    Ok(Report { tables: tables[own_start..].iter().filter_map(|table| table.report(destination)).collect() })
}

pub(crate) fn check_writes(destination: &dyn Destination, writes: &[&Write]) -> Result<()> {
    for (position, write) in writes.iter().enumerate() {
        write.validate()?;
        let name = destination.display_name(&write.table);
        for feature in write.features() {
            require(destination, feature).map_err(|error| error.in_table(&name))?;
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
        if others.any(|other| spelling(other) == spelling(&write.table)) {
            return Err(Error::usage("it is in the write twice", "give it all its input in one entry, or write twice")
                .in_table(&name));
        }
    }
    Ok(())
}

fn spelling(table: &str) -> String {
    table.replace('"', "").to_lowercase()
}

/// An append to each rejects table that has any to take, under the batch id of the first table that sends it some.
async fn rejects_tables(
    destination: &dyn Destination,
    tables: &mut [TableWrite],
    budget: Budget,
) -> Result<Vec<TableWrite>> {
    for table in tables.iter_mut().filter(|table| table.write.rejects_table.is_some()) {
        table.prepare(destination).await.map_err(|error| error.in_table(&table.name))?;
    }
    let mut senders: Vec<(&String, &TableWrite)> =
        tables.iter().filter_map(|table| Some((table.write.rejects_table.as_ref()?, table))).collect();
    senders.retain(|(_, table)| !table.rejects().is_empty() && !table.write.dry_run);
    senders.sort_by_key(|(name, _)| spelling(name));
    let mut appends = Vec::new();
    for together in senders.chunk_by(|left, right| spelling(left.0) == spelling(right.0)) {
        let (name, TableWrite { write: first, .. }) = together[0];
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
        let read = TableWrite::read(destination, append, rejects::as_rows(&rejects)?.into(), budget).await;
        appends.push(read.map_err(|error| error.in_table(name))?);
    }
    Ok(appends)
}

/// Hands the table's rejects to the sink's caller, once.
async fn keep_rejects(sink: &Sink, table: &mut TableWrite) -> Result<()> {
    let is_due = table.write.on_error != OnError::Abort && !std::mem::replace(&mut table.has_kept_rejects, true);
    let Some(keep) = sink.keep_rejects.clone().filter(|_| is_due) else { return Ok(()) };
    let rejects = table.rejects().to_vec();
    spawn_blocking(move || keep(&rejects)).await?
}

/// One session, for the tables that no earlier attempt has settled.
async fn attempt(sink: &Sink, tables: &mut [TableWrite]) -> Result<()> {
    let destination = sink.destination.as_ref();
    let mut pending: Vec<&mut TableWrite> = tables.iter_mut().filter(|table| table.outcome.is_none()).collect();
    if pending.is_empty() {
        return Ok(());
    }
    let mut plans: Vec<TablePlan> = Vec::new();
    for table in &mut pending {
        let prepared = table.prepare(destination).instrument(debug_span!("prepare")).await;
        plans.push(prepared.map_err(|error| error.in_table(&table.name))?.binding.plan.clone());
    }
    let only_name = if let [only] = pending.as_slice() { only.name.clone() } else { String::new() };
    let mut session = match pending[0].write.dry_run {
        true => Box::new(Preview::new(Arc::clone(&sink.destination), &plans)),
        false => destination
            .begin(&plans)
            .instrument(debug_span!("begin"))
            .await
            .map_err(|error| error.in_table(&only_name))?,
    };

    let mut applied = Vec::new();
    for (position, table) in pending.iter_mut().enumerate() {
        let span = debug_span!("apply", table = table.name);
        let apply = async {
            let is_applied = table.apply(session.as_mut(), position).await?;
            if is_applied {
                keep_rejects(sink, table).await?;
            }
            Ok::<_, Error>(is_applied)
        };
        match apply.instrument(span).await {
            Ok(is_applied) => applied.push(is_applied),
            Err(error) => {
                if let Err(error) = session.abort().await {
                    warn!(%error, "could not clean up after a failed write");
                }
                return Err(error.in_table(&table.name));
            }
        }
    }
    let mut counts = Vec::new();
    if applied.contains(&true) {
        counts =
            session.commit().instrument(debug_span!("commit")).await.map_err(|error| error.in_table(&only_name))?;
    } else {
        session.abort().await?;
    }
    for (position, (table, is_applied)) in pending.into_iter().zip(applied).enumerate() {
        let counts = counts.get(position).copied().unwrap_or_default();
        match is_applied {
            true => table.applied(counts),
            false => table.outcome = Some(Outcome::AlreadyApplied),
        }
    }
    Ok(())
}
