//! Turns Debezium's encodings of values into text that casts to a table's types.

use std::borrow::Cow;
use std::collections::HashMap;

use arrow::datatypes::{DataType, TimeUnit, i256};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use chrono::{DateTime, NaiveDate};
use merge_core::Result;
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::files::formats::json::text_of;

const PLACEHOLDER: &str = "__debezium_unavailable_value";
/// The placeholder in base 64, and as the UUID that Debezium derives from it.
const ENCODED_PLACEHOLDERS: [&str; 2] =
    ["X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==", "b68a35a7-17ad-35b3-af2a-ae46edb4545a"];
const SEND_SCHEMAS: &str = "have the connector send its schemas, with value.converter.schemas.enable=true";

/// What is wrong with an event, before its line is known.
pub(crate) struct Fault {
    pub(crate) cause: String,
    pub(crate) remedy: &'static str,
}

impl Fault {
    pub(crate) fn new(cause: impl Into<String>, remedy: &'static str) -> Self {
        Self { cause: cause.into(), remedy }
    }
}

/// Whether the value stands for one that the source left out because it had not changed.
pub(crate) fn is_unavailable(value: &RawValue) -> bool {
    let text = value.get();
    let core = text.trim_matches(['"', '[', ']', '{', '}', '\\', ' ']);
    if let Some(rest) = core.strip_prefix(PLACEHOLDER) {
        // An hstore has it as its one key and value.
        return ["", PLACEHOLDER].contains(&rest.trim_start_matches(['"', '\\', ':', ' ']));
    }
    // An array of integers has its bytes.
    let is_bytes = || serde_json::from_str::<Vec<u8>>(text).is_ok_and(|bytes| bytes == PLACEHOLDER.as_bytes());
    ENCODED_PLACEHOLDERS.contains(&core) || core.starts_with("95,") && is_bytes()
}

/// A schema of Kafka Connect's, as an envelope has it.
#[derive(Deserialize)]
pub(crate) struct ConnectSchema {
    #[serde(default)]
    pub(crate) field: String,
    #[serde(default)]
    pub(crate) fields: Vec<ConnectSchema>,
    #[serde(rename = "type")]
    base: String,
    name: Option<String>,
    parameters: Option<HashMap<String, serde_json::Value>>,
    items: Option<Box<ConnectSchema>>,
}

/// How one column's values are spelt. Without an envelope, the values so far decide what the table's type leaves open.
#[derive(Clone)]
pub(crate) enum Encoding {
    Plain,
    Bytes,
    Decimal {
        scale: i8,
        is_base64: Option<bool>,
    },
    /// An object of a scale and a value in base 64.
    VariableDecimal,
    Days,
    Time(Unit),
    Timestamp(Unit),
    /// Text with a `Z` that means no zone.
    IsoText,
    List(Box<Encoding>),
}

#[derive(Clone, Copy)]
pub(crate) enum Unit {
    Declared(TimeUnit),
    /// The finest that a value has needed.
    Seen(Option<TimeUnit>),
}

impl Encoding {
    /// The encoding that a schema declares, and the type for a new column unless its values are to decide.
    pub(crate) fn declared(schema: &ConnectSchema) -> (Self, Option<DataType>) {
        use DataType as T;
        use TimeUnit::{Microsecond, Millisecond, Nanosecond};
        let parameter =
            |name: &str| schema.parameters.as_ref()?.get(name)?.to_string().trim_matches('"').parse::<i8>().ok();
        let time = |unit| (Self::Time(Unit::Declared(unit)), None);
        let timestamp = |unit| (Self::Timestamp(Unit::Declared(unit)), Some(T::Timestamp(Microsecond, None)));
        let logical = schema
            .name
            .as_deref()
            .filter(|name| name.starts_with("io.debezium.") || name.starts_with("org.apache.kafka."));
        match (logical.and_then(|name| name.rsplit('.').next()).unwrap_or_default(), schema.base.as_str()) {
            ("Decimal", _) => {
                let (precision, scale) =
                    (parameter("connect.decimal.precision").unwrap_or(38), parameter("scale").unwrap_or(0));
                let data_type = (0..=38)
                    .contains(&scale)
                    .then(|| T::Decimal128(precision.clamp(scale.max(1), 38).cast_unsigned(), scale));
                (Self::Decimal { scale, is_base64: Some(true) }, data_type.filter(|_| precision <= 38))
            }
            ("VariableScaleDecimal", _) => (Self::VariableDecimal, None),
            ("Date", _) => (Self::Days, Some(T::Date32)),
            ("Time", _) => time(Millisecond),
            ("MicroTime", _) => time(Microsecond),
            ("NanoTime", _) => time(Nanosecond),
            ("Timestamp", _) => timestamp(Millisecond),
            ("MicroTimestamp", _) => timestamp(Microsecond),
            ("NanoTimestamp", _) => (Self::Timestamp(Unit::Declared(Nanosecond)), None),
            ("ZonedTimestamp", _) => (Self::Plain, Some(T::Timestamp(Microsecond, Some("UTC".into())))),
            ("IsoDate", _) => (Self::IsoText, Some(T::Date32)),
            ("IsoTime" | "IsoTimestamp", _) => (Self::IsoText, None),
            (_, "bytes") => (Self::Bytes, Some(T::Binary)),
            (_, "array") => {
                (schema.items.as_ref().map_or(Self::Plain, |item| Self::declared(item).0.listed()), Some(T::Utf8))
            }
            (_, "boolean") => (Self::Plain, Some(T::Boolean)),
            (_, "int8") => (Self::Plain, Some(T::Int8)),
            (_, "int16") => (Self::Plain, Some(T::Int16)),
            (_, "int32") => (Self::Plain, Some(T::Int32)),
            (_, "int64") => (Self::Plain, Some(T::Int64)),
            (_, "float" | "float32") => (Self::Plain, Some(T::Float32)),
            (_, "double" | "float64") => (Self::Plain, Some(T::Float64)),
            _ => (Self::Plain, Some(T::Utf8)),
        }
    }

    /// For events without an envelope.
    pub(crate) fn for_target(data_type: &DataType) -> Self {
        match data_type {
            DataType::Binary => Self::Bytes,
            DataType::Decimal128(_, scale) => Self::Decimal { scale: *scale, is_base64: None },
            DataType::Date32 => Self::Days,
            DataType::Time64(_) => Self::Time(Unit::Seen(None)),
            DataType::Timestamp(..) => Self::Timestamp(Unit::Seen(None)),
            DataType::List(item) => Self::for_target(item.data_type()).listed(),
            number if number.is_numeric() => Self::VariableDecimal,
            _ => Self::Plain,
        }
    }

    fn listed(self) -> Self {
        if matches!(self, Self::Plain) { self } else { Self::List(Box::new(self)) }
    }

    /// A value in no encoding that is known stays as it is, for the cast to take or refuse.
    pub(crate) fn decode<'a>(&mut self, value: &'a RawValue) -> Result<Option<Cow<'a, str>>, Fault> {
        let not = |what: &str| Fault::new(format!("the value {:.80} is not {what}", value.get()), "correct the event");
        let Some(text) = text_of(value).map_err(|_| not("text"))? else { return Ok(None) };
        let (is_string, is_object) = (value.get().starts_with('"'), value.get().starts_with('{'));
        let ticks = || value.get().parse::<i64>().ok();
        let decoded = match self {
            Self::Bytes if is_string => {
                format!("\\x{}", hex::encode(BASE64_STANDARD.decode(&*text).map_err(|_| not("in base 64"))?))
            }
            Self::Decimal { .. } | Self::VariableDecimal if is_object => {
                variable_decimal(&text).ok_or_else(|| not("a decimal"))?
            }
            Self::Decimal { scale, is_base64 } if is_string => {
                let is_digits = text.bytes().all(|byte| byte.is_ascii_digit());
                match (decimal_text(&text, (*scale).into()), *is_base64) {
                    (Some(_), None) if is_digits => {
                        return Err(Fault::new(
                            format!("{} is a number both as digits and in base 64", value.get()),
                            SEND_SCHEMAS,
                        ));
                    }
                    (Some(decoded), None | Some(true)) => {
                        *is_base64 = Some(true);
                        decoded
                    }
                    (None, Some(true)) => return Err(not("a decimal in base 64")),
                    _ => {
                        *is_base64 = Some(false);
                        return Ok(Some(text));
                    }
                }
            }
            Self::Days if let Some(days) = ticks() => {
                days.try_into().ok().and_then(NaiveDate::from_epoch_days).ok_or_else(|| not("a date"))?.to_string()
            }
            Self::Time(unit) if let Some(ticks) = ticks() => {
                let text = instant_text(ticks, unit.of(ticks, 86_400_000));
                text.and_then(|text| Some(text.strip_prefix("1970-01-01 ")?.to_owned()))
                    .ok_or_else(|| not("a time of day"))?
            }
            Self::Timestamp(unit) if let Some(ticks) = ticks() => {
                instant_text(ticks, unit.of_instant(ticks)?).ok_or_else(|| not("a timestamp"))?
            }
            Self::IsoText => text.trim_end_matches('Z').to_owned(),
            Self::List(item) if let Ok(items) = serde_json::from_str::<Vec<&RawValue>>(value.get()) => {
                let items = items.into_iter().map(|value| item.decode(value)).collect::<Result<Vec<_>, _>>()?;
                serde_json::json!(items).to_string()
            }
            _ => return Ok(Some(text)),
        };
        Ok(Some(decoded.into()))
    }
}

impl Unit {
    /// The coarsest unit in which the value is below `limit` milliseconds, unless an earlier one needed a finer.
    fn of(&mut self, ticks: i64, limit: u64) -> TimeUnit {
        let needed = match ticks.unsigned_abs() / limit {
            0 => TimeUnit::Millisecond,
            1..1000 => TimeUnit::Microsecond,
            _ => TimeUnit::Nanosecond,
        };
        match self {
            Self::Declared(unit) => *unit,
            Self::Seen(_) if ticks == 0 => needed,
            Self::Seen(seen) => *seen.insert(seen.map_or(needed, |seen| seen.max(needed))),
        }
    }

    /// The unit of a timestamp. A time after 2286 in one unit is one of the early 1970s in the next. Only the usual end
    /// of time is clear.
    fn of_instant(&mut self, ticks: i64) -> Result<TimeUnit, Fault> {
        const YEAR_2286: u64 = 10_000_000_000_000;
        const YEAR_10000: u64 = 253_402_300_800_000;
        let is_unclear = |milliseconds: u64| (YEAR_2286..YEAR_10000 - 86_400_000).contains(&milliseconds);
        if matches!(self, Self::Seen(None)) && [1, 1000].iter().any(|step| is_unclear(ticks.unsigned_abs() / step)) {
            return Err(Fault::new(format!("{ticks} is a timestamp in more than one unit"), SEND_SCHEMAS));
        }
        Ok(self.of(ticks, YEAR_10000))
    }
}

pub(crate) fn instant_text(ticks: i64, unit: TimeUnit) -> Option<String> {
    let instant = match unit {
        TimeUnit::Second => DateTime::from_timestamp(ticks, 0)?,
        TimeUnit::Millisecond => DateTime::from_timestamp_millis(ticks)?,
        TimeUnit::Microsecond => DateTime::from_timestamp_micros(ticks)?,
        TimeUnit::Nanosecond => DateTime::from_timestamp_nanos(ticks),
    };
    Some(instant.naive_utc().to_string())
}

fn variable_decimal(object: &str) -> Option<String> {
    #[derive(Deserialize)]
    struct Scaled {
        scale: i16,
        value: String,
    }
    let Scaled { scale, value } = serde_json::from_str(object).ok()?;
    decimal_text(&value, scale)
}

/// The text of a decimal in base 64. The bytes are the digits as one integer, in two's complement, with the highest
/// first.
fn decimal_text(base64: &str, scale: i16) -> Option<String> {
    let bytes = BASE64_STANDARD.decode(base64).ok()?;
    let mut wide = [if *bytes.first()? > 127 { 0xff } else { 0 }; 32];
    wide[32_usize.checked_sub(bytes.len())?..].copy_from_slice(&bytes);
    let number = i256::from_be_bytes(wide).to_string();
    let (sign, digits) = number.split_at(number.starts_with('-').into());
    let places = usize::from(scale.unsigned_abs());
    if scale <= 0 {
        return Some(number + &"0".repeat(places));
    }
    let digits = format!("{digits:0>width$}", width = places + 1);
    let (whole, fraction) = digits.split_at(digits.len() - places);
    Some(format!("{sign}{whole}.{fraction}"))
}
