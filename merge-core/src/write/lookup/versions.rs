//! The stored rows of some keys, ordered so that the one which holds at a time is soon found. Everything here blocks.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, DynComparator, RecordBatch, UInt32Array, make_comparator};
use arrow::compute::kernels::cmp::lt_eq;
use arrow::compute::{SortOptions, concat_batches, take};
use rayon::prelude::*;

use super::dimension::Dimension;
use crate::cast::{comparable, comparator, to_type_in_zone};
use crate::contract::{Column, Error, KeyIndex, Result};
use crate::modes::Spans;
use crate::shape::where_is;

/// What a look-up finds for one row.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Found {
    Row(u32),
    Nothing,
    /// Rows with different values.
    Several,
}

/// The rows that hold, by key and then by start. Each step works on whole columns, which lets the processor overlap
/// its cache misses.
pub(super) struct Versions {
    pub(super) values: ArrayRef,
    same_value: DynComparator,
    times: Option<Times>,
    /// Where each key's rows begin.
    offsets: Vec<u32>,
    /// By key: whether the table has any row of it, and whether some of those hold at one time.
    pub(super) is_known: Vec<bool>,
    overlaps: Vec<bool>,
}

/// The starts and the ends of versions, in the form that they are compared in.
struct Times {
    column: Column,
    starts: ArrayRef,
    ends: ArrayRef,
}

impl Versions {
    pub(super) fn new(dimension: &Dimension, index: &KeyIndex, stored: &[RecordBatch]) -> Result<Self> {
        let stored = stored.first().map_or(Ok(dimension.no_rows()), |own| concat_batches(own.schema_ref(), stored))?;
        let (holds, times) = match (&dimension.time, dimension.presence.spans(&stored)?) {
            (Some(column), Some(Spans { starts, ends, holds })) => {
                let (starts, ends) = (as_times(&starts, column)?, as_times(&ends, column)?);
                (holds, Some(Times { column: column.clone(), starts, ends }))
            }
            _ => (dimension.presence.are_current(&stored)?, None),
        };
        let (mut owners, mut is_known) = (owners(&dimension.key, index, &stored)?, vec![false; index.len()]);
        owners.iter().for_each(|&(_, key)| is_known[key as usize] = true);
        owners.retain(|&(row, _)| holds.value(row as usize));

        let mut offsets = vec![0; index.len() + 1];
        owners.iter().for_each(|&(_, key)| offsets[key as usize] += 1);
        (1..offsets.len()).for_each(|key| offsets[key] += offsets[key - 1]);
        let mut rows = vec![0; owners.len()];
        for (row, key) in owners.into_iter().rev() {
            offsets[key as usize] -= 1;
            rows[offsets[key as usize] as usize] = row;
        }
        if let Some(times) = &times {
            rows = order_by_start(&rows, &offsets, &times.starts)?;
        }
        let values = stored.column(stored.schema_ref().index_of(dimension.value.name())?);
        let (values, times) = rayon::join(|| at(values, &rows), || times.map(|own| own.at(&rows)).transpose());
        let (values, times) = (values?, times?);
        let overlaps = match &times {
            Some(times) => times.overlaps(&offsets)?,
            None => offsets.windows(2).map(|own| own[1] - own[0] > 1).collect(),
        };
        let same_value = comparator(&values, &values, &dimension.value)?;
        Ok(Self { values, same_value, times, offsets, is_known, overlaps })
    }

    /// The row of each of the `keys`, which are given by their numbers, at its one of the `times`.
    pub(super) fn find(&self, keys: &[u32], times: Option<&ArrayRef>) -> Result<Vec<Found>> {
        if self.values.is_empty() {
            return Ok(vec![Found::Nothing; keys.len()]);
        }
        let of_key = |&key: &u32| self.offsets[key as usize]..self.offsets[key as usize + 1];
        let (mut begun, mut ends): (Vec<_>, _) = (keys.iter().map(of_key).collect(), None);
        if let Some((own, times)) = self.times.as_ref().zip(times) {
            let times = comparable(times, &own.column);
            own.keep_begun(&mut begun, &times)?;
            let lasts: Vec<u32> = begun.iter().map(|rows| rows.end.saturating_sub(1)).collect();
            let has_last_ended = where_is(&lt_eq(&at(&own.ends, &lasts)?, &times)?, true);
            ends = Some((has_last_ended, &own.ends, make_comparator(&own.ends, &times, SortOptions::default())?));
        }
        let find = |(asked, (rows, &key)): (usize, (Range<u32>, &u32))| {
            if !self.overlaps[key as usize] {
                let holds = !rows.is_empty() && ends.as_ref().is_none_or(|(has_ended, ..)| !has_ended.value(asked));
                return if holds { Found::Row(rows.end - 1) } else { Found::Nothing };
            }
            let holds = |row: usize| {
                ends.as_ref().is_none_or(|(_, ends, compare)| ends.is_null(row) || compare(row, asked).is_gt())
            };
            self.only_one(rows.rev().filter(|&row| holds(row as usize)))
        };
        Ok(begun.into_iter().zip(keys).enumerate().map(find).collect())
    }

    fn only_one(&self, mut rows: impl Iterator<Item = u32>) -> Found {
        match rows.next() {
            None => Found::Nothing,
            Some(row) if rows.all(|other| (self.same_value)(row as usize, other as usize).is_eq()) => Found::Row(row),
            Some(_) => Found::Several,
        }
    }
}

impl Times {
    fn at(self, rows: &[u32]) -> Result<Self> {
        Ok(Self { starts: at(&self.starts, rows)?, ends: at(&self.ends, rows)?, ..self })
    }

    /// By key: whether one of its versions has not ended when the next starts.
    fn overlaps(&self, offsets: &[u32]) -> Result<Vec<bool>> {
        let Some(pairs) = self.starts.len().checked_sub(1) else { return Ok(vec![false; offsets.len() - 1]) };
        let has_ended = where_is(&lt_eq(&self.ends.slice(0, pairs), &self.starts.slice(1, pairs))?, true);
        let overlap = |own: &[u32]| (own[0] + 1..own[1]).any(|next| !has_ended.value(next as usize - 1));
        Ok(offsets.windows(2).map(overlap).collect())
    }

    /// Cuts each range of versions down to those that have started at its time, by binary searches side by side.
    fn keep_begun(&self, ranges: &mut [Range<u32>], times: &ArrayRef) -> Result<()> {
        let (mut open, last) = (ranges.to_vec(), self.starts.len() as u32 - 1);
        while open.iter().any(|own| !own.is_empty()) {
            let middles: Vec<u32> = open.iter().map(|own| own.start.midpoint(own.end).min(last)).collect();
            let is_later = where_is(&lt_eq(&at(&self.starts, &middles)?, times)?, false);
            for ((own, middle), is_later) in open.iter_mut().zip(middles).zip(&is_later) {
                if own.start < own.end {
                    *own = if is_later { own.start..middle } else { middle + 1..own.end };
                }
            }
        }
        ranges.iter_mut().zip(open).for_each(|(range, found)| range.end = found.start);
        Ok(())
    }
}

fn at(values: &ArrayRef, rows: &[u32]) -> Result<ArrayRef> {
    Ok(take(values, &UInt32Array::from(rows.to_vec()), None)?)
}

/// Each stored row whose key is in the index, with that key's number.
fn owners(key: &[Column], index: &KeyIndex, stored: &RecordBatch) -> Result<Vec<(u32, u32)>> {
    const SLICE_ROWS: usize = 1 << 16;
    let of_slice = |start: usize| {
        let rows = stored.slice(start, SLICE_ROWS.min(stored.num_rows() - start));
        let own: Vec<ArrayRef> = key.iter().zip(rows.columns()).map(|(column, own)| comparable(own, column)).collect();
        Ok(index.find(&own)?.into_iter().map(|(row, key)| ((start + row) as u32, key)).collect())
    };
    let slices = (0..stored.num_rows()).into_par_iter().step_by(SLICE_ROWS).map(of_slice);
    Ok(slices.collect::<Result<Vec<Vec<_>>>>()?.concat())
}

fn as_times(values: &ArrayRef, column: &Column) -> Result<ArrayRef, Error> {
    let times = to_type_in_zone(values, column.data_type(), column.time_zone.0.as_deref())
        .map_err(|misfit| misfit.explain(values, |_| "the history".to_owned()).in_column(column.name()))?;
    Ok(comparable(&times, column))
}

/// The `rows`, with those of each key in the order of their starts.
fn order_by_start(rows: &[u32], offsets: &[u32], starts: &ArrayRef) -> Result<Vec<u32>> {
    let starts = at(starts, rows)?;
    let by_start = make_comparator(&starts, &starts, SortOptions::default())?;
    let mut order: Vec<u32> = (0..rows.len() as u32).collect();
    let mut rest = order.as_mut_slice();
    let of_keys = offsets.windows(2).filter_map(|own| rest.split_off_mut(..(own[1] - own[0]) as usize));
    of_keys
        .collect::<Vec<_>>()
        .into_par_iter()
        .for_each(|own| own.sort_unstable_by(|left, right| by_start(*left as usize, *right as usize)));
    Ok(order.into_iter().map(|position| rows[position as usize]).collect())
}
