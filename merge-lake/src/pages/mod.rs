//! Takes rows out of a column chunk page by page, without building or hashing a value.
//!
//! Plain values are cut out as ranges of bytes, and dictionary indices as integers. Statistics are computed from what
//! stays. Whatever is unusual or damaged gives `None`, upon which the caller decodes the chunk, and learns the cause.

mod chunk;
mod cursor;
mod dictionary;
mod encode;
mod hybrid;
mod interner;
mod keys;
mod sieve;
mod stored;
#[cfg(test)]
mod tests;
mod values;

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use parquet::basic::{Compression, Encoding};
use parquet::column::writer::ColumnCloseResult;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::page_index::offset_index::PageLocation;
use parquet::file::reader::ChunkReader;
use parquet::schema::types::ColumnDescPtr;

use self::chunk::{Compressed, Contents, DataPage};
use self::cursor::{Cursor, Next};
use self::dictionary::Dictionary;
pub(crate) use self::encode::{DICTIONARY_BYTES, Encoder};
pub(crate) use self::keys::KeyChunk;
pub(crate) use self::sieve::{Sieve, is_siftable};
use self::stored::{Codec, StoredPage};
use self::values::{Kind, Plain};

type Ranges = Vec<Range<usize>>;

enum Filtered {
    Plain(Compressed),
    /// It waits until all pages have shown which entries the dictionary keeps.
    Indexed {
        levels: Vec<u8>,
        indices: Vec<u32>,
        untouched: Option<Compressed>,
    },
}

/// The `kept` rows of a chunk of a flat column, as a chunk of `column`, whose values must mean the same. The ranges
/// are sorted.
pub(crate) fn filter(
    source: impl ChunkReader,
    (chunk, locations): (&ColumnChunkMetaData, &[PageLocation]),
    kept: &[Range<usize>],
    column: ColumnDescPtr,
    compression: Compression,
) -> Option<(Bytes, ColumnCloseResult)> {
    let (kind, own, is_optional) = (Kind::of(&column)?, chunk.column_descr(), column.max_def_level() > 0);
    if Kind::of(own) != Some(kind) || own.max_def_level() != column.max_def_level() || own.max_rep_level() > 0 {
        return None;
    }
    let mut codec = Codec::new(chunk.compression(), compression)?;
    let unpacking = if codec.keeps_packed { Compression::UNCOMPRESSED } else { chunk.compression() };
    let chunk = chunk.clone().into_builder().set_compression(unpacking).build().ok()?;
    let mut stored = Cursor::new(Arc::new(source), &chunk, locations)?;
    let (mut dictionary, mut stored_entries) = (Dictionary::new(kind, Bytes::new(), 0)?, None);

    let (mut filtered, mut body) = (Vec::new(), Vec::new());
    while stored.next_row < kept.last()?.end {
        let (all, page) = match stored.next(|page| page.is_none_or(|all| !within(kept, all).is_empty()))? {
            Next::Data(all, page) => (all, page),
            Next::Dictionary(page) => {
                let (entries, count, packed) =
                    stored::dictionary(page, codec.keeps_packed).filter(|_| filtered.is_empty())?;
                (dictionary, stored_entries) = (Dictionary::new(kind, entries, count)?, packed);
                continue;
            }
            Next::Unwanted => continue,
        };
        let rows = within(kept, &all);
        let mut page = StoredPage::new(page, is_optional, codec.keeps_packed)?;
        let untouched = page.compressed.take().filter(|_| count(&rows) == all.len());
        body.clear();
        let (value_count, values) = match is_optional {
            true => filter_levels(&page.levels, all.len(), &rows, &mut body)?,
            false => (all.len(), rows.clone()),
        };
        let (bounds, own) = if page.is_indexed {
            let (width, packed) = page.values.split_first().unwrap_or((&0, &[]));
            let mut indices = hybrid::decode(packed, usize::from(*width), value_count)?;
            retain(&mut indices, &values);
            (dictionary.keep(&indices)?, Filtered::Indexed { levels: body.clone(), indices, untouched })
        } else {
            let plain = Plain::new(kind, page.values, value_count)?;
            let compressed = untouched.or_else(|| {
                values.iter().for_each(|range| body.extend_from_slice(plain.span(range)));
                codec.compress(&body)
            });
            (kind.bounds(values.iter().cloned().flatten().map(|nth| plain.get(nth))), Filtered::Plain(compressed?))
        };
        filtered.push((Contents { rows: count(&rows), nulls: count(&rows) - count(&values), bounds }, own));
    }

    let kept_entries = dictionary.finish();
    let pages = filtered.into_iter().map(|(contents, page)| {
        let (encoding, body) = match page {
            Filtered::Plain(body) => (Encoding::PLAIN, body),
            Filtered::Indexed { levels, .. } if kept_entries.count == 0 => (Encoding::PLAIN, codec.compress(&levels)?),
            Filtered::Indexed { untouched: Some(body), .. } if kept_entries.is_whole() => {
                (Encoding::RLE_DICTIONARY, body)
            }
            Filtered::Indexed { mut levels, indices, .. } => {
                kept_entries.encode(indices, &mut levels);
                (Encoding::RLE_DICTIONARY, codec.compress(&levels)?)
            }
        };
        Some(DataPage { contents, encoding, body })
    });
    let pages = pages.collect::<Option<_>>()?;
    let entries = match stored_entries.filter(|_| kept_entries.is_whole()) {
        Some(untouched) => untouched,
        None => codec.compress(&kept_entries.bytes)?,
    };
    let dictionary = (kept_entries.count > 0).then_some((entries, kept_entries.count));
    chunk::assemble(column, kind, compression, dictionary, pages)
        .filter(|(_, close)| close.rows_written as usize == count(kept))
}

/// Writes the levels of the kept `rows` of a page. Returns how many values the page has, and which of them are kept.
fn filter_levels(levels: &[u8], row_count: usize, rows: &Ranges, out: &mut Vec<u8>) -> Option<(usize, Ranges)> {
    let mut encoded = Vec::new();
    let values = if hybrid::are_all_set(levels, row_count) {
        hybrid::encode_run(1, count(rows), 1, &mut encoded);
        (row_count, rows.clone())
    } else {
        let mut levels = hybrid::decode(levels, 1, row_count).filter(|all| all.iter().all(|level| *level <= 1))?;
        let (mut row, mut seen) = (0, 0);
        let mut values_before = |end: usize| {
            seen += levels[std::mem::replace(&mut row, end)..end].iter().sum::<u32>() as usize;
            seen
        };
        let values = rows.iter().map(|range| values_before(range.start)..values_before(range.end)).collect();
        let value_count = values_before(row_count);
        retain(&mut levels, rows);
        hybrid::encode(&levels, 1, &mut encoded);
        (value_count, values)
    };
    out.extend((encoded.len() as u32).to_le_bytes().iter().chain(&encoded));
    Some(values)
}

/// What the `ranges` have of a page, counted from its start.
fn within(ranges: &[Range<usize>], page: &Range<usize>) -> Ranges {
    let overlapping = ranges[ranges.partition_point(|range| range.end <= page.start)..].iter();
    let own = overlapping.take_while(|range| range.start < page.end && !page.is_empty());
    own.map(|range| range.start.saturating_sub(page.start)..range.end.min(page.end) - page.start).collect()
}

fn count(ranges: &[Range<usize>]) -> usize {
    ranges.iter().map(Range::len).sum()
}

fn retain(values: &mut Vec<u32>, kept: &[Range<usize>]) {
    let mut length = 0;
    for range in kept {
        values.copy_within(range.clone(), length);
        length += range.len();
    }
    values.truncate(length);
}
