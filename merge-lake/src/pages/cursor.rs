//! Goes through the pages of a flat column's chunk, and passes over those that are not wanted.

use std::ops::Range;
use std::sync::Arc;

use parquet::column::page::{Page, PageReader};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::page_index::offset_index::PageLocation;
use parquet::file::reader::ChunkReader;
use parquet::file::serialized_reader::SerializedPageReader;

pub(super) struct Cursor<R: ChunkReader> {
    reader: SerializedPageReader<R>,
    /// Without an offset index, every page is read. The reader's look at the next header panics on a damaged one.
    has_index: bool,
    row_count: usize,
    /// The first row of the next data page.
    pub(super) next_row: usize,
}

pub(super) enum Next {
    Dictionary(Page),
    Data(Range<usize>, Page),
    Unwanted,
}

impl<R: ChunkReader> Cursor<R> {
    pub(super) fn new(source: Arc<R>, chunk: &ColumnChunkMetaData, locations: &[PageLocation]) -> Option<Self> {
        let starts = locations.iter().map(|page| page.first_row_index).chain([chunk.num_values()]);
        let has_index = locations.first().is_some_and(|first| first.first_row_index == 0) && starts.is_sorted();
        let row_count = usize::try_from(chunk.num_values()).ok()?;
        let reader = SerializedPageReader::new(source, chunk, row_count, has_index.then(|| locations.to_vec())).ok()?;
        Some(Self { reader, has_index, row_count, next_row: 0 })
    }

    /// The next page. `is_wanted` gets its rows, or `None` for the dictionary.
    pub(super) fn next(&mut self, is_wanted: impl Fn(Option<&Range<usize>>) -> bool) -> Option<Next> {
        let listed = if self.has_index { self.reader.peek_next_page().ok()? } else { None };
        let listed = listed.map(|page| page.num_rows.map(|count| self.next_row..self.next_row + count));
        if let Some(rows) = listed.as_ref().filter(|rows| !is_wanted(rows.as_ref())) {
            self.next_row = rows.as_ref().map_or(self.next_row, |rows| rows.end);
            return self.reader.skip_next_page().ok().map(|()| Next::Unwanted);
        }
        let page = self.reader.get_next_page().ok()??;
        let rows = page.is_data_page().then(|| self.next_row..self.next_row + page.num_values() as usize);
        self.next_row = rows.as_ref().map_or(self.next_row, |rows| rows.end);
        if self.next_row > self.row_count || listed.is_some_and(|listed| listed != rows) {
            return None;
        }
        Some(match rows {
            rows if !is_wanted(rows.as_ref()) => Next::Unwanted,
            Some(rows) => Next::Data(rows, page),
            None => Next::Dictionary(page),
        })
    }
}
