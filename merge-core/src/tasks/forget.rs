//! Has a table forget its old events.

use serde::Serialize;

use super::upkeep::{change_record, no_such_table};
use crate::contract::{Destination, Result, TablePlan};
use crate::destinations::blocking;
use crate::past::NewPast;
use crate::record::Recalled;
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

pub(super) async fn forget_before(
    destination: &dyn Destination,
    name: &str,
    value: &str,
    dry_run: bool,
) -> Result<Forgotten> {
    let Recalled { table, answer, index, .. } = Recalled::read(destination, &Write::upsert(name), Vec::new()).await?;
    let table = table.ok_or_else(no_such_table)?;
    let mut past = index.open_all(destination, name, &table).await?;
    past.forget_before(value)?;
    let (change, left) = blocking(move || past.change(&NewPast::default(), 0)).await?;
    if !dry_run && !change.entries.is_empty() {
        let plan = TablePlan { recalled: answer, reads: true, ..TablePlan::for_reading(name, Some(table)) };
        change_record(destination, plan, change, true).await?;
    }
    Ok(Forgotten { forgotten_events: index.len().saturating_sub(left), remembered_events: left })
}
