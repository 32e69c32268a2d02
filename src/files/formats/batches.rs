//! Reads Arrow IPC and Avro, which come as one record batch after another.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Read};

use arrow::array::{RecordBatch, RecordBatchReader};
use arrow::datatypes::{Field, Schema};
use arrow::ipc::reader::{FileReader, StreamReader};
use arrow_avro::reader::{Reader as AvroReader, ReaderBuilder};
use merge_core::{Chunk, Result};

use super::chunks::{CHUNK_ROWS, Emit};
use super::columnar::{check_not_joined, damaged, fields};
use crate::files::bytes::{Contents, Source};
use crate::files::find::Ending;
use crate::files::options::Format;
use crate::files::progress::Meter;

const FILE_MAGIC: &[u8] = b"ARROW1";
const END_OF_STREAM: &[u8] = &[0xff, 0xff, 0xff, 0xff, 0, 0, 0, 0];
const NO_END_OF_STREAM: &str = "it lacks the end-of-stream marker";
const NO_END_OF_BLOCK: &str = "its last block has no end";

type Take<'a> = dyn FnMut(RecordBatch) -> Result<()> + 'a;

pub(crate) fn columns(source: &Source) -> Result<Vec<Field>> {
    let (bytes, failed) = (BufReader::new(source.open()?), |error| damaged(source, "Arrow", error));
    let schema = match source.format {
        Format::Avro => open_avro(source, bytes)?.schema(),
        _ if is_arrow_file(source)? => FileReader::try_new(bytes, None).map_err(failed)?.schema(),
        _ => StreamReader::try_new(bytes, None).map_err(failed)?.schema(),
    };
    Ok(fields(&schema))
}

pub(crate) fn read(source: &Source, progress: &Meter, emit: &mut Emit) -> Result<()> {
    let mut rows_before = 0;
    let take = &mut |batch: RecordBatch| {
        for start in (0..batch.num_rows()).step_by(CHUNK_ROWS) {
            let rows = batch.slice(start, CHUNK_ROWS.min(batch.num_rows() - start));
            emit(Chunk::of_file(rows, &source.found.name, rows_before + start as u64))?;
        }
        rows_before += batch.num_rows() as u64;
        Ok(())
    };
    match source.format {
        Format::Avro => read_avro(source, source.open_bytes(progress)?, take),
        _ if is_arrow_file(source)? => {
            let file = FileReader::try_new_buffered(progress.counting(source.open()?), None);
            take_all(source, file.map_err(|error| damaged(source, "Arrow", error))?, take)
        }
        _ => read_streams(source, source.open_bytes(progress)?, take),
    }
}

fn take_all(source: &Source, mut batches: impl RecordBatchReader, take: &mut Take) -> Result<()> {
    batches.try_for_each(|batch| take(batch.map_err(|error| damaged(source, &format!("{:?}", source.format), error))?))
}

fn tail(source: &Source, contents: &Contents, length: usize) -> Result<Vec<u8>> {
    contents.before(contents.size(), length as u64).map_err(|error| source.unreadable(&error))
}

/// A reader of Avro. The reader takes input that breaks off inside a block for whole input. A file's end is checked
/// before any row.
fn open_avro<R: BufRead>(source: &Source, bytes: R) -> Result<AvroReader<R>> {
    let builder = ReaderBuilder::new().with_batch_size(if source.is_live() { 1024 } else { CHUNK_ROWS });
    let reader = builder.build(bytes).map_err(|error| damaged(source, "Avro", error))?;
    let marker = reader.avro_header().sync();
    if !source.is_live() && tail(source, &source.open()?, marker.len())? != marker {
        return Err(damaged(source, "Avro", NO_END_OF_BLOCK));
    }
    Ok(reader)
}

fn read_avro(source: &Source, bytes: impl Read, take: &mut Take) -> Result<()> {
    let mut bytes = BufReader::new(Ending::new(bytes));
    let reader = open_avro(source, &mut bytes)?;
    let marker = reader.avro_header().sync();
    take_all(source, reader, take)?;
    if bytes.get_ref().tail == marker { Ok(()) } else { Err(damaged(source, "Avro", NO_END_OF_BLOCK)) }
}

/// Whether it is in Arrow's file format, and not streams. Either is checked to be whole, unless it is live.
fn is_arrow_file(source: &Source) -> Result<bool> {
    if source.is_live() {
        return Ok(false);
    }
    let contents = source.open()?;
    let length = FILE_MAGIC.len() as u64;
    if contents.before(length, length).map_err(|error| source.unreadable(&error))? == FILE_MAGIC {
        return accounted_size(&contents)
            .map_or(Ok(()), |size| check_not_joined(source, FILE_MAGIC, size))
            .map(|()| true);
    }
    if tail(source, &contents, END_OF_STREAM.len())? != END_OF_STREAM {
        return Err(damaged(source, "Arrow", NO_END_OF_STREAM));
    }
    Ok(false)
}

/// The size that an Arrow file's footer accounts for. One that cannot be read is left for the reader to refuse.
fn accounted_size(contents: &Contents) -> Option<u64> {
    const TRAILER: u64 = 10;
    let trailer = contents.before(contents.size(), TRAILER).ok()?.try_into().ok()?;
    let length = arrow::ipc::reader::read_footer_length(trailer).ok()? as u64;
    let footer = contents.before(contents.size() - TRAILER, length).ok()?;
    let last = arrow::ipc::root_as_footer(&footer).ok()?.recordBatches()?.iter().next_back().copied();
    let end = last.map_or(0, |block| {
        block.offset().saturating_add(block.bodyLength()).saturating_add(block.metaDataLength().into())
    });
    end.cast_unsigned().checked_add(length + TRAILER)
}

/// Reads Arrow streams, one after another. A loop that prints into one pipe makes several streams, and Arrow's reader
/// stops at the end of the first. It also takes a stream that breaks off between two batches for a whole one.
fn read_streams(source: &Source, bytes: impl Read, take: &mut Take) -> Result<()> {
    let names = |schema: &Schema| schema.fields().iter().map(|field| field.name().clone()).collect::<BTreeSet<_>>();
    let (mut bytes, mut first_names) = (BufReader::new(Ending::new(bytes)), None);
    loop {
        let stream = StreamReader::try_new(&mut bytes, None).map_err(|error| damaged(source, "Arrow", error))?;
        let own_names = names(&stream.schema());
        if *first_names.get_or_insert_with(|| own_names.clone()) != own_names {
            let remedy = "write streams with different columns one after the other";
            return Err(source.error("a later stream in it has other columns than the first", remedy));
        }
        take_all(source, stream, take)?;
        if bytes.get_ref().is_reached {
            return Err(damaged(source, "Arrow", NO_END_OF_STREAM));
        }
        if bytes.fill_buf().map_err(|error| source.unreadable(&error))?.is_empty() {
            return Ok(());
        }
    }
}
