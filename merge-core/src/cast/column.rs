//! The cast to a column: to its type, in its zone, and within its limits.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, StringArray, make_array};
use arrow::datatypes::{
    DataType, Decimal32Type, Decimal64Type, Decimal128Type, Decimal256Type, DecimalType, Int64Type,
};

use super::exact::to_type;
use super::misfit::{Misfit, refuse_first};
use super::native::in_plain_spelling;
use super::nested::map_items;
use super::plain::plain_type;
use super::time::parse_with_extremes;
use super::time::ticks_per_step;
use super::time::to_type_in_zone;
use crate::contract::Column;

/// Casts to the column's type, and checks its limits.
pub(crate) fn to_column(values: &ArrayRef, column: &Column) -> Result<ArrayRef, Misfit> {
    check_declared_precision(values)?;
    let in_zone = |values: &ArrayRef| to_type_in_zone(values, column.data_type(), column.time_zone.0.as_deref());
    let values = match column.data_type() {
        DataType::List(_) if has_rules_for_items(column) => to_type(&to_items(values, column)?, column.data_type())?,
        to if column.takes_extremes() => parse_with_extremes(values, to, in_zone)?,
        _ => in_zone(&in_plain_spelling(values, column, ".")?)?,
    };
    let values = pad(values, column);
    if let Some(limit) = column.max_length() {
        if let Some(texts) = values.as_string_opt::<i32>() {
            let is_long = |text: &str| text.len() > limit && text.chars().count() > limit;
            refuse_first(texts.iter().map(|text| text.is_some_and(is_long)), || {
                format!("has over {limit} characters")
            })?;
        } else if let Some(bytes) = values.as_binary_opt::<i32>() {
            let long = bytes.iter().map(|bytes| bytes.is_some_and(|bytes| bytes.len() > limit));
            refuse_first(long, || format!("has over {limit} bytes"))?;
        }
    }
    let step = ticks_per_step(column);
    if step > 1 {
        let ticks = arrow::compute::cast(&values, &DataType::Int64)?;
        let finer = ticks
            .as_primitive::<Int64Type>()
            .iter()
            .map(|tick| tick.is_some_and(|tick| tick % step != 0 && tick.unsigned_abs() != i64::MAX.unsigned_abs()));
        refuse_first(finer, || "has more digits after the second than the column keeps".to_owned())?;
    }
    let broken = column.rule.and_then(|rule| Some(Misfit::at((rule.first_misfit)(column, &values)?, rule.why)));
    broken.map_or(Ok(values), Err)
}

/// The values with as many spaces at their end as a [padded](Column::padded) column gives them.
pub fn pad(values: ArrayRef, column: &Column) -> ArrayRef {
    let (Some(length), Some(texts)) = (column.padded_length(), values.as_string_opt::<i32>()) else { return values };
    Arc::new(texts.iter().map(|text| Some(format!("{:length$}", text?.trim_end_matches(' ')))).collect::<StringArray>())
}

/// Refuses decimals with more digits than their own type has. Readers do not check that, and writers would wrap them.
fn check_declared_precision(values: &ArrayRef) -> Result<(), Misfit> {
    fn check<T: DecimalType>(values: &ArrayRef, precision: u8) -> Result<(), Misfit> {
        let values = values.as_primitive::<T>();
        let is_long = |value: T::Native| !T::is_valid_decimal_precision(value, precision);
        if !values.values().iter().any(|value| is_long(*value)) {
            return Ok(());
        }
        let why = || format!("stands for one of over {precision} digits, which its own type does not allow");
        refuse_first(values.iter().map(|value| value.is_some_and(is_long)), why)
    }
    match *values.data_type() {
        DataType::Decimal32(precision, _) => check::<Decimal32Type>(values, precision),
        DataType::Decimal64(precision, _) => check::<Decimal64Type>(values, precision),
        DataType::Decimal128(precision, _) => check::<Decimal128Type>(values, precision),
        DataType::Decimal256(precision, _) => check::<Decimal256Type>(values, precision),
        ref nested if nested.is_nested() => {
            let inner = values.to_data().child_data().iter().cloned().map(make_array).collect::<Vec<_>>();
            let checked = inner.iter().try_for_each(check_declared_precision);
            checked.map_err(|_| Misfit::Type("a decimal in it has more digits than its own type allows".to_owned()))
        }
        _ => Ok(()),
    }
}

fn has_rules_for_items(column: &Column) -> bool {
    column.fraction_digits().is_some() || column.takes_currency || column.time_zone.0.is_some()
}

/// The values as lists whose items keep the column's rules.
fn to_items(values: &ArrayRef, column: &Column) -> Result<ArrayRef, Misfit> {
    let lists = match plain_type(values.data_type()) {
        DataType::List(item) if item.data_type().is_temporal() && !matches!(values.data_type(), DataType::List(_)) => {
            to_type(values, &DataType::List(item))?
        }
        _ if matches!(values.data_type(), DataType::List(_)) => ArrayRef::clone(values),
        _ => to_type(values, &DataType::new_list(DataType::Utf8, true))?,
    };
    let mut item = column.clone().with_data_type(column.item_type().clone());
    item.rule = None;
    map_items(&lists, |items| to_column(items, &item))
}
