//! Kinetica's types. Each is an Avro type with properties, such as `string` with `date`.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use arrow::array::{Array, AsArray};
use arrow::datatypes::{DataType, Date32Type, Field, TimeUnit, TimestampMicrosecondType};
use chrono::{Datelike, NaiveDate};
use merge_core::{Column, Error, Limits, Result, Table};
use serde_json::{Value, json};

use crate::protocol::unexpected;

const YEARS: RangeInclusive<i32> = 1000..=2900;
const DECIMAL_DIGITS: u8 = 27;
const DECIMAL_SCALE: i8 = 18;
const LONGEST_CHAR: usize = 256;
pub(crate) const MICROSECONDS_PER_DAY: i64 = 86_400_000_000;

/// The types of an array's items: Kinetica's name, Arrow's type and SQL's name.
const ITEMS: [(&str, DataType, &str); 7] = [
    ("boolean", DataType::Boolean, "BOOLEAN"),
    ("int", DataType::Int32, "INTEGER"),
    ("long", DataType::Int64, "BIGINT"),
    ("ulong", DataType::UInt64, "UNSIGNED BIGINT"),
    ("float", DataType::Float32, "REAL"),
    ("double", DataType::Float64, "DOUBLE"),
    ("string", DataType::Utf8, "VARCHAR"),
];
/// The properties that decide a column's type, beside `char1` to `char256`.
const OF_TYPES: [&str; 15] = [
    "array",
    "boolean",
    "date",
    "datetime",
    "decimal",
    "int16",
    "int8",
    "ipv4",
    "json",
    "time",
    "timestamp",
    "ulong",
    "uuid",
    "vector",
    "wkt",
];

pub(crate) fn limits() -> Limits {
    let values = Limits::default().with_years(YEARS).with_fraction_digits(3).with_decimal_digits(DECIMAL_DIGITS);
    values.with_lengths_in_bytes().with_name_punctuation(" #{}[]():-", "{}[]:.")
}

/// A column as Kinetica has it.
#[derive(Debug, Clone)]
pub(crate) struct StoredColumn {
    pub(crate) name: String,
    pub(crate) avro: String,
    /// Which branch of its union is NULL, if it is nullable.
    pub(crate) null_branch: Option<i64>,
    pub(crate) properties: Vec<String>,
}

/// The columns of a table's Avro schema.
pub(crate) fn parse(schema: &str, mut properties: BTreeMap<String, Vec<String>>) -> Result<Vec<StoredColumn>> {
    let schema: Value = serde_json::from_str(schema).map_err(unexpected)?;
    let column = |field: &Value| {
        let branches = field["type"].as_array().map_or(std::slice::from_ref(&field["type"]), Vec::as_slice);
        let name = field["name"].as_str()?.to_owned();
        Some(StoredColumn {
            avro: branches.iter().find(|branch| *branch != "null")?.as_str()?.to_owned(),
            null_branch: branches.iter().position(|branch| branch == "null").map(|branch| branch as i64),
            properties: properties.remove(&name).unwrap_or_default(),
            name,
        })
    };
    schema["fields"]
        .as_array()
        .and_then(|fields| fields.iter().map(column).collect())
        .ok_or_else(|| unexpected("a type cannot be read"))
}

pub(crate) fn schema_of(columns: &[StoredColumn]) -> String {
    let field = |column: &StoredColumn| json!({"name": column.name, "type": if column.null_branch.is_some() { json!([column.avro, "null"]) } else { json!(column.avro) }});
    json!({"type": "record", "name": "type_name", "fields": columns.iter().map(field).collect::<Vec<_>>()}).to_string()
}

pub(crate) fn table_of(columns: &[StoredColumn]) -> Table {
    Table::new(columns.iter().map(StoredColumn::column).collect())
}

impl StoredColumn {
    pub(crate) fn new(name: &str, avro: &str, properties: &[&str]) -> Self {
        let properties =
            properties.iter().filter(|property| !property.is_empty()).map(|property| (*property).to_owned()).collect();
        Self { name: name.to_owned(), avro: avro.to_owned(), null_branch: None, properties }
    }

    /// How a wanted column is stored. A key cannot be JSON or an array, so there those become text.
    pub(crate) fn for_new(wanted: &Column, is_key: bool) -> Result<Self> {
        let item_name = |item: &DataType| {
            let wider = match item {
                DataType::Int8 | DataType::Int16 | DataType::UInt8 | DataType::UInt16 => &DataType::Int32,
                DataType::UInt32 => &DataType::Int64,
                other => other,
            };
            ITEMS.iter().find(|known| known.1 == *wider).map(|known| known.0)
        };
        let plain = |avro: &'static str, property: &str| (avro, property.to_owned());
        let (avro, property) = match wanted.data_type() {
            DataType::Boolean => plain("int", "boolean"),
            DataType::Int8 => plain("int", "int8"),
            DataType::Int16 | DataType::UInt8 => plain("int", "int16"),
            DataType::Int32 | DataType::UInt16 => plain("int", ""),
            DataType::Int64 | DataType::UInt32 => plain("long", ""),
            DataType::UInt64 => plain("string", "ulong"),
            DataType::Float32 => plain("float", ""),
            DataType::Float64 => plain("double", ""),
            // The digits that are given up are never used by most values, and one that needs them is a bad row.
            DataType::Decimal128(precision, scale @ 0..) => {
                let kept_scale = DECIMAL_SCALE.min(*scale);
                (
                    "string",
                    format!(
                        "decimal({},{kept_scale})",
                        DECIMAL_DIGITS.min(precision.saturating_sub(scale.abs_diff(kept_scale)))
                    ),
                )
            }
            DataType::Utf8 if wanted.is_respelt() && !is_key => plain("string", "json"),
            DataType::Utf8 => match wanted.max_length() {
                Some(length @ ..=LONGEST_CHAR) => ("string", format!("char{}", length.next_power_of_two())),
                _ => plain("string", ""),
            },
            DataType::Binary => plain("bytes", ""),
            DataType::Date32 => plain("string", "date"),
            DataType::Time64(_) => plain("string", "time"),
            DataType::Timestamp(_, Some(_)) => plain("long", "timestamp"),
            DataType::Timestamp(_, None) => plain("string", "datetime"),
            nested if nested.is_nested() && is_key => plain("string", ""),
            DataType::List(item) => {
                ("string", item_name(item.data_type()).map_or("json".to_owned(), |name| format!("array({name})")))
            }
            nested if nested.is_nested() => plain("string", "json"),
            other => {
                return Err(Error::unsupported(
                    format!("Kinetica has no type for {other}"),
                    "give the column another type, such as string, with --table-def",
                ));
            }
        };
        Ok(Self::new(wanted.name(), avro, &[&property]).nullable(wanted.field().is_nullable()))
    }

    pub(crate) fn nullable(mut self, is_nullable: bool) -> Self {
        self.properties.retain(|property| property != "nullable");
        if is_nullable {
            self.properties.push("nullable".to_owned());
        }
        Self { null_branch: is_nullable.then_some(1), ..self }
    }

    /// A nullable column of the same type, with no key, default or index.
    pub(crate) fn for_stage(&self) -> Self {
        Self::new(&self.name, &self.avro, &[self.type_property()]).nullable(true)
    }

    pub(crate) fn has(&self, property: &str) -> bool {
        self.properties.iter().any(|own| own.split('(').next() == Some(property))
    }

    /// Whether the server has a value of its own for a row that leaves the column out.
    pub(crate) fn has_default(&self) -> bool {
        self.properties
            .iter()
            .any(|own| ["default", "init_with_", "update_with_"].iter().any(|start| own.starts_with(start)))
    }

    /// A property such as a key, a default or an encoding, if it has one.
    pub(crate) fn property_beyond_type(&self) -> Option<&str> {
        self.properties.iter().map(String::as_str).find(|own| !["data", "nullable", self.type_property()].contains(own))
    }

    fn type_property(&self) -> &str {
        let decides = |property: &&String| {
            property.starts_with("char") || OF_TYPES.contains(&property.split('(').next().unwrap_or_default())
        };
        self.properties.iter().find(decides).map_or("", String::as_str)
    }

    /// The name of the property that decides its type, which may be empty, and that property's arguments.
    pub(crate) fn kind(&self) -> (&str, Vec<&str>) {
        match self.type_property().split_once('(') {
            Some((name, arguments)) => (name, arguments.trim_end_matches(')').split(',').map(str::trim).collect()),
            None => match self.type_property().strip_prefix("char") {
                Some(length) => ("char", vec![length]),
                None => (self.type_property(), Vec::new()),
            },
        }
    }

    /// The column for core, with the limits past which the server would change or refuse a value.
    pub(crate) fn column(&self) -> Column {
        let (kind, arguments) = self.kind();
        let number = |position: usize| arguments.get(position).and_then(|text| text.parse::<usize>().ok());
        let of = |data_type| {
            Column::new(Field::new(&self.name, data_type, self.null_branch.is_some())).with_default(self.has_default())
        };
        let dated =
            |data_type| of(data_type).with_rule("is not in the years 1000 to 2900, or 9999", first_out_of_years);
        let timestamp = |zone: Option<&str>| {
            dated(DataType::Timestamp(TimeUnit::Microsecond, zone.map(Into::into))).with_fraction_digits(3)
        };
        let sized = |column: Column, length: Option<usize>| length.into_iter().fold(column, Column::with_max_length);
        match (self.avro.as_str(), kind) {
            ("int", "boolean") => of(DataType::Boolean),
            ("int", "int8") => of(DataType::Int8),
            ("int", "int16") => of(DataType::Int16),
            ("int", _) => of(DataType::Int32),
            ("long", "timestamp") => timestamp(Some("UTC")),
            ("long", _) => of(DataType::Int64),
            ("float", _) => of(DataType::Float32),
            ("double", _) => of(DataType::Float64),
            ("bytes", "vector") => sized(of(DataType::new_list(DataType::Float32, false)), number(0))
                .with_rule("does not have the vector's length", |column, lists| {
                    first_list(lists, |length| Some(length) != column.max_length())
                }),
            ("bytes", _) => of(DataType::Binary),
            (_, "ulong") => of(DataType::UInt64),
            (_, "decimal") => {
                of(DataType::Decimal128(number(0).unwrap_or(19).min(38) as u8, number(1).unwrap_or(4).min(38) as i8))
            }
            (_, "date") => dated(DataType::Date32),
            (_, "time") => of(DataType::Time64(TimeUnit::Microsecond)).with_fraction_digits(3),
            (_, "datetime") => timestamp(None),
            (_, "char") => sized(of(DataType::Utf8), number(0))
                .with_rule("has more bytes than the column holds, or a NUL", |column, texts| {
                    first_text(texts, |text| Some(text.len()) > column.max_length() || text.contains('\0'))
                }),
            (_, "array") => {
                let item = ITEMS
                    .iter()
                    .find(|known| arguments.first() == Some(&known.0))
                    .map_or(DataType::Utf8, |known| known.1.clone());
                // The server does not hold an array to its declared length.
                of(DataType::new_list(item, true))
            }
            (_, "json") => of(DataType::Utf8).respelt().with_rule("is not JSON", |_, texts| {
                first_text(texts, |text| serde_json::from_str::<serde::de::IgnoredAny>(text).is_err())
            }),
            (_, "uuid") => of(DataType::Utf8).respelt().with_rule("is no UUID with its hyphens", |_, texts| {
                first_text(texts, |text| text.len() != 36 || uuid::Uuid::try_parse(text).is_err())
            }),
            (_, "ipv4") => of(DataType::Utf8).with_rule("is no IPv4 address", |_, texts| {
                first_text(texts, |text| text.parse::<std::net::Ipv4Addr>().is_err())
            }),
            _ => of(DataType::Utf8),
        }
    }

    /// The type in SQL, for the types that [`for_new`](Self::for_new) gives.
    pub(crate) fn sql_type(&self) -> String {
        let of_item = |name: &str| ITEMS.iter().find(|known| known.0 == name).map_or("BLOB", |known| known.2);
        match self.kind() {
            ("", _) => of_item(&self.avro).to_owned(),
            ("int8", _) => "TINYINT".to_owned(),
            ("int16", _) => "SMALLINT".to_owned(),
            ("ulong", _) => of_item("ulong").to_owned(),
            ("char", length) => format!("VARCHAR({})", length.concat()),
            ("array", item) => format!("{}[]", of_item(&item.concat())),
            _ => self.type_property().to_uppercase(),
        }
    }
}

fn first_text(values: &dyn Array, is_misfit: impl Fn(&str) -> bool) -> Option<usize> {
    values.as_string_opt::<i32>()?.iter().position(|text| text.is_some_and(&is_misfit))
}

fn first_list(values: &dyn Array, is_misfit: impl Fn(usize) -> bool) -> Option<usize> {
    let lists = values.as_list_opt::<i32>()?;
    (0..lists.len()).find(|&row| lists.is_valid(row) && is_misfit(lists.value_length(row) as usize))
}

fn first_out_of_years(_: &Column, values: &dyn Array) -> Option<usize> {
    let is_out = |day: i64| {
        let year = i32::try_from(day).ok().and_then(NaiveDate::from_epoch_days).map(|date| date.year());
        !year.is_some_and(|year| YEARS.contains(&year) || year == 9999)
    };
    match values.as_primitive_opt::<Date32Type>() {
        Some(days) => days.iter().position(|day| day.is_some_and(|day| is_out(day.into()))),
        None => {
            let ticks = values.as_primitive_opt::<TimestampMicrosecondType>()?;
            ticks.iter().position(|tick| tick.is_some_and(|tick| is_out(tick.div_euclid(MICROSECONDS_PER_DAY))))
        }
    }
}
