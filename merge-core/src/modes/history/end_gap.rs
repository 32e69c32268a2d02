//! Histories whose versions end just before their successors start, such as on the day before.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch};
use arrow::compute::{cast, concat_batches, filter_record_batch};
use arrow::datatypes::{DataType, Int64Type, TimeUnit};
use chrono::{Datelike, NaiveDate, TimeDelta};
use futures::TryStreamExt;

use crate::cast::{cast_exactly, fraction_digits, from_ticks, is_whole, ticks_per_step};
use crate::contract::{Column, Destination, Error, KeyIndex, Result};
use crate::destinations::blocking;

pub(super) const DAY: Duration = Duration::from_hours(24);
/// The gaps that people leave. SQL Server's `datetime` has nothing between .997 and the next second.
const USUAL_GAPS: [Duration; 5] =
    [DAY, Duration::from_secs(1), Duration::from_millis(3), Duration::from_millis(1), Duration::from_micros(1)];
/// How many closed versions are compared with their successors.
const SAMPLE_SIZE: usize = 1000;

/// The time from the last moment that a version's end names until its successor starts, in the end column's ticks.
/// A column of whole numbers has dates such as 20260131.
#[derive(Clone, Copy, Default)]
pub(super) struct EndGap(i64);

impl EndGap {
    pub(super) fn new(gap: Duration, ends: &Column) -> Result<Self> {
        let tick = match ends.data_type() {
            _ if gap.is_zero() => return Ok(Self(0)),
            DataType::Timestamp(unit, _) => Some(10_u128.pow(9 - fraction_digits(*unit))),
            other => (*other == DataType::Date32 || is_whole(other)).then_some(DAY.as_nanos()),
        };
        let ticks = tick.filter(|tick| gap.as_nanos().is_multiple_of(tick * ticks_per_step(ends) as u128));
        ticks.and_then(|tick| i64::try_from(gap.as_nanos() / tick).ok()).map(Self).ok_or_else(|| {
            let cause = format!("the column cannot keep an end gap of {}", humantime::format_duration(gap));
            Error::schema(cause, "give --end-gap 1d for dates, or one such as 1s for timestamps").in_column(ends.name())
        })
    }

    /// The first moments at which the versions with these stored `ends` no longer hold.
    pub(super) fn after(self, ends: &ArrayRef) -> Result<ArrayRef> {
        shift(ends, self.0)
    }

    /// The ends to store for versions that no longer hold at these `times`.
    pub(super) fn before(self, times: &ArrayRef) -> Result<ArrayRef> {
        shift(times, -self.0)
    }
}

fn shift(times: &ArrayRef, ticks: i64) -> Result<ArrayRef> {
    if ticks == 0 {
        return Ok(Arc::clone(times));
    }
    let numbers = cast(times, &DataType::Int64)?;
    let numbers = numbers.as_primitive::<Int64Type>();
    if !is_whole(times.data_type()) {
        return Ok(from_ticks(&numbers.unary::<_, Int64Type>(|own| own.saturating_add(ticks)), times.data_type())?);
    }
    let shifted: Int64Array = numbers.try_unary(|number| {
        let day = date_of(number).and_then(|day| day.checked_add_signed(TimeDelta::try_days(ticks)?));
        day.map(|day| i64::from(day.year()) * 10_000 + i64::from(day.month() * 100 + day.day())).ok_or_else(|| {
            Error::input(format!("the history's time {number} is no date such as 20260131"), "correct it")
        })
    })?;
    cast_exactly(&(Arc::new(shifted) as ArrayRef), times.data_type())
}

/// The date that a number such as 20260131 spells.
fn date_of(number: i64) -> Option<NaiveDate> {
    let number = u32::try_from(number).ok().filter(|number| (10_000_101..=99_991_231).contains(number))?;
    NaiveDate::from_ymd_opt((number / 10_000).cast_signed(), number / 100 % 100, number % 100)
}

/// Each time in microseconds, if it is one.
fn microseconds(times: &ArrayRef) -> Result<Int64Array> {
    let (numbers, zone) = match times.data_type() {
        DataType::Timestamp(_, zone) => (None, zone.clone()),
        DataType::Date32 => (None, None),
        whole if is_whole(whole) => (Some(cast(times, &DataType::Int64)?), None),
        _ => return Ok(Int64Array::new_null(times.len())),
    };
    if let Some(numbers) = numbers {
        let of_number = |number| Some(i64::from(date_of(number)?.to_epoch_days()) * DAY.as_micros() as i64);
        return Ok(numbers.as_primitive::<Int64Type>().unary_opt(of_number));
    }
    Ok(cast(&cast(times, &DataType::Timestamp(TimeUnit::Microsecond, zone))?, &DataType::Int64)?.as_primitive().clone())
}

/// Some closed versions of a table. Each has the key, then the start and the end.
#[derive(Default)]
pub(super) struct ClosedVersions(Vec<RecordBatch>);

impl ClosedVersions {
    /// Adds the rows that `are_closed`, while there is room.
    pub(super) fn add(&mut self, rows: &RecordBatch, are_closed: Vec<bool>) -> Result<()> {
        if self.0.iter().map(RecordBatch::num_rows).sum::<usize>() < SAMPLE_SIZE {
            let ends = microseconds(rows.column(rows.num_columns() - 1))?;
            let is_timed = |(row, is_closed)| Some(is_closed && ends.is_valid(row));
            let closed =
                filter_record_batch(rows, &are_closed.into_iter().enumerate().map(is_timed).collect::<BooleanArray>())?;
            self.0.extend(Some(closed.slice(0, closed.num_rows().min(SAMPLE_SIZE))).filter(|own| own.num_rows() > 0));
        }
        Ok(())
    }

    /// The gap that most of them leave before their successors, unless one of them leaves none. It reads the table.
    pub(super) async fn usual_gap(self, destination: &dyn Destination, table: &str) -> Result<Option<Duration>> {
        let Some(first) = self.0.first() else { return Ok(None) };
        let closed = concat_batches(first.schema_ref(), &self.0)?;
        let key_width = closed.num_columns() - 2;
        let (index, keys) = KeyIndex::of(&closed.columns()[..key_width])?;
        let wanted: Vec<String> =
            closed.schema_ref().fields()[..=key_width].iter().map(|own| own.name().clone()).collect();
        let (mut known, mut rows) =
            ((index, HashMap::<u32, Vec<i64>>::new()), destination.scan_columns(table, &wanted).await?);
        while let Some(rows) = rows.try_next().await? {
            let schema = closed.schema();
            known = blocking(move || {
                let column = |name: &str| Ok::<_, Error>(Arc::clone(rows.column(rows.schema_ref().index_of(name)?)));
                let key = schema.fields()[..key_width]
                    .iter()
                    .map(|field| column(field.name()))
                    .collect::<Result<Vec<_>>>()?;
                let starts = microseconds(&column(schema.field(key_width).name())?)?;
                for (row, key) in known.0.find(&key)?.into_iter().filter(|(row, _)| starts.is_valid(*row)) {
                    known.1.entry(key).or_default().push(starts.value(row));
                }
                Ok(known)
            })
            .await?;
        }
        let (own_starts, ends) = (microseconds(closed.column(key_width))?, microseconds(closed.column(key_width + 1))?);
        let mut starts = known.1;
        starts.values_mut().for_each(|starts| starts.sort_unstable());
        let gap_after = |(row, key): (usize, &u32)| {
            let starts = starts.get(key)?;
            let next = starts.get(starts.partition_point(|start| *start <= own_starts.value(row)))?;
            Some(Duration::from_micros(next.saturating_sub(ends.value(row)).max(0).cast_unsigned()))
        };
        let mut gaps: Vec<Duration> = keys.iter().enumerate().filter_map(gap_after).collect();
        gaps.sort_unstable();
        Ok(gaps.first().copied().filter(|least| USUAL_GAPS.contains(least) && gaps[(gaps.len() - 1) / 2] == *least))
    }
}
