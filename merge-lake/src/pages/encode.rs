//! Encodes a flat column of numbers, dates or texts as a new column chunk, straight from Arrow's buffers.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray};
use arrow::compute::filter;
use arrow::datatypes::{DataType, Decimal128Type};
use bytes::Bytes;
use parquet::basic::{Compression, Encoding};
use parquet::column::writer::ColumnCloseResult;
use parquet::schema::types::ColumnDescPtr;

use super::chunk::{self, Contents, DataPage};
use super::dictionary::Dictionary;
use super::hybrid;
use super::interner::Interner;
use super::stored::Codec;
use super::values::{Kind, Plain};

/// The limits of a page, which are those of most writers.
const PAGE_ROWS: usize = 20_000;
const PAGE_BYTES: usize = 1 << 20;
/// A dictionary that outgrows the processor's cache costs much time and saves little space.
pub(crate) const DICTIONARY_BYTES: usize = 256 << 10;

/// Takes a column's values a piece at a time. A NaN, or a NULL in a required column, is among what gives `None`.
pub(crate) struct Encoder {
    column: ColumnDescPtr,
    data_type: DataType,
    kind: Kind,
    compression: Compression,
    codec: Codec,
    interner: Interner,
    /// Whether values still go to the dictionary. Once that is full, the rest are plain.
    is_indexing: bool,
    page: Page,
    /// The pages of indices wait for the dictionary's final size.
    indexed: Vec<Page>,
    plain: Vec<DataPage>,
    /// The length of all texts, by which a reader knows how much memory they need.
    text_bytes: Option<i64>,
}

#[derive(Default)]
struct Page {
    rows: usize,
    nulls: usize,
    /// Empty until the page has a NULL.
    levels: Vec<u32>,
    indices: Vec<u32>,
    values: Vec<u8>,
}

impl Encoder {
    /// `None` if values of this type, or this compression, are not for it.
    pub(crate) fn new(
        column: ColumnDescPtr,
        data_type: &DataType,
        compression: Compression,
        with_dictionary: bool,
    ) -> Option<Self> {
        let kind = Kind::of(&column)?;
        let is_known = matches!(
            (data_type, kind),
            (DataType::Int32 | DataType::Date32 | DataType::Decimal128(..), Kind::Int32)
                | (DataType::Int64 | DataType::Timestamp(..) | DataType::Decimal128(..), Kind::Int64)
                | (DataType::Float32, Kind::Float)
                | (DataType::Float64, Kind::Double)
                | (DataType::Utf8, Kind::Text)
                | (DataType::Binary, Kind::Binary)
        );
        Some(Self {
            column,
            data_type: data_type.clone(),
            kind,
            compression,
            codec: Codec::new(compression, compression).filter(|_| is_known)?,
            interner: Interner::default(),
            is_indexing: with_dictionary,
            page: Page::default(),
            indexed: Vec::new(),
            plain: Vec::new(),
            text_bytes: None,
        })
    }

    pub(crate) fn write(&mut self, values: &ArrayRef) -> Option<()> {
        let mut start = (*values.data_type() == self.data_type).then_some(0)?;
        while start < values.len() {
            let piece = values.slice(start, (values.len() - start).min(PAGE_ROWS - self.page.rows));
            let piece = piece.slice(0, rows_within(&piece, PAGE_BYTES));
            start += piece.len();
            let present = self.push_levels(piece)?;
            self.push_values(&present)?;
            let is_full = self.is_indexing && self.interner.bytes.len() > DICTIONARY_BYTES;
            if is_full || self.page.rows == PAGE_ROWS || self.page.values.len() >= PAGE_BYTES {
                self.end_page()?;
                self.is_indexing &= !is_full;
            }
        }
        Some(())
    }

    /// Notes which rows are NULL, and returns the others.
    fn push_levels(&mut self, values: ArrayRef) -> Option<ArrayRef> {
        let (page, nulls) = (&mut self.page, values.nulls().filter(|nulls| nulls.null_count() > 0));
        let rows_before = page.rows;
        page.rows += values.len();
        let Some(nulls) = nulls else { return Some(values) };
        page.nulls += nulls.null_count();
        page.levels.resize(rows_before, 1);
        page.levels.extend(nulls.iter().map(u32::from));
        filter(&values, &BooleanArray::from(nulls.inner().clone())).ok().filter(|_| self.column.max_def_level() > 0)
    }

    fn push_values(&mut self, values: &ArrayRef) -> Option<()> {
        let (data, count) = (values.to_data(), values.len());
        match (values.as_primitive_opt::<Decimal128Type>(), self.kind) {
            (Some(decimals), Kind::Int32) => self.push_words::<4>(decimals.values().iter().map(|own| *own as u64)),
            (Some(decimals), _) => self.push_words::<8>(decimals.values().iter().map(|own| *own as u64)),
            (None, Kind::Int32 | Kind::Float) => {
                self.push_words::<4>(data.buffer::<u32>(0)[..count].iter().map(|own| u64::from(*own)));
            }
            (None, Kind::Int64 | Kind::Double) => self.push_words::<8>(data.buffer::<u64>(0)[..count].iter().copied()),
            (None, _) => self.push_texts(data.buffers().get(1)?, &data.buffer::<i32>(0)[..=count]),
        }
        Some(())
    }

    fn push_words<const WIDTH: usize>(&mut self, words: impl ExactSizeIterator<Item = u64>) {
        if self.is_indexing {
            return self.page.indices.extend(words.map(|word| self.interner.number::<WIDTH>(word)));
        }
        let start = self.page.values.len();
        self.page.values.resize(start + words.len() * WIDTH, 0);
        for (room, word) in self.page.values[start..].as_chunks_mut::<WIDTH>().0.iter_mut().zip(words) {
            room.copy_from_slice(&word.to_le_bytes()[..WIDTH]);
        }
    }

    fn push_texts(&mut self, buffer: &[u8], offsets: &[i32]) {
        *self.text_bytes.get_or_insert(0) += i64::from(offsets[offsets.len() - 1] - offsets[0]);
        let places = offsets.windows(2).map(|ends| -> Range<usize> { ends[0] as usize..ends[1] as usize });
        if self.is_indexing {
            return self.page.indices.extend(places.map(|place| self.interner.text(buffer, place)));
        }
        for place in places {
            self.page.values.extend_from_slice(&(place.len() as u32).to_le_bytes());
            self.page.values.extend_from_slice(&buffer[place]);
        }
    }

    fn end_page(&mut self) -> Option<()> {
        let mut page = std::mem::take(&mut self.page);
        if self.is_indexing && page.rows > 0 {
            self.indexed.push(page);
        } else if page.rows > 0 {
            let mut body = self.levels_of(&mut page);
            let start = body.len();
            body.extend_from_slice(&page.values);
            let body = Bytes::from(body);
            let plain = Plain::new(self.kind, body.slice(start..), page.rows - page.nulls)?;
            let bounds = self.kind.bounds((0..page.rows - page.nulls).map(|nth| plain.get(nth)));
            let contents = Contents { rows: page.rows, nulls: page.nulls, bounds };
            self.plain.push(DataPage { contents, encoding: Encoding::PLAIN, body: self.codec.compress(&body)? });
            page.values.clear();
            self.page.values = page.values;
        }
        Some(())
    }

    /// The start of a page's body.
    fn levels_of(&self, page: &mut Page) -> Vec<u8> {
        let mut encoded = Vec::new();
        match page.nulls {
            _ if self.column.max_def_level() == 0 => return encoded,
            0 => hybrid::encode_run(1, page.rows, 1, &mut encoded),
            _ => {
                page.levels.resize(page.rows, 1);
                hybrid::encode(&page.levels, 1, &mut encoded);
            }
        }
        [&(encoded.len() as u32).to_le_bytes(), &encoded[..]].concat()
    }

    pub(crate) fn finish(mut self) -> Option<(Bytes, ColumnCloseResult)> {
        self.end_page()?;
        let (Interner { bytes, count, .. }, indexed) =
            (std::mem::take(&mut self.interner), std::mem::take(&mut self.indexed));
        let bytes = Bytes::from(bytes);
        let mut dictionary = Dictionary::new(self.kind, bytes.clone(), count as usize)?;
        let bounds: Vec<_> = indexed.iter().map(|page| dictionary.keep(&page.indices)).collect::<Option<_>>()?;
        let (entries, mut pages) = (dictionary.finish(), Vec::new());
        for (mut page, bounds) in indexed.into_iter().zip(bounds) {
            let (mut body, contents) =
                (self.levels_of(&mut page), Contents { rows: page.rows, nulls: page.nulls, bounds });
            let encoding = if count == 0 { Encoding::PLAIN } else { Encoding::RLE_DICTIONARY };
            if count > 0 {
                entries.encode(page.indices, &mut body);
            }
            pages.push(DataPage { contents, encoding, body: self.codec.compress(&body)? });
        }
        pages.extend(self.plain);
        let dictionary = if count == 0 { None } else { Some((self.codec.compress(&bytes)?, count as usize)) };
        let (bytes, mut close) = chunk::assemble(self.column, self.kind, self.compression, dictionary, pages)?;
        close.metadata =
            close.metadata.into_builder().set_unencoded_byte_array_data_bytes(self.text_bytes).build().ok()?;
        Some((bytes, close))
    }
}

/// How many of the first values have no more than so many bytes of text together, and at least one.
fn rows_within(values: &ArrayRef, bytes: usize) -> usize {
    let of_texts = values.as_string_opt::<i32>().map(|texts| texts.value_offsets());
    let Some(offsets) = of_texts.or_else(|| Some(values.as_binary_opt::<i32>()?.value_offsets())) else {
        return values.len();
    };
    offsets[1..].partition_point(|end| (end - offsets[0]) as usize <= bytes).max(1)
}
