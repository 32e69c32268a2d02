//! What the types of a source's columns say of their values: how they are spelt, and what a new column for them is.

use std::collections::HashMap;
use std::path::Path;

use arrow::datatypes::TimeUnit::{self, Microsecond, Millisecond, Nanosecond};
use arrow::datatypes::{DataType, Field};
use merge_core::{Error, Result, TableDef};
use serde::Deserialize;
use serde_json::Value;

use super::encodings::Encoding;
use crate::files::bytes::read_text;

/// An encoding, and the type for a new column unless its values are to decide.
pub(super) type Declared = (Encoding, Option<DataType>);

const INSTANT: fn() -> DataType = || DataType::Timestamp(Microsecond, Some("UTC".into()));
const NAIVE: DataType = DataType::Timestamp(Microsecond, None);

/// A schema of Kafka Connect's, as an envelope has it.
#[derive(Deserialize)]
pub(super) struct ConnectSchema {
    #[serde(default)]
    field: String,
    #[serde(default)]
    fields: Vec<ConnectSchema>,
    #[serde(rename = "type")]
    base: String,
    name: Option<String>,
    parameters: Option<HashMap<String, Value>>,
    items: Option<Box<ConnectSchema>>,
}

impl ConnectSchema {
    /// The columns of an event's rows, in order. Each comes once for each image.
    pub(super) fn columns(&self) -> impl Iterator<Item = (String, Declared)> {
        let images = self.fields.iter().filter(|image| ["before", "after"].contains(&&*image.field));
        images.flat_map(|image| &image.fields).map(|member| (member.field.clone(), member.declared()))
    }

    fn declared(&self) -> Declared {
        use DataType as T;
        let parameter =
            |name: &str| self.parameters.as_ref()?.get(name)?.to_string().trim_matches('"').parse::<i32>().ok();
        let logical = self
            .name
            .as_deref()
            .filter(|name| name.starts_with("io.debezium.") || name.starts_with("org.apache.kafka."));
        let text = |encoding| (encoding, Some(T::Utf8));
        match (logical.and_then(|name| name.rsplit('.').next()).unwrap_or_default(), self.base.as_str()) {
            ("Decimal", _) => {
                let scale = parameter("scale").unwrap_or(0);
                (Encoding::Decimal(scale), Some(decimal(parameter("connect.decimal.precision").unwrap_or(38), scale)))
            }
            // No decimal type holds every value of a number without a size.
            ("VariableScaleDecimal", _) => text(Encoding::VariableDecimal),
            ("Date", _) => (Encoding::Days, Some(T::Date32)),
            ("Time", _) => text(Encoding::Time(Millisecond)),
            ("MicroTime", _) => text(Encoding::Time(Microsecond)),
            ("NanoTime", _) => text(Encoding::Time(Nanosecond)),
            ("Timestamp", _) => (Encoding::Timestamp(Millisecond), Some(NAIVE)),
            ("MicroTimestamp", _) => (Encoding::Timestamp(Microsecond), Some(NAIVE)),
            ("NanoTimestamp", _) => (Encoding::Timestamp(Nanosecond), None),
            ("MicroDuration", _) => text(Encoding::Duration(Microsecond)),
            ("NanoDuration", _) => text(Encoding::Duration(Nanosecond)),
            ("ZonedTimestamp", _) => (Encoding::Plain, Some(INSTANT())),
            ("IsoDate", _) => (Encoding::IsoText, Some(T::Date32)),
            ("IsoTime" | "IsoTimestamp", _) => (Encoding::IsoText, None),
            ("Bits", _) => text(Encoding::Bits(parameter("length").and_then(|length| usize::try_from(length).ok()))),
            ("Geometry" | "Geography" | "Point", _) => text(Encoding::Shape),
            (_, "bytes") => (Encoding::Base64, Some(T::Binary)),
            (_, "array") => text(self.items.as_ref().map_or(Encoding::Plain, |item| item.declared().0.listed())),
            (_, "boolean") => (Encoding::Plain, Some(T::Boolean)),
            (_, "int8") => (Encoding::Plain, Some(T::Int8)),
            (_, "int16") => (Encoding::Plain, Some(T::Int16)),
            (_, "int32") => (Encoding::Plain, Some(T::Int32)),
            (_, "int64") => (Encoding::Plain, Some(T::Int64)),
            (_, "float" | "float32") => (Encoding::Plain, Some(T::Float32)),
            (_, "double" | "float64") => (Encoding::Plain, Some(T::Float64)),
            _ => text(Encoding::Plain),
        }
    }
}

/// The type for decimals of this size, which is text if none holds them.
fn decimal(precision: i32, scale: i32) -> DataType {
    let (precision, scale) = (precision.saturating_sub(scale.min(0)).max(scale).max(1), scale.max(0));
    if precision <= 38 { DataType::Decimal128(precision as u8, scale as i8) } else { DataType::Utf8 }
}

/// A type's name without its sizes, and those.
fn name_and_sizes(declared: &str) -> (String, Vec<i32>) {
    let (start, rest) = declared.split_once('(').unwrap_or((declared, ""));
    let (sizes, end) = rest.rsplit_once(')').unwrap_or_default();
    (format!("{start}{end}").to_lowercase(), sizes.split(',').filter_map(|size| size.trim().parse().ok()).collect())
}

/// A type of PostgreSQL's, whose values wal2json prints as the database does, but for the prefix of bytes.
pub(super) fn of_postgres(declared: &str) -> Declared {
    let (name, sizes) = name_and_sizes(declared);
    let data_type = match (name.as_str(), sizes.as_slice()) {
        ("bytea", _) => return (Encoding::Hex, Some(DataType::Binary)),
        ("boolean" | "bool", _) => DataType::Boolean,
        ("smallint" | "int2", _) => DataType::Int16,
        ("integer" | "int4", _) => DataType::Int32,
        ("bigint" | "int8" | "oid", _) => DataType::Int64,
        ("real" | "float4", _) => DataType::Float32,
        ("double precision" | "float8", _) => DataType::Float64,
        ("numeric", &[precision, scale]) => decimal(precision, scale),
        ("date", _) => DataType::Date32,
        ("timestamp without time zone" | "timestamp", _) => NAIVE,
        ("timestamp with time zone" | "timestamptz", _) => INSTANT(),
        _ => DataType::Utf8,
    };
    (Encoding::Plain, Some(data_type))
}

/// A type of MySQL's, whose values Canal prints as text. Each byte of a binary one is a character.
pub(super) fn of_mysql(declared: &str) -> Declared {
    let (name, sizes) = name_and_sizes(declared);
    let is_unsigned = name.contains("unsigned");
    let data_type = match (name.split(' ').next().unwrap_or_default(), sizes.as_slice()) {
        (bytes, _) if bytes.ends_with("blob") || bytes.ends_with("binary") => {
            return (Encoding::Latin1, Some(DataType::Binary));
        }
        ("bigint", _) if is_unsigned => DataType::Decimal128(20, 0),
        ("bit", [64]) => DataType::Decimal128(20, 0),
        ("bigint" | "bit", _) => DataType::Int64,
        ("int" | "integer", _) if is_unsigned => DataType::Int64,
        ("int" | "integer" | "mediumint" | "smallint" | "tinyint" | "year", _) => DataType::Int32,
        ("float" | "double" | "real", _) => DataType::Float64,
        ("decimal" | "numeric", &[precision, scale]) => decimal(precision, scale),
        ("date", _) => DataType::Date32,
        ("datetime" | "timestamp", _) => NAIVE,
        _ => DataType::Utf8,
    };
    (Encoding::Plain, Some(data_type))
}

/// The columns in a file of `--source-schema`. It blocks.
pub(super) fn read_source_schema(path: &Path) -> Result<Vec<(String, Declared)>> {
    let text = read_text(path)?;
    let invalid = |why: &str| {
        Error::usage(format!("{}: {why}", path.display()), "give one event with its `schema`, or a table definition")
    };
    let first = serde_json::Deserializer::from_str(&text).into_iter::<Value>().next().and_then(Result::ok);
    let json = first.ok_or_else(|| invalid("it is not JSON"))?;
    if json["fields"][0].get("name").is_some() && json["fields"][0].get("field").is_none() {
        let definition = TableDef::try_from(json)?;
        let columns = definition.columns().iter().map(|column| {
            let encoding = of_definition(column.field(), column.data_type());
            let encoding =
                encoding.ok_or_else(|| invalid(&format!("the unit of `{}` is not ms, us or ns", column.name())))?;
            let data_type = Some(column.data_type().clone()).filter(|own| !matches!(own, DataType::Time64(_)));
            Ok((column.name().to_owned(), (encoding, data_type)))
        });
        return columns.collect();
    }
    let schema = ConnectSchema::deserialize(json.get("schema").unwrap_or(&json)).ok();
    let columns: Vec<_> = schema.iter().flat_map(ConnectSchema::columns).collect();
    if columns.is_empty() { Err(invalid("it has no types of columns")) } else { Ok(columns) }
}

/// The encoding of a type in a table definition. Times are in microseconds, unless the metadata names a `unit`.
fn of_definition(field: &Field, data_type: &DataType) -> Option<Encoding> {
    let unit = || match field.metadata().get("unit").map_or("us", String::as_str) {
        "ms" => Some(Millisecond),
        "us" => Some(Microsecond),
        "ns" => Some(TimeUnit::Nanosecond),
        _ => None,
    };
    Some(match data_type {
        DataType::Binary => Encoding::Base64,
        DataType::Decimal128(_, scale) => Encoding::Decimal((*scale).into()),
        DataType::Date32 => Encoding::Days,
        DataType::Time64(_) => Encoding::Time(unit()?),
        DataType::Timestamp(..) if !field.metadata().contains_key("unit") => Encoding::LikelyMicroseconds,
        DataType::Timestamp(..) => Encoding::Timestamp(unit()?),
        DataType::List(item) => of_definition(field, item.data_type())?.listed(),
        _ => Encoding::VariableDecimal,
    })
}
