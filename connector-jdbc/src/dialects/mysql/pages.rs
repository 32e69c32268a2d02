//! Reads a table of MariaDB or MySQL a page at a time, since their drivers hold a whole result in memory.

use merge_core::Result;
use tracing::warn;

use super::columns::OF_TABLE;
use crate::dialects::location::Location;
use crate::dialects::vendor::{Pages, Vendor};
use crate::odbc::Odbc;

/// The pages follow the primary key. A table without a usable one is first copied, on the server, into one that has.
pub(super) fn pages(
    vendor: &dyn Vendor,
    connection: &Odbc,
    table: &Location,
    expressions: &[String],
    rows: usize,
) -> Result<Option<Pages>> {
    let key = primary_key(vendor, connection, table)?;
    if !key.is_empty() {
        // All pages have to see the same rows.
        for sql in ["COMMIT", "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ", "START TRANSACTION"] {
            connection.execute(sql, &[])?;
        }
        return Ok(Some(by_key(&table.quoted(vendor), &expressions.join(", "), &key, rows)));
    }
    let few = connection.value(&format!("SELECT 1 FROM {} LIMIT {rows}, 1", table.quoted(vendor)), &[])?.is_none();
    if few {
        return Ok(None);
    }
    let copy = table.beside("mergesink_scan").quoted(vendor);
    let names: Vec<String> = (0..expressions.len()).map(|position| format!("c{position}")).collect();
    let definitions: Vec<String> = names.iter().map(|name| format!("{name} LONGTEXT CHARACTER SET utf8mb4")).collect();
    let create =
        format!("CREATE TEMPORARY TABLE {copy} (n BIGINT AUTO_INCREMENT PRIMARY KEY, {})", definitions.join(", "));
    if let Err(error) = connection.execute(&create, &[]) {
        warn!("the table has no primary key and cannot be copied, so it is held in memory: {error}");
        return Ok(None);
    }
    let names = names.join(", ");
    connection.execute(
        &format!("INSERT INTO {copy} ({names}) SELECT {} FROM {} t", expressions.join(", "), table.quoted(vendor)),
        &[],
    )?;
    Ok(Some(by_key(&copy, &names, &["n".to_owned()], rows)))
}

/// The quoted columns of the primary key, if a variable keeps the values and the order of each.
fn primary_key(vendor: &dyn Vendor, connection: &Odbc, table: &Location) -> Result<Vec<String>> {
    let sql = format!(
        "SELECT COLUMN_NAME, SUB_PART FROM information_schema.STATISTICS {OF_TABLE} AND INDEX_NAME = 'PRIMARY' ORDER BY SEQ_IN_INDEX"
    );
    let (key, columns) = (connection.texts(&sql, &[&table.schema, &table.name])?, vendor.columns(connection, table)?);
    let is_usable = |[name, prefix]: &[String; 2]| {
        let declared = columns.iter().find(|stored| stored.column.name() == name).map_or("", |stored| &stored.declared);
        prefix.is_empty() && !["enum", "set", "float", "double", "bit"].iter().any(|kind| declared.starts_with(kind))
    };
    Ok(if key.iter().all(is_usable) { key.iter().map(|[name, _]| vendor.quote(name)).collect() } else { Vec::new() })
}

/// Variables hold the key at which the last page ended.
fn by_key(table: &str, selected: &str, key: &[String], rows: usize) -> Pages {
    let variables: Vec<String> = (0..key.len()).map(|position| format!("@mergesink_key{position}")).collect();
    // A comparison of rows would not use the index.
    let after = key.iter().zip(&variables).rfold("FALSE".to_owned(), |later, (column, last)| {
        format!("(t.{column} > {last} OR t.{column} = {last} AND {later})")
    });
    let order = key.iter().map(|column| format!("t.{column}")).collect::<Vec<_>>().join(", ");
    let page =
        |condition: &str| format!("SELECT {selected} FROM {table} t WHERE {condition} ORDER BY {order} LIMIT {rows}");
    let end = |condition: &str| {
        format!(
            "SELECT {order} INTO {} FROM {table} t WHERE {condition} ORDER BY {order} LIMIT {}, 1",
            variables.join(", "),
            rows - 1
        )
    };
    Pages { first: page("TRUE"), next: page(&after), find_end: Some([end("TRUE"), end(&after)]) }
}
