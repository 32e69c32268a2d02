//! Hands each file to the reader of its format.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Schema};
use merge_core::kit::{DEEPEST_NESTING, Hint, is_within_depth, plain_type};
use merge_core::{Chunk, Error, Result};

use super::bytes::{Reading, Source};
use super::find::{Found, Listing, Place, as_meant, list};
use super::formats::{Emit, binary, csv_columns, json_lines, read_csv, read_rows, read_workbook, workbook_columns};
use super::options::{Format, ReadOptions};
use super::progress::Meter;
use super::shape;

pub(crate) fn sources(paths: &[PathBuf], reading: Reading, progress: &Meter) -> Result<Vec<Source>> {
    let (reading, mut sources) = (Arc::new(reading), Vec::new());
    if let Some(rows) = reading.rows.clone() {
        sources.push(Source::new(Found::in_memory(rows), Arc::clone(&reading))?);
    }
    for path in &as_meant(paths) {
        let found = list(path, &reading.options, Listing::Whole)?;
        if found.is_empty() {
            return Err(Error::input(format!("{} names no files", path.display()), "check its path"));
        }
        for found in found {
            sources.push(Source::new(found, Arc::clone(&reading))?);
        }
    }
    progress.tell(|progress| progress.found(sources.iter().map(Source::size).sum()));
    Ok(sources)
}

/// Runs a reader over the source. Whatever it made of a file that has changed meanwhile does not count. Arrow's
/// decoders panic on some damage, and on types that they do not know.
pub(crate) fn decoding<T>(source: &Source, decode: impl FnOnce() -> Result<T>) -> Result<T> {
    let decoded = catch_unwind(AssertUnwindSafe(decode));
    source.check_unchanged()?;
    decoded.unwrap_or_else(|panic| {
        let why = panic
            .downcast_ref::<String>()
            .map(String::as_str)
            .or(panic.downcast_ref::<&str>().copied())
            .unwrap_or_default();
        Err(source.error(
            format!("it is damaged, or has a type that cannot be decoded ({why})"),
            "export it again, with common types",
        ))
    })
}

pub(crate) fn columns_of(source: &Source) -> Result<Vec<Field>> {
    let columns = match source.format {
        Format::Jsonl if let Place::Memory(rows) = &source.found.place => {
            rows.columns()?.into_iter().map(|column| Hint::Member.on(column)).collect()
        }
        _ if let Place::Memory(rows) = &source.found.place => rows.columns()?,
        Format::Parquet => binary::parquet::columns(source)?,
        Format::Arrow => binary::arrow_ipc::columns(source)?,
        Format::Avro => binary::avro::columns(source)?,
        Format::Xlsx => workbook_columns(source)?,
        Format::Csv | Format::Dms => csv_columns(source)?,
        Format::Delta => return Err(not_a_file(source)),
        Format::Jsonl | Format::Debezium | Format::Maxwell | Format::Canal | Format::Wal2json => {
            json_lines::columns(source)?.into_iter().map(|column| Hint::Member.on(column)).collect()
        }
    };
    if let Some(deep) = columns.iter().find(|column| !is_within_depth(column.data_type(), DEEPEST_NESTING)) {
        let cause = format!("the column `{}` is nested over {DEEPEST_NESTING} deep", deep.name());
        return Err(source.error(cause, "export it as JSON text"));
    }
    match columns.iter().find(|column| has_decimal_without_digits(column)) {
        Some(column) => {
            Err(source.error(format!("the type of the column `{}` is damaged", column.name()), "export it again"))
        }
        None => Ok(columns),
    }
}

fn not_a_file(source: &Source) -> Error {
    source.error("a Delta table is a folder", "give that as the only input")
}

/// Arrow decodes such a type, and panics when it prints a value.
fn has_decimal_without_digits(column: &Field) -> bool {
    let plain = Schema::new(vec![Field::new("", plain_type(column.data_type()), true)]);
    plain.flattened_fields().iter().any(|field| matches!(field.data_type(), DataType::Decimal128(0, _)))
}

/// Reads a file, and gives its rows the columns that the options ask for. `known` are the file's own columns, if they
/// have been read.
pub(crate) fn read(source: &Source, known: &[Field], progress: &Meter, emit: &mut Emit) -> Result<()> {
    let emit = &mut |chunk: Chunk| {
        let rows = shape::shape(source, chunk.rows())?;
        let chunk = if source.reading.options.leaves_columns_out() { chunk.with_skipped_columns() } else { chunk };
        emit(chunk.with_rows(rows)?)
    };
    match source.format {
        _ if let Place::Memory(rows) = &source.found.place => read_rows(source, rows, known, emit),
        Format::Parquet => binary::parquet::read(source, progress, emit),
        Format::Arrow => binary::arrow_ipc::read(source, progress, emit),
        Format::Avro => binary::avro::read(source, progress, emit),
        Format::Xlsx => read_workbook(source, progress, emit),
        Format::Csv | Format::Dms => read_csv(source, progress, emit),
        Format::Delta => Err(not_a_file(source)),
        Format::Jsonl | Format::Debezium | Format::Maxwell | Format::Canal | Format::Wal2json => {
            json_lines::read(source, known, progress, emit)
        }
    }
}

/// The rows of a CSV file as they are, with no option. It blocks.
pub(crate) fn read_plain_csv(path: &std::path::Path, mut take: impl FnMut(&RecordBatch) -> Result<()>) -> Result<()> {
    let reading = Reading {
        options: ReadOptions::default().format(Format::Csv).skip_lines(0).skip_footer(0),
        ..Reading::default()
    };
    let progress = Meter::default();
    sources(&[path.to_owned()], reading, &progress)?
        .iter()
        .try_for_each(|source| read_csv(source, &progress, &mut |chunk| take(chunk.rows())))
}
