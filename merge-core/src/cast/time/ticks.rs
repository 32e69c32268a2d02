//! Dates and times as counts of their unit.

use arrow::array::{Array, ArrayRef, make_array};
use arrow::datatypes::{DataType, TimeUnit};
use arrow::error::ArrowError;

use crate::contract::{Column, Result};

/// The smallest difference that a time column keeps, in units of its type.
pub(crate) fn ticks_per_step(column: &Column) -> i64 {
    match (column.data_type(), column.fraction_digits()) {
        (DataType::Timestamp(unit, _) | DataType::Time64(unit), Some(digits)) => {
            10_i64.pow(fraction_digits(*unit).saturating_sub(digits.into()))
        }
        _ => 1,
    }
}

pub(crate) fn fraction_digits(unit: TimeUnit) -> u32 {
    match unit {
        TimeUnit::Second => 0,
        TimeUnit::Millisecond => 3,
        TimeUnit::Microsecond => 6,
        TimeUnit::Nanosecond => 9,
    }
}

/// Labels ticks as a date, time or timestamp. Those beyond a 32-bit type become NULL.
pub(crate) fn from_ticks(ticks: &dyn Array, to: &DataType) -> Result<ArrayRef, ArrowError> {
    let width = if to.primitive_width() == Some(4) { DataType::Int32 } else { DataType::Int64 };
    Ok(make_array(arrow::compute::cast(ticks, &width)?.to_data().into_builder().data_type(to.clone()).build()?))
}
