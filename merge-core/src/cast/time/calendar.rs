//! Spark's legacy calendar, in which old dates are other numbers of days than in today's.

use arrow::array::{Array, AsArray, make_array};
use arrow::compute::{cast, min};
use arrow::datatypes::{DataType, Date32Type, Int64Type};

use super::ticks::fraction_digits;

/// 1582-10-15 and 1900-01-01, from which on the old calendar and its time zones agree with today's.
const FIRST_SURE_DAY: i32 = -141_427;
const FIRST_SURE_SECOND: i64 = -2_208_988_800;

/// Whether an entry of a Parquet or Avro file's metadata says that the file is in that calendar.
pub fn marks_old_calendar(key: &str, value: &str, has_int96: bool) -> bool {
    match key {
        "org.apache.spark.legacyDateTime" => true,
        "org.apache.spark.legacyINT96" => has_int96,
        "org.apache.spark.version" => value.starts_with("2.") || has_int96 && value.starts_with("3.0."),
        _ => false,
    }
}

/// Whether any date or instant, at any depth, is so old that the two calendars differ on it.
pub fn has_old_dates(values: &dyn Array) -> bool {
    match values.data_type() {
        DataType::Date32 => min(values.as_primitive::<Date32Type>()).is_some_and(|day| day < FIRST_SURE_DAY),
        DataType::Timestamp(unit, Some(_)) => {
            let first = cast(values, &DataType::Int64).ok().and_then(|ticks| min(ticks.as_primitive::<Int64Type>()));
            first.is_some_and(|tick| tick.div_euclid(10_i64.pow(fraction_digits(*unit))) < FIRST_SURE_SECOND)
        }
        _ => values.to_data().child_data().iter().any(|inner| has_old_dates(&make_array(inner.clone()))),
    }
}
