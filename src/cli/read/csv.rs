//! Prints rows as CSV.

use std::io::{self, Write};

use arrow::array::{Array, RecordBatch};
use arrow::datatypes::Schema;
use merge_core::{Error, Result};

use super::text::{Printed, texts_of};

pub(super) fn print_csv(
    schema: &Schema,
    batches: impl Iterator<Item = Result<RecordBatch>>,
    null: Option<&str>,
    out: &mut impl Write,
) -> Printed {
    let names = || schema.fields().iter().map(|field| Some(field.name().as_str()));
    print_row(names(), "", false, out)?;
    for batch in batches {
        let batch = batch?;
        let columns = texts_of(&batch)?;
        for row in 0..batch.num_rows() {
            let cells = || columns.iter().map(move |texts| texts.is_valid(row).then(|| texts.value(row)));
            if null.is_none() && cells().all(|cell| cell.is_none()) {
                let cause = "a row is NULL throughout, and in CSV would pass for a blank line";
                return Err(Error::usage(cause, "give --null-string, such as '' or NULL, here and to the write").into());
            }
            print_row(cells(), null.unwrap_or_default(), cells().zip(names()).all(|(cell, name)| cell == name), out)?;
        }
    }
    Ok(())
}

/// Prints a row. NULL is `null`, and a text that could pass for NULL is in quotes. So is a row that `is_like_header`.
fn print_row<'a>(
    cells: impl Iterator<Item = Option<&'a str>>,
    null: &str,
    is_like_header: bool,
    out: &mut impl Write,
) -> io::Result<()> {
    let needs_quotes = |text: &str| {
        is_like_header
            || ["", null, "\\N"].contains(&text)
            || text.trim() != text
            || text.contains([',', ';', '\t', '|', '"', '\r', '\n'])
    };
    for (position, cell) in cells.enumerate() {
        out.write_all(if position > 0 { b"," } else { b"" })?;
        match cell {
            Some(text) if needs_quotes(text) => write!(out, "\"{}\"", text.replace('"', "\"\""))?,
            other => out.write_all(other.unwrap_or(null).as_bytes())?,
        }
    }
    out.write_all(b"\n")
}
