//! Partition values: as text in the log, as folder names, and as the way rows are split into files.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, RecordBatch, StringArray};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Field};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use chrono::NaiveDateTime;
use merge_core::kit::cast_exactly;
use merge_core::{Error, Result, Table};
use merge_lake::files::by_values;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::actions::PartitionValues;
use crate::error::log_error;

/// Characters that are safe both in a folder's name and in a URL.
const UNSAFE: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

/// The time zone of instants that the log spells without one, if the user has named it.
pub(crate) type Zone = Option<Arc<str>>;

pub(crate) fn check(table: &Table) -> Result<()> {
    if table.partition_by().len() == table.columns().len() {
        return Err(Error::schema("every column is a partition column", "partition by fewer columns"));
    }
    let mut columns = table.partition_by().iter().filter_map(|name| table.column(name));
    match columns.find(|column| column.data_type().is_nested()) {
        None => Ok(()),
        Some(column) => Err(Error::unsupported(
            format!("a partition column cannot be of type {}", column.data_type()),
            "partition by another column",
        )
        .in_column(column.name())),
    }
}

/// A logged value of a partition column, as an array of one. The protocol reads empty text as NULL.
pub(crate) fn value(text: Option<&str>, field: &Field, zone: &Zone) -> Result<ArrayRef> {
    let text = text.filter(|text| !text.is_empty());
    if field.data_type() == &DataType::Binary {
        return Ok(Arc::new(BinaryArray::from(vec![text.map(str::as_bytes)])));
    }
    check_zone_is_known(text, field, zone)?;
    let texts: ArrayRef = Arc::new(StringArray::from(vec![text]));
    let value = match field.data_type() {
        DataType::Timestamp(unit, Some(_)) if zone.is_some() => {
            let strictly = CastOptions { safe: false, ..CastOptions::default() };
            let local = cast_with_options(&texts, &DataType::Timestamp(*unit, zone.clone()), &strictly);
            local.and_then(|instant| cast_with_options(&instant, field.data_type(), &strictly)).map_err(Error::from)
        }
        other => cast_exactly(&texts, other),
    };
    value.map_err(|_| {
        let cause = format!("the partition value {:?} is not of type {}", text.unwrap_or_default(), field.data_type());
        log_error(cause).in_column(field.name())
    })
}

/// Refuses an instant that Spark has logged in the zone of its session, which it records nowhere. delta-rs means UTC
/// by a time without a zone, and unlike Spark always gives it six digits after the second.
fn check_zone_is_known(text: Option<&str>, field: &Field, zone: &Zone) -> Result<()> {
    let is_spark_s = |text: &&str| {
        let has_six_digits = text.rsplit_once('.').is_some_and(|(_, fraction)| fraction.len() == 6);
        NaiveDateTime::parse_from_str(text, "%Y-%m-%d %H:%M:%S%.f").is_ok() && !has_six_digits
    };
    let is_instant = matches!(field.data_type(), DataType::Timestamp(_, Some(_)));
    let Some(text) = text.filter(|_| is_instant && zone.is_none()).filter(is_spark_s) else { return Ok(()) };
    Err(Error::usage(
        format!("the partition value {text:?} has no time zone, and the table does not say which one its writer meant"),
        "give the zone of the Spark session that wrote it, as in -o partition_time_zone=UTC",
    )
    .in_column(field.name()))
}

/// A partition column's name, and the one that the log has for it.
pub(crate) struct PartitionColumn {
    pub(crate) name: String,
    pub(crate) stored_name: String,
}

/// Splits rows by their partition values, keeping their order within each.
pub(crate) fn split(
    rows: &RecordBatch,
    partition_by: &[PartitionColumn],
) -> Result<Vec<(PartitionValues, RecordBatch)>> {
    let columns: Vec<ArrayRef> =
        partition_by.iter().filter_map(|column| rows.column_by_name(&column.name).cloned()).collect();
    let partitions = by_values(rows, &columns)?.into_iter().map(|(first, rows)| {
        let texts = partition_by.iter().zip(&columns).map(|(PartitionColumn { name, stored_name }, column)| {
            Ok((stored_name.clone(), text(column, first).map_err(|error| error.in_column(name))?))
        });
        Ok((texts.collect::<Result<_>>()?, rows))
    });
    partitions.collect()
}

fn text(column: &dyn Array, row: usize) -> Result<Option<String>> {
    if column.is_null(row) {
        return Ok(None);
    }
    // Without its zone, Spark would read an instant in the zone of its session.
    let options = FormatOptions::new()
        .with_display_error(false)
        .with_timestamp_format(Some("%Y-%m-%d %H:%M:%S%.6f"))
        .with_timestamp_tz_format(Some("%Y-%m-%dT%H:%M:%S%.6fZ"));
    let refusal = |cause| Error::bad_row(cause, "give those rows another value, or NULL");
    let text = match column.as_binary_opt::<i32>() {
        Some(bytes) => String::from_utf8(bytes.value(row).to_vec())
            .map_err(|_| refusal("a binary partition value is not UTF-8, which Delta's log cannot hold"))?,
        None => ArrayFormatter::try_new(column, &options)?.value(row).try_to_string()?,
    };
    let cause = match text.as_str() {
        "" => "a partition value is empty text, which Delta would read as NULL",
        year if column.data_type().is_temporal() && year.starts_with(['+', '-']) => {
            "a partition value is outside the years 0 to 9999"
        }
        infinite if column.data_type().is_floating() => return Ok(Some(infinite.replace("inf", "Infinity"))),
        // Spark's dynamic overwrite finds a partition by its text.
        naive if matches!(column.data_type(), DataType::Timestamp(_, None)) => {
            return Ok(Some(naive.trim_end_matches('0').trim_end_matches('.').to_owned()));
        }
        _ => return Ok(Some(text)),
    };
    Err(refusal(cause))
}

/// The folders of a partition, ending in a slash. Only people read them: the values are in the log.
pub(crate) fn folders(values: &PartitionValues, partition_by: &[PartitionColumn]) -> String {
    const LONGEST_NAME: usize = 200;
    let folder = |PartitionColumn { stored_name: name, .. }: &PartitionColumn| {
        let value = values.get(name).and_then(Option::as_deref).unwrap_or("__HIVE_DEFAULT_PARTITION__");
        let mut folder = format!("{}={}", utf8_percent_encode(name, UNSAFE), utf8_percent_encode(value, UNSAFE));
        if folder.len() > LONGEST_NAME {
            // Cut between escapes, not inside one.
            let end = folder[LONGEST_NAME - 2..LONGEST_NAME].find('%').map_or(LONGEST_NAME, |at| LONGEST_NAME - 2 + at);
            folder.truncate(end);
        }
        folder + "/"
    };
    partition_by.iter().map(folder).collect()
}
