//! Reads Arrow IPC files and streams.
//!
//! Arrow's readers allocate whatever a length asks for, and overlook the byte order. So each message is read and checked
//! here, and only then decoded.

use std::collections::BTreeSet;
use std::io::{self, BufRead, BufReader, Cursor, Read, Seek, SeekFrom};

use arrow::array::RecordBatch;
use arrow::datatypes::{Field, Schema};
use arrow::ipc::reader::{FileReader, StreamReader, read_footer_length};
use arrow::ipc::{self, Endianness};
use merge_core::{Chunk, Error, Result};

use super::checks::{check_not_joined, damaged, fields};
use crate::files::bytes::{Contents, Source, is_bomb};
use crate::files::formats::chunks::{CHUNK_ROWS, Emit};
use crate::files::progress::Meter;

const FILE_MAGIC: &[u8] = b"ARROW1";
const CONTINUATION: [u8; 4] = [0xff; 4];
const END_OF_STREAM: &[u8] = &[0xff, 0xff, 0xff, 0xff, 0, 0, 0, 0];
const NO_END_OF_STREAM: &str = "it lacks the end-of-stream marker";

type Take<'a> = dyn FnMut(RecordBatch) -> Result<()> + 'a;

pub(crate) fn columns(source: &Source) -> Result<Vec<Field>> {
    let (mut bytes, failed) = (BufReader::new(source.open()?), |error| damaged(source, error));
    let schema = match is_file(source)? {
        true => FileReader::try_new(bytes, None).map_err(failed)?.schema(),
        false => StreamReader::try_new(&next_message(source, &mut bytes)?.unwrap_or_default()[..], None)
            .map_err(failed)?
            .schema(),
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
    if !is_file(source)? {
        return read_streams(source, BufReader::new(source.open_bytes(progress)?), take);
    }
    let mut file = FileReader::try_new_buffered(progress.counting(source.open()?), None)
        .map_err(|error| damaged(source, error))?;
    file.try_for_each(|batch| take(batch.map_err(|error| damaged(source, error))?))
}

/// Whether it is in Arrow's file format, and not streams. Either is checked to be whole, unless it is live.
fn is_file(source: &Source) -> Result<bool> {
    if source.is_live() {
        return Ok(false);
    }
    let (contents, failed) = (source.open()?, |error| source.unreadable(&error));
    let start = contents.before(FILE_MAGIC.len() as u64, FILE_MAGIC.len() as u64).map_err(failed)?;
    if start == FILE_MAGIC {
        return check_file(source, contents).map(|()| true);
    }
    if start.starts_with(b"FEA1") {
        return Err(
            source.error("it is in version 1 of Feather", "write it again with a pyarrow or R's arrow of today")
        );
    }
    match contents.before(contents.size(), END_OF_STREAM.len() as u64).map_err(failed)? == END_OF_STREAM {
        true => Ok(false),
        false => Err(damaged(source, NO_END_OF_STREAM)),
    }
}

/// Checks the footer, and the messages that it lists.
fn check_file(source: &Source, mut contents: Contents) -> Result<()> {
    const TRAILER: u64 = 10;
    let (size, failed) = (contents.size(), |error| source.unreadable(&error));
    let trailer =
        contents.before(size, TRAILER).map_err(failed)?.try_into().map_err(|_| damaged(source, "it has no footer"))?;
    let length = read_footer_length(trailer).map_err(|error| damaged(source, error))? as u64;
    let footer = contents.before(size - TRAILER, length).map_err(failed)?;
    let footer = ipc::root_as_footer(&footer).map_err(|error| damaged(source, error.to_string().trim()))?;
    footer.schema().map_or(Ok(()), |schema| check_byte_order(source, &schema))?;
    let mut end = 0;
    for block in footer.dictionaries().into_iter().chain(footer.recordBatches()).flatten() {
        let [start, head, body] =
            [block.offset(), block.metaDataLength().into(), block.bodyLength()].map(i64::cast_unsigned);
        end = end.max(start.saturating_add(head).saturating_add(body));
        if end > size {
            return Err(damaged(source, "a batch lies beyond its end"));
        }
        let header = contents.before(start + head, head).map_err(failed)?;
        let message = header.get(if header.starts_with(&CONTINUATION) { 8 } else { 4 }..).unwrap_or_default();
        check_message(source, message, body, |offset| {
            let mut prefix = [0; 8];
            contents
                .seek(SeekFrom::Start(start + head + offset))
                .and_then(|_| contents.read_exact(&mut prefix))
                .ok()
                .map(|()| prefix)
        })?;
    }
    check_not_joined(source, FILE_MAGIC, end.saturating_add(length + TRAILER))
}

fn check_byte_order(source: &Source, schema: &ipc::Schema) -> Result<()> {
    match schema.endianness() == Endianness::Little {
        true => Ok(()),
        false => {
            Err(source
                .error("its numbers are big-endian", "read it and write it again with pyarrow, or export Parquet"))
        }
    }
}

/// Checks the sizes that a message states against its `body` of so many bytes, of which `prefix` reads eight.
fn check_message(
    source: &Source,
    message: &[u8],
    body: u64,
    mut prefix: impl FnMut(u64) -> Option<[u8; 8]>,
) -> Result<()> {
    let message = ipc::root_as_message(message).map_err(|error| damaged(source, error.to_string().trim()))?;
    message.header_as_schema().map_or(Ok(()), |schema| check_byte_order(source, &schema))?;
    let Some(batch) = message.header_as_record_batch().or_else(|| message.header_as_dictionary_batch()?.data()) else {
        return Ok(());
    };
    // A column of NULLs takes no room in the file, and some in every other type.
    let longest = batch.nodes().into_iter().flatten().map(ipc::FieldNode::length).chain([batch.length()]);
    let mut unpacked = longest.map(i64::cast_unsigned).max().unwrap_or(0);
    for buffer in batch.buffers().into_iter().flatten().filter(|buffer| buffer.length() != 0) {
        let (offset, length) = (buffer.offset().cast_unsigned(), buffer.length().cast_unsigned());
        if offset.saturating_add(length) > body {
            return Err(damaged(source, "a buffer lies beyond its batch"));
        }
        // A packed buffer starts with its size, which is -1 if it is not packed after all.
        let size = batch.compression().and_then(|_| prefix(offset)).map_or(0, i64::from_le_bytes);
        unpacked = unpacked.saturating_add(size.max(0).cast_unsigned());
    }
    if is_bomb(body, unpacked) {
        Err(damaged(source, "a batch would unpack to over 1000 times its size"))
    } else {
        Ok(())
    }
}

/// A stream's next message with its framing, or `None` at the end-of-stream marker.
fn next_message(source: &Source, bytes: &mut impl Read) -> Result<Option<Vec<u8>>> {
    let mut message = Vec::new();
    let mut append = |length: u64, message: &mut Vec<u8>| match bytes.by_ref().take(length).read_to_end(message) {
        Ok(count) if count as u64 == length => Ok(()),
        Ok(_) => Err(damaged(source, NO_END_OF_STREAM)),
        Err(error) => Err(source.unreadable(&error)),
    };
    append(4, &mut message)?;
    if message == CONTINUATION {
        append(4, &mut message)?;
    }
    let (start, length) = (message.len(), message.last_chunk().map_or(0, |length| u32::from_le_bytes(*length)));
    if length == 0 {
        return Ok(None);
    }
    append(length.into(), &mut message)?;
    let (end, header) = (message.len(), ipc::root_as_message(&message[start..]));
    let body = header.map_err(|error| damaged(source, error.to_string().trim()))?.bodyLength().cast_unsigned();
    append(body, &mut message)?;
    check_message(source, &message[start..end], body, |offset| {
        message.get(end + offset as usize..)?.first_chunk().copied()
    })?;
    Ok(Some(message))
}

/// A stream's checked messages as bytes again. A fault is kept for the caller, since Arrow's reader would reword it.
struct Checked<'a, R> {
    source: &'a Source,
    bytes: R,
    message: Cursor<Vec<u8>>,
    fault: Option<Error>,
}

impl<R: Read> Read for Checked<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.message.position() == self.message.get_ref().len() as u64 && !buffer.is_empty() {
            let next = next_message(self.source, &mut self.bytes)
                .map_err(|error| io::Error::other(self.fault.insert(error).to_string()))?;
            self.message = Cursor::new(next.unwrap_or_else(|| END_OF_STREAM.to_vec()));
        }
        self.message.read(buffer)
    }
}

/// Reads streams, one after another, as a loop that prints into one pipe makes them.
fn read_streams(source: &Source, bytes: impl BufRead, take: &mut Take) -> Result<()> {
    let names = |schema: &Schema| schema.fields().iter().map(|field| field.name().clone()).collect::<BTreeSet<_>>();
    let (mut checked, mut first_names) = (Checked { source, bytes, message: Cursor::default(), fault: None }, None);
    loop {
        let read =
            StreamReader::try_new(&mut checked, None).map_err(|error| damaged(source, error)).and_then(|mut stream| {
                let own_names = names(&stream.schema());
                if *first_names.get_or_insert_with(|| own_names.clone()) != own_names {
                    let remedy = "write streams with different columns one after the other";
                    return Err(source.error("a later stream in it has other columns than the first", remedy));
                }
                stream.try_for_each(|batch| take(batch.map_err(|error| damaged(source, error))?))
            });
        checked.fault.take().map_or(read, Err)?;
        if checked.bytes.fill_buf().map_err(|error| source.unreadable(&error))?.is_empty() {
            return Ok(());
        }
    }
}
