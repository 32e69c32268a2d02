//! The times of a type-2 write: its own, the open end, and the one that a snapshot must not be before.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Int64Array, make_comparator, new_null_array};
use arrow::compute::{SortOptions, cast};
use arrow::datatypes::{DataType, Int64Type, TimeUnit};
use chrono::Utc;

use crate::bind::Binding;
use crate::cast::{self, cast_exactly, fraction_digits, from_ticks, show_value, ticks_per_step};
use crate::change_set::BatchId;
use crate::destination::Session;
use crate::error::{Error, ErrorKind, Result};
use crate::event_chunk::constant;
use crate::layout::Validity;
use crate::table::Column;

/// The batch name that the time of the latest snapshot is stored under. Its slice follows, if it has one.
const SNAPSHOT_NAME: &str = "mergesink:snapshot";

/// Each is of its column's type.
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
        let columns = &binding.plan.table.columns;
        let (from, to, current) = (&columns[validity.from], &columns[validity.to], &columns[validity.current]);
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

    /// Stores a snapshot's time: microseconds since 1970, or the number itself. An earlier snapshot would undo later ones.
    pub(super) async fn claim_snapshot(
        &self,
        binding: &Binding,
        session: &mut dyn Session,
        table: usize,
    ) -> Result<()> {
        let (microseconds, is_temporal) =
            (DataType::Timestamp(TimeUnit::Microsecond, None), self.now.data_type().is_temporal());
        let number = match is_temporal {
            true => cast_exactly(&self.now, &microseconds).and_then(|time| Ok(cast(&time, &DataType::Int64)?)),
            false => cast_exactly(&self.now, &DataType::Int64),
        };
        let number = number.map_err(|_| {
            let cause = format!("a snapshot's time cannot be stored as a batch number: {}", show_value(&self.now, 0));
            Error::usage(cause, "give the history dates, timestamps or whole numbers")
        })?;
        let slice = binding.slice.iter().map(|(column, value)| format!(" {}={value}", binding.bound[*column].1.name()));
        let name = SNAPSHOT_NAME.to_owned() + &slice.collect::<String>();
        let batch = BatchId { name, number: number.as_primitive::<Int64Type>().value(0) };
        let stored = session.position(table, &batch.name).await?;
        if let Some(later) = stored.filter(|stored| *stored > batch.number && !binding.starts_empty()) {
            let later =
                from_ticks(&Int64Array::from(vec![later]), if is_temporal { &microseconds } else { &DataType::Int64 })?;
            let (now, later) = (show_value(&self.now, 0), show_value(&later, 0));
            return Err(Error::new(
                ErrorKind::Input,
                format!("the snapshot is of {now}, but the table has one of {later}"),
            )
            .with_remedy("apply snapshots in the order of their times, or leave --delete-missing out"));
        }
        session.record(table, &batch).await
    }
}

pub(super) fn stamp(value: &ArrayRef, column: &Column) -> Result<ArrayRef> {
    cast::to_column(value, column)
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
