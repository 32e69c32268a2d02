//! Turns the command's input files into one [`Input`](merge_core::Input), or into the portions of a stream.

mod batches;
mod columnar;
mod combined;
mod compression;
mod contents;
mod csv;
pub(crate) mod debezium;
mod json;
mod json_lines;
mod listing;
mod objects;
mod options;
mod records;
mod shape;
mod source;
mod surroundings;
mod whole;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field};
use indicatif::ProgressBar;
use merge_core::{Chunk, Error, ErrorKind, Result};
use tokio::task::spawn_blocking;

pub(crate) use self::combined::open;
use self::debezium::Routes;
pub(crate) use self::listing::{Found, Listing, Place, is_in_cloud, is_pipe, list, unreadable, would_list};
pub(crate) use self::options::{Format, ReadOptions};
pub(crate) use self::source::{Reading, Source, read_text};
pub(crate) use self::surroundings::has_unfinished_name;
pub(crate) use self::whole::{Stamp, Writers};

/// Text is handed on in chunks of about this many bytes, and binary files in chunks of at most so many rows.
const CHUNK_BYTES: usize = 8 << 20;
const CHUNK_ROWS: usize = 65_536;

/// The longest line or CSV row. Without a limit, one unclosed quote would pull in the whole file.
const LONGEST_ROW: usize = 128 << 20;
/// Objects that use their member names as data would otherwise make a column of each.
const MOST_COLUMNS: usize = 10_000;
/// Casts and flattening go one call deeper for each level.
const DEEPEST_NESTING: usize = 64;

/// Takes a file's rows, and fails once nobody wants more.
type Emit<'a> = dyn FnMut(Chunk) -> Result<()> + 'a;

/// A stretch of one input's records, which are counted from 1.
pub(crate) struct Portion {
    /// Each table's position, its rows, and the record that each row came from.
    pub(crate) rows: Vec<(usize, Chunk, Vec<u64>)>,
    pub(crate) last_record: u64,
}

/// Reads one input of a stream. Without `routes`, each of the `tables` gets every row. It blocks.
pub(crate) fn read_portions(
    source: &Source,
    routes: Option<&Routes>,
    tables: usize,
    mut take: impl FnMut(Portion) -> Result<()>,
) -> Result<()> {
    let (progress, mut last_record) = (ProgressBar::hidden(), 0);
    // Each portion may be committed before the next is read.
    let mut take = |portion| source.check_unchanged().and_then(|()| take(portion));
    decoding(source, || match routes {
        Some(routes) => debezium::read(source, routes, &progress, &mut take),
        None => read(source, &[], &progress, &mut |chunk| {
            let chunk = if source.format == Format::Jsonl { chunk } else { chunk.with_fixed_columns() };
            let records: Vec<u64> = (last_record + 1..).take(chunk.rows().num_rows()).collect();
            last_record += records.len() as u64;
            take(Portion {
                rows: (0..tables).map(|table| (table, chunk.clone(), records.clone())).collect(),
                last_record,
            })
        }),
    })
}

/// Reads all of Debezium's events in `paths`, and returns each table's rows.
pub(crate) async fn read_events(
    paths: Vec<PathBuf>,
    reading: Reading,
    routes: Routes,
    progress: ProgressBar,
) -> Result<Vec<Vec<Chunk>>> {
    spawn_blocking(move || {
        let mut tables = vec![Vec::new(); routes.tables.len()];
        for source in sources(&paths, reading, &progress)? {
            let mut take = |portion: Portion| {
                portion.rows.into_iter().for_each(|(table, chunk, _)| tables[table].push(chunk));
                Ok(())
            };
            decoding(&source, || debezium::read(&source, &routes, &progress, &mut take))?;
        }
        Ok(tables)
    })
    .await?
}

fn sources(paths: &[PathBuf], reading: Reading, progress: &ProgressBar) -> Result<Vec<Source>> {
    let (reading, mut sources) = (Arc::new(reading), Vec::new());
    for path in paths {
        let found = list(path, &reading.options, Listing::Whole)?;
        if found.is_empty() {
            return Err(Error::new(ErrorKind::Input, format!("{} names no files", path.display()))
                .with_remedy("check its path"));
        }
        for found in found {
            sources.push(Source::new(found, Arc::clone(&reading))?);
        }
    }
    progress.inc_length(sources.iter().map(Source::size).sum());
    Ok(sources)
}

/// Runs a reader over the source. Whatever it made of a file that has changed meanwhile does not count. Arrow's
/// decoders panic on some damage, and on types that they do not know.
fn decoding<T>(source: &Source, decode: impl FnOnce() -> Result<T>) -> Result<T> {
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

fn columns_of(source: &Source) -> Result<Vec<Field>> {
    let columns = match source.format {
        Format::Parquet => columnar::parquet_columns(source)?,
        Format::Arrow | Format::Avro => batches::columns(source)?,
        Format::Csv => csv::columns(source)?,
        Format::Jsonl | Format::Debezium => json_lines::columns(source)?,
    };
    match columns.iter().find(|column| !is_within_depth(column.data_type(), DEEPEST_NESTING)) {
        Some(deep) => Err(source.error(
            format!("the column `{}` is nested over {DEEPEST_NESTING} deep", deep.name()),
            "export it as JSON text",
        )),
        None => Ok(columns),
    }
}

fn is_within_depth(data_type: &DataType, levels: usize) -> bool {
    match data_type {
        DataType::Struct(members) => {
            levels > 0 && members.iter().all(|member| is_within_depth(member.data_type(), levels - 1))
        }
        DataType::List(item)
        | DataType::LargeList(item)
        | DataType::FixedSizeList(item, _)
        | DataType::Map(item, _) => levels > 0 && is_within_depth(item.data_type(), levels - 1),
        _ => true,
    }
}

/// `known` are the file's own columns, if they have been read.
fn read(source: &Source, known: &[Field], progress: &ProgressBar, emit: &mut Emit) -> Result<()> {
    let emit = &mut |chunk: Chunk| {
        let rows = shape::shape(source, chunk.rows())?;
        let chunk = if source.reading.options.leaves_columns_out() { chunk.with_skipped_columns() } else { chunk };
        emit(chunk.with_rows(rows)?)
    };
    match source.format {
        Format::Parquet => columnar::read_parquet(source, progress, emit),
        Format::Arrow | Format::Avro => batches::read(source, progress, emit),
        Format::Csv => csv::read(source, progress, emit),
        Format::Jsonl | Format::Debezium => json_lines::read(source, known, progress, emit),
    }
}

/// The rows of a CSV file as they are, with no option. It blocks.
pub(crate) fn read_plain_csv(path: &std::path::Path, mut take: impl FnMut(&RecordBatch) -> Result<()>) -> Result<()> {
    let reading = Reading { options: ReadOptions::csv(), ..Reading::default() };
    let progress = ProgressBar::hidden();
    sources(&[path.to_owned()], reading, &progress)?
        .iter()
        .try_for_each(|source| csv::read(source, &progress, &mut |chunk| take(chunk.rows())))
}
