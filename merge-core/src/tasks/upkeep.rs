//! What the tasks that change a table without a batch share: their commit, and its redo after a conflict.

use std::sync::Arc;
use std::time::Duration;

use crate::contract::{Counts, Destination, Error, ErrorKind, RecordUpdate, Result, Session, TablePlan};
use crate::destinations::backoff;
use crate::record::{LAST_WRITE_KEY, PastWrite, RecordChange, Task, WriteEntry, encode, write_key};

pub(super) fn no_such_table() -> Error {
    Error::new(ErrorKind::NotFound, "there is no such table").with_remedy("check the URL and the table's name")
}

/// Makes attempts until one succeeds, or fails for good.
pub(super) async fn with_redo<T, F: Future<Output = Result<T>>>(
    destination: &dyn Destination,
    attempt: impl Fn() -> F,
) -> Result<T> {
    let mut waits = (1..).zip(backoff(Duration::from_millis(3), Duration::from_millis(500)));
    loop {
        match (attempt().await, waits.next()) {
            (Err(error), Some((failures, wait))) if destination.should_redo(&error, failures) => {
                tokio::time::sleep(wait).await
            }
            (done, _) => return done,
        }
    }
}

/// Commits a change to a table's record, and to none of its rows.
pub(super) async fn change_record(
    destination: &dyn Destination,
    plan: TablePlan,
    RecordChange { entries, expired }: RecordChange,
    is_compaction: bool,
) -> Result<()> {
    let entries = Arc::new(move |_, _| Ok(entries.clone()));
    let update = RecordUpdate { entries, expired, is_compaction, remembers_events: false };
    commit(destination.begin(&[plan]).await?, Ok(Some(update))).await.map(drop)
}

/// The change with an entry in the table's history. That keeps nothing for a repair, so none reaches back past it.
/// `resolved` are the counts that the connector does not know of.
pub(super) fn as_task(
    task: Task,
    RecordChange { mut entries, expired }: RecordChange,
    resolved: Counts,
) -> Result<RecordUpdate> {
    let write = PastWrite::of_task(task);
    let key = write_key(write.time);
    entries.insert(LAST_WRITE_KEY.to_owned(), encode(&key)?);
    let with_history = move |mut counts: Counts, version| {
        counts += resolved;
        let entry = encode(&WriteEntry { write: write.committed(counts, version), step: None })?;
        Ok(entries.clone().into_iter().chain([(key.clone(), entry)]).collect())
    };
    Ok(RecordUpdate { entries: Arc::new(with_history), expired, is_compaction: true, remembers_events: false })
}

/// Ends a session for one table. `staged` is the outcome of what has been done in it, with any change to the record.
pub(super) async fn commit(mut session: Box<dyn Session>, staged: Result<Option<RecordUpdate>>) -> Result<Counts> {
    let applied = async {
        if let Some(update) = staged? {
            session.write_record(0, update).await?;
        }
        session.apply(0, None).await
    };
    match applied.await {
        Ok(()) => Ok(session.commit().await?.pop().unwrap_or_default()),
        Err(error) => session.abort().await.and(Err(error)),
    }
}
