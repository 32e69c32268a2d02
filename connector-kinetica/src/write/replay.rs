//! Applies a sealed batch: this write's own, or one that another left unfinished.

use std::time::Duration;

use merge_core::{Error, ErrorKind, Result};
use tokio::time::Instant;
use tracing::{debug, warn};

use super::ledger::{Entry, Ledger, Progress};
use super::seal::{Seal, TO_DELETE, part_is};
use crate::protocol::{Job, Reader, jobs};

const WATCH_PAUSE: Duration = Duration::from_millis(100);

/// What to do with a batch that stands still.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Unfinished {
    Finish,
    Abandon,
}

/// The journal once no batch is under way.
pub(crate) struct IdleJournal {
    pub(crate) last: Option<Entry>,
    /// The batch that had to be taken over.
    pub(crate) taken_over: Option<Seal>,
}

/// Waits for the writer of the last batch, and takes the batch over if it stands still.
pub(crate) async fn wait_until_idle(ledger: &Ledger, unfinished: Unfinished) -> Result<IdleJournal> {
    let (mut last, mut taken_over) = (ledger.last().await?, None);
    while let Some(entry) = last.clone().filter(|entry| entry.progress != Progress::Done) {
        wait_for_statement(ledger, &entry).await?;
        let deadline = Instant::now() + ledger.client.settings.takeover;
        while last.as_ref() == Some(&entry) && Instant::now() < deadline {
            tokio::time::sleep(WATCH_PAUSE).await;
            last = ledger.last().await?;
        }
        if last.as_ref() == Some(&entry) {
            // A request that was on its way may have become a job meanwhile.
            wait_for_statement(ledger, &entry).await?;
            warn!(table = ledger.table.plain(), "taking over a write that was interrupted");
            let applies = unfinished == Unfinished::Finish && ledger.table.show(&ledger.client).await?.is_some();
            let is_done =
                if applies { resume(ledger, entry.clone()).await? } else { end(ledger, &entry, entry.number).await? };
            taken_over = (is_done && (applies || unfinished == Unfinished::Abandon)).then_some(entry.seal);
            last = ledger.last().await?;
        }
    }
    Ok(IdleJournal { last, taken_over })
}

/// Waits for the statement that an entry announces. However it ends, it must not run beside its own repeat. A job that
/// the server does not know is not running.
async fn wait_for_statement(ledger: &Ledger, entry: &Entry) -> Result<()> {
    let job = match entry.progress {
        Progress::Starting => Job::Tag(&entry.id),
        Progress::Running(id) => Job::Id(id),
        Progress::Sealed | Progress::Done => return Ok(()),
    };
    match ledger.client.wait(job).await {
        Err(error) if error.kind() == ErrorKind::Connection => Err(error),
        _ => Ok(()),
    }
}

/// Checks what an interruption has left, and applies the batch from its first step.
async fn resume(ledger: &Ledger, entry: Entry) -> Result<bool> {
    let (client, seal, table) = (&ledger.client, &entry.seal, &ledger.table);
    let in_doubt = |cause: String, check: &str| {
        let abandon = format!("mergesink kinetica abandon --table '{}'", table.plain());
        Error::new(ErrorKind::CommitUnknown, format!("an interrupted write is in doubt: {cause}"))
            .with_remedy(format!("{check}, then run `{abandon}` and write again"))
    };
    let stage = seal.stage(table);
    let staged = match seal.has_rows() && stage.show(client).await?.is_some() {
        true => client.count(&format!("{} s WHERE {}", stage.quoted(), part_is(">=", TO_DELETE))).await?,
        false => 0,
    };
    let mut is_applied = false;
    if entry.has_started
        && let Some(before) = seal.rows_before
    {
        let (now, rows) = (client.count(&table.quoted()).await?, seal.rows_to_write());
        is_applied = now == before + rows;
        if !is_applied && now != before {
            let cause = format!("it appends {rows} rows to the {before} that there were, and the table now has {now}");
            return unless_overtaken(
                ledger,
                &entry,
                in_doubt(cause, &format!("delete from the table those rows of {} that it has", stage.plain())),
            )
            .await;
        }
    }
    if !is_applied && staged != seal.deletes + seal.rows_to_write() {
        let cause =
            format!("its stage {} has {staged} of its {} rows", stage.plain(), seal.deletes + seal.rows_to_write());
        return unless_overtaken(ledger, &entry, in_doubt(cause, "check the table, which may have part of that write"))
            .await;
    }
    if is_applied {
        ledger.record(&entry).await?;
        return end(ledger, &entry, entry.number).await;
    }
    apply(ledger, entry).await
}

/// Fails with the error, unless the journal has moved on. What was counted means nothing if another writer has gone on
/// meanwhile.
async fn unless_overtaken(ledger: &Ledger, entry: &Entry, error: Error) -> Result<bool> {
    if ledger.last().await?.as_ref() == Some(entry) { Err(error) } else { Ok(false) }
}

/// Runs the steps, each announced in the journal. Returns false as soon as another writer has taken the batch over.
pub(crate) async fn apply(ledger: &Ledger, mut entry: Entry) -> Result<bool> {
    let (client, first_entry) = (&ledger.client, entry.number);
    for step in entry.seal.steps(&ledger.table) {
        entry = entry.then(Progress::Starting);
        if ledger.add(&entry).await? != Some(0) {
            return Ok(false);
        }
        let id = client.submit("/execute/sql", jobs::statement(&step.sql), &entry.id).await?;
        let reply = match client.poll(Job::Id(id)).await? {
            Some(reply) => reply,
            None => {
                entry = entry.then(Progress::Running(id));
                if ledger.add(&entry).await? != Some(0) {
                    return Ok(false);
                }
                client.wait(Job::Id(id)).await?
            }
        };
        let affected = Reader(&reply).count()?;
        if let Some(rows) = step.rows.filter(|rows| *rows != affected) {
            return Err(Error::new(
                ErrorKind::Destination,
                format!("Kinetica inserted {affected} of {rows} staged rows"),
            ));
        }
    }
    ledger.record(&entry).await?;
    end(ledger, &entry, first_entry).await
}

/// Marks the batch done, and tidies up. What is left over, the next write removes.
async fn end(ledger: &Ledger, entry: &Entry, first_entry: i64) -> Result<bool> {
    let done = entry.then(Progress::Done);
    if ledger.add(&done).await?.is_none() {
        return Ok(false);
    }
    let tidied =
        done.seal.stage(&ledger.table).drop(&ledger.client).await.and(ledger.prune(first_entry, done.number).await);
    if let Err(error) = tidied {
        debug!(%error, "could not tidy up after a write");
    }
    Ok(true)
}
