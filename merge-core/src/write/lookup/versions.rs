//! The stored rows of some keys, ordered so that the one which holds at a time is soon found. Everything here blocks.

use arrow::array::{Array, ArrayRef, DynComparator, RecordBatch};
use arrow::compute::concat_batches;
use rayon::prelude::*;

use super::dimension::Dimension;
use crate::cast::{comparable, comparator, to_type_in_zone};
use crate::contract::{Column, Error, KeyIndex, Result};
use crate::modes::Spans;

/// What a look-up finds for one row.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Found {
    Row(u32),
    Nothing,
    /// Rows with different values.
    Several,
}

pub(super) struct Versions {
    pub(super) values: ArrayRef,
    same_value: DynComparator,
    /// The starts and the ends, in the type that they are compared in.
    times: Option<(Column, [ArrayRef; 2])>,
    /// The rows that hold, by key and then by start, and where each key's begin among them.
    rows: Vec<u32>,
    offsets: Vec<u32>,
    /// By key: whether the table has any row of it, and whether some of those hold at one time.
    pub(super) is_known: Vec<bool>,
    overlaps: Vec<bool>,
}

impl Versions {
    pub(super) fn new(dimension: &Dimension, index: &KeyIndex, stored: &[RecordBatch]) -> Result<Self> {
        let stored = stored.first().map_or(Ok(dimension.no_rows()), |own| concat_batches(own.schema_ref(), stored))?;
        let values = ArrayRef::clone(stored.column(stored.schema_ref().index_of(dimension.value.name())?));
        let (holds, times) = match (&dimension.time, dimension.presence.spans(&stored)?) {
            (Some(column), Some(Spans { starts, ends, holds })) => {
                (holds, Some((column.clone(), [as_times(&starts, column)?, as_times(&ends, column)?])))
            }
            _ => (dimension.presence.are_current(&stored)?, None),
        };
        let key = dimension.key.iter().zip(stored.columns()).map(|(column, values)| comparable(values, column));
        let (mut owners, mut is_known) = (index.find(&key.collect::<Vec<_>>())?, vec![false; index.len()]);
        owners.iter().for_each(|&(_, key)| is_known[key as usize] = true);
        owners.retain(|&(row, _)| holds.value(row));

        let mut offsets = vec![0; index.len() + 1];
        owners.iter().for_each(|&(_, key)| offsets[key as usize] += 1);
        (1..offsets.len()).for_each(|key| offsets[key] += offsets[key - 1]);
        let mut rows = vec![0; owners.len()];
        for (row, key) in owners {
            offsets[key as usize] -= 1;
            rows[offsets[key as usize] as usize] = row as u32;
        }
        let overlaps = match &times {
            Some((column, times)) => order_by_start(&mut rows, &offsets, column, times)?,
            None => offsets.windows(2).map(|own| own[1] - own[0] > 1).collect(),
        };
        let same_value = comparator(&values, &values, &dimension.value)?;
        Ok(Self { values, same_value, times, rows, offsets, is_known, overlaps })
    }

    /// Finds the row of a key. It is given that key's number, and the position of its time among the `times`.
    pub(super) fn finder(&self, times: Option<&ArrayRef>) -> Result<impl Fn(u32, usize) -> Found + use<'_>> {
        let compare = match self.times.as_ref().zip(times) {
            Some(((column, [starts, ends]), times)) => {
                Some((comparator(starts, times, column)?, comparator(ends, times, column)?, ends))
            }
            None => None,
        };
        Ok(move |key: u32, time: usize| {
            let mut rows = &self.rows[self.offsets[key as usize] as usize..self.offsets[key as usize + 1] as usize];
            if let Some((start, ..)) = &compare {
                rows = &rows[..rows.partition_point(|&row| start(row as usize, time).is_le())];
            }
            let has_ended = |row: usize| {
                compare.as_ref().is_some_and(|(_, end, ends)| ends.is_valid(row) && end(row, time).is_le())
            };
            let candidates = rows.iter().rev().take(if self.overlaps[key as usize] { usize::MAX } else { 1 });
            let mut holding = candidates.filter(|&&row| !has_ended(row as usize));
            match holding.next() {
                None => Found::Nothing,
                Some(&row) if holding.all(|&other| (self.same_value)(row as usize, other as usize).is_eq()) => {
                    Found::Row(row)
                }
                Some(_) => Found::Several,
            }
        })
    }
}

fn as_times(values: &ArrayRef, column: &Column) -> Result<ArrayRef, Error> {
    to_type_in_zone(values, column.data_type(), column.time_zone.0.as_deref())
        .map_err(|misfit| misfit.explain(values, |_| "the history".to_owned()).in_column(column.name()))
}

/// Sorts each key's rows. Returns whether some of them overlap.
fn order_by_start(
    rows: &mut [u32],
    offsets: &[u32],
    column: &Column,
    [starts, ends]: &[ArrayRef; 2],
) -> Result<Vec<bool>> {
    let (by_start, end_to_start) = (comparator(starts, starts, column)?, comparator(ends, starts, column)?);
    let mut rest = rows;
    let of_keys = offsets.windows(2).filter_map(|own| rest.split_off_mut(..(own[1] - own[0]) as usize));
    let sorted = of_keys.collect::<Vec<_>>().into_par_iter().map(|own| {
        own.sort_unstable_by(|left, right| by_start(*left as usize, *right as usize));
        own.windows(2)
            .any(|two| ends.is_null(two[0] as usize) || end_to_start(two[0] as usize, two[1] as usize).is_gt())
    });
    Ok(sorted.collect())
}
