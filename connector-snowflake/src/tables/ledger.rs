//! The table of batch ids in a target's schema, and its rows.

use merge_core::kit::sql::{Ledger, LedgerRow};
use merge_core::{Error, Result};

use super::catalog::Location;
use super::types::SnowflakeSql;
use crate::protocol::Connection;

/// Renders a statement for the ledger in the table's schema.
pub(crate) fn for_ledger<T>(table: &Location, render: impl FnOnce(Ledger) -> T) -> T {
    render(Ledger::new(&SnowflakeSql, &table.beside(Ledger::NAME).quoted()))
}

/// Whether the table's schema has a ledger. One of a later format is refused.
pub(crate) async fn has_ledger(connection: &Connection, table: &Location) -> Result<bool> {
    if table.beside(Ledger::NAME).describe(connection).await?.is_none() {
        return Ok(false);
    }
    let select = for_ledger(table, |ledger| ledger.select_later_format());
    match connection.execute(&select, &[]).await?.records().await?.first(0) {
        Some(format) => Err(for_ledger(table, |ledger| ledger.too_new(format))),
        None => Ok(true),
    }
}

pub(crate) async fn read(connection: &Connection, table: &Location, batch_name: &str) -> Result<LedgerRow<Location>> {
    Ledger::check_batch_name(batch_name)?;
    if table.name.chars().count() > Ledger::LONGEST_TABLE_NAME {
        return Err(Error::usage(
            format!("the ledger takes no table name of over {} characters", Ledger::LONGEST_TABLE_NAME),
            "rename the table",
        ));
    }
    // Snowflake enforces no key, so two writers may each have added the row that they lock.
    let select = for_ledger(table, |ledger| ledger.select()) + " ORDER BY 1 DESC";
    let found = connection.execute(&select, &[&table.name, batch_name]).await?.records().await?;
    LedgerRow::new(table.clone(), batch_name, found.first(0).zip(found.first(1)))
}

/// Stores the number, and returns false instead if the row has changed since it was read.
pub(crate) async fn claim(
    connection: &Connection,
    row: &LedgerRow<Location>,
    number: i64,
    write_id: &str,
) -> Result<bool> {
    let number = number.to_string();
    let mut values = vec![number.as_str(), write_id, &row.table.name, &row.batch_name];
    match &row.stored {
        Some((_, earlier_write)) => values.push(earlier_write),
        None => values.extend([row.table.name.as_str(), &row.batch_name]),
    }
    let claim = for_ledger(&row.table, |ledger| ledger.claim(row.stored.is_some()));
    let counts = connection.execute(&claim, &values).await?.counts().await?;
    Ok(counts.inserted + counts.updated > 0)
}

/// Brings the ledger in the table's schema to the present format, if there is one.
pub(crate) async fn migrate(connection: &Connection, table: &Location) -> Result<()> {
    if has_ledger(connection, table).await? {
        for sql in for_ledger(table, |ledger| ledger.migrate()) {
            connection.execute(&sql, &[]).await?;
        }
    }
    Ok(())
}
