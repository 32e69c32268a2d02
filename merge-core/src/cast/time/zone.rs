//! Casts between instants and the digits on the clocks of a zone.

use arrow::array::timezone::Tz;
use arrow::array::{Array, ArrayRef, AsArray, Int64Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type, TimeUnit};
use chrono::{DateTime, Offset, TimeDelta, TimeZone};

use super::ticks::{fraction_digits, from_ticks};
use crate::cast::exact::to_type;
use crate::cast::misfit::{Misfit, does_not_fit};
use crate::cast::plain::plain_type;
use crate::contract::{Error, Result};

pub(crate) fn check_zone(zone: &str) -> Result<()> {
    zone.parse::<Tz>().map(drop).map_err(|_| {
        Error::usage(
            format!("`{zone}` is no time zone"),
            "give a name such as Europe/Oslo or UTC, or an offset such as +02:00",
        )
    })
}

/// Casts to a type. Where a time gains or loses its zone by that, its digits are those of `zone`.
pub(crate) fn to_type_in_zone(values: &ArrayRef, to: &DataType, zone: Option<&str>) -> Result<ArrayRef, Misfit> {
    let (unit, is_zoned, Some(zone)) = (match to {
        DataType::Timestamp(unit, own) => (*unit, own.is_some(), zone),
        DataType::Date32 => (TimeUnit::Microsecond, false, zone),
        _ => return to_type(values, to),
    }) else {
        return to_type(values, to);
    };
    let changes: Vec<bool> = match plain_type(values.data_type()) {
        _ if ["UTC", "Etc/UTC", "GMT", "+00:00"].contains(&zone) => Vec::new(),
        DataType::Utf8 => {
            let texts = to_type(values, &DataType::Utf8)?;
            texts.as_string::<i32>().iter().map(|text| text.is_some_and(|text| has_offset(text) != is_zoned)).collect()
        }
        own @ (DataType::Timestamp(..) | DataType::Date32) => {
            let changes = matches!(own, DataType::Timestamp(_, Some(_))) != is_zoned;
            (0..values.len()).map(|row| changes && values.is_valid(row)).collect()
        }
        _ => Vec::new(),
    };
    let Some(first) = changes.iter().position(|changes| *changes) else { return to_type(values, to) };
    let naive = DataType::Timestamp(unit, None);
    let ticks = cast(&to_type(values, &naive)?, &DataType::Int64)?;
    let rules: Tz = zone.parse().map_err(|_| {
        Misfit::at(
            first,
            format!(
                "has no zone, and the destination's is `{zone}`, whose rules are unknown; name one with --time-zone"
            ),
        )
    })?;
    let per_second = 10_i64.pow(fraction_digits(unit));
    let shift = |tick: i64| {
        let time = DateTime::from_timestamp(tick.div_euclid(per_second), 0)?.naive_utc();
        if !is_zoned {
            return tick
                .checked_add(i64::from(rules.offset_from_utc_datetime(&time).fix().local_minus_utc()) * per_second);
        }
        // As in PostgreSQL, an hour that comes twice is the later one, and one that is skipped has the offset before it.
        let skipped = || Some(rules.offset_from_utc_datetime(&time.checked_sub_signed(TimeDelta::days(1))?));
        let offset = rules.offset_from_local_datetime(&time).latest().or_else(skipped)?;
        tick.checked_sub(i64::from(offset.fix().local_minus_utc()) * per_second)
    };
    let shifted = ticks.as_primitive::<Int64Type>().iter().zip(changes).enumerate().map(|(row, own)| match own {
        (Some(tick), true) => shift(tick).map(Some).ok_or_else(|| Misfit::at(row, does_not_fit(to))),
        (tick, _) => Ok(tick),
    });
    to_type(&from_ticks(&shifted.collect::<Result<Int64Array, _>>()?, &naive)?, to)
}

/// Whether ISO 8601 text has a zone or an offset after its time of day.
fn has_offset(text: &str) -> bool {
    let time = text.trim_ascii().get("2000-01-01T".len()..).unwrap_or_default();
    time.contains(|character: char| character.is_ascii_alphabetic() || character == '+' || character == '-')
}
