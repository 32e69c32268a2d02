//! Finds a column that keeps every value that another could hold, and some more.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType, Field, FieldRef, TimeUnit};
use arrow::json::reader::infer_json_schema_from_iterator;
use serde_json::{Value, json};

use super::column::to_column;
use super::exact::to_type;
use super::number::Digits;
use super::plain::plain_type;
use crate::contract::Column;

/// The narrowest such column that also holds `values`, if there is one.
pub(crate) fn wider_column(column: &Column, values: &ArrayRef) -> Option<Column> {
    use DataType as T;
    let of_type = |data_type: DataType| Column::new(Field::clone(column.field()).with_data_type(data_type));
    let own = column.data_type();
    let candidates: Vec<Column> = match own {
        T::Int8 | T::Int16 | T::Int32 | T::Int64 | T::UInt8 | T::UInt16 | T::UInt32 | T::UInt64 => {
            let integers = [T::Int16, T::Int32, T::Int64].into_iter();
            let integers = integers.filter(|wider| wider.primitive_width() > own.primitive_width());
            // A double holds every integer of 32 bits, and not every one of 64.
            let is_small = own.primitive_width() <= Some(4);
            let double = (is_small && values.data_type().is_floating()).then_some(T::Float64);
            integers.chain(double).chain(decimal(if is_small { 10 } else { 20 }, 0, values)).map(of_type).collect()
        }
        T::Decimal128(precision, scale) => {
            let whole = i64::from(*precision) - i64::from(*scale);
            decimal(whole, (*scale).into(), values).map(of_type).into_iter().collect()
        }
        T::Float32 => vec![of_type(T::Float64)],
        T::Date32 => vec![of_type(T::Timestamp(TimeUnit::Microsecond, None))],
        T::Timestamp(..) | T::Time64(_) if column.fraction_digits().is_some() => vec![of_type(own.clone())],
        // Another length would change every padded value.
        T::Utf8 if column.padded_length().is_none() => {
            let (limit, texts) = (column.max_length()?, to_type(values, own).ok()?);
            // In bytes and rounded up: that suits any way of counting, and a growing feed seldom alters the table.
            let longest =
                texts.as_string::<i32>().iter().flatten().map(str::len).max().filter(|longest| *longest > limit)?;
            vec![of_type(T::Utf8).with_max_length(longest.next_power_of_two())]
        }
        T::Struct(_) | T::List(_) | T::Map(..) => {
            let wider = with_members_of(own, &nested_type(values)?);
            Vec::from_iter((wider != *own).then(|| of_type(wider)))
        }
        _ => Vec::new(),
    };
    candidates.into_iter().find(|wider| to_column(values, wider).is_ok())
}

/// A decimal with at least so many digits before and after the point, and with those of `values`.
fn decimal(mut whole: i64, mut scale: i64, values: &ArrayRef) -> Option<DataType> {
    for text in to_type(values, &DataType::Utf8).ok()?.as_string::<i32>().iter().flatten() {
        let (before, after) = Digits::parse(text.trim())?.room();
        (whole, scale) = (whole.max(before), scale.max(after));
    }
    // The input's own type shows what later batches will bring.
    if let DataType::Decimal128(precision, declared) = *values.data_type() {
        let declared = (whole.max(i64::from(precision) - i64::from(declared)), scale.max(declared.into()));
        if declared.0 + declared.1 <= 38 {
            (whole, scale) = declared;
        }
    }
    (whole + scale <= 38).then_some(DataType::Decimal128((whole + scale) as u8, scale as i8))
}

/// The type of nested values, or of the JSON that texts hold.
fn nested_type(values: &ArrayRef) -> Option<DataType> {
    let Some(texts) = values.as_string_opt::<i32>() else { return Some(plain_type(values.data_type())) };
    let rows = texts.iter().flatten().filter_map(|text| serde_json::from_str::<Value>(text).ok());
    let schema = infer_json_schema_from_iterator(rows.map(|value| Ok(json!({"value": value})))).ok()?;
    Some(schema.fields().first()?.data_type().clone())
}

/// The type with the members that only the `other` has, at any depth. They may be NULL.
fn with_members_of(own: &DataType, other: &DataType) -> DataType {
    let inner = |own: &FieldRef, other: &Field| {
        Arc::new(Field::clone(own).with_data_type(with_members_of(own.data_type(), other.data_type())))
    };
    match (own, other) {
        (DataType::Struct(members), DataType::Struct(others)) => {
            let mut all = members.to_vec();
            for other in others {
                match all.iter_mut().find(|own| own.name().to_lowercase() == other.name().to_lowercase()) {
                    Some(own) => *own = inner(own, other),
                    None if other.data_type().is_null() => {
                        all.push(Field::new(other.name(), DataType::Utf8, true).into())
                    }
                    None => all.push(Field::new(other.name(), other.data_type().clone(), true).into()),
                }
            }
            DataType::Struct(all.into())
        }
        (DataType::List(item), DataType::List(other)) => DataType::List(inner(item, other)),
        (DataType::Map(entries, sorted), DataType::Map(other, _)) => match (entries.data_type(), other.data_type()) {
            (DataType::Struct(pair), DataType::Struct(others)) => {
                let pair = DataType::Struct(pair.iter().zip(others).map(|(own, other)| inner(own, other)).collect());
                DataType::Map(Field::clone(entries).with_data_type(pair).into(), *sorted)
            }
            _ => own.clone(),
        },
        // JSON spells a map as an object.
        (DataType::Map(entries, sorted), DataType::Struct(others))
            if let DataType::Struct(pair) = entries.data_type()
                && let [key, value] = &pair[..] =>
        {
            let value = others.iter().fold(Arc::clone(value), |value, other| inner(&value, other));
            let pair = DataType::Struct([Arc::clone(key), value].into());
            DataType::Map(Field::clone(entries).with_data_type(pair).into(), *sorted)
        }
        _ => own.clone(),
    }
}
