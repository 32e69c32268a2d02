//! Snowflake's types: how each is declared, staged, loaded and read.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BinaryArray, Float64Array, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Schema, TimeUnit};
use merge_core::kit::cast_exactly;
use merge_core::kit::sql::rounded_in_json;
use merge_core::sql::{Dialect, JoinSyntax};
use merge_core::{Column, Error, ErrorKind, Result};

use crate::protocol::Page;

/// The key of a field's metadata that holds its type as Snowflake spells it.
const DECLARED: &str = "snowflake.type";

/// The same for its collation, which a widened column keeps while it gets another type.
const COLLATION: &str = "snowflake.collation";
const POLICY: &str = "snowflake.masking_policy";

pub(crate) struct SnowflakeSql;

impl Dialect for SnowflakeSql {
    fn type_name(&self, column: &Column) -> Result<String> {
        let declared = match declared(column) {
            "" => new_type(column)?,
            known => known.to_owned(),
        };
        // An account may give new text columns a collation, under which two keys would become one.
        let is_text = family(&declared) == Family::Text;
        Ok(if is_text { format!("{declared} COLLATE {}", collation(column).unwrap_or("''")) } else { declared })
    }

    fn join_syntax(&self) -> JoinSyntax {
        JoinSyntax::FromAndUsing
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Family {
    Text,
    Json,
    Geography,
    Geometry,
    Other,
}

fn base_name(declared: &str) -> &str {
    declared.split(['(', ' ']).next().unwrap_or_default()
}

fn family(declared: &str) -> Family {
    match base_name(declared) {
        "VARCHAR" => Family::Text,
        "VARIANT" | "OBJECT" | "ARRAY" | "MAP" => Family::Json,
        "GEOGRAPHY" => Family::Geography,
        "GEOMETRY" => Family::Geometry,
        _ => Family::Other,
    }
}

/// Its type, without a collation.
fn declared(column: &Column) -> &str {
    column.field().metadata().get(DECLARED).map_or("", String::as_str)
}

/// In its quotes.
fn collation(column: &Column) -> Option<&str> {
    column.field().metadata().get(COLLATION).map(String::as_str)
}

fn has_collation(column: &Column) -> bool {
    collation(column).is_some_and(|collation| collation != "''")
}

/// The type that ALTER gives a widened column. It has to repeat the collation.
pub(crate) fn altered(column: &Column) -> String {
    collation(column).map_or_else(|| declared(column).to_owned(), |own| format!("{} COLLATE {own}", declared(column)))
}

/// The masking policy that is set on the column itself.
pub(crate) fn masking_policy(column: &Column) -> Option<&str> {
    column.field().metadata().get(POLICY).map(String::as_str)
}

/// Whether Snowflake may take two values for equal that differ as bytes.
pub(crate) fn may_equate(column: &Column) -> bool {
    has_collation(column) || column.data_type() == &DataType::Utf8 && family(declared(column)) != Family::Text
}

fn new_type(column: &Column) -> Result<String> {
    let sized = |name: &str| column.max_length().map_or(name.to_owned(), |length| format!("{name}({length})"));
    let timed = |name: &str| format!("{name}({})", column.fraction_digits().unwrap_or(9));
    Ok(match column.data_type() {
        DataType::Boolean => "BOOLEAN".to_owned(),
        // This is what Snowflake makes of INT and BIGINT alike.
        integer if integer.is_integer() => "NUMBER(38,0)".to_owned(),
        DataType::Float32 | DataType::Float64 => "FLOAT".to_owned(),
        DataType::Decimal128(precision, scale @ 0..=37) => format!("NUMBER({precision},{scale})"),
        DataType::Utf8 => sized("VARCHAR"),
        DataType::Binary => sized("BINARY"),
        DataType::Date32 => "DATE".to_owned(),
        DataType::Time64(_) => timed("TIME"),
        DataType::Timestamp(_, Some(_)) => timed("TIMESTAMP_LTZ"),
        DataType::Timestamp(_, None) => timed("TIMESTAMP_NTZ"),
        DataType::List(_) => "ARRAY".to_owned(),
        DataType::Struct(_) | DataType::Map(..) => "OBJECT".to_owned(),
        other => {
            return Err(Error::unsupported(
                format!("Snowflake has no type for {other}"),
                "give the column another type, such as string, with --table-def",
            ));
        }
    })
}

pub(crate) fn new_column(wanted: &Column) -> Result<Column> {
    Ok(column(wanted.name(), &new_type(wanted)?, wanted.field().is_nullable(), None))
}

/// The column of a type as DESCRIBE TABLE spells it. A type that is not known here is taken as its text.
pub(crate) fn column(name: &str, declared: &str, is_nullable: bool, masking_policy: Option<&str>) -> Column {
    let (declared, collation) =
        declared.split_once(" COLLATE ").map_or((declared, None), |(own, rest)| (own, Some(rest)));
    let arguments = declared.split(['(', ')']).nth(1).unwrap_or_default();
    let argument =
        |position: usize| arguments.split(',').nth(position).and_then(|number| number.trim().parse::<usize>().ok());
    let small = |position: usize, default: u8| {
        argument(position).and_then(|number| u8::try_from(number).ok()).unwrap_or(default)
    };
    let of = |data_type: DataType| {
        let mut metadata = HashMap::from([(DECLARED.to_owned(), declared.to_owned())]);
        metadata.extend(collation.map(|own| (COLLATION.to_owned(), own.to_owned())));
        metadata.extend(masking_policy.map(|name| (POLICY.to_owned(), name.to_owned())));
        Column::new(Field::new(name, data_type, is_nullable).with_metadata(metadata))
    };
    let sized = |column: Column| argument(0).into_iter().fold(column, Column::with_max_length);
    // In nanoseconds, a timestamp would end with the year 2262.
    let timestamp = |zone: Option<&str>| {
        of(DataType::Timestamp(TimeUnit::Microsecond, zone.map(Into::into))).with_fraction_digits(small(0, 9))
    };
    match base_name(declared) {
        "BOOLEAN" => of(DataType::Boolean),
        "NUMBER" => of(DataType::Decimal128(small(0, 38), small(1, 0).cast_signed())),
        "FLOAT" => of(DataType::Float64),
        "VARCHAR" => sized(of(DataType::Utf8)),
        "BINARY" => sized(of(DataType::Binary)),
        "DATE" => of(DataType::Date32),
        "TIME" => of(DataType::Time64(TimeUnit::Nanosecond)).with_fraction_digits(small(0, 9)),
        "TIMESTAMP_NTZ" => timestamp(None),
        "TIMESTAMP_LTZ" | "TIMESTAMP_TZ" => timestamp(Some("UTC")),
        "GEOGRAPHY" | "GEOMETRY" => of(DataType::Binary),
        _ => of(DataType::Utf8).respelt(),
    }
}

/// The column's type in a staged file. Snowflake documents no exact reading of wide Parquet decimals
/// or of nanoseconds, so those go as text.
pub(crate) fn staged_type(column: &Column) -> DataType {
    match (column.data_type(), family(declared(column))) {
        (DataType::Decimal128(..) | DataType::Time64(_), _) | (_, Family::Geography | Family::Geometry) => {
            DataType::Utf8
        }
        (other, _) => other.clone(),
    }
}

pub(crate) fn to_staged(column: &Column, values: &ArrayRef) -> Result<ArrayRef> {
    match (family(declared(column)), values.as_binary_opt::<i32>(), values.as_string_opt::<i32>()) {
        (Family::Geography | Family::Geometry, Some(shapes), _) => {
            // WKB starts with its byte order. Anything else is WKT or GeoJSON, which Snowflake reads too.
            let text = |bytes: &[u8]| match bytes {
                [0 | 1, ..] => hex::encode(bytes),
                text => String::from_utf8_lossy(text).into_owned(),
            };
            Ok(Arc::new(shapes.iter().map(|shape| shape.map(text)).collect::<StringArray>()))
        }
        _ if base_name(declared(column)) == "VECTOR" => {
            Err(Error::unsupported("COPY cannot load a VECTOR", "write to an ARRAY column, and cast it in a view")
                .in_column(column.name()))
        }
        (Family::Json, _, Some(texts)) => {
            texts.iter().flatten().try_for_each(|text| check_json(column, text)).map(|()| Arc::clone(values))
        }
        _ => cast_exactly(values, &staged_type(column)),
    }
}

/// Refuses text that is not the JSON that the column holds. Snowflake would wrap a value that is no array in one, and
/// turn a JSON `null` into NULL.
fn check_json(column: &Column, text: &str) -> Result<()> {
    let (start, what) = match base_name(declared(column)) {
        "ARRAY" => ("[", "a JSON array"),
        "VARIANT" => ("", "JSON"),
        _ => ("{", "a JSON object"),
    };
    if text.trim_start().starts_with(start) && serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok() {
        return rounded_number(text).map_or(Ok(()), |number| {
            Err(Error::bad_row(
                format!("Snowflake would round the number {number:.80} inside JSON"),
                "put it in quotes, or give it at most 38 digits and no exponent",
            )
            .in_column(column.name()))
        });
    }
    Err(Error::bad_row(
        format!("the value {:?} is not {what}", text.chars().take(80).collect::<String>()),
        "correct the value; plain text needs its JSON quotes",
    )
    .in_column(column.name()))
}

/// The first number in valid JSON that Snowflake keeps as a double, and that a double does not hold. It keeps one exactly
/// if it has at most 38 digits and no exponent.
fn rounded_number(json: &str) -> Option<&str> {
    rounded_in_json(json, |number| {
        let digits = number.trim_start_matches(['-', '0']).bytes().filter(u8::is_ascii_digit).count();
        digits > 38 || digits > 15 && number.contains(['e', 'E'])
    })
}

/// What COPY selects for a staged file's `field`.
pub(crate) fn load_expression(column: &Column, field: &str) -> String {
    let (value, declared) = (format!("$1:\"{field}\""), declared(column));
    match family(declared) {
        Family::Text => format!("{value}::VARCHAR"),
        Family::Json => format!("PARSE_JSON({value}::VARCHAR)::{declared}"),
        Family::Geography => format!("TO_GEOGRAPHY({value}::VARCHAR)"),
        Family::Geometry => format!("TO_GEOMETRY({value}::VARCHAR)"),
        Family::Other if column.data_type() == &DataType::Utf8 => format!("{value}::VARCHAR::{declared}"),
        Family::Other => format!("{value}::{declared}"),
    }
}

/// An expression for the text of a column's `value`, in the formats that the session sets.
pub(crate) fn as_text(column: &Column, value: &str) -> String {
    match (family(declared(column)), column.data_type()) {
        (Family::Text, DataType::Utf8) => value.to_owned(),
        (Family::Json, _) => format!("TO_JSON({value}::VARIANT)"),
        _ if base_name(declared(column)) == "VECTOR" => format!("TO_JSON({value}::ARRAY)"),
        (Family::Geography, _) => format!("HEX_ENCODE(ST_ASWKB({value}))"),
        (Family::Geometry, _) => format!("HEX_ENCODE(ST_ASEWKB({value}))"),
        (_, DataType::Binary) => format!("HEX_ENCODE({value})"),
        // A float's text is rounded, so what the rounding took away follows it.
        (_, DataType::Float64) => {
            format!("{value}::VARCHAR || ' ' || COALESCE(({value} - TRY_TO_DOUBLE({value}::VARCHAR))::VARCHAR, 'NaN')")
        }
        _ => format!("{value}::VARCHAR"),
    }
}

/// The values that [`as_text`] selected.
pub(crate) fn from_page(page: Page, columns: &[Column]) -> Result<RecordBatch> {
    let arrays = page.into_iter().zip(columns).map(|(texts, column)| {
        let unreadable = |why: &dyn std::fmt::Display| {
            Error::new(ErrorKind::Destination, format!("a stored value cannot be read: {why}")).in_column(column.name())
        };
        Ok(match column.data_type() {
            DataType::Binary => {
                let bytes = texts.iter().map(|text| text.map(hex::decode).transpose());
                Arc::new(bytes.collect::<Result<BinaryArray, _>>().map_err(|error| unreadable(&error))?) as ArrayRef
            }
            DataType::Float64 => {
                let floats =
                    texts.iter().map(|text| text.map(|text| float(text).ok_or_else(|| unreadable(&text))).transpose());
                Arc::new(floats.collect::<Result<Float64Array>>()?)
            }
            other => cast_exactly(&(Arc::new(texts) as ArrayRef), other).map_err(|error| unreadable(&error))?,
        })
    });
    let fields: Vec<Field> =
        columns.iter().map(|column| Field::new(column.name(), column.data_type().clone(), true)).collect();
    Ok(RecordBatch::try_new(Arc::new(Schema::new(fields)), arrays.collect::<Result<_>>()?)?)
}

fn float(text: &str) -> Option<f64> {
    let (rounded, rest) = text.split_once(' ')?;
    match (rounded.parse::<f64>().ok()?, rest.parse::<f64>().ok()?) {
        (named, _) if !rounded.ends_with(|last: char| last.is_ascii_digit()) => Some(named),
        (exact, 0.0) => Some(exact),
        (rounded, rest) => Some(rounded + rest).filter(|sum| sum.is_finite()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_float_survives_text_of_nine_digits() {
        for value in [0.1 + 0.2, 1.0 / 3.0, -123_456_789.123_456_79, 1e-300 / 7.0, 6.022_140_76e23 / 7.0] {
            let rounded = format!("{value:.8e}");
            let rest = value - rounded.parse::<f64>().unwrap();
            assert_eq!(float(&format!("{rounded} {rest:.8e}")), Some(value));
        }
        assert_eq!(float("-inf NaN"), Some(f64::NEG_INFINITY));
        assert_eq!(float("1.797693135e+308 NaN"), None);
    }

    #[test]
    fn every_type_is_declared_loaded_and_read() {
        let types = [
            "BOOLEAN",
            "NUMBER(38,10)",
            "FLOAT",
            "VARCHAR(20)",
            "VARCHAR(20) COLLATE 'en-ci'",
            "BINARY(16)",
            "DATE",
            "TIME(9)",
            "TIMESTAMP_NTZ(3)",
            "TIMESTAMP_LTZ(9)",
            "TIMESTAMP_TZ(9)",
            "VARIANT",
            "OBJECT",
            "ARRAY",
            "ARRAY(NUMBER(38,0))",
            "GEOGRAPHY",
            "GEOMETRY",
            "UUID",
            "VECTOR(FLOAT, 3)",
        ];
        let describe = |declared: &str| {
            let column = column("v", declared, true, None);
            format!(
                "{}\n  Arrow: {}, staged as {}\n  load: {}\n  read: {}\n",
                SnowflakeSql.type_name(&column).unwrap(),
                column.data_type(),
                staged_type(&column),
                load_expression(&column, "c0"),
                as_text(&column, &format!("t.{}", SnowflakeSql.quote(column.name())))
            )
        };
        insta::assert_snapshot!(types.map(describe).concat());
    }

    #[test]
    fn shapes_are_staged_as_hexadecimal_wkb_or_as_their_text() {
        let shapes: ArrayRef = Arc::new(BinaryArray::from_iter_values([&b"\x01\x02"[..], b"POINT(1 2)"]));
        let staged = to_staged(&column("v", "GEOGRAPHY", true, None), &shapes).unwrap();
        assert_eq!(staged.as_string::<i32>(), &StringArray::from(vec!["0102", "POINT(1 2)"]));
    }

    #[test]
    fn a_number_that_json_would_round_is_found() {
        let long = "1234567890".repeat(4);
        assert_eq!(rounded_number(&format!(r#"{{"a\\": [true, -{long}]}}"#)), Some(format!("-{long}").as_str()));
        assert_eq!(rounded_number("[1.2345678901234567891e5]"), Some("1.2345678901234567891e5"));
        assert_eq!(rounded_number(&format!(r#"["\"{long}", {}, 1.7976931348623157e308]"#, &long[..38])), None);
    }
}
