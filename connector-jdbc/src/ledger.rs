//! The table of batch ids beside a target: finding it, creating it, and its rows.

use merge_core::sql::Ledger;
use merge_core::{BatchId, Error, ErrorKind, Result};

use crate::catalog::Location;
use crate::connection::Connection;

/// A batch's row in a ledger, as this write found it.
#[derive(Clone)]
pub(crate) struct LedgerRow {
    table: Location,
    batch_name: String,
    /// The number, and the id of the write that stored it.
    stored: Option<(i64, String)>,
}

impl LedgerRow {
    pub(crate) fn read(connection: &Connection, table: &Location, batch_name: &str) -> Result<Self> {
        Ledger::check_batch_name(batch_name)?;
        let ledger = table.beside(Ledger::NAME).quoted(connection.vendor);
        let rows = connection.texts(&Ledger::new(connection.vendor, &ledger).select(), &[&table.name, batch_name])?;
        let stored = rows
            .into_iter()
            .next()
            .map(|[number, write_id]| Ok::<_, std::num::ParseIntError>((number.parse()?, write_id)))
            .transpose();
        let stored = stored.map_err(|error| {
            Error::new(ErrorKind::Destination, format!("{ledger} holds a number that cannot be read: {error}"))
        })?;
        Ok(Self { table: table.clone(), batch_name: batch_name.to_owned(), stored })
    }

    pub(crate) fn number(&self) -> Option<i64> {
        self.stored.as_ref().map(|(number, _)| *number)
    }

    pub(crate) fn write(&self, connection: &Connection, batch: &BatchId, write_id: &str) -> Result<()> {
        let ledger = self.table.beside(Ledger::NAME).quoted(connection.vendor);
        let sql = Ledger::new(connection.vendor, &ledger).record(self.stored.is_some());
        connection.execute(&sql, &[&batch.number.to_string(), write_id, &self.table.name, &batch.name]).map(drop)
    }

    /// Reads it again. `None` if another write has changed it.
    pub(crate) fn was_written_by(&self, connection: &Connection, write_id: &str) -> Result<Option<bool>> {
        let now = find(connection, &self.table)?.1.then(|| Self::read(connection, &self.table, &self.batch_name));
        let now = now.transpose()?.and_then(|now| now.stored);
        let is_its_own = now.as_ref().is_some_and(|(_, id)| id == write_id);
        Ok((is_its_own || now == self.stored).then_some(is_its_own))
    }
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
    let schema = Some(table.schema.as_str()).filter(|schema| !schema.is_empty());
    let found = connection.vendor.find_tables(connection, schema, Ledger::NAME)?;
    let exists =
        found.iter().any(|found| found.name == ledger.name && (schema.is_none() || found.schema == ledger.schema));
    let name = ledger.quoted(connection.vendor);
    let statements = Ledger::new(connection.vendor, &name);
    if exists && let Some([format]) = connection.texts(&statements.select_later_format(), &[])?.first() {
        return Err(statements.too_new(format));
    }
    Ok((ledger, exists))
}
