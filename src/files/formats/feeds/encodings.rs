//! Turns a feed's encodings of values into text that casts to a table's types.

use std::borrow::Cow;

use arrow::datatypes::{DataType, TimeUnit};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use chrono::{DateTime, NaiveDate};
use merge_core::kit::{UNAVAILABLE, clock_text};
use num_bigint::{BigInt, BigUint};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::fault::Fault;
use crate::files::formats::json::text_of;

/// The placeholder in base 64, and as the UUID that Debezium derives from it.
const ENCODED_PLACEHOLDERS: [&str; 2] =
    ["X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==", "b68a35a7-17ad-35b3-af2a-ae46edb4545a"];

/// What Debezium sends for PostgreSQL's `infinity` and `-infinity`: as a date, and as a timestamp in any unit.
const INFINITE_DAYS: [i64; 2] = [-2_147_472_692, -2_147_472_691];
const INFINITE_TICKS: [i64; 2] = [9_223_372_036_825_200_000, -9_223_372_036_832_400_000];

pub(super) const GIVE_TYPES: &str = "give the source's types with --source-schema FILE, or have the connector send them with value.converter.schemas.enable=true";

/// Whether the value stands for one that the source left out because it had not changed.
pub(crate) fn is_unavailable(value: &RawValue) -> bool {
    let text = value.get();
    if text.len() < UNAVAILABLE.len() {
        return false;
    }
    let core = text.trim_matches(['"', '[', ']', '{', '}', '\\', ' ']);
    if let Some(rest) = core.strip_prefix(UNAVAILABLE) {
        // An hstore has it as its one key and value.
        return ["", UNAVAILABLE].contains(&rest.trim_start_matches(['"', '\\', ':', ' ']));
    }
    // An array of integers has its bytes.
    let is_bytes = || serde_json::from_str::<Vec<u8>>(text).is_ok_and(|bytes| bytes == UNAVAILABLE.as_bytes());
    ENCODED_PLACEHOLDERS.contains(&core) || core.starts_with("95,") && is_bytes()
}

/// How one column's values are spelt.
#[derive(Clone)]
pub(super) enum Encoding {
    Plain,
    /// Bytes: in base 64, in hexadecimal, and as one character each.
    Base64,
    Hex,
    Latin1,
    /// The digits in base 64, with this scale.
    Decimal(i32),
    /// An object of a scale and such digits.
    VariableDecimal,
    Days,
    Time(TimeUnit),
    Timestamp(TimeUnit),
    /// A timestamp whose unit is only the usual one.
    LikelyMicroseconds,
    Duration(TimeUnit),
    /// Text with a `Z` that means no zone.
    IsoText,
    /// So many bits in base 64, the lowest byte first. They become digits, or else one number.
    Bits(Option<usize>),
    BitsAsNumber,
    /// An object with the shape's well-known binary. It stays JSON, or becomes bytes in MySQL's own form.
    Shape,
    ShapeAsBytes,
    /// A decimal or a time that may lack its scale or its unit.
    NoScale,
    NoUnit,
    List(Box<Encoding>),
}

impl Encoding {
    /// For events that do not say their types: as much as the type of the table's column tells.
    pub(super) fn for_target(data_type: &DataType) -> Self {
        match data_type {
            DataType::Binary => Self::Base64,
            DataType::Date32 => Self::Days,
            DataType::Time64(_) | DataType::Timestamp(..) => Self::NoUnit,
            DataType::List(item) => Self::for_target(item.data_type()).listed(),
            number if number.is_numeric() => Self::NoScale,
            nested if nested.is_nested() => Self::Plain,
            _ => Self::VariableDecimal,
        }
    }

    /// The encoding that gives a column of another kind what it can hold, if that is not this one.
    pub(super) fn adapted_to(&self, target: &DataType) -> Option<Self> {
        match (self, target) {
            (Self::Duration(_), number) if number.is_numeric() => Some(Self::Plain),
            (Self::Bits(_), number) if number.is_numeric() => Some(Self::BitsAsNumber),
            (Self::Bits(_), DataType::Binary) => Some(Self::Base64),
            (Self::Shape, DataType::Binary) => Some(Self::ShapeAsBytes),
            _ => None,
        }
    }

    pub(super) fn listed(self) -> Self {
        if matches!(self, Self::Plain) { self } else { Self::List(Box::new(self)) }
    }

    /// A value in no encoding that is known stays as it is, for the cast to take or refuse.
    pub(super) fn decode<'a>(&self, value: &'a RawValue) -> Result<Option<Cow<'a, str>>, Fault> {
        let not = |what: &str| Fault::new(format!("the value {:.80} is not {what}", value.get()), "correct the event");
        let Some(text) = text_of(value).map_err(|_| not("text"))? else { return Ok(None) };
        let (is_string, is_object) = (value.get().starts_with('"'), value.get().starts_with('{'));
        let (ticks, bytes) =
            (|| value.get().parse::<i64>().ok(), || BASE64_STANDARD.decode(&*text).map_err(|_| not("in base 64")));
        let lacks =
            |what: &str| Fault::new(format!("the value {:.80} does not say its {what}", value.get()), GIVE_TYPES);
        let decoded = match self {
            Self::Base64 if is_string => hexadecimal(&bytes()?),
            Self::Hex if is_string && !text.starts_with("\\x") => format!("\\x{text}"),
            Self::Latin1 if is_string => {
                hexadecimal(&text.chars().map(u8::try_from).collect::<Result<Vec<_>, _>>().map_err(|_| not("bytes"))?)
            }
            Self::Decimal(_) | Self::VariableDecimal | Self::NoScale
                if is_object && let Some(number) = variable_decimal(&text) =>
            {
                number
            }
            Self::Decimal(scale) if is_string && let Ok(digits) = bytes() => {
                decimal_text(&digits, *scale).ok_or_else(|| not("a decimal"))?
            }
            Self::NoScale if is_string && bytes().is_ok() && text != "Infinity" => return Err(lacks("scale")),
            Self::Days if let Some(days) = ticks() => infinity(days, INFINITE_DAYS)
                .or_else(|| Some(NaiveDate::from_epoch_days(days.try_into().ok()?)?.to_string()))
                .ok_or_else(|| not("a date"))?,
            Self::Time(unit) if let Some(ticks) = ticks() => time_text(ticks, *unit).ok_or_else(|| not("a time"))?,
            Self::Timestamp(_) | Self::LikelyMicroseconds | Self::NoUnit if let Some(ticks) = ticks() => {
                // These are the years 1979 to 2286 in milliseconds, and the start of 1970 in microseconds.
                let is_unlikely = (300_000_000_000..10_000_000_000_000).contains(&ticks.unsigned_abs());
                match (infinity(ticks, INFINITE_TICKS), self) {
                    (Some(infinity), _) => infinity,
                    (_, Self::Timestamp(unit)) => instant_text(ticks, *unit).ok_or_else(|| not("a timestamp"))?,
                    (_, Self::LikelyMicroseconds) if is_unlikely => {
                        let remedy = r#"give the column "metadata": {"unit": "ms"} in the source's schema, or "us""#;
                        return Err(Fault { remedy, ..lacks("unit") });
                    }
                    (_, Self::LikelyMicroseconds) => {
                        instant_text(ticks, TimeUnit::Microsecond).ok_or_else(|| not("a timestamp"))?
                    }
                    _ => return Err(lacks("unit")),
                }
            }
            Self::Duration(unit) if let Some(ticks) = ticks() => {
                format!(
                    "PT{}S",
                    scaled(&ticks.to_string(), if *unit == TimeUnit::Nanosecond { 9 } else { 6 })
                        .trim_end_matches('0')
                        .trim_end_matches('.')
                )
            }
            Self::IsoText => text.trim_end_matches('Z').to_owned(),
            Self::Bits(length) if is_string => {
                // A string of varying length has the largest one.
                let width = length.filter(|length| *length <= 1 << 20).unwrap_or(0);
                let digits = BigUint::from_bytes_le(&bytes()?).to_str_radix(2);
                "0".repeat(width.saturating_sub(digits.len())) + &digits
            }
            Self::BitsAsNumber if is_string && text.len() <= 64 => BigUint::from_bytes_le(&bytes()?).to_string(),
            Self::ShapeAsBytes if is_object => shape(&text).ok_or_else(|| not("a shape"))?,
            Self::List(item) if let Ok(items) = serde_json::from_str::<Vec<&RawValue>>(value.get()) => {
                let items = items.into_iter().map(|value| item.decode(value)).collect::<Result<Vec<_>, _>>()?;
                serde_json::json!(items).to_string()
            }
            _ => return Ok(Some(text)),
        };
        Ok(Some(decoded.into()))
    }
}

fn hexadecimal(bytes: &[u8]) -> String {
    format!("\\x{}", hex::encode(bytes))
}

fn infinity(ticks: i64, own: [i64; 2]) -> Option<String> {
    own.iter().zip(["infinity", "-infinity"]).find(|(own, _)| **own == ticks).map(|(_, word)| word.to_owned())
}

pub(super) fn instant_text(ticks: i64, unit: TimeUnit) -> Option<String> {
    let instant = match unit {
        TimeUnit::Second => DateTime::from_timestamp(ticks, 0)?,
        TimeUnit::Millisecond => DateTime::from_timestamp_millis(ticks)?,
        TimeUnit::Microsecond => DateTime::from_timestamp_micros(ticks)?,
        TimeUnit::Nanosecond => DateTime::from_timestamp_nanos(ticks),
    };
    Some(instant.naive_utc().to_string())
}

/// A time of day, or one of MySQL's times, which may be negative and longer than a day.
fn time_text(ticks: i64, unit: TimeUnit) -> Option<String> {
    let of_day = instant_text(ticks, unit).and_then(|text| Some(text.strip_prefix("1970-01-01 ")?.to_owned()));
    of_day.or_else(|| match unit {
        TimeUnit::Nanosecond => (ticks % 1000 == 0).then(|| clock_text(ticks / 1000)),
        TimeUnit::Microsecond => Some(clock_text(ticks)),
        _ => ticks.checked_mul(1000).map(clock_text),
    })
}

fn shape(object: &str) -> Option<String> {
    #[derive(Deserialize)]
    struct Shape {
        wkb: String,
        srid: Option<u32>,
    }
    let Shape { wkb, srid } = serde_json::from_str(object).ok()?;
    Some(hexadecimal(&[&srid.unwrap_or(0).to_le_bytes(), BASE64_STANDARD.decode(wkb).ok()?.as_slice()].concat()))
}

fn variable_decimal(object: &str) -> Option<String> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Scaled {
        scale: i32,
        value: String,
    }
    let Scaled { scale, value } = serde_json::from_str(object).ok()?;
    decimal_text(&BASE64_STANDARD.decode(value).ok()?, scale)
}

/// The text of a decimal whose digits are one integer, in two's complement, with the highest byte first.
fn decimal_text(digits: &[u8], scale: i32) -> Option<String> {
    /// PostgreSQL's numbers, which are the longest, need less of both.
    const MOST_BYTES: usize = 1 << 16;
    const MOST_PLACES: u32 = 1 << 17;
    let is_number = (1..=MOST_BYTES).contains(&digits.len()) && scale.unsigned_abs() <= MOST_PLACES;
    is_number.then(|| scaled(&BigInt::from_signed_bytes_be(digits).to_string(), scale))
}

/// A whole number divided by ten to the `scale`.
fn scaled(number: &str, scale: i32) -> String {
    let places = scale.unsigned_abs() as usize;
    if scale <= 0 {
        return number.to_owned() + &"0".repeat(places);
    }
    let (sign, digits) = number.split_at(number.starts_with('-').into());
    let digits = "0".repeat((places + 1).saturating_sub(digits.len())) + digits;
    let (whole, fraction) = digits.split_at(digits.len() - places);
    format!("{sign}{whole}.{fraction}")
}
