//! Rules out files, row groups and pages that can hold none of a batch's keys.
//!
//! Each key column is tested against its sorted values rather than their overall range, so that two
//! keys at opposite ends of a table do not bring in all the files between them.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringArray, make_comparator};
use arrow::compute::{SortOptions, concat, sort};
use arrow::datatypes::{DataType, Field, FieldRef, Schema};
use merge_core::kit::{cast_exactly, pad};
use merge_core::{Column, Result};
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use rayon::prelude::*;

use super::reader::{OpenFile, Rows};
use crate::table::{Bounds, DataFile, Layout};

pub(crate) struct Pruner {
    columns: Vec<SortedColumn>,
}

struct SortedColumn {
    field: FieldRef,
    /// NULLs come first.
    values: ArrayRef,
}

impl Pruner {
    /// The bounds of some keys. `keys` are batches of key columns.
    pub(crate) fn new(schema: &Schema, keys: &[Vec<ArrayRef>]) -> Self {
        // Statistics say nothing certain of NaN, and nothing at all of nested values.
        let sorted = schema.fields().par_iter().enumerate().filter_map(|(position, field)| {
            let pieces: Vec<&dyn Array> = keys.iter().map(|columns| columns[position].as_ref()).collect();
            let is_prunable = !field.data_type().is_floating() && !field.data_type().is_nested();
            let values = is_prunable.then(|| concat(&pieces).and_then(|values| sort(&values, None)).ok())??;
            Some(SortedColumn { field: FieldRef::clone(field), values })
        });
        Self { columns: sorted.collect() }
    }

    pub(crate) fn may_match_file<F>(&self, file: &F, layout: &dyn Layout<F>) -> Result<bool> {
        let fields: Vec<&Field> = self.columns.iter().map(|column| column.field.as_ref()).collect();
        for (column, bounds) in self.columns.iter().zip(layout.bounds(file, &fields)?) {
            let (has_null, own) = (column.values.null_count() > 0, layout.table().column(column.field.name()));
            let (lower, upper) = match bounds {
                Bounds::Exactly(value) if value.is_null(0) && !has_null => return Ok(false),
                Bounds::Exactly(value) => (value.clone(), value),
                Bounds::Between(lower, upper) if !has_null => (lower, padded_bounds(upper, own)),
                _ => continue,
            };
            if column.any_within(&lower, &upper).is_some_and(|within| within == [false]) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// The rows of a row group that its statistics and page index leave in question.
    pub(crate) fn rows_in_question(&self, file: &OpenFile<impl DataFile>, row_group: usize) -> Rows {
        let mut rows = vec![file.rows_of(row_group)];
        for column in self.columns.iter().filter(|column| column.values.null_count() == 0) {
            if let Some(possible) = column.possible_rows(file, row_group) {
                rows = intersect(&rows, &possible);
            }
        }
        rows
    }
}

impl SortedColumn {
    /// For each pair of bounds, whether a value lies within. A NULL bound is an unknown one.
    fn any_within(&self, lower: &ArrayRef, upper: &ArrayRef) -> Option<Vec<bool>> {
        let compare_to = |bounds: &ArrayRef| {
            make_comparator(&self.values, &cast_exactly(bounds, self.field.data_type()).ok()?, SortOptions::default())
                .ok()
        };
        let (to_lower, to_upper) = (compare_to(lower)?, compare_to(upper)?);
        let is_within = |pair: usize| {
            let (mut first, mut end) = (0, self.values.len());
            while first < end {
                let middle = first.midpoint(end);
                if to_lower(middle, pair).is_lt() { first = middle + 1 } else { end = middle }
            }
            first < self.values.len() && to_upper(first, pair).is_le()
        };
        Some((0..lower.len()).map(|pair| lower.is_null(pair) || upper.is_null(pair) || is_within(pair)).collect())
    }

    /// `None` where the file gives nothing certain to go by.
    fn possible_rows(&self, file: &OpenFile<impl DataFile>, row_group: usize) -> Option<Rows> {
        let footer = file.footer();
        let stored = file.stored_schema().field(file.stored_position(self.field.name())?);
        let converter =
            StatisticsConverter::try_new(stored.name(), file.stored_schema(), footer.file_metadata().schema_descr())
                .ok()?;
        let group = footer.row_group(row_group);
        let leaf = converter.parquet_column_index()?;
        // Old writers compared bytes as signed, and INT96 has no order.
        let is_bytes = matches!(stored.data_type(), DataType::Utf8 | DataType::Binary | DataType::Decimal128(..));
        if is_bytes && group.column(leaf).statistics()?.is_min_max_deprecated()
            || group.column(leaf).column_type() == parquet::basic::Type::INT96
        {
            return None;
        }
        let own = file.layout.table().column(self.field.name());
        let padded = |upper| padded_bounds(upper, own);
        let upper = padded(converter.row_group_maxes([group]).ok()?);
        if self.any_within(&converter.row_group_mins([group]).ok()?, &upper)? == [false] {
            return Some(Vec::new());
        }

        let (bounds, offsets, groups) = (footer.column_index()?, footer.offset_index()?, [row_group]);
        let pages = offsets.get(row_group)?.get(leaf)?.page_locations();
        bounds.get(row_group)?.get(leaf)?;
        let lower = converter.data_page_mins(bounds, offsets, &groups).ok()?;
        let upper = padded(converter.data_page_maxes(bounds, offsets, &groups).ok()?);
        let within =
            self.any_within(&lower, &upper).filter(|within| !pages.is_empty() && within.len() == pages.len())?;
        let all = file.rows_of(row_group);
        let start =
            |page: usize| pages.get(page).map_or(all.end, |page| all.start + page.first_row_index.cast_unsigned());
        Some((0..pages.len()).filter(|&page| within[page]).map(|page| start(page)..start(page + 1)).collect())
    }
}

/// Upper bounds of a column's stored values that still hold once those are padded.
fn padded_bounds(upper: ArrayRef, column: Option<&Column>) -> ArrayRef {
    let padded = column.filter(|column| column.padded_length().is_some());
    let (Some(column), Some(texts)) = (padded, upper.as_string_opt::<i32>()) else { return upper };
    // A space sorts after a control character.
    let cut = texts.iter().map(|text| text?.split(|letter| letter < ' ').next());
    pad(Arc::new(cut.collect::<StringArray>()), column)
}

fn intersect(left: &[Range<u64>], right: &[Range<u64>]) -> Rows {
    let overlaps = left.iter().flat_map(|one| {
        let first = right.partition_point(|other| other.end <= one.start);
        let others = right[first..].iter().take_while(|other| other.start < one.end);
        others.map(|other| one.start.max(other.start)..one.end.min(other.end))
    });
    overlaps.collect()
}
