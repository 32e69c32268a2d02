//! Puts compressed pages together as a column chunk, with its statistics and its page index.

use bytes::Bytes;
use parquet::basic::{Compression, Encoding, PageType};
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::column::writer::ColumnCloseResult;
use parquet::file::metadata::{ColumnChunkMetaData, ColumnIndexBuilder, OffsetIndexBuilder, PageEncodingStats};
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use parquet::schema::types::ColumnDescPtr;

use super::values::{Bounds, Kind};

/// A page's contents after their compression.
pub(super) struct Compressed {
    pub(super) bytes: Bytes,
    pub(super) full_size: usize,
}

pub(super) struct Contents {
    pub(super) rows: usize,
    pub(super) nulls: usize,
    pub(super) bounds: Option<Bounds>,
}

pub(super) struct DataPage {
    pub(super) contents: Contents,
    pub(super) encoding: Encoding,
    pub(super) body: Compressed,
}

/// The `dictionary` comes with its number of entries. Offsets count from the start of the bytes returned.
pub(super) fn assemble(
    column: ColumnDescPtr,
    kind: Kind,
    compression: Compression,
    dictionary: Option<(Compressed, usize)>,
    pages: Vec<DataPage>,
) -> Option<(Bytes, ColumnCloseResult)> {
    let bodies = pages.iter().map(|page| &page.body).chain(dictionary.iter().map(|(body, _)| body));
    let mut sink = TrackedWrite::new(Vec::with_capacity(bodies.map(|body| body.bytes.len() + 32).sum()));
    let (mut writer, mut full_size) = (SerializedPageWriter::new(&mut sink), 0);

    let count = |page_type, encoding, count: usize| PageEncodingStats { page_type, encoding, count: count as i32 };
    let of_data =
        |encoding| count(PageType::DATA_PAGE, encoding, pages.iter().filter(|own| own.encoding == encoding).count());
    let of_dictionary = count(PageType::DICTIONARY_PAGE, Encoding::PLAIN, dictionary.iter().len());
    let mut encodings = vec![of_dictionary, of_data(Encoding::RLE_DICTIONARY), of_data(Encoding::PLAIN)];
    encodings.retain(|own| own.count > 0);
    let extremes =
        pages.iter().filter_map(|page| page.contents.bounds.as_ref()).flat_map(|(lower, upper)| [lower, upper]);
    let (rows, nulls) =
        pages.iter().fold((0, 0), |sums, page| (sums.0 + page.contents.rows, sums.1 + page.contents.nulls));
    let metadata = ColumnChunkMetaData::builder(column.clone())
        .set_compression(compression)
        .set_num_values(rows as i64)
        .set_statistics(kind.statistics(kind.bounds(extremes.map(Vec::as_slice)), nulls as u64)?)
        .set_dictionary_page_offset(dictionary.as_ref().map(|_| 0))
        .set_encodings(encodings.iter().map(|own| own.encoding).chain([Encoding::RLE]).collect())
        .set_page_encoding_stats(encodings);

    if let Some((body, entries)) = dictionary {
        let (num_values, encoding) = (entries as u32, Encoding::PLAIN);
        let page = Page::DictionaryPage { buf: body.bytes, num_values, encoding, is_sorted: false };
        full_size += writer.write_page(CompressedPage::new(page, body.full_size)).ok()?.uncompressed_size;
    }
    let (mut bounds, mut offsets) = (ColumnIndexBuilder::new(column.physical_type()), OffsetIndexBuilder::new());
    for DataPage { contents, encoding, body } in pages {
        let page = Page::DataPage {
            buf: body.bytes,
            num_values: contents.rows as u32,
            encoding,
            def_level_encoding: Encoding::RLE,
            rep_level_encoding: Encoding::RLE,
            statistics: None,
        };
        let written = writer.write_page(CompressedPage::new(page, body.full_size)).ok()?;
        full_size += written.uncompressed_size;
        offsets.append_row_count(contents.rows as i64);
        offsets.append_offset_and_size(written.offset as i64, written.compressed_size as i32);
        let (lower, upper) = contents.bounds.map_or(Some(Bounds::default()), |own| kind.to_stored(own))?;
        bounds.append(contents.nulls == contents.rows, lower, upper, contents.nulls as i64);
    }

    let (bytes, offsets) = (Bytes::from(sink.into_inner().ok()?), offsets.build());
    let metadata = metadata
        .set_data_page_offset(offsets.page_locations().first()?.offset)
        .set_total_compressed_size(bytes.len() as i64)
        .set_total_uncompressed_size(full_size as i64);
    let close = ColumnCloseResult {
        bytes_written: bytes.len() as u64,
        rows_written: rows as u64,
        metadata: metadata.build().ok()?,
        bloom_filter: None,
        column_index: Some(bounds.build().ok()?),
        offset_index: Some(offsets),
    };
    Some((bytes, close))
}
