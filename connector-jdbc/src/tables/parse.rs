//! Has the database parse texts as the type of one of its columns. It blocks.

use merge_core::{Error, ErrorKind, Result};

use super::catalog;
use super::connection::Connection;
use crate::dialects::{Parsed, StoredColumn};

/// The most bytes of text in one statement.
const STATEMENT_BYTES: usize = 4 << 20;

/// See [`Destination::parse`](merge_core::Destination::parse).
pub(crate) fn parse(
    connection: &Connection,
    table: &str,
    column: &str,
    texts: &[String],
    most_misfits: usize,
) -> Result<Vec<Parsed>> {
    let columns = catalog::describe(connection, table)?.1.unwrap_or_default();
    let Some(column) = columns.iter().find(|stored| stored.column.name() == column) else {
        return Err(Error::new(ErrorKind::Conflict, "another writer altered the table"));
    };
    connection.begin()?;
    let parsed = parse_all(connection, column, texts, most_misfits);
    let ended = connection.end(false).and_then(|()| connection.end_chain());
    parsed.and_then(|parsed| ended.map(|()| parsed))
}

/// One misfit fails a whole statement, so the stretches shrink around it.
fn parse_all(
    connection: &Connection,
    column: &StoredColumn,
    texts: &[String],
    most_misfits: usize,
) -> Result<Vec<Parsed>> {
    let longest = texts.iter().map(String::len).max().unwrap_or(0);
    let widest = (STATEMENT_BYTES / (longest + 1)).max(1);
    let (mut parsed, mut width, mut misfits) = (Vec::new(), widest, 0);
    while parsed.len() < texts.len() && misfits < most_misfits {
        let some = &texts[parsed.len()..texts.len().min(parsed.len() + width)];
        // An extension's type may refuse a value with any code.
        let refusal = |error: Error| if error.kind() == ErrorKind::Connection { error } else { error.violation() };
        let parse = || match some.iter().any(|text| text.contains('\0')) {
            true => Err(Error::new(ErrorKind::BadRow, "it holds a NUL character").violation()),
            false => connection.vendor.parse(connection, column, some).map_err(refusal),
        };
        match connection.attempt("mergesink_parse", parse)? {
            Ok(own) => {
                parsed.extend(own);
                width = widest.min(2 * width);
            }
            Err(_) if some.len() > 1 => width = some.len() / 2,
            Err(error) => {
                parsed.push(Err(format!("is no {} ({})", column.declared, error.reason())));
                misfits += 1;
            }
        }
    }
    Ok(parsed)
}
