//! Commits that change a table's record and none of its rows, such as the one that forgets old events.

use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;

use crate::contract::{Destination, Error, ErrorKind, RecordUpdate, Result, TablePlan};
use crate::destinations::{backoff, blocking};
use crate::past::NewPast;
use crate::record::{Recalled, RecordChange};
use crate::spec::Write;

/// What a table has forgotten.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Forgotten {
    /// The events that it no longer remembers.
    pub forgotten_events: u64,
    /// Those that it still does.
    pub remembered_events: u64,
}

pub(super) async fn change_record(
    destination: &dyn Destination,
    plan: TablePlan,
    RecordChange { entries, expired }: RecordChange,
    is_compaction: bool,
) -> Result<()> {
    let mut session = destination.begin(&[plan]).await?;
    let entries = Arc::new(move |_, _| Ok(entries.clone()));
    session.write_record(0, RecordUpdate { entries, expired, is_compaction, remembers_events: false }).await?;
    session.apply(0, None).await?;
    session.commit().await.map(drop)
}

pub(super) async fn forget_before(
    destination: &dyn Destination,
    table: &str,
    value: &str,
    dry_run: bool,
) -> Result<Forgotten> {
    let mut waits = (1..).zip(backoff(Duration::from_millis(3), Duration::from_millis(500)));
    loop {
        match (forget_once(destination, table, value, dry_run).await, waits.next()) {
            (Err(error), Some((failures, wait))) if destination.should_redo(&error, failures) => {
                tokio::time::sleep(wait).await
            }
            (done, _) => return done,
        }
    }
}

async fn forget_once(destination: &dyn Destination, name: &str, value: &str, dry_run: bool) -> Result<Forgotten> {
    let Recalled { table, answer, index, .. } = Recalled::read(destination, &Write::upsert(name), Vec::new()).await?;
    let table = table.ok_or_else(|| Error::new(ErrorKind::NotFound, "there is no such table"))?;
    let mut past = index.open_all(destination, name, &table).await?;
    past.forget_before(value)?;
    let (change, left) = blocking(move || past.change(&NewPast::default(), 0)).await?;
    if !dry_run && !change.entries.is_empty() {
        let plan = TablePlan { recalled: answer, reads: true, ..TablePlan::for_reading(name, Some(table)) };
        change_record(destination, plan, change, true).await?;
    }
    Ok(Forgotten { forgotten_events: index.len().saturating_sub(left), remembered_events: left })
}
