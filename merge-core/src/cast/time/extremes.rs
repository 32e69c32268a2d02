//! Dates and times beyond Arrow's calendar: the infinities, and times outside a day.
//!
//! An infinity is the largest value of its type, or the negative of that, as in DuckDB.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Int64Array, StringArray};
use arrow::compute::kernels::zip::zip;
use arrow::compute::{cast, is_not_null, nullif};
use arrow::datatypes::{DataType, Int64Type, TimeUnit};

use super::ticks::from_ticks;
use crate::cast::misfit::Misfit;

const DAY: i64 = 86_400_000_000;

fn infinity(data_type: &DataType) -> Option<i64> {
    match data_type {
        DataType::Date32 => Some(i32::MAX.into()),
        DataType::Timestamp(..) => Some(i64::MAX),
        _ => None,
    }
}

/// The sign of the infinity that the text names.
pub(in crate::cast) fn infinity_sign(text: &str) -> Option<i64> {
    let (sign, word) = text.strip_prefix('-').map_or((1, text), |word| (-1, word));
    word.eq_ignore_ascii_case("infinity").then_some(sign)
}

/// The value that the text names, if that is beyond the calendar.
fn ticks_of(text: &str, to: &DataType) -> Option<i64> {
    if *to != DataType::Time64(TimeUnit::Microsecond) {
        return Some(infinity_sign(text)? * infinity(to)?);
    }
    let (sign, digits) = text.strip_prefix('-').map_or((1, text), |digits| (-1, digits));
    let (hours, rest) = digits.split_once(':')?;
    let hours = i64::from(hours.parse::<u16>().ok().filter(|hours| sign < 0 || *hours >= 24)?);
    Some(sign * (hours * 3_600_000_000 + crate::cast::text::time(&format!("00:{rest}"), TimeUnit::Microsecond)?))
}

fn text_of(ticks: i64, from: &DataType) -> Option<String> {
    let sign = if ticks < 0 { "-" } else { "" };
    if *from != DataType::Time64(TimeUnit::Microsecond) {
        return (ticks.checked_abs() == Some(infinity(from)?)).then(|| format!("{sign}infinity"));
    }
    (!(0..DAY).contains(&ticks)).then(|| clock_text(ticks))
}

/// A number of microseconds as hours, minutes and seconds, with as many hours as it takes.
pub fn clock_text(microseconds: i64) -> String {
    let (sign, size) = (if microseconds < 0 { "-" } else { "" }, microseconds.unsigned_abs());
    let (seconds, fraction) = (size / 1_000_000, size % 1_000_000);
    let fraction = if fraction == 0 { String::new() } else { format!(".{fraction:06}") };
    format!("{sign}{:02}:{:02}:{:02}{fraction}", seconds / 3600, seconds / 60 % 60, seconds % 60)
}

/// Parses texts of which some may name such values. The others go through `parse`.
pub(in crate::cast) fn parse_with_extremes(
    values: &ArrayRef,
    to: &DataType,
    parse: impl Fn(&ArrayRef) -> Result<ArrayRef, Misfit>,
) -> Result<ArrayRef, Misfit> {
    parse(values).or_else(|misfit| {
        let Some(texts) = values.as_string_opt::<i32>() else { return Err(misfit) };
        let extremes: Int64Array = texts.iter().map(|text| ticks_of(text?.trim(), to)).collect();
        if extremes.null_count() == extremes.len() {
            return Err(misfit);
        }
        let is_extreme = is_not_null(&extremes)?;
        Ok(zip(&is_extreme, &from_ticks(&extremes, to)?, &parse(&nullif(values, &is_extreme)?)?)?)
    })
}

/// Spells dates and times of which some may be such values. The others go through `spell`.
///
/// # Errors
/// Those of `spell`.
pub fn spell_with_extremes<E: From<arrow::error::ArrowError>>(
    values: &ArrayRef,
    spell: impl Fn(&ArrayRef) -> Result<ArrayRef, E>,
) -> Result<ArrayRef, E> {
    let from = values.data_type();
    if !matches!(from, DataType::Date32 | DataType::Timestamp(..) | DataType::Time64(_)) {
        return spell(values);
    }
    let ticks = cast(values, &DataType::Int64)?;
    let ticks = ticks.as_primitive::<Int64Type>();
    if !ticks.values().iter().any(|tick| text_of(*tick, from).is_some()) {
        return spell(values);
    }
    let extremes: StringArray = ticks.iter().map(|tick| text_of(tick?, from)).collect();
    let is_extreme: BooleanArray = is_not_null(&extremes)?;
    Ok(zip(&is_extreme, &(Arc::new(extremes) as ArrayRef), &spell(&nullif(values, &is_extreme)?)?)?)
}
