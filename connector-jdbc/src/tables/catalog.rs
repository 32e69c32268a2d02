//! Finds tables by the names that users give, and describes them.

use merge_core::{Error, Name, Result, Table};

use super::connection::Connection;
use crate::dialects::{Location, StoredColumn, Vendor};
use crate::odbc::encode;

pub(crate) fn table_of(columns: &[StoredColumn]) -> Table {
    Table::new(columns.iter().map(|stored| encode::with_rule(stored.column.clone())).collect())
}

/// The table that `name` means, and whether it exists.
pub(crate) fn locate(connection: &Connection, name: &str) -> Result<(Location, bool)> {
    let vendor = connection.vendor;
    let parts = Name::split(name)?;
    let (schema, table) = match parts.as_slice() {
        [table] => (connection.settings.schema.as_ref(), table),
        [schema, table] => (Some(schema), table),
        [] => return Err(Error::usage("a database needs the table's name", "give --table NAME")),
        _ => return Err(Error::usage("the name has more than a schema and a table", "put the database in the URL")),
    };
    let mut found = vendor.find_tables(connection, schema.map(Name::as_str), table.as_str())?;
    if let Some(schema) = schema {
        let mut schemas: Vec<String> = found.iter().map(|location| location.schema.clone()).collect();
        schemas.dedup();
        let chosen = schema.find(&schemas)?;
        found.retain(|location| chosen.is_some_and(|chosen| location.schema == schemas[chosen]));
    }
    if let Some(position) = table.find(&found.iter().map(|location| &location.name).collect::<Vec<_>>())? {
        return Ok((found.swap_remove(position), true));
    }
    let schema = match schema {
        Some(schema) => vendor.new_name(schema),
        None => vendor.default_schema(connection)?,
    };
    check_name(vendor, table.as_str())?;
    Ok((Location { schema, name: vendor.new_name(table) }, false))
}

/// Refuses a name that the database cannot keep. PostgreSQL cuts a long name silently, and then two can become one.
pub(crate) fn check_name(vendor: &dyn Vendor, name: &str) -> Result<()> {
    if !vendor.is_name_too_long(name) && !name.contains('\0') {
        return Ok(());
    }
    Err(Error::unsupported(format!("the name {name:?} is too long for the database, or holds a NUL"), "shorten it"))
}

pub(crate) fn describe(connection: &Connection, name: &str) -> Result<(Location, Option<Vec<StoredColumn>>)> {
    let (location, exists) = locate(connection, name)?;
    let columns = exists.then(|| connection.vendor.columns(connection, &location)).transpose()?;
    Ok((location, columns))
}

/// Whether there is a table of exactly this name.
pub(crate) fn exists(connection: &Connection, table: &Location) -> Result<bool> {
    let schema = Some(table.schema.as_str()).filter(|schema| !schema.is_empty());
    let found = connection.vendor.find_tables(connection, schema, &table.name)?;
    Ok(found.iter().any(|found| found.name == table.name && (schema.is_none() || found.schema == table.schema)))
}
