//! Reads a table of MariaDB or MySQL a page at a time, since their drivers hold a whole result in memory.

use merge_core::Result;
use tracing::warn;

use super::columns::OF_TABLE;
use crate::dialects::location::Location;
use crate::dialects::selection::Selection;
use crate::dialects::vendor::{Pages, Vendor};
use crate::odbc::Odbc;

/// Gives a source's session the zone and the dialect that the user's own would have, by which a view or a query works.
pub(super) const AS_USERS_HAVE_IT: &str = "SET SESSION time_zone = @mergesink_zone, sql_mode = @@global.sql_mode";

/// The pages follow the primary key. Rows without a usable one are first copied, on the server, into a temporary table.
pub(super) fn pages(
    vendor: &dyn Vendor,
    connection: &Odbc,
    selection: &Selection,
    expressions: &[String],
    rows: usize,
) -> Result<Option<Pages>> {
    let key = selection.table.as_ref().map_or(Ok(Vec::new()), |table| primary_key(vendor, connection, table))?;
    let (condition, from) = (selection.condition.as_deref().unwrap_or("TRUE"), &selection.from);
    if key.is_empty() && connection.settings.is_source {
        connection.execute(AS_USERS_HAVE_IT, &[])?;
    }
    let beyond_page = format!("SELECT 1 FROM {from} WHERE {condition} LIMIT {rows}, 1");
    if selection.table.is_some() && connection.value(&beyond_page, &[])?.is_none() {
        return Ok(None);
    }
    connection.execute("COMMIT", &[])?;
    if !key.is_empty() && selection.order.is_none() {
        // All pages have to see the same rows.
        for sql in ["SET TRANSACTION ISOLATION LEVEL REPEATABLE READ", "START TRANSACTION READ ONLY"] {
            connection.execute(sql, &[])?;
        }
        return Ok(Some(by_key(from, condition, &expressions.join(", "), &key, rows)));
    }
    let copy =
        selection.table.as_ref().map_or("mergesink_scan".to_owned(), |own| own.beside("mergesink_scan").quoted(vendor));
    let names: Vec<String> = (0..expressions.len()).map(|position| format!("c{position}")).collect();
    let definitions: Vec<String> = names.iter().map(|name| format!("{name} LONGTEXT CHARACTER SET utf8mb4")).collect();
    let create =
        format!("CREATE TEMPORARY TABLE {copy} (n BIGINT AUTO_INCREMENT PRIMARY KEY, {})", definitions.join(", "));
    let created = connection.execute(&create, &[]);
    connection.execute("START TRANSACTION READ ONLY", &[])?;
    if let Err(error) = created {
        warn!("the rows have no primary key to go by and cannot be copied, so they are held in memory: {error}");
        return Ok(None);
    }
    // What is a mere warning in a query, such as a division by zero, would fail an INSERT.
    let names = names.join(", ");
    connection.execute(&format!("INSERT IGNORE INTO {copy} ({names}) {}", selection.select(expressions)), &[])?;
    Ok(Some(by_key(&format!("{copy} t"), "TRUE", &names, &["n".to_owned()], rows)))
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
fn by_key(from: &str, wanted: &str, selected: &str, key: &[String], rows: usize) -> Pages {
    let variables: Vec<String> = (0..key.len()).map(|position| format!("@mergesink_key{position}")).collect();
    // A comparison of rows would not use the index.
    let after = key.iter().zip(&variables).rfold("FALSE".to_owned(), |later, (column, last)| {
        format!("(t.{column} > {last} OR t.{column} = {last} AND {later})")
    });
    let order = key.iter().map(|column| format!("t.{column}")).collect::<Vec<_>>().join(", ");
    let page = |condition: &str| {
        format!("SELECT {selected} FROM {from} WHERE ({wanted}) AND {condition} ORDER BY {order} LIMIT {rows}")
    };
    let end = |condition: &str| {
        format!(
            "SELECT {order} INTO {} FROM {from} WHERE ({wanted}) AND {condition} ORDER BY {order} LIMIT {}, 1",
            variables.join(", "),
            rows - 1
        )
    };
    Pages { first: page("TRUE"), next: page(&after), find_end: Some([end("TRUE"), end(&after)]) }
}
