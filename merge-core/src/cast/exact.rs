//! The exact cast of each pair of types.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringArray, make_array, new_null_array};
use arrow::compute::kernels::cmp::distinct;
use arrow::datatypes::{DataType, Int64Type};

use super::misfit::{Misfit, does_not_fit, no_cast, refuse_first};
use super::nested::{cast_nested, cast_union};
use super::plain::plain_type;
use super::text;
use super::time::{fraction_digits, from_ticks};
use super::time::{parse_with_extremes, spell_with_extremes};
use crate::contract::Result;

/// Casts `values` to `data_type` without changing any of them, as the driver does with its input.
/// Connectors use it for values that they read back as text or in an older type.
///
/// # Errors
/// [`BadRow`](crate::ErrorKind::BadRow) for a value that does not fit,
/// [`Schema`](crate::ErrorKind::Schema) for a type that cannot.
pub fn cast_exactly(values: &ArrayRef, data_type: &DataType) -> Result<ArrayRef> {
    to_type(values, data_type).map_err(|misfit| misfit.explain(values, |row| format!("row {}", row + 1)))
}

/// The same for values that a database has stored, and that may be beyond the calendar.
///
/// # Errors
/// As for [`cast_exactly`].
pub fn cast_stored(values: &ArrayRef, data_type: &DataType) -> Result<ArrayRef> {
    parse_with_extremes(values, data_type, |values| to_type(values, data_type))
        .map_err(|misfit| misfit.explain(values, |row| format!("row {}", row + 1)))
}

/// Casts to a type, and names the first value that would change.
pub(crate) fn to_type(values: &ArrayRef, to: &DataType) -> Result<ArrayRef, Misfit> {
    use DataType as T;
    use arrow::compute::cast;
    let from = values.data_type();
    if from == to {
        return Ok(Arc::clone(values));
    }
    if values.logical_null_count() == values.len() {
        return Ok(new_null_array(to, values.len()));
    }
    let is_exact_number = |data_type: &T| data_type.is_integer() || data_type.is_decimal();
    let is_bytes = |data_type: &T| plain_type(data_type) == T::Binary;
    match (from, to) {
        (T::Dictionary(_, plain), _) => to_type(&cast(values, plain)?, to),
        (T::RunEndEncoded(_, plain), _) => to_type(&cast(values, plain.data_type())?, to),
        (T::LargeUtf8 | T::Utf8View | T::Float16, _) => to_type(&cast(values, &plain_type(from))?, to),
        (_, T::LargeUtf8 | T::Utf8View) => Ok(cast(&to_type(values, &T::Utf8)?, to)?),
        (T::Union(..), _) => cast_union(values.as_union(), to, to_type),
        _ if from.is_nested() || to.is_nested() => cast_nested(values, to, to_type),
        (T::Utf8, _) => to_type(&text::parse(values.as_string(), to)?, to),
        (T::FixedSizeBinary(16), T::Utf8) => Ok(Arc::new(
            values.as_fixed_size_binary().iter().map(|bytes| bytes.and_then(uuid)).collect::<StringArray>(),
        )),
        (T::FixedSizeBinary(_), T::Utf8) => to_type(&cast(values, &T::Binary)?, to),
        (T::Date32 | T::Date64 | T::Timestamp(..) | T::Time64(_), T::Utf8) => spell_with_extremes(values, |values| {
            without_new_nulls(values, to).map_err(|misfit| {
                let beyond = (0..values.len()).find(|&row| cast(&values.slice(row, 1), to).is_err());
                beyond.map_or(misfit, |row| Misfit::at(row, "lies beyond the calendar"))
            })
        }),
        (_, T::Utf8) | (T::Float32, T::Float64) => without_new_nulls(values, to),
        (T::Boolean, _) if to.is_integer() => without_new_nulls(values, to),
        (T::Boolean, _) if to.is_decimal() => to_type(&cast(values, &T::Int8)?, to),
        (_, T::Boolean) if from.is_decimal() => to_type(&to_type(values, &T::Int8)?, to),
        _ if is_bytes(from) && is_bytes(to) || from.is_integer() && to.is_integer() => without_new_nulls(values, to),
        (_, T::Boolean) if from.is_integer() => reversibly(values, to),
        _ if is_exact_number(from) && is_exact_number(to) => reversibly(values, to),
        // A float means its shortest decimal form: 0.1 fits a decimal(2,1) although its bits do not.
        _ if from.is_numeric() && to.is_numeric() => to_type(&cast(values, &T::Utf8)?, to),
        (T::Time32(_) | T::Time64(_), T::Time32(_) | T::Time64(_)) => reversibly(values, to),
        (T::Date32 | T::Date64 | T::Timestamp(..), T::Date32 | T::Date64 | T::Timestamp(..)) => instants(values, to),
        _ => Err(no_cast(from, to)),
    }
}

/// The text of a UUID, which Parquet and Arrow hold as sixteen bytes.
fn uuid(bytes: &[u8]) -> Option<String> {
    Some(uuid::Uuid::from_slice(bytes).ok()?.to_string())
}

/// Arrow's cast, for pairs of types where it turns exactly the misfits into NULL.
fn without_new_nulls(values: &ArrayRef, to: &DataType) -> Result<ArrayRef, Misfit> {
    let result = arrow::compute::cast(values, to)?;
    if result.null_count() > values.null_count() {
        refuse_first((0..values.len()).map(|row| values.is_valid(row) && result.is_null(row)), || does_not_fit(to))?;
    }
    Ok(result)
}

fn reversibly(values: &ArrayRef, to: &DataType) -> Result<ArrayRef, Misfit> {
    let result = arrow::compute::cast(values, to)?;
    let changed = distinct(&arrow::compute::cast(&result, values.data_type())?, values)?;
    refuse_first(changed.values().iter(), || does_not_fit(to))?;
    Ok(result)
}

/// Casts between dates and timestamps. Dates and timestamps are all ticks since 1970, so a zoned time keeps its instant
/// and a naive one its digits. Between the two, the digits are those of UTC.
fn instants(values: &ArrayRef, to: &DataType) -> Result<ArrayRef, Misfit> {
    let nanoseconds_per_tick = |data_type: &DataType| match data_type {
        DataType::Timestamp(unit, _) => 10_i128.pow(9 - fraction_digits(*unit)),
        DataType::Date64 => 1_000_000,
        _ => 86_400_000_000_000,
    };
    let (from_tick, to_tick) = (nanoseconds_per_tick(values.data_type()), nanoseconds_per_tick(to));
    if from_tick == to_tick {
        return Ok(make_array(values.to_data().into_builder().data_type(to.clone()).build()?));
    }
    let ticks = arrow::compute::cast(values, &DataType::Int64)?;
    let converted = ticks.as_primitive::<Int64Type>().unary_opt::<_, Int64Type>(|tick| {
        let nanoseconds = i128::from(tick) * from_tick;
        (nanoseconds % to_tick == 0).then(|| i64::try_from(nanoseconds / to_tick).ok()).flatten()
    });
    let result = from_ticks(&converted, to)?;
    refuse_first((0..values.len()).map(|row| values.is_valid(row) && result.is_null(row)), || does_not_fit(to))?;
    Ok(result)
}
