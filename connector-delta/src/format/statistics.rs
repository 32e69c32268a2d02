//! The statistics that the log keeps for each file: written from a Parquet footer, and read as safe bounds.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringArray, TimestampMicrosecondArray};
use arrow::compute::{SortOptions, sort_limit};
use arrow::datatypes::{DataType, Field, TimestampMicrosecondType};
use arrow::util::display::array_value_to_string;
use chrono::{DateTime, Datelike};
use merge_core::kit::cast_exactly;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::file::metadata::ParquetMetaData;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};

use super::actions::DataFile;

/// Values stay raw JSON, so that no number passes through a float.
type Raw = Box<RawValue>;
type ByColumn = BTreeMap<String, Raw>;

/// A field that gets statistics: a column, or a member of structs, but nothing within a list or a map.
pub(crate) struct Indexed {
    /// Its stored names, from the column's down.
    pub(crate) path: Vec<String>,
    pub(crate) field: Field,
    /// Its position among a file's leaf columns.
    pub(crate) leaf: usize,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct Statistics {
    pub(crate) num_records: Option<u64>,
    min_values: ByColumn,
    max_values: ByColumn,
    null_count: ByColumn,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) tight_bounds: Option<bool>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Side {
    Lower,
    Upper,
}

impl Statistics {
    /// Statistics are optional, so those that cannot be read count as missing.
    pub(crate) fn of(file: &DataFile) -> Self {
        file.stats.as_deref().and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
    }

    pub(crate) fn to_json(&self) -> Option<String> {
        serde_json::to_string(self).ok()
    }

    /// Statistics for the `indexed` fields. A footer's bounds leave NaN out, while Spark sorts it last, so the
    /// columns in `may_hold_nan` get none for their floats.
    pub(crate) fn from_footer(footer: &ParquetMetaData, indexed: &[Indexed], may_hold_nan: &HashSet<String>) -> Self {
        let (mut lower, mut upper, mut nulls) = (Vec::new(), Vec::new(), Vec::new());
        for column in indexed {
            let Some((null_count, bounds)) = of_column(footer, column) else { continue };
            let path = column.path.as_slice();
            nulls.push((path, null_count));
            if (!column.field.data_type().is_floating() || !may_hold_nan.contains(&path[0]))
                && let Some((own_lower, own_upper)) = bounds
            {
                lower.push((path, own_lower));
                upper.push((path, own_upper));
            }
        }
        Self {
            num_records: Some(footer.file_metadata().num_rows().cast_unsigned()),
            min_values: nested(&lower),
            max_values: nested(&upper),
            null_count: nested(&nulls),
            tight_bounds: None,
        }
    }

    /// Whether a column of numbers has the same lower and upper bound. `None` if it lacks one.
    #[cfg(feature = "spark")]
    pub(crate) fn has_equal_bounds(&self, stored_name: &str) -> Option<bool> {
        let number = |bounds: &ByColumn| bounds.get(stored_name)?.get().parse::<f64>().ok();
        Some(number(&self.min_values)? == number(&self.max_values)?)
    }

    /// A value that is certainly at or beyond all of the column's on that side, as an array of one.
    pub(crate) fn bound(&self, stored_name: &str, field: &Field, side: Side) -> Option<ArrayRef> {
        let raw = if side == Side::Lower { &self.min_values } else { &self.max_values }.get(stored_name)?.get();
        let text = serde_json::from_str::<String>(raw).ok().or_else(|| (raw != "null").then(|| raw.to_owned()))?;
        let parse =
            |text: String| cast_exactly(&(Arc::new(StringArray::from(vec![text])) as ArrayRef), field.data_type()).ok();
        match field.data_type() {
            DataType::Utf8 if side == Side::Upper => parse(after_prefix(&text)?),
            DataType::Timestamp(_, zone) => {
                // Writers cut times to the millisecond. Delta 3 on Spark also cuts the seconds off a zone's offset,
                // which has some before standard time.
                let margin = if zone.is_some() && !text.ends_with('Z') { 60_000_000 } else { 1_000 };
                let micros = parse(text)?.as_primitive_opt::<TimestampMicrosecondType>()?.value(0);
                let widened = micros.checked_add(if side == Side::Lower { -margin } else { margin })?;
                Some(Arc::new(TimestampMicrosecondArray::from(vec![widened]).with_timezone_opt(zone.clone())))
            }
            // Some writers pass decimals through a double, which keeps 15 digits.
            DataType::Utf8 | DataType::Date32 | DataType::Decimal128(..=15, _) => parse(text),
            integer if integer.is_integer() => parse(text),
            _ => None,
        }
    }
}

/// Its count of NULLs, and its bounds if they are known.
fn of_column(footer: &ParquetMetaData, column: &Indexed) -> Option<(Raw, Option<(Raw, Raw)>)> {
    let converter =
        StatisticsConverter::from_column_index(column.leaf, &column.field, footer.file_metadata().schema_descr());
    let (converter, groups) = (converter.ok()?.with_missing_null_counts_as_zero(false), footer.row_groups());
    let null_counts: Vec<u64> = converter.row_group_null_counts(groups).ok()?.iter().collect::<Option<_>>()?;
    let extreme = |bounds: ArrayRef, side: Side| {
        let has_values = |group: usize| null_counts[group] < groups[group].num_rows().cast_unsigned();
        let is_complete = (0..groups.len()).all(|group| bounds.is_valid(group) || !has_values(group));
        let order = SortOptions { descending: side == Side::Upper, nulls_first: false };
        to_json(
            &sort_limit(&bounds, Some(order), Some(1)).ok().filter(|sorted| is_complete && sorted.len() == 1)?,
            side,
        )
    };
    let lower = extreme(converter.row_group_mins(groups).ok()?, Side::Lower);
    let upper = extreme(converter.row_group_maxes(groups).ok()?, Side::Upper);
    Some((to_raw_value(&null_counts.iter().sum::<u64>()).ok()?, lower.zip(upper)))
}

/// Values by their paths, in the schema's order, as objects within objects.
fn nested(values: &[(&[String], Raw)]) -> ByColumn {
    let columns = values.chunk_by(|left, right| left.0[0] == right.0[0]).filter_map(|members| {
        let value = match members {
            [([_], value)] => value.clone(),
            _ => to_raw_value(&nested(
                &members.iter().map(|(path, value)| (&path[1..], value.clone())).collect::<Vec<_>>(),
            ))
            .ok()?,
        };
        Some((members[0].0[0].clone(), value))
    });
    columns.collect()
}

/// A text above every text that starts like this maximum. Writers cut long texts, and some then add
/// a character that is meant to sort last and does not always. Java writes half of a surrogate pair as `?`.
fn after_prefix(maximum: &str) -> Option<String> {
    let mut prefix = maximum.trim_end_matches(['\u{7f}', '\u{fffd}', char::MAX, '?']).to_owned();
    let next = char::from_u32(u32::from(prefix.pop()?) + 1)?;
    prefix.push(next);
    Some(prefix)
}

fn to_json(value: &ArrayRef, side: Side) -> Option<Raw> {
    let text = value.is_valid(0).then(|| array_value_to_string(value, 0).ok())??;
    match value.data_type() {
        DataType::Utf8 => to_raw_value(&text).ok(),
        DataType::Date32 => to_raw_value(&text).ok().filter(|_| text.len() == "2000-01-01".len()),
        DataType::Timestamp(_, zone) => {
            let micros = value.as_primitive_opt::<TimestampMicrosecondType>()?.value(0);
            let millis = micros.checked_add(if side == Side::Upper { 999 } else { 0 })?.div_euclid(1_000);
            let time = DateTime::from_timestamp_millis(millis).filter(|time| (1..=9999).contains(&time.year()))?;
            to_raw_value(&format!("{}{}", time.format("%Y-%m-%dT%H:%M:%S%.3f"), if zone.is_some() { "Z" } else { "" }))
                .ok()
        }
        // The infinities are no JSON, and so drop out here.
        number if number.is_numeric() => RawValue::from_string(text).ok(),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bound(json: &str, data_type: &str, side: Side) -> Option<String> {
        let statistics: Statistics =
            serde_json::from_str(&format!(r#"{{"minValues": {{"c": {json}}}, "maxValues": {{"c": {json}}}}}"#))
                .unwrap();
        let bound = statistics.bound("c", &Field::new("c", data_type.parse().unwrap(), true), side)?;
        Some(array_value_to_string(&bound, 0).unwrap())
    }

    #[test]
    fn bounds_allow_for_what_writers_cut() {
        assert_eq!(bound(r#""abc""#, "Utf8", Side::Upper).unwrap(), "abd");
        assert_eq!(bound(r#""abc\ufffd""#, "Utf8", Side::Upper).unwrap(), "abd");
        assert_eq!(
            bound(r#""2024-01-01T00:00:00.000Z""#, "Timestamp(µs)", Side::Upper).unwrap(),
            "2024-01-01T00:00:00.001"
        );
        assert_eq!(bound("9007199254740993", "Int64", Side::Lower).unwrap(), "9007199254740993");
    }

    #[test]
    fn uncertain_bounds_are_not_used() {
        assert_eq!(bound("1.5", "Float64", Side::Upper), None);
        assert_eq!(bound("1.2345678901234568e19", "Decimal128(20, 0)", Side::Upper), None);
        assert_eq!(bound("null", "Utf8", Side::Lower), None);
        assert_eq!(bound(r#""""#, "Utf8", Side::Upper), None);
    }
}
