//! Parses text by a column's type. Space around anything but text and bytes is ignored.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BinaryArray, BooleanArray, Float32Array, Int64Array, PrimitiveArray, StringArray};
use arrow::compute::kernels::cast_utils::{string_to_datetime, string_to_time_nanoseconds};
use arrow::datatypes::{ArrowPrimitiveType, DataType, Date32Type, Decimal128Type, Float64Type, Int64Type, TimeUnit};
use chrono::{NaiveDate, Utc};

use super::misfit::{Misfit, does_not_fit, no_cast};
use super::number::{Digits, Short, float};
use super::time::{fraction_digits, from_ticks};
use crate::contract::Result;

/// The texts as values of the type `to`, or of a wider one that the caller narrows.
pub(super) fn parse(texts: &StringArray, to: &DataType) -> Result<ArrayRef, Misfit> {
    let parsed: ArrayRef = match to {
        DataType::Boolean => Arc::new(each::<_, BooleanArray>(texts, to, boolean)?),
        DataType::Float32 => Arc::new(each::<_, Float32Array>(texts, to, |text| float::<f32>(text, 6))?),
        DataType::Float64 => {
            let short = |text: &str| Short::parse(text).map(Short::double);
            Arc::new(each_number::<Float64Type>(texts, to, short, |text| float::<f64>(text, 15))?)
        }
        DataType::UInt64 => Arc::new(each::<_, arrow::array::UInt64Array>(texts, to, integer)?),
        whole if whole.is_integer() => {
            let short = |text: &str| Some(Short::parse(text)?.scaled(0)? as i64);
            Arc::new(each_number::<Int64Type>(texts, to, short, integer)?)
        }
        DataType::Decimal128(precision, scale) => {
            let limit = 10_u128.saturating_pow((*precision).into());
            let fits = |value: &i128| value.unsigned_abs() < limit;
            let short = |text: &str| Short::parse(text)?.scaled(usize::try_from(*scale).ok()?).filter(fits);
            let decimal = |text: &str| Digits::parse(text)?.scaled(*scale).filter(fits);
            let decimals = each_number::<Decimal128Type>(texts, to, short, decimal)?;
            Arc::new(decimals.with_precision_and_scale(*precision, *scale)?)
        }
        DataType::Date32 => {
            Arc::new(each_number::<Date32Type>(texts, to, iso_date_reader(), |text| date(text)?.try_into().ok())?)
        }
        DataType::Timestamp(unit, _) => {
            from_ticks(&each::<_, Int64Array>(texts, to, |text| timestamp(text, *unit))?, to)?
        }
        DataType::Time32(unit) | DataType::Time64(unit) => {
            from_ticks(&each::<_, Int64Array>(texts, to, |text| time(text, *unit))?, to)?
        }
        DataType::Binary => Arc::new(texts.iter().map(|text| text.map(bytes)).collect::<BinaryArray>()),
        _ => return Err(no_cast(&DataType::Utf8, to)),
    };
    Ok(parsed)
}

fn each<T, A: From<Vec<Option<T>>>>(
    texts: &StringArray,
    to: &DataType,
    read: impl Fn(&str) -> Option<T>,
) -> Result<A, Misfit> {
    let mut values = Vec::with_capacity(texts.len());
    for (row, text) in texts.iter().enumerate() {
        let value = text.map(|text| read(text.trim_ascii()).ok_or_else(|| Misfit::at(row, does_not_fit(to))));
        values.push(value.transpose()?);
    }
    Ok(values.into())
}

/// `quick` reads the usual values, and leaves the others to `read`.
fn each_number<T: ArrowPrimitiveType>(
    texts: &StringArray,
    to: &DataType,
    mut quick: impl FnMut(&str) -> Option<T::Native>,
    read: impl Fn(&str) -> Option<T::Native>,
) -> Result<PrimitiveArray<T>, Misfit> {
    let mut values = Vec::with_capacity(texts.len());
    for row in 0..texts.len() {
        let text = texts.value(row);
        values.push(match quick(text) {
            Some(value) => value,
            None if texts.is_null(row) => T::Native::default(),
            None => read(text.trim_ascii()).ok_or_else(|| Misfit::at(row, does_not_fit(to)))?,
        });
    }
    Ok(PrimitiveArray::new(values.into(), texts.nulls().cloned()))
}

pub(super) fn boolean(text: &str) -> Option<bool> {
    // The last ones are what spreadsheets write in German, French, Spanish and Dutch.
    let is_any = |spellings: [&str; 10]| spellings.iter().any(|spelling| text.eq_ignore_ascii_case(spelling));
    if is_any(["true", "t", "1", "yes", "y", "on", "wahr", "vrai", "verdadero", "waar"]) {
        Some(true)
    } else {
        is_any(["false", "f", "0", "no", "n", "off", "falsch", "faux", "falso", "onwaar"]).then_some(false)
    }
}

/// Hexadecimal after `\x`, as PostgreSQL and `mergesink read` write it, or else the text's own bytes.
fn bytes(text: &str) -> Vec<u8> {
    text.strip_prefix("\\x").and_then(|digits| hex::decode(digits).ok()).unwrap_or_else(|| text.as_bytes().to_vec())
}

/// Reads a whole number. Whole numbers may be written as `5.0` or `5e3`.
fn integer<T: std::str::FromStr + TryFrom<i128>>(text: &str) -> Option<T> {
    text.parse().ok().or_else(|| Digits::parse(text)?.scaled(0)?.try_into().ok())
}

/// Days since 1970, of `YYYY-MM-DD`. Arrow's parser is slower, takes other forms too, and would cut a time off.
#[inline]
pub(super) fn iso_date(text: &str) -> Option<i32> {
    let &[y1, y2, y3, y4, b'-', m1, m2, b'-', d1, d2] = text.as_bytes() else { return None };
    let digits = [y1, y2, y3, y4, m1, m2, d1, d2].map(|digit| u32::from(digit.wrapping_sub(b'0')));
    let number = |digits: &[u32]| digits.iter().fold(0, |number, digit| number * 10 + digit);
    let (year, month, day) = (number(&digits[..4]).cast_signed(), number(&digits[4..6]), number(&digits[6..]));
    let are_digits = digits.iter().fold(true, |all, digit| all & (*digit < 10));
    NaiveDate::from_ymd_opt(year, month, day).filter(|_| are_digits).map(|date| date.to_epoch_days())
}

/// [`iso_date`] for a column, whose months repeat. It remembers where each month starts, and how many days it is
/// known to have.
pub(super) fn iso_date_reader() -> impl FnMut(&str) -> Option<i32> {
    #[derive(Clone, Copy, Default)]
    struct Month {
        spelling: u64,
        day_before: i32,
        known_days: i32,
    }
    const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
    const SLOT_BITS: u32 = 10;
    let mut months = vec![Month::default(); 1 << SLOT_BITS];
    move |text| {
        let (spelling, &[tens, ones]) = text.as_bytes().split_first_chunk()? else { return None };
        let [tens, ones] = [tens, ones].map(|digit| i32::from(digit.wrapping_sub(b'0')));
        let (spelling, day) = (u64::from_le_bytes(*spelling), tens * 10 + ones);
        let month = &mut months[(spelling.wrapping_mul(GOLDEN_RATIO) >> (64 - SLOT_BITS)) as usize];
        if month.spelling != spelling || ones > 9 || !(1..=month.known_days).contains(&day) {
            *month = Month { spelling, day_before: iso_date(text)? - day, known_days: day.max(28) };
        }
        Some(month.day_before + day)
    }
}

/// Days since 1970, of a date or of a timestamp at midnight.
pub(super) fn date(text: &str) -> Option<i64> {
    const DAY: i64 = 86_400;
    if let Some(days) = iso_date(text) {
        return Some(days.into());
    }
    timestamp(text, TimeUnit::Second).filter(|seconds| seconds % DAY == 0).map(|seconds| seconds / DAY).or_else(|| {
        // Without a four-digit year first, `03-04-24` would pass for a date in the year 3.
        let has_year = text.trim_start_matches(['-', '+']).find('-').is_some_and(|digits| digits >= 4);
        let day = has_year.then(|| NaiveDate::parse_from_str(text, "%Y-%m-%d").ok())??;
        Some(day.to_epoch_days().into())
    })
}

/// Ticks since 1970, of ISO 8601 text. Without an offset, the digits are taken as they are.
pub(super) fn timestamp(text: &str, unit: TimeUnit) -> Option<i64> {
    let instant = string_to_datetime(&Utc, text).ok().or_else(|| {
        // Arrow's parser needs the seconds, which people and spreadsheets leave out.
        let (minute, zone) = text.split_at_checked("2000-01-01 00:00".len())?;
        string_to_datetime(&Utc, &format!("{minute}:00{zone}")).ok()
    })?;
    // A leap second would pass for the second after it.
    (instant.timestamp_subsec_nanos() < 1_000_000_000).then_some(())?;
    ticks(i128::from(instant.timestamp()) * 1_000_000_000 + i128::from(instant.timestamp_subsec_nanos()), text, unit)
}

/// Ticks since midnight.
pub(super) fn time(text: &str, unit: TimeUnit) -> Option<i64> {
    ticks(string_to_time_nanoseconds(text).ok()?.into(), text, unit)
}

/// The second that ISO 8601 text is in, and the digits that follow it, however many they are.
pub(super) fn second_and_fraction(text: &str) -> Option<(i64, &str)> {
    let (whole, rest) = text.split_once('.').unwrap_or((text, ""));
    let (fraction, zone) = rest.split_at(rest.bytes().take_while(u8::is_ascii_digit).count());
    Some((timestamp(&format!("{whole}{zone}"), TimeUnit::Second)?, fraction))
}

fn ticks(nanoseconds: i128, text: &str, unit: TimeUnit) -> Option<i64> {
    // Arrow's parsers drop whatever follows the ninth digit.
    let fraction = text.split_once('.').map_or("", |(_, fraction)| fraction);
    let dropped = fraction.bytes().take_while(u8::is_ascii_digit).skip(9).any(|digit| digit != b'0');
    let tick = 10_i128.pow(9 - fraction_digits(unit));
    (!dropped && nanoseconds % tick == 0).then(|| i64::try_from(nanoseconds / tick).ok())?
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn remembered_months_change_no_date() {
        let mut read = iso_date_reader();
        for year in (1890..2110).chain(1890..2110) {
            for month in 0..=13 {
                for day in ["31", "01", "00", "0:", "28", "29", "30", "31", "32", "1", "011", "/9", "15"] {
                    let text = format!("{year}-{month:02}-{day}");
                    assert_eq!(read(&text), iso_date(&text), "{text}");
                }
            }
        }
    }
}
