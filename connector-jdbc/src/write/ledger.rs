//! The table of batch ids beside a target: finding it, creating it, and its rows.

use merge_core::kit::sql::{Ledger, LedgerRow};
use merge_core::{BatchId, ErrorKind, Result};

use crate::dialects::Location;
use crate::tables::{Connection, catalog};

pub(crate) fn read(connection: &Connection, table: &Location, batch_name: &str) -> Result<LedgerRow<Location>> {
    Ledger::check_batch_name(batch_name)?;
    let ledger = table.beside(Ledger::NAME).quoted(connection.vendor);
    let rows = connection.texts(&Ledger::new(connection.vendor, &ledger).select(), &[&table.name, batch_name])?;
    LedgerRow::new(
        table.clone(),
        batch_name,
        rows.first().map(|[number, write_id]| (number.as_str(), write_id.as_str())),
    )
}

/// Stores a batch's number in its `row`.
pub(crate) fn write(connection: &Connection, row: &LedgerRow<Location>, batch: &BatchId, write_id: &str) -> Result<()> {
    let ledger = row.table.beside(Ledger::NAME).quoted(connection.vendor);
    let sql = Ledger::new(connection.vendor, &ledger).record(row.stored.is_some());
    connection.execute(&sql, &[&batch.number.to_string(), write_id, &row.table.name, &batch.name]).map(drop)
}

/// Makes sure of the ledger for a write with a batch id. For a table about to be created, it
/// forgets the batches of any earlier one of that name.
pub(crate) fn prepare(connection: &Connection, table: &Location, is_needed: bool, is_new_table: bool) -> Result<()> {
    if !is_needed && !is_new_table {
        return Ok(());
    }
    let vendor = connection.vendor;
    let (location, exists) = find(connection, table)?;
    let name = location.quoted(vendor);
    let ledger = Ledger::new(vendor, &name);
    if exists && is_new_table {
        connection.execute(&ledger.forget(), &[&table.name])?;
    } else if !exists && is_needed {
        // Writers of other tables may be creating it too.
        vendor.lock(connection, &location)?;
        let create = |(_, exists)| match exists {
            true => Ok(0),
            false => connection
                .execute(&ledger.create()?, &[])
                .and_then(|_| connection.execute(&ledger.record_format(), &[])),
        };
        let created = find(connection, table).and_then(create);
        created.and(vendor.unlock(connection, &location))?;
    }
    Ok(())
}

/// The ledger for a table, and whether it exists. One of a later format is refused.
pub(crate) fn find(connection: &Connection, table: &Location) -> Result<(Location, bool)> {
    let ledger = table.beside(Ledger::NAME);
    let exists = catalog::exists(connection, &ledger)?;
    let name = ledger.quoted(connection.vendor);
    let statements = Ledger::new(connection.vendor, &name);
    if exists && let Some([format]) = connection.texts(&statements.select_later_format(), &[])?.first() {
        return Err(statements.too_new(format));
    }
    Ok((ledger, exists))
}

/// Brings the ledger for a table to the present format, if there is one.
pub(crate) fn migrate(connection: &Connection, table: &Location) -> Result<()> {
    let (location, true) = find(connection, table)? else { return Ok(()) };
    let statements = Ledger::new(connection.vendor, &location.quoted(connection.vendor)).migrate();
    match statements.iter().try_for_each(|sql| connection.execute(sql, &[]).map(drop)) {
        // Another writer has added the same row.
        Err(error) if error.kind() == ErrorKind::BadRow => Ok(()),
        migrated => migrated,
    }
}
