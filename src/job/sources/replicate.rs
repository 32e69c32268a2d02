//! Writes a database's changes as they come, and goes on from the tables' positions after a lost connection.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use merge_core::kit::{Intake, backoff, blocking};
use merge_core::{Error, ErrorKind, Name, Result, Sink, Status, TableReport};
use tracing::warn;

use super::origin::Purpose;
use super::slot::origins_of;
use crate::connectors::{Opening, Replication, Sources, product_of};
use crate::job::definition::Job;
use crate::job::stream::Stop;

/// How long a run that ends by itself waits for a server to come back. Any other waits without end.
const LONGEST_OUTAGE: Duration = Duration::from_mins(2);

/// The name that a `source` gets in the destination `to`: its own, without the schema where that would be a database.
pub(crate) fn table_for(source: &str, to: &str) -> String {
    let last = Name::split(source).ok().and_then(|mut parts| parts.pop());
    match last.filter(|_| ["sqlite", "mysql", "mariadb"].contains(&product_of(to).as_str())) {
        Some(last) if last.is_exact() => format!("\"{}\"", last.as_str().replace('"', "\"\"")),
        Some(last) => last.as_str().to_owned(),
        None => source.to_owned(),
    }
}

/// Returns the totals of each table.
pub(crate) async fn replicate(job: &Job, sink: &Sink, sources: Sources, stop: &Stop) -> Result<Vec<TableReport>> {
    let (origins, replication, following) = origins_of(job, sources)?;
    check_tables(job, sink, replication, origins[0].opening()).await?;
    let (opening, mut wanted) = (origins[0].opening(), Vec::new());
    for origin in origins {
        wanted.push(origin.wanted(sink, Purpose::Write).await?);
    }
    let (halt, ends_by_itself) = (Arc::clone(&opening.halt), following.until_idle);
    let source = (replication.open)(opening, following, wanted.clone())?;
    let mut run = Run {
        sink,
        intake: Intake::new(sink, source, wanted, Arc::clone(&halt)),
        totals: job.writes().map(|write| TableReport::untouched(sink.table_name(write.table()))).collect(),
        failing_since: None,
    };
    let relay = async {
        let _ = stop.clone().wait_for(|is_stopped| *is_stopped).await;
        halt.stop();
        std::future::pending().await
    };
    let outcome = tokio::select! {
        never = relay => never,
        outcome = run.follow_through_outages(stop, ends_by_itself) => outcome,
    };
    match outcome {
        Ok(()) => Ok(run.totals),
        Err(error) => {
            run.intake.abandon().await;
            Err(error)
        }
    }
}

/// Refuses two sources for one table, and a table that is a source too.
async fn check_tables(job: &Job, sink: &Sink, replication: Replication, opening: Opening) -> Result<()> {
    let refuse = |cause: &str, table: &str| {
        let remedy = "give it another name, as in --tables SOURCE=TABLE or by `table` in a job file";
        Err(Error::usage(cause, remedy).in_table(table))
    };
    let (mut names, mut identities) = (HashSet::new(), Vec::new());
    for write in job.writes() {
        if !names.insert(Name::unquoted(write.table()).unwrap_or_default().to_lowercase()) {
            return refuse("two sources would be written to it", write.table());
        }
        identities.extend(sink.table_identity(write.table()).await?.map(|identity| (identity, write.table())));
    }
    if identities.is_empty() {
        return Ok(());
    }
    let sources: Vec<String> = job.tables.iter().filter_map(|table| table.read.source.clone()).collect();
    let of_sources = blocking(move || (replication.identities)(&opening, &sources)).await?;
    let own_source = identities.iter().find(|(identity, _)| of_sources.contains(identity));
    own_source.map_or(Ok(()), |(_, table)| refuse("it is a source too", table))
}

struct Run<'a> {
    sink: &'a Sink,
    intake: Intake,
    totals: Vec<TableReport>,
    /// When the failures began, unless the last step went well.
    failing_since: Option<Instant>,
}

impl Run<'_> {
    /// A failure at the very start is not waited out, since a wrong URL looks the same.
    async fn follow_through_outages(&mut self, stop: &Stop, ends_by_itself: bool) -> Result<()> {
        let new_waits = || backoff(Duration::from_millis(100), Duration::from_secs(5));
        let (mut waits, mut stop) = (new_waits(), stop.clone());
        let mut resumed = Ok(self.intake.resume().await?);
        loop {
            let outcome = match resumed {
                Ok(()) => self.follow().await,
                failed => failed,
            };
            let Err(error) = outcome else { return Ok(()) };
            if self.failing_since.is_none() {
                waits = new_waits();
            }
            let since = *self.failing_since.get_or_insert_with(Instant::now);
            let may_pass =
                error.is_transient() || matches!(error.kind(), ErrorKind::CommitUnknown | ErrorKind::Conflict);
            if !may_pass || ends_by_itself && since.elapsed() > LONGEST_OUTAGE {
                return Err(error);
            }
            warn!("trying again after this: {}", error.reason());
            let is_stopped = stop.wait_for(|is_stopped| *is_stopped);
            if tokio::time::timeout(waits.next().unwrap_or_default(), is_stopped).await.is_ok() {
                return Err(error);
            }
            resumed = self.intake.resume().await;
        }
    }

    /// A bad row of one of these `tables` stays in the log, whatever becomes of it in the source.
    fn explain(&self, error: Error, tables: &[String]) -> Error {
        let Some(remedy) = error.remedy().filter(|_| error.kind() == ErrorKind::BadRow) else { return error };
        let own = tables.iter().find(|name| error.table() == Some(&self.sink.table_name(name)));
        let own = own.map_or("all", String::as_str);
        let remedy = format!("{remedy}; after a correction in the source, run it once with --copy-again {own}");
        error.with_remedy(remedy)
    }

    async fn follow(&mut self) -> Result<()> {
        while let Some(portions) = self.intake.next().await? {
            let (tables, writes): (Vec<usize>, Vec<_>) =
                portions.into_iter().map(|(table, write, input)| (table, (write, input))).unzip();
            let names: Vec<String> = writes.iter().map(|(write, _)| write.table_or_all().to_owned()).collect();
            let reports = self.sink.write_all(writes).await.map_err(|error| self.explain(error, &names))?.tables;
            let are_applied = reports.iter().all(|report| report.status == Status::Applied);
            tables.into_iter().zip(reports).for_each(|(table, report)| self.totals[table] += report);
            if !are_applied {
                return Err(Error::new(ErrorKind::Conflict, "a table's position has moved meanwhile"));
            }
            self.intake.ack().await?;
            self.failing_since = None;
        }
        Ok(())
    }
}
