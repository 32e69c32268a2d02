//! Reads a key column from its pages, and builds values only for the rows that may be wanted.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use arrow::array::{Array, ArrayRef, BinaryArray, Int32Array, Int64Array, new_empty_array};
use arrow::compute::{CastOptions, cast_with_options, concat};
use arrow::datatypes::DataType;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::page_index::offset_index::PageLocation;
use parquet::file::reader::ChunkReader;

use super::cursor::{Cursor, Next};
use super::sieve::Sieve;
use super::stored::{self, StoredPage};
use super::values::{Kind, Plain};
use super::{hybrid, within};

/// One key column of a row group, whose rows count from the group's start. Several threads may read parts of it, and
/// share its dictionary. A page with a NULL is among what gives `None`.
pub(crate) struct KeyChunk<'a> {
    chunk: &'a ColumnChunkMetaData,
    locations: &'a [PageLocation],
    data_type: &'a DataType,
    kind: Kind,
    sieve: Option<&'a Sieve>,
    entries: OnceLock<Option<Entries>>,
}

/// A dictionary's values, and whether each passes the sieve.
struct Entries {
    values: Plain,
    pass: Vec<bool>,
}

/// The values of a data page.
enum Values<'a> {
    Plain(Plain),
    Indexed(Vec<u32>, &'a Entries),
}

impl<'a> KeyChunk<'a> {
    /// The chunk's values must be those of `data_type` as they stand. Only a chunk with a `sieve` can be sifted.
    pub(crate) fn new(
        chunk: &'a ColumnChunkMetaData,
        locations: &'a [PageLocation],
        data_type: &'a DataType,
        sieve: Option<&'a Sieve>,
    ) -> Option<Self> {
        let column = chunk.column_descr();
        let kind = Kind::of(column).filter(|_| column.max_rep_level() == 0 && column.max_def_level() <= 1)?;
        Some(Self { chunk, locations, data_type, kind, sieve, entries: OnceLock::new() })
    }

    /// Those of the `rows` whose values pass the sieve, and these values.
    pub(crate) fn sift(&self, source: impl ChunkReader, rows: &[Range<usize>]) -> Option<(Vec<u32>, ArrayRef)> {
        let (sieve, mut passed, mut pieces) = (self.sieve?, Vec::new(), Vec::new());
        let is_wanted = |page: &Range<usize>| !within(rows, page).is_empty();
        self.each_page(source, rows.last()?.end, is_wanted, |page, values| {
            let mut picks = Vec::new();
            within(rows, &page).into_iter().for_each(|range| self.sift_page(values, range, sieve, &mut picks));
            passed.extend(picks.iter().map(|pick| page.start as u32 + pick));
            pieces.push(self.take(values, picks)?);
            Some(())
        })?;
        Some((passed, self.joined(&pieces)?))
    }

    /// The values of some sorted `rows`.
    pub(crate) fn pick(&self, source: impl ChunkReader, rows: &[u32]) -> Option<ArrayRef> {
        let before = |end: usize| rows.partition_point(|row| (*row as usize) < end);
        let (is_wanted, mut pieces) = (|page: &Range<usize>| before(page.start) < before(page.end), Vec::new());
        self.each_page(source, rows.last().map_or(0, |last| *last as usize + 1), is_wanted, |page, values| {
            let own = &rows[before(page.start)..before(page.end)];
            pieces.push(self.take(values, own.iter().map(|row| row - page.start as u32).collect())?);
            Some(())
        })?;
        self.joined(&pieces)
    }

    /// Visits the wanted pages that start before the row `end`, each with its rows.
    fn each_page(
        &self,
        source: impl ChunkReader,
        end: usize,
        is_wanted: impl Fn(&Range<usize>) -> bool,
        mut visit: impl FnMut(Range<usize>, &Values) -> Option<()>,
    ) -> Option<()> {
        let source = Arc::new(source);
        let open = || Cursor::new(Arc::clone(&source), self.chunk, self.locations);
        let mut pages = open()?;
        while pages.next_row < end {
            let Next::Data(rows, page) = pages.next(|page| page.is_some_and(&is_wanted))? else { continue };
            let count = rows.len();
            let is_optional = self.chunk.column_descr().max_def_level() > 0;
            let page = StoredPage::new(page, is_optional, false)?;
            if is_optional && !has_no_null(&page.levels, count) {
                return None;
            }
            let values = if page.is_indexed {
                let entries = self.entries.get_or_init(|| self.entries_of(open()?.next(|_| true)?));
                let (width, packed) = page.values.split_first()?;
                Values::Indexed(hybrid::decode(packed, usize::from(*width), count)?, entries.as_ref()?)
            } else {
                Values::Plain(Plain::new(self.kind, page.values, count)?)
            };
            visit(rows, &values)?;
        }
        Some(())
    }

    fn entries_of(&self, first: Next) -> Option<Entries> {
        let Next::Dictionary(page) = first else { return None };
        let (bytes, count, _) = stored::dictionary(page, false)?;
        let (values, mut passed) = (Plain::new(self.kind, bytes, count)?, Vec::new());
        self.sieve.iter().for_each(|sieve| self.sift_plain(&values, 0..count, sieve, &mut passed));
        let mut pass = vec![false; count];
        passed.into_iter().for_each(|entry| pass[entry as usize] = true);
        Some(Entries { values, pass })
    }

    fn sift_page(&self, values: &Values, rows: Range<usize>, sieve: &Sieve, passed: &mut Vec<u32>) {
        match values {
            Values::Plain(plain) => self.sift_plain(plain, rows, sieve, passed),
            // An index without an entry passes, and fails when its value is taken.
            Values::Indexed(indices, entries) => push_where(&indices[rows.clone()], rows.start, passed, |index| {
                entries.pass.get(*index as usize).is_none_or(|passes| *passes)
            }),
        }
    }

    fn sift_plain(&self, plain: &Plain, rows: Range<usize>, sieve: &Sieve, passed: &mut Vec<u32>) {
        match self.kind {
            Kind::Int32 => push_where(plain.span(&rows).as_chunks().0, rows.start, passed, |own| {
                sieve.passes_integer(i32::from_le_bytes(*own).into())
            }),
            Kind::Int64 => push_where(plain.span(&rows).as_chunks().0, rows.start, passed, |own| {
                sieve.passes_integer(i64::from_le_bytes(*own))
            }),
            _ => passed.extend(rows.filter(|row| sieve.passes_bytes(plain.get(*row))).map(|row| row as u32)),
        }
    }

    /// Some of a page's values, as the integers or the bytes that are stored.
    fn take(&self, values: &Values, mut picks: Vec<u32>) -> Option<ArrayRef> {
        let plain = match values {
            Values::Plain(plain) => plain,
            Values::Indexed(indices, entries) => {
                picks.iter_mut().for_each(|pick| *pick = indices[*pick as usize]);
                picks.iter().all(|index| (*index as usize) < entries.pass.len()).then_some(&entries.values)?
            }
        };
        let picks = picks.iter().map(|pick| *pick as usize);
        Some(match self.kind {
            Kind::Int32 => {
                Arc::new(Int32Array::from_iter_values(picks.map(|pick| i32::from_le_bytes(plain.fixed(pick)))))
            }
            Kind::Int64 => {
                Arc::new(Int64Array::from_iter_values(picks.map(|pick| i64::from_le_bytes(plain.fixed(pick)))))
            }
            Kind::Text | Kind::Binary => {
                // A dictionary's entries may repeat beyond what one array holds.
                i32::try_from(picks.clone().map(|pick| plain.get(pick).len()).sum::<usize>()).ok()?;
                Arc::new(BinaryArray::from_iter_values(picks.map(|pick| plain.get(pick))))
            }
            _ => return None,
        })
    }

    fn joined(&self, pieces: &[ArrayRef]) -> Option<ArrayRef> {
        if pieces.is_empty() {
            return Some(new_empty_array(self.data_type));
        }
        let stored = concat(&pieces.iter().map(AsRef::as_ref).collect::<Vec<&dyn Array>>()).ok()?;
        cast_with_options(&stored, self.data_type, &CastOptions { safe: false, ..CastOptions::default() }).ok()
    }
}

fn has_no_null(levels: &[u8], count: usize) -> bool {
    hybrid::are_all_set(levels, count)
        || hybrid::decode(levels, 1, count).is_some_and(|levels| levels.iter().all(|level| *level == 1))
}

/// Pushes the position of each value that passes, counted from `first`. It takes no branch for one that does not.
fn push_where<T>(values: &[T], first: usize, positions: &mut Vec<u32>, passes: impl Fn(&T) -> bool) {
    for (start, block) in (first..).step_by(64).zip(values.chunks(64)) {
        let mut passed = block.iter().rev().fold(0_u64, |all, value| all << 1 | u64::from(passes(value)));
        while passed != 0 {
            positions.push(start as u32 + passed.trailing_zeros());
            passed &= passed - 1;
        }
    }
}
