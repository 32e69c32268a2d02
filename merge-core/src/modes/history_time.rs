//! The values that a type-2 write puts in its validity columns.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, Int64Array, make_comparator, new_null_array};
use arrow::compute::SortOptions;
use arrow::datatypes::DataType;
use chrono::Utc;

use crate::bind::Binding;
use crate::cast::{self, fraction_digits, from_ticks, show_value, ticks_per_step};
use crate::error::{Error, Result};
use crate::events::constant;
use crate::layout::Validity;
use crate::table::Column;

/// One value each, of its column's type.
pub(super) struct Stamps {
    /// The time of the write, for `valid_from` and for `valid_to`.
    pub(super) start: ArrayRef,
    pub(super) end: ArrayRef,
    pub(super) open_end: ArrayRef,
    pub(super) current: ArrayRef,
    pub(super) not_current: ArrayRef,
}

impl Stamps {
    /// Reads the clock, so it is called under the write's lock or snapshot: a writer that waited
    /// for another must not come out with the earlier time.
    pub(super) fn new(binding: &Binding, validity: Validity) -> Result<Self> {
        let columns = &binding.plan.table.columns;
        let (from, to, current) = (&columns[validity.from], &columns[validity.to], &columns[validity.current]);
        let start = match &binding.write.as_of {
            Some(time) => constant(time, from, "--as-of")?,
            None => now(from)?,
        };
        let end = stamp(&start, to)?;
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
        let flag = |value: bool| stamp(&(Arc::new(BooleanArray::from(vec![value])) as ArrayRef), current);
        Ok(Self { start, end, open_end, current: flag(true)?, not_current: flag(false)? })
    }
}

fn stamp(value: &ArrayRef, column: &Column) -> Result<ArrayRef> {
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
