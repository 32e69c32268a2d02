//! Finds how far a cursor may move, by the transactions that are open.
//!
//! A transaction that begins after a value was seen brings no lower one. So that value is safe once all transactions
//! that were open at the time have ended. One that takes long leaves the value for a later run.

use std::time::{Duration, Instant};

use arrow::datatypes::Field;
use merge_core::Result;
use merge_core::kit::Cursor;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::session::{READING, Scope, apply_settings, begin_reading};
use crate::wire::{Connection, quote};

/// Most transactions end within this time, and the table then has few rows to remember.
const LONGEST_WAIT: Duration = Duration::from_secs(2);
/// It stands for all prepared transactions, since an open one gets another id when it is prepared.
const PREPARED: &str = "prepared";

/// Any user may see these. Vacuums have no user.
const OPEN: &str = "SELECT l.virtualxid FROM pg_locks l JOIN pg_stat_activity a ON a.pid = l.pid \
    WHERE l.virtualxid = l.virtualtransaction AND l.pid <> pg_backend_pid() AND a.datname = current_database() AND a.usesysid IS NOT NULL \
    AND a.application_name NOT LIKE '%{READING}' \
    UNION SELECT 'prepared' FROM pg_prepared_xacts WHERE database = current_database()";

/// Whether the transaction has read a table whose rows are made on another server.
const READS_OTHER_SERVER: &str = "SELECT EXISTS (SELECT FROM pg_locks JOIN pg_class c ON c.oid = relation \
    WHERE pid = pg_backend_pid() AND (relkind = 'f' OR c.oid IN (SELECT srrelid FROM pg_subscription_rel)))";

/// A value, and the transactions that may still undercut it.
#[derive(Serialize, Deserialize)]
struct Mark {
    value: Option<String>,
    open: Vec<String>,
}

impl Mark {
    fn is_safe(&self, open_now: &[String]) -> bool {
        self.open.is_empty() || !open_now.iter().any(|id| id == PREPARED || self.open.contains(id))
    }
}

/// Holds the `cursor` back, before the snapshot of the reading is taken. `from` is what the reading selects from, and
/// `condition` its own. A standby, a subscriber and a foreign table do not know the transactions that make their rows, and
/// have only the overlap.
pub(super) fn hold_back(
    connection: &mut Connection,
    cursor: &mut Cursor,
    column: &Field,
    (from, condition): (&str, &str),
    keeps_zone: bool,
) -> Result<()> {
    if connection.row("SELECT pg_is_in_recovery()")? == ["t"] {
        return Ok(());
    }
    let name = quote(column.name());
    // A row that is dated ahead says nothing of the time.
    let is_past = if column.data_type().is_temporal() { format!(" AND {name} <= now()") } else { String::new() };
    begin_reading(connection, None)?;
    apply_settings(connection, Scope::Transaction, keeps_zone)?;
    let mut value = None;
    let highest =
        format!("SELECT {name} FROM {from} WHERE {condition} AND {name} IS NOT NULL{is_past} ORDER BY 1 DESC LIMIT 1");
    connection.for_each_row(&highest, |mut cells| {
        cells.u16()?;
        value = cells.cell()?.map(|text| String::from_utf8_lossy(text).into_owned());
        Ok(())
    })?;
    let is_foreign = connection.row(READS_OTHER_SERVER)? == ["t"];
    connection.run("ROLLBACK")?;
    if is_foreign {
        return Ok(());
    }

    let (mut open_now, started) = (open_transactions(connection)?, Instant::now());
    let newest = Mark { value, open: open_now.clone() };
    while !newest.is_safe(&open_now) && started.elapsed() < LONGEST_WAIT {
        connection.check_wanted()?;
        std::thread::sleep(Duration::from_millis(20));
        open_now = open_transactions(connection)?;
    }
    let (safe, waiting) = match serde_json::from_value::<Mark>(cursor.note().take()) {
        _ if newest.is_safe(&open_now) => (newest.value, None),
        Ok(earlier) if earlier.is_safe(&open_now) => (earlier.value, Some(newest)),
        Ok(earlier) => (None, Some(earlier)),
        Err(_) => (None, Some(newest)),
    };
    *cursor.note() = json!(waiting);
    cursor.hold_below(safe.as_deref())
}

fn open_transactions(connection: &mut Connection) -> Result<Vec<String>> {
    Ok(connection.rows(&OPEN.replace("{READING}", READING))?.into_iter().map(|[id]| id).collect())
}
