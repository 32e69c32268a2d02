//! Reads query results as Arrow. Each value is fetched as text that the database itself has spelt,
//! because drivers drop offsets, digits and infinities when they convert.

use std::sync::Arc;

use arrow::array::{ArrayBuilder, ArrayRef, RecordBatch, StringBuilder};
use arrow::datatypes::{Field, Schema};
use merge_core::kit::{cast_stored, own_bytes};
use merge_core::{Column, Error, ErrorKind, Result};

use super::catalog;
use super::connection::Connection;
use crate::dialects::{Pages, Selection};

const BATCH_ROWS: usize = 8192;

/// The expressions that select these columns of the table `t`.
pub(crate) fn expressions(connection: &Connection, columns: &[Column]) -> Vec<String> {
    let vendor = connection.vendor;
    columns.iter().map(|column| vendor.read_expression(column, &format!("t.{}", vendor.quote(column.name())))).collect()
}

/// Hands the result of a query that selects the [`expressions`] of `columns` to `take`, while it returns true.
pub(crate) fn read(
    connection: &Connection,
    sql: &str,
    columns: &[Column],
    mut take: impl FnMut(RecordBatch) -> bool,
) -> Result<()> {
    let schema = Arc::new(Schema::new(
        columns.iter().map(|column| Field::new(column.name(), column.data_type().clone(), true)).collect::<Vec<_>>(),
    ));
    let mut flush = |texts: &mut [StringBuilder]| {
        let typed = texts.iter_mut().zip(columns).map(|(texts, column)| {
            cast_stored(&(Arc::new(texts.finish()) as ArrayRef), column.data_type()).map_err(|error| {
                // The cast counts rows within this batch, which says nothing of the table.
                let reason = error
                    .reason()
                    .strip_prefix("row ")
                    .and_then(|rest| rest.split_once(": "))
                    .map_or(error.reason(), |(_, why)| why);
                Error::new(ErrorKind::Destination, format!("a stored row cannot be read: {reason}"))
                    .in_column(column.name())
            })
        });
        Ok::<_, Error>(take(RecordBatch::try_new(Arc::clone(&schema), typed.collect::<Result<_>>()?)?))
    };
    let mut texts: Vec<StringBuilder> = columns.iter().map(|_| StringBuilder::new()).collect();
    let (mut rows, mut bytes) = (0, 0);
    connection.for_each_row(sql, &[], |row| {
        for ((texts, cell), column) in texts.iter_mut().zip(row).zip(columns) {
            bytes += cell.map_or(0, str::len);
            texts.append_option(cell.map(|cell| connection.vendor.read_text(column, cell)).transpose()?);
        }
        rows += 1;
        if rows < BATCH_ROWS && bytes < 64 << 20 {
            return Ok(true);
        }
        (rows, bytes) = (0, 0);
        flush(&mut texts)
    })?;
    if texts.first().is_some_and(|texts| !texts.is_empty()) {
        flush(&mut texts)?;
    }
    Ok(())
}

/// The same within a transaction, for a result that may be too large for the driver to hold.
pub(crate) fn read_by_cursor(
    connection: &Connection,
    sql: &str,
    columns: &[Column],
    mut take: impl FnMut(RecordBatch) -> bool,
) -> Result<()> {
    const PAGE_BYTES: usize = 4 << 20;
    if !connection.vendor.facts().has_cursors {
        return read(connection, sql, columns, take);
    }
    connection.execute(&format!("DECLARE stored NO SCROLL CURSOR FOR {sql}"), &[])?;
    // The first page shows how wide the rows are.
    let mut asked = 16;
    loop {
        let (mut rows, mut bytes, mut goes_on) = (0, 0, true);
        read(connection, &format!("FETCH {asked} FROM stored"), columns, |batch| {
            (rows, bytes) = (rows + batch.num_rows(), bytes + own_bytes(&batch));
            goes_on = take(batch);
            goes_on
        })?;
        if !goes_on || rows < asked {
            return connection.execute("CLOSE stored", &[]).map(drop);
        }
        asked = (PAGE_BYTES * rows / bytes.max(1)).clamp(1, BATCH_ROWS);
    }
}

/// Reads a whole table, for as long as `take` returns true. The connection must be closed afterwards.
pub(crate) fn scan(connection: &Connection, name: &str, take: &mut dyn FnMut(RecordBatch) -> bool) -> Result<()> {
    let (location, columns) = catalog::describe(connection, name)?;
    let table = catalog::table_of(&columns.ok_or_else(|| Error::new(ErrorKind::NotFound, "the table is gone"))?);
    let selected = expressions(connection, table.columns());
    if connection.vendor.facts().paged_reads {
        connection.begin()?;
    }
    let selection = Selection::of_table(location.clone(), &location.quoted(connection.vendor));
    for_each_page(connection, &selection, &selected, |sql| {
        let (mut rows, mut goes_on) = (0, true);
        read(connection, sql, table.columns(), |batch| {
            rows += batch.num_rows();
            goes_on = take(batch);
            goes_on
        })?;
        Ok(goes_on.then_some(rows))
    })
}

/// Has `run` read the `expressions` of the selected rows, by one query or several. It returns how many rows a query
/// had, or `None` once it has seen enough.
pub(crate) fn for_each_page(
    connection: &Connection,
    selection: &Selection,
    expressions: &[String],
    mut run: impl FnMut(&str) -> Result<Option<usize>>,
) -> Result<()> {
    let Some(Pages { first, next, find_end }) =
        connection.vendor.pages(connection, selection, expressions, BATCH_ROWS)?
    else {
        return run(&selection.select(expressions)).map(drop);
    };
    for page in 0_usize.. {
        if run(if page == 0 { &first } else { &next })? < Some(BATCH_ROWS) {
            break;
        }
        connection.execute_any(find_end.as_ref().map(|statements| statements[page.min(1)].as_str()))?;
    }
    Ok(())
}
