//! What a source keeps for a replication: its state, and its removal.

use std::path::PathBuf;

use merge_core::kit::{Following, blocking, redact, stored_checkpoint};
use merge_core::{Error, Result};
use serde_json::Value;

use super::origin::{Origin, lacks_feature, opening};
use crate::connectors::{Connectors, Options, Replication, Sources, product_of, scheme};
use crate::job::definition::Job;
use crate::job::places::sqlite_file;

/// How many usual batches one commit may hold, where commits are slower than the source.
const GROWTH: u64 = 5;

/// A replication's tables, which have one source, and what follows that.
pub(super) fn origins_of(job: &Job, sources: Sources) -> Result<(Vec<Origin<'_>>, Replication, Following)> {
    let origins: Option<Vec<Origin>> = job.tables.iter().map(|table| Origin::of(job, table)).collect::<Result<_>>()?;
    let origins = origins.filter(|all| !all.is_empty() && all.iter().all(|own| product_of(own.url) == "postgres"));
    let origins = origins.ok_or_else(|| {
        Error::usage(
            "only PostgreSQL can be replicated",
            "give its URL, or read another database with `mergesink write` and --cursor",
        )
    })?;
    if job
        .tables
        .windows(2)
        .any(|two| (&two[0].input, &two[0].read.input_options) != (&two[1].input, &two[1].read.input_options))
    {
        return Err(Error::usage("a replication has one source", "give `input` once, at the top of the job"));
    }
    let settings = job.options.settings()?;
    let following = Following {
        slot: job.options.slot.clone(),
        destination: in_one_spelling(&job.to),
        batch_size: settings.batch_size,
        most_rows: job.options.batch_size.unwrap_or(GROWTH * settings.batch_size),
        flush_interval: settings.flush_interval,
        until_idle: settings.until_idle,
    };
    Ok((origins, sources.replication.ok_or_else(|| lacks_feature("source-postgres"))?, following))
}

fn in_one_spelling(to: &str) -> String {
    let path = sqlite_file(to).map(|(file, _)| file).or_else(|| scheme(to).is_none().then(|| to.into()));
    match path.and_then(|path| std::path::absolute(path).ok()) {
        Some(path) => path.components().collect::<PathBuf>().display().to_string(),
        None => redact(to.trim_end_matches('/')).into_owned(),
    }
}

/// Removes the job's slot and publication, and returns their name if there were any. The tables stay.
pub(crate) async fn drop_slot(job: &Job, connectors: &Connectors) -> Result<Option<String>> {
    let (origins, replication, following) = origins_of(job, connectors.sources)?;
    let mut checkpoints = Vec::new();
    if following.slot.is_none() && job.tables[0].read.source.is_some() {
        let sink = connectors.open(&job.to, job.destination_options.clone()).await?;
        for table in &job.tables {
            checkpoints.extend(stored_checkpoint(&sink, &table.write.table, replication.name).await?);
        }
    }
    let opening = origins[0].opening();
    blocking(move || (replication.drop)(&opening, &following, &checkpoints)).await
}

/// Asks the source at the URL `from` how far a replicated table lags, and how much log its slot holds back. The answer
/// has `slot`, `state`, `lag_bytes` and `held_bytes`.
///
/// # Errors
/// The table is not replicated, or either side cannot be reached.
pub async fn slot_status(
    from: &str,
    (to, options): (&str, Options),
    table: &str,
    connectors: &Connectors,
) -> Result<Value> {
    let replication = connectors.sources.replication.ok_or_else(|| lacks_feature("source-postgres"))?;
    let checkpoint = stored_checkpoint(&connectors.open(to, options).await?, table, replication.name).await?;
    let checkpoint = checkpoint.ok_or_else(|| Error::usage("the table is not replicated", "leave its source out"))?;
    let opening = opening(from, Options::new(), to);
    blocking(move || (replication.status)(&opening, &checkpoint)).await
}
