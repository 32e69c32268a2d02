//! The times of a type-2 write: its own, the open end, and the one that a snapshot must not be before.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Int64Array, make_comparator, new_null_array};
use arrow::compute::{SortOptions, cast};
use arrow::datatypes::{DataType, Int64Type, TimeUnit};
use chrono::Utc;

use crate::bind::{Binding, Validity};
use crate::cast::{cast_exactly, fraction_digits, from_ticks, show_value, ticks_per_step, to_column};
use crate::contract::{BatchId, Column, Error, Result};
use crate::events::constant;

/// The batch name that the time of the latest snapshot is stored under. Its slice follows, if it has one.
const SNAPSHOT_NAME: &str = "mergesink:snapshot";

/// The values that a history writes into its own columns, each in its column's type.
#[derive(Clone)]
pub(super) struct Stamps {
    /// The time of the write. It is NULL where the sequence alone gives times.
    pub(super) now: ArrayRef,
    pub(super) open_end: ArrayRef,
    /// False, then true.
    pub(super) flags: ArrayRef,
}

impl Stamps {
    /// Reads the clock, so it is called under the write's lock or snapshot: a writer that waited
    /// for another must not come out with the earlier time.
    pub(super) fn new(binding: &Binding, validity: Validity) -> Result<Self> {
        let [from, to, current] = [validity.from, validity.to, validity.current].map(|column| &binding.table[column]);
        let now = match &binding.write.as_of {
            Some(time) => constant(time, from, "--as-of")?,
            None if binding.write.sequence.is_empty() => now(from)?,
            None => new_null_array(from.data_type(), 1),
        };
        let end = stamp(&now, to)?;
        let open_end = match &binding.write.open_end {
            Some(time) => constant(time, to, "--open-end")?,
            None if to.field().is_nullable() => new_null_array(to.data_type(), 1),
            None => {
                return Err(
                    Error::schema("an open version needs an end here", "give one with --open-end").in_column(to.name())
                );
            }
        };
        if open_end.is_valid(0) && make_comparator(&open_end, &end, SortOptions::default())?(0, 0) != Ordering::Greater
        {
            let cause = format!(
                "the open end {} is not after the time of the write, {}",
                show_value(&open_end, 0),
                show_value(&end, 0)
            );
            return Err(Error::usage(cause, "give a later --open-end, such as 9999-12-31"));
        }
        let flags = stamp(&(Arc::new(BooleanArray::from(vec![false, true])) as ArrayRef), current)?;
        Ok(Self { now, open_end, flags })
    }

    /// The batch id that a snapshot's time is stored as: microseconds since 1970, or the number itself.
    pub(super) fn as_batch_id(&self, binding: &Binding) -> Result<BatchId> {
        let number = cast_exactly(&self.now, &self.stored_type()).and_then(|time| Ok(cast(&time, &DataType::Int64)?));
        let number = number.map_err(|_| {
            let cause = format!("a snapshot's time cannot be stored as a batch number: {}", show_value(&self.now, 0));
            Error::usage(cause, "give the history dates, timestamps or whole numbers")
        })?;
        let slice =
            binding.roles.slice.iter().map(|(column, value)| format!(" {}={value}", binding.column(*column).name()));
        let name = SNAPSHOT_NAME.to_owned() + &slice.collect::<String>();
        Ok(BatchId { name, number: number.as_primitive::<Int64Type>().value(0) })
    }

    /// Refuses a snapshot that is older than the `stored` time of another, whose changes it would undo.
    pub(super) fn check_not_before(&self, own: &BatchId, stored: i64) -> Result<()> {
        if stored <= own.number {
            return Ok(());
        }
        let later = from_ticks(&Int64Array::from(vec![stored]), &self.stored_type())?;
        let (now, later) = (show_value(&self.now, 0), show_value(&later, 0));
        Err(Error::input(
            format!("the snapshot is of {now}, but the table has one of {later}"),
            "apply snapshots in the order of their times, or leave --delete-missing out",
        ))
    }

    fn stored_type(&self) -> DataType {
        if self.now.data_type().is_temporal() {
            DataType::Timestamp(TimeUnit::Microsecond, None)
        } else {
            DataType::Int64
        }
    }
}

/// The value in the type of one of a history's own columns.
pub(super) fn stamp(value: &ArrayRef, column: &Column) -> Result<ArrayRef> {
    to_column(value, column)
        .map_err(|misfit| misfit.explain(value, |_| "the history".to_owned()).in_column(column.name()))
}

/// The clock in UTC, as finely as the column keeps it.
fn now(column: &Column) -> Result<ArrayRef> {
    let now = Utc::now();
    let ticks = match column.data_type() {
        DataType::Date32 => now.date_naive().to_epoch_days().into(),
        DataType::Timestamp(unit, _) => {
            let ticks = (i128::from(now.timestamp_micros()) * 10_i128.pow(fraction_digits(*unit)) / 1_000_000) as i64;
            ticks - ticks % ticks_per_step(column)
        }
        other => {
            let cause = format!("the clock cannot be stored as {other}");
            return Err(Error::schema(cause, "give the time with --as-of").in_column(column.name()));
        }
    };
    Ok(from_ticks(&Int64Array::from(vec![ticks]), column.data_type())?)
}
