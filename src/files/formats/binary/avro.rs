//! Reads Avro container files.
//!
//! Arrow's reader trusts a file's blocks: it unpacks them without limit, overlooks their markers, and never ends on a
//! wrong count. So the blocks are read and checked here, and it gets them as a plain file in memory.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read};
use std::rc::Rc;

use arrow::array::RecordBatch;
use arrow::datatypes::Field;
use arrow_avro::reader::{Reader, ReaderBuilder};
use merge_core::kit::marks_old_calendar;
use merge_core::{Chunk, Error, Result};

use super::avro_schema::{Layout, layout_of, varint};
use super::checks::{check_dates, damaged, fields};
use crate::files::bytes::{Source, unpack_xz};
use crate::files::formats::chunks::{CHUNK_BYTES, CHUNK_ROWS, Emit, LONGEST_ROW};
use crate::files::progress::Meter;

const MAGIC: &[u8] = b"Obj\x01";
const NO_END_OF_BLOCK: &str = "its last block has no end";

/// Also checks the file's end, which would otherwise show a cut only after all rows.
pub(crate) fn columns(source: &Source) -> Result<Vec<Field>> {
    let (file, contents) = (Container::open(source, source.open()?)?, source.open()?);
    if contents.before(contents.size(), file.marker.len() as u64).map_err(|error| source.unreadable(&error))?
        != file.marker
    {
        return Err(damaged(source, NO_END_OF_BLOCK));
    }
    Ok(fields(&file.decoder(&file.header)?.schema()))
}

pub(crate) fn read(source: &Source, progress: &Meter, emit: &mut Emit) -> Result<()> {
    let (mut file, mut rows_before) = (Container::open(source, source.open_bytes(progress)?)?, 0);
    loop {
        let (mut plain, mut outcome) = (file.header.clone(), Ok(true));
        while matches!(outcome, Ok(true))
            && plain.len() < file.header.len() + if source.is_live() { 1 } else { CHUNK_BYTES }
        {
            outcome = file.append_block(&mut plain);
        }
        for rows in file.decoder(&plain)? {
            let rows: RecordBatch = rows.map_err(|error| damaged(source, error))?;
            if file.has_old_calendar {
                check_dates(source, &rows)?;
            }
            let count = rows.num_rows() as u64;
            emit(Chunk::of_file(rows, &source.found.name, rows_before))?;
            rows_before += count;
        }
        if !outcome? {
            return Ok(());
        }
    }
}

/// A file whose header has been read.
struct Container<'a, R> {
    source: &'a Source,
    bytes: BufReader<R>,
    codec: String,
    marker: Vec<u8>,
    layout: Rc<Layout>,
    has_old_calendar: bool,
    /// The header of the plain file.
    header: Vec<u8>,
}

impl<'a, R: Read> Container<'a, R> {
    fn open(source: &'a Source, bytes: R) -> Result<Self> {
        let mut bytes = BufReader::new(bytes);
        let (metadata, marker) = read_header(&mut bytes).map_err(|error| failed(source, &error, "it has no header"))?;
        let schema = metadata.get("avro.schema").ok_or_else(|| damaged(source, "it has no schema"))?;
        let mut schema = serde_json::from_str(schema).map_err(|error| unreadable_schema(source, error))?;
        let layout = layout_of(&mut schema).map_err(|why| unreadable_schema(source, why))?;
        let mut header = MAGIC.to_vec();
        push_number(1, &mut header);
        push_bytes(b"avro.schema", &mut header);
        push_bytes(schema.to_string().as_bytes(), &mut header);
        push_number(0, &mut header);
        header.extend(&marker);
        Ok(Self {
            codec: metadata.get("avro.codec").cloned().unwrap_or_else(|| "null".to_owned()),
            has_old_calendar: metadata.iter().any(|(key, value)| marks_old_calendar(key, value, false)),
            source,
            bytes,
            marker,
            layout,
            header,
        })
    }

    fn decoder<'p>(&self, plain: &'p [u8]) -> Result<Reader<&'p [u8]>> {
        ReaderBuilder::new()
            .with_batch_size(CHUNK_ROWS)
            .build(plain)
            .map_err(|error| unreadable_schema(self.source, error))
    }

    /// Adds the next block to a `plain` file. Returns false at the end.
    fn append_block(&mut self, plain: &mut Vec<u8>) -> Result<bool> {
        /// Values that take no room could otherwise be as many as a count says.
        const VALUES_PER_BYTE: u64 = 256;
        let (source, bytes) = (self.source, &mut self.bytes);
        if bytes.fill_buf().map_err(|error| source.unreadable(&error))?.is_empty() {
            return Ok(false);
        }
        let mut block = || Ok::<_, io::Error>((read_number(bytes)?, read_bytes(bytes)?, read_exactly(bytes, 16)?));
        let (count, packed, marker) = block().map_err(|error| failed(source, &error, NO_END_OF_BLOCK))?;
        if marker != self.marker {
            return Err(damaged(source, "a block has a wrong marker"));
        }
        let records = self.unpack(packed)?;
        let (mut rest, mut budget) = (records.as_slice(), (records.len() as u64 + 4096) * VALUES_PER_BYTE);
        let skipped = u64::try_from(count).ok().and_then(|count| self.layout.skip(count, &mut rest, &mut budget));
        if skipped.is_none() || !rest.is_empty() {
            return Err(damaged(source, format!("a block does not hold the {count} records that it counts")));
        }
        push_number(count, plain);
        push_bytes(&records, plain);
        plain.extend(marker);
        Ok(true)
    }

    fn unpack(&self, packed: Vec<u8>) -> Result<Vec<u8>> {
        let source = self.source;
        let too_large = || source.error("a block unpacks to over 128 MiB", "write it again with smaller blocks");
        let decoder: Box<dyn Read> = match self.codec.as_str() {
            "null" => return Ok(packed),
            "deflate" => Box::new(flate2::read::DeflateDecoder::new(&packed[..])),
            "bzip2" => Box::new(bzip2::read::BzDecoder::new(&packed[..])),
            "xz" => Box::new(unpack_xz(&packed[..])),
            "zstandard" => Box::new(zstd::Decoder::new(&packed[..]).map_err(|error| damaged(source, error))?),
            "snappy" => {
                let (data, checksum) =
                    packed.split_last_chunk().ok_or_else(|| damaged(source, "a block has no checksum"))?;
                if snap::raw::decompress_len(data).is_ok_and(|length| length > LONGEST_ROW) {
                    return Err(too_large());
                }
                let records = snap::raw::Decoder::new().decompress_vec(data).map_err(|error| damaged(source, error))?;
                let is_intact = crc32fast::hash(&records) == u32::from_be_bytes(*checksum);
                return if is_intact { Ok(records) } else { Err(damaged(source, "a block has a wrong checksum")) };
            }
            other => {
                return Err(source.error(
                    format!("its codec {other:.40?} is unknown"),
                    "write it with deflate, snappy or zstandard",
                ));
            }
        };
        let mut records = Vec::new();
        decoder.take(LONGEST_ROW as u64 + 1).read_to_end(&mut records).map_err(|error| damaged(source, error))?;
        if records.len() > LONGEST_ROW { Err(too_large()) } else { Ok(records) }
    }
}

fn unreadable_schema(source: &Source, why: impl std::fmt::Display) -> Error {
    source.error(format!("its Avro schema cannot be read ({why})"), "export it with other types, or as JSON")
}

/// The error for bytes that could not be read, or that are not `what` they should be.
fn failed(source: &Source, error: &io::Error, what: &str) -> Error {
    if error.kind() == io::ErrorKind::UnexpectedEof { damaged(source, what) } else { source.unreadable(error) }
}

/// The metadata, and the marker that ends each block.
fn read_header(bytes: &mut impl Read) -> io::Result<(HashMap<String, String>, Vec<u8>)> {
    if read_exactly(bytes, 4)? != MAGIC {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    let mut metadata = HashMap::new();
    while let count @ (..=-1 | 1..) = read_number(bytes)? {
        if count < 0 {
            read_number(bytes)?;
        }
        for _ in 0..count.unsigned_abs() {
            // An entry that is no text is another program's own.
            if let (Ok(key), Ok(value)) = (String::from_utf8(read_bytes(bytes)?), String::from_utf8(read_bytes(bytes)?))
            {
                metadata.insert(key, value);
            }
        }
    }
    Ok((metadata, read_exactly(bytes, 16)?))
}

fn read_exactly(bytes: &mut impl Read, length: u64) -> io::Result<Vec<u8>> {
    let mut read = Vec::new();
    if bytes.take(length).read_to_end(&mut read)? as u64 == length {
        Ok(read)
    } else {
        Err(io::ErrorKind::UnexpectedEof.into())
    }
}

fn read_number(bytes: &mut impl Read) -> io::Result<i64> {
    let (mut byte, mut outcome) = ([0], Ok(()));
    let number = varint(|| {
        outcome = bytes.read_exact(&mut byte);
        outcome.is_ok().then_some(byte[0])
    });
    outcome.and(number.ok_or_else(|| io::ErrorKind::UnexpectedEof.into()))
}

fn read_bytes(bytes: &mut impl Read) -> io::Result<Vec<u8>> {
    let length = read_number(bytes)?;
    read_exactly(bytes, length.cast_unsigned())
}

fn push_number(number: i64, bytes: &mut Vec<u8>) {
    let mut bits = (number << 1 ^ number >> 63).cast_unsigned();
    while bits >= 0x80 {
        bytes.push(bits as u8 | 0x80);
        bits >>= 7;
    }
    bytes.push(bits as u8);
}

fn push_bytes(value: &[u8], bytes: &mut Vec<u8>) {
    push_number(value.len() as i64, bytes);
    bytes.extend(value);
}
