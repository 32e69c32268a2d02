//! The functions that make a partition's value of a column's.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, Int32Array, StringArray, new_null_array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Decimal128Type, Int32Type, Int64Type};
use chrono::{Datelike, NaiveDate};
use merge_core::{Error, Result};

use super::datum::shortest_bytes;
use super::schema::Primitive;

const HOUR_MICROS: i64 = 3_600_000_000;

#[derive(Debug, Clone, Copy, PartialEq, derive_more::Display)]
#[display(rename_all = "lowercase")]
pub(crate) enum Transform {
    Identity,
    #[display("bucket[{_0}]")]
    Bucket(i32),
    #[display("truncate[{_0}]")]
    Truncate(i32),
    Year,
    Month,
    Day,
    Hour,
    Void,
}

impl Transform {
    pub(super) fn named(name: &str) -> Option<Self> {
        let name = name.to_lowercase();
        let size = name.split_once('[').and_then(|(_, rest)| rest.strip_suffix(']')?.parse().ok());
        let sized =
            size.filter(|size| *size > 0).into_iter().flat_map(|size| [Self::Bucket(size), Self::Truncate(size)]);
        let mut all = sized.chain([Self::Identity, Self::Year, Self::Month, Self::Day, Self::Hour, Self::Void]);
        all.find(|known| known.to_string() == name)
    }

    /// The type of its results, unless it does not take the `source`'s.
    pub(super) fn result(self, source: Primitive) -> Option<Primitive> {
        use Primitive as P;
        match (self, source) {
            (Self::Identity | Self::Void, _) => Some(source),
            (Self::Bucket(_), P::Boolean | P::Float | P::Double) => None,
            (Self::Truncate(_), P::Int | P::Long | P::Decimal(..) | P::String | P::Binary) => Some(source),
            (Self::Day, P::Date | P::Timestamp { .. }) => Some(P::Date),
            (Self::Bucket(_), _) | (Self::Year | Self::Month, P::Date) => Some(P::Int),
            (Self::Year | Self::Month | Self::Hour, P::Timestamp { .. }) => Some(P::Int),
            _ => None,
        }
    }

    /// The results for values in their `source`'s stored type. A day comes as its number.
    pub(super) fn apply(self, values: &ArrayRef, source: Primitive) -> Result<ArrayRef> {
        let date = |day: i64| NaiveDate::from_epoch_days(day.try_into().ok()?);
        let of_days = |result: &dyn Fn(i64) -> Option<i32>| {
            let per_day = if source == Primitive::Date { 1 } else { 24 * HOUR_MICROS };
            of_integers(values, source, |value| result(value.div_euclid(per_day)))
        };
        let results = match self {
            Self::Identity => Arc::clone(values),
            Self::Void => return Ok(new_null_array(values.data_type(), values.len())),
            Self::Bucket(count) => buckets(values, source, count)?,
            Self::Truncate(width) => truncated(values, width),
            Self::Year => of_days(&|day| Some(date(day)?.year() - 1970))?,
            Self::Month => of_days(&|day| date(day).map(|date| (date.year() - 1970) * 12 + date.month0() as i32))?,
            Self::Day => of_days(&|day| day.try_into().ok())?,
            Self::Hour => of_integers(values, source, |micros| micros.div_euclid(HOUR_MICROS).try_into().ok())?,
        };
        if results.null_count() > values.null_count() {
            return Err(Error::bad_row(format!("a value is too far out for the partition {self}"), "correct it"));
        }
        Ok(results)
    }
}

/// The `result` of each number, date or time. A timestamp counts in microseconds.
fn of_integers(values: &ArrayRef, source: Primitive, result: impl Fn(i64) -> Option<i32>) -> Result<ArrayRef> {
    let per_unit = if matches!(source, Primitive::Timestamp { in_nanos: true, .. }) { 1000 } else { 1 };
    let integers = cast(values, &DataType::Int64)?;
    let integers = integers.as_primitive::<Int64Type>();
    Ok(Arc::new(integers.unary_opt::<_, Int32Type>(|value| result(value.div_euclid(per_unit)))))
}

fn buckets(values: &ArrayRef, source: Primitive, count: i32) -> Result<ArrayRef> {
    let bucket = |bytes: &[u8]| (mur3::murmurhash3_x86_32(bytes, 0).cast_signed() & i32::MAX) % count;
    Ok(match values.as_primitive_opt::<Decimal128Type>() {
        Some(decimals) => Arc::new(decimals.unary::<_, Int32Type>(|digits| bucket(&shortest_bytes(digits)))),
        None if values.data_type().is_primitive() => {
            of_integers(values, source, |value| Some(bucket(&value.to_le_bytes())))?
        }
        None => {
            let bytes = cast(values, &DataType::Binary)?;
            Arc::new(bytes.as_binary::<i32>().iter().map(|bytes| bytes.map(bucket)).collect::<Int32Array>())
        }
    })
}

/// The lowest integers wrap around, as they do in Java, whose readers must find them again.
fn truncated(values: &ArrayRef, width: i32) -> ArrayRef {
    match values.data_type() {
        DataType::Int32 => {
            let down = |value: i32| value.wrapping_sub(value.rem_euclid(width));
            Arc::new(values.as_primitive::<Int32Type>().unary::<_, Int32Type>(down))
        }
        DataType::Int64 => {
            let down = |value: i64| value.wrapping_sub(value.rem_euclid(width.into()));
            Arc::new(values.as_primitive::<Int64Type>().unary::<_, Int64Type>(down))
        }
        own @ DataType::Decimal128(..) => {
            let down = |digits: i128| digits.wrapping_sub(digits.rem_euclid(width.into()));
            Arc::new(
                values.as_primitive::<Decimal128Type>().unary::<_, Decimal128Type>(down).with_data_type(own.clone()),
            )
        }
        DataType::Utf8 => {
            let texts = values.as_string::<i32>().iter();
            Arc::new(texts.map(|text| Some(first_letters(text?, width as usize))).collect::<StringArray>())
        }
        _ => {
            let bytes = values.as_binary::<i32>().iter();
            Arc::new(bytes.map(|bytes| bytes?.get(..width as usize).or(bytes)).collect::<BinaryArray>())
        }
    }
}

pub(super) fn first_letters(text: &str, count: usize) -> &str {
    text.char_indices().nth(count).map_or(text, |(end, _)| &text[..end])
}

#[cfg(test)]
mod tests {
    use merge_core::kit::cast_exactly;

    use super::*;
    use crate::format::columns::stored_values;
    use crate::format::datum::Datum;
    use crate::format::schema::{Field, Type};

    fn apply(transform: &str, source: &str, text: &str) -> Datum {
        let field = Field::new(1, "c", false, Type::Primitive(source.to_owned()));
        let source = field.primitive().unwrap();
        let values = cast_exactly(&(Arc::new(StringArray::from(vec![text])) as _), &source.data_type()).unwrap();
        let values = stored_values(values, &field.in_files().unwrap()).unwrap();
        Datum::of_row(&Transform::named(transform).unwrap().apply(&values, source).unwrap(), 0).unwrap()
    }

    #[test]
    fn buckets_follow_the_hashes_of_the_specification() {
        let hashes = [
            ("int", "34", 2_017_239_379),
            ("long", "34", 2_017_239_379),
            ("decimal(4,2)", "14.20", -500_754_589),
            ("date", "2017-11-16", -653_330_422),
            ("time", "22:31:08", -662_762_989),
            ("timestamptz", "2017-11-16T14:31:08.000001-08:00", -1_207_196_810),
            ("timestamp_ns", "2017-11-16T22:31:08.000001001", -1_207_196_810),
            ("string", "iceberg", 1_210_000_089),
            ("uuid", "f79c3e09-677c-4bbd-a479-3f349cb785e7", 1_488_055_340),
        ];
        for (source, text, hash) in hashes {
            assert_eq!(apply("bucket[2147483647]", source, text), Datum::Integer((hash & i32::MAX).into()), "{source}");
        }
    }

    #[test]
    fn values_below_zero_round_down() {
        for transform in ["year", "month", "day", "hour"] {
            assert_eq!(apply(transform, "timestamp", "1969-12-31T23:59:59.999999"), Datum::Integer(-1));
        }
        assert_eq!(apply("truncate[10]", "int", "-1"), Datum::Integer(-10));
        assert_eq!(apply("truncate[50]", "decimal(4,2)", "10.65"), Datum::Decimal(1050));
        assert_eq!(apply("truncate[2]", "string", "ñ😀x"), Datum::Bytes("ñ😀".into()));
    }
}
