//! Encodes rows as Avro records, straight from their Arrow columns.

use arrow::array::{Array, ArrayRef, ArrowPrimitiveType, AsArray, RecordBatch};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{
    DataType, Date32Type, Decimal128Type, Float32Type, Float64Type, Int8Type, Int16Type, Int32Type, Int64Type,
    Time64MicrosecondType, TimestampMicrosecondType, UInt64Type,
};
use chrono::{Datelike, NaiveDate};
use merge_core::kit::cast_exactly;
use merge_core::{Error, ErrorKind, Result};

use super::types::{MICROSECONDS_PER_DAY, StoredColumn};
use crate::protocol::{Request, put_bytes, put_long};

/// Writes one row's value, which is not NULL.
type Put = Box<dyn Fn(usize, &mut Vec<u8>)>;

/// Adds the rows to the request as an array of records. A column that they lack is NULL.
pub(crate) fn records(request: Request, rows: &RecordBatch, columns: &[StoredColumn]) -> Result<Request> {
    let mut encoders: Vec<(Option<i64>, Option<NullBuffer>, Put)> = Vec::new();
    for stored in columns {
        let (nulls, put): (_, Put) = match rows.column_by_name(&stored.name) {
            Some(values) => {
                (values.nulls().cloned(), encoder(&cast_exactly(values, stored.column().data_type())?, stored)?)
            }
            None => (Some(NullBuffer::new_null(rows.num_rows())), Box::new(|_, _| {})),
        };
        if stored.null_branch.is_none() && nulls.as_ref().is_some_and(|nulls| nulls.null_count() > 0) {
            return Err(
                Error::new(ErrorKind::BadRow, "the value is NULL, but the column is required").in_column(&stored.name)
            );
        }
        encoders.push((stored.null_branch, nulls, put));
    }
    let (mut out, mut record) = (request.0, Vec::new());
    if rows.num_rows() > 0 {
        put_long(&mut out, rows.num_rows() as i64);
    }
    for row in 0..rows.num_rows() {
        record.clear();
        for (null_branch, nulls, put) in &encoders {
            let is_null = nulls.as_ref().is_some_and(|nulls| nulls.is_null(row));
            if let Some(branch) = null_branch {
                put_long(&mut record, if is_null { *branch } else { 1 - branch });
            }
            if !is_null {
                put(row, &mut record);
            }
        }
        put_bytes(&mut out, &record);
    }
    Ok(Request(out).nothing())
}

fn each<T: ArrowPrimitiveType>(values: &ArrayRef, put: impl Fn(&mut Vec<u8>, T::Native) + 'static) -> Put {
    let values = values.as_primitive::<T>().values().clone();
    Box::new(move |row, out| put(out, values[row]))
}

/// The function that encodes one column. The values are of the column's own type.
fn encoder(values: &ArrayRef, stored: &StoredColumn) -> Result<Put> {
    Ok(match values.data_type() {
        DataType::Boolean => {
            let flags = values.as_boolean().clone();
            Box::new(move |row, out| put_long(out, flags.value(row).into()))
        }
        DataType::Int8 => each::<Int8Type>(values, |out, value| put_long(out, value.into())),
        DataType::Int16 => each::<Int16Type>(values, |out, value| put_long(out, value.into())),
        DataType::Int32 => each::<Int32Type>(values, |out, value| put_long(out, value.into())),
        DataType::Int64 => each::<Int64Type>(values, put_long),
        DataType::UInt64 => each::<UInt64Type>(values, |out, value| short_text(out, |out| put_digits(out, value, 1))),
        DataType::Float32 => each::<Float32Type>(values, |out, value| out.extend(value.to_le_bytes())),
        DataType::Float64 => each::<Float64Type>(values, |out, value| out.extend(value.to_le_bytes())),
        &DataType::Decimal128(_, scale) => each::<Decimal128Type>(values, move |out, value| {
            short_text(out, |out| put_decimal(out, value, scale.unsigned_abs().into()))
        }),
        DataType::Date32 => each::<Date32Type>(values, |out, day| short_text(out, |out| put_date(out, day.into()))),
        DataType::Time64(_) => {
            each::<Time64MicrosecondType>(values, |out, tick| short_text(out, |out| put_time(out, tick)))
        }
        DataType::Timestamp(_, Some(_)) => {
            each::<TimestampMicrosecondType>(values, |out, tick| put_long(out, tick.div_euclid(1000)))
        }
        DataType::Timestamp(_, None) => each::<TimestampMicrosecondType>(values, |out, tick| {
            short_text(out, |out| {
                put_date(out, tick.div_euclid(MICROSECONDS_PER_DAY));
                out.push(b' ');
                put_time(out, tick.rem_euclid(MICROSECONDS_PER_DAY));
            });
        }),
        DataType::Binary => {
            let bytes = values.as_binary::<i32>().clone();
            Box::new(move |row, out| put_bytes(out, bytes.value(row)))
        }
        DataType::List(_) if stored.has("vector") => {
            let vectors = values.as_list::<i32>().clone();
            Box::new(move |row, out| {
                let floats = vectors.value(row);
                put_long(out, 4 * floats.len() as i64);
                out.extend(floats.as_primitive::<Float32Type>().values().iter().flat_map(|float| float.to_le_bytes()));
            })
        }
        // An array goes as its JSON.
        _ => {
            let texts = cast_exactly(values, &DataType::Utf8)?.as_string::<i32>().clone();
            Box::new(move |row, out| put_bytes(out, texts.value(row).as_bytes()))
        }
    })
}

/// Text of under 64 bytes, whose length takes one byte and can be filled in afterwards.
fn short_text(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    out.push(0);
    write(out);
    out[start] = 2 * (out.len() - start - 1) as u8;
}

/// At least `width` digits.
fn put_digits(out: &mut Vec<u8>, mut value: u64, width: usize) {
    let start = out.len();
    while value > 0 || out.len() - start < width {
        out.push(b'0' + (value % 10) as u8);
        value /= 10;
    }
    out[start..].reverse();
}

fn put_decimal(out: &mut Vec<u8>, value: i128, scale: usize) {
    const LOW_DIGITS: usize = 19;
    if value < 0 {
        out.push(b'-');
    }
    match u64::try_from(value.unsigned_abs()) {
        Ok(digits) => put_digits(out, digits, scale + 1),
        Err(_) => {
            let low = 10_u128.pow(LOW_DIGITS as u32);
            put_digits(out, (value.unsigned_abs() / low) as u64, (scale + 1).saturating_sub(LOW_DIGITS));
            put_digits(out, (value.unsigned_abs() % low) as u64, LOW_DIGITS);
        }
    }
    if scale > 0 {
        out.insert(out.len() - scale, b'.');
    }
}

/// Writes a date as `YYYY-MM-DD`. The column's rule has checked the year.
fn put_date(out: &mut Vec<u8>, day: i64) {
    let date = NaiveDate::from_epoch_days(day as i32).unwrap_or_default();
    put_fields(
        out,
        [(date.year().unsigned_abs().into(), 4, b'-'), (date.month().into(), 2, b'-'), (date.day().into(), 2, b' ')],
    );
}

fn put_time(out: &mut Vec<u8>, microseconds: i64) {
    let milliseconds = microseconds.unsigned_abs() / 1000;
    let seconds = milliseconds / 1000;
    put_fields(
        out,
        [
            (seconds / 3600, 2, b':'),
            (seconds / 60 % 60, 2, b':'),
            (seconds % 60, 2, b'.'),
            (milliseconds % 1000, 3, b' '),
        ],
    );
}

/// Numbers, each with its width and what follows it. Nothing follows the last.
fn put_fields<const N: usize>(out: &mut Vec<u8>, fields: [(u64, usize, u8); N]) {
    for (value, width, separator) in fields {
        put_digits(out, value, width);
        out.push(separator);
    }
    out.pop();
}

#[cfg(test)]
mod tests {
    use arrow::datatypes::DecimalType;

    use super::*;

    #[test]
    fn decimals_are_spelt_as_arrow_spells_them() {
        let near_u64 = i128::from(u64::MAX);
        for value in [0, 7, -7, 1_000, near_u64, near_u64 + 1, -10_i128.pow(26), 10_i128.pow(27) - 1] {
            for scale in [0, 1, 18, 22] {
                let mut text = Vec::new();
                put_decimal(&mut text, value, scale);
                assert_eq!(String::from_utf8(text).unwrap(), Decimal128Type::format_decimal(value, 38, scale as i8));
            }
        }
    }
}
