//! Keeps the nanoseconds of Parquet's INT96 instants, which span more years than Arrow's nanoseconds do.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StringArray, make_array};
use arrow::datatypes::{DataType, Schema, TimeUnit, TimestampMicrosecondType, TimestampNanosecondType};
use chrono::{DateTime, SecondsFormat, TimeDelta};
use merge_core::Result;

use crate::files::bytes::Source;

/// The rows with text in place of each of the `columns` that has nanoseconds. `finer` has those columns in nanoseconds
/// that have wrapped.
pub(super) fn with_nanoseconds(
    source: &Source,
    rows: RecordBatch,
    columns: &[usize],
    finer: &RecordBatch,
) -> Result<RecordBatch> {
    let (schema, mut values, _) = rows.into_parts();
    let mut fields = schema.fields().to_vec();
    for (&column, fine) in columns
        .iter()
        .zip(finer.columns())
        .filter(|(column, fine)| has_rest(&values[**column], fine))
        .collect::<Vec<_>>()
    {
        if values[column].data_type().is_nested() {
            let cause = format!("the column `{}` has INT96 times with nanoseconds inside it", fields[column].name());
            return Err(source.error(cause, "export them as INT64, or as text"));
        }
        let text = |own: Option<(i64, i64)>| {
            let (coarse, rest) = own?;
            let instant = DateTime::from_timestamp_micros(coarse)?.checked_add_signed(TimeDelta::nanoseconds(rest))?;
            Some(instant.to_rfc3339_opts(SecondsFormat::Nanos, true))
        };
        let texts: StringArray = with_rests(&values[column], fine).map(text).collect();
        if texts.null_count() > values[column].null_count() {
            return Err(source.error(
                format!("the column `{}` has a time beyond the calendar", fields[column].name()),
                "correct it",
            ));
        }
        fields[column] = Arc::new(fields[column].as_ref().clone().with_data_type(DataType::Utf8));
        values[column] = Arc::new(texts);
    }
    Ok(RecordBatch::try_new(Arc::new(Schema::new(fields)), values)?)
}

/// Each instant's microseconds, and the nanoseconds beyond them.
fn with_rests(coarse: &ArrayRef, fine: &ArrayRef) -> impl Iterator<Item = Option<(i64, i64)>> {
    let both =
        coarse.as_primitive::<TimestampMicrosecondType>().iter().zip(fine.as_primitive::<TimestampNanosecondType>());
    both.map(|(coarse, fine)| Some((coarse?, fine?.wrapping_sub(coarse?.wrapping_mul(1000)))))
}

fn has_rest(coarse: &ArrayRef, fine: &ArrayRef) -> bool {
    match (coarse.data_type(), fine.data_type()) {
        (DataType::Timestamp(TimeUnit::Microsecond, _), DataType::Timestamp(TimeUnit::Nanosecond, _)) => {
            with_rests(coarse, fine).flatten().any(|(_, rest)| rest != 0)
        }
        _ => {
            let [coarse, fine] = [coarse, fine].map(|values| values.to_data().child_data().to_vec());
            coarse.into_iter().zip(fine).any(|(coarse, fine)| has_rest(&make_array(coarse), &make_array(fine)))
        }
    }
}
