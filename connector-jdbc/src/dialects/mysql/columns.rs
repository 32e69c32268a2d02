//! The types of MariaDB and MySQL: which columns they are, how they compare, and which values they would change.

use arrow::array::AsArray;
use arrow::datatypes::{DataType, TimeUnit};
use merge_core::kit::sql::rounded_in_json;
use merge_core::{Column, Result};

use crate::dialects::location::{Location, Parsed, StoredColumn};
use crate::dialects::types::{
    address_order, decimal, is_exact_type, marked, parse_type, sized_column, timestamp, without_padding,
};
use crate::odbc::Odbc;

pub(super) const OF_TABLE: &str = "WHERE TABLE_SCHEMA = ? AND TABLE_NAME = ?";

/// The primary key that MySQL itself gives a table which must have one. No query shows it unasked.
pub(super) const STAND_IN_KEY: &str = "my_row_id BIGINT UNSIGNED NOT NULL AUTO_INCREMENT INVISIBLE PRIMARY KEY";

/// TIMESTAMP ends in 2038, so an instant is a DATETIME in UTC, with this comment to tell it from a naive one.
pub(super) const UTC_COMMENT: &str = "UTC";
/// BOOLEAN is only another name for TINYINT(1), which holds any small number. This comment tells the two apart.
pub(super) const BOOLEAN_COMMENT: &str = "boolean";

fn data_type(declared: &str, comment: &str) -> (DataType, Option<i32>) {
    let (name, arguments) = parse_type(declared);
    let is_unsigned = name.contains("unsigned");
    let integer = |signed, unsigned| if is_unsigned { unsigned } else { signed };
    let size = arguments.first().copied();
    match (name.split(' ').next().unwrap_or_default(), arguments.as_slice()) {
        ("tinyint", [1]) if comment == BOOLEAN_COMMENT => (DataType::Boolean, None),
        ("bit", [1]) => (DataType::Boolean, None),
        ("tinyint", _) => (integer(DataType::Int8, DataType::UInt8), None),
        ("smallint" | "year", _) => (integer(DataType::Int16, DataType::UInt16), None),
        ("mediumint" | "int", _) => (integer(DataType::Int32, DataType::UInt32), None),
        ("bigint", _) => (integer(DataType::Int64, DataType::UInt64), None),
        ("bit", _) => (DataType::UInt64, None),
        ("decimal", [precision, scale]) => (decimal(precision.unsigned_abs(), *scale), None),
        // A float with a scale rounds to it, and still keeps only so many digits.
        ("float", [precision, scale]) => (decimal(precision.unsigned_abs().min(6), *scale), None),
        ("double", [precision, scale]) => (decimal(precision.unsigned_abs().min(15), *scale), None),
        ("float", _) => (DataType::Float32, None),
        ("double", _) => (DataType::Float64, None),
        ("char" | "varchar", _) => (DataType::Utf8, size),
        ("binary" | "varbinary", _) => (DataType::Binary, size),
        ("tinyblob" | "blob" | "mediumblob" | "longblob", _) => (DataType::Binary, None),
        (shape, _) if ["geom", "point", "linestring", "polygon"].iter().any(|word| shape.contains(word)) => {
            (DataType::Binary, None)
        }
        ("date", _) => (DataType::Date32, None),
        ("time", _) => (DataType::Time64(TimeUnit::Microsecond), size.or(Some(0))),
        (name @ ("datetime" | "timestamp"), _) => {
            (timestamp(name == "timestamp" || comment == UTC_COMMENT), size.or(Some(0)))
        }
        _ => (DataType::Utf8, None),
    }
}

/// The table's columns. `exact_collation` is the one that equates no two texts.
pub(super) fn columns(connection: &Odbc, table: &Location, exact_collation: &str) -> Result<Vec<StoredColumn>> {
    // The system's zone has only an abbreviation, which does not tell its rules.
    let zone = "IF(@mergesink_zone <> 'SYSTEM', @mergesink_zone, IF(@@system_time_zone = 'UTC', 'UTC', 'SYSTEM'))";
    let selected = "COLUMN_NAME, CAST(COLUMN_TYPE AS CHAR), IS_NULLABLE, EXTRA, COLLATION_NAME, CAST(COLUMN_COMMENT AS CHAR), COLUMN_DEFAULT <> 'NULL'";
    let sql = format!("SELECT {selected}, {zone} FROM information_schema.COLUMNS {OF_TABLE} ORDER BY ORDINAL_POSITION");
    let mut rows = connection.texts::<8>(&sql, &[&table.schema, &table.name])?;
    rows.retain(|[name, _, _, extra, ..]| {
        !(STAND_IN_KEY.starts_with(&format!("{name} ")) && extra.contains("INVISIBLE"))
    });
    let columns = rows.into_iter().map(|[name, declared, nullable, extra, collation, comment, has_default, zone]| {
        let (data_type, size) = data_type(&declared, &comment);
        let column = sized_column(&name, data_type, size, nullable == "YES").with_default(has_default == "1");
        let is_computed = extra.contains("VIRTUAL") || extra.contains("STORED");
        let column = marked(with_meaning(column, &declared, &zone), extra.contains("auto_increment"), is_computed);
        StoredColumn {
            compares_exactly: is_exact_type(&column) || collation == exact_collation && !declared.starts_with("char"),
            stage_type: match declared.as_str() {
                // To a BIT, the text "1" is the byte 49.
                bits if bits.starts_with("bit(") => "BIGINT UNSIGNED".to_owned(),
                // Some servers give a TIMESTAMP the clock for NULL unless told otherwise.
                instant if instant.starts_with("timestamp") => format!("{instant} NULL"),
                plain if collation.is_empty() => plain.to_owned(),
                text => format!("{text} COLLATE {collation}"),
            },
            declared,
            column,
        }
    });
    Ok(columns.collect())
}

/// The column with what core has to know of its type.
fn with_meaning(column: Column, declared: &str, zone: &str) -> Column {
    match declared.split(['(', ' ']).next().unwrap_or_default() {
        "tinyint" if declared.starts_with("tinyint(1)") && column.data_type().is_integer() => column.taking_booleans(),
        "timestamp" => column.with_time_zone(zone),
        "time" => column.taking_extremes(),
        "json" | "uuid" => column.respelt(),
        "enum" | "set" => column.parsed(),
        "char" => column.with_sort_key(without_padding),
        "inet4" | "inet6" => column.with_sort_key(address_order),
        "binary" => column.with_rule("is shorter than the column, which would pad it with zeros", |column, values| {
            values
                .as_binary::<i32>()
                .iter()
                .position(|bytes| bytes.is_some_and(|bytes| Some(bytes.len()) < column.max_length()))
        }),
        _ => column,
    }
}

/// A YEAR reads 24 as 2024, and JSON keeps any number but a 64-bit integer as a double.
pub(super) fn would_change(column: &StoredColumn) -> Option<fn(&str) -> bool> {
    match column.declared.as_str() {
        year if year.starts_with("year") => Some(|text| text.len() < 4),
        "json" => Some(|text| {
            rounded_in_json(text, |number| number.parse::<i64>().is_err() && number.parse::<u64>().is_err()).is_some()
        }),
        _ => None,
    }
}

/// Each text as the members of an ENUM or a SET that it names. The server would take a number for a position.
pub(super) fn parse(column: &StoredColumn, texts: &[String]) -> Vec<Parsed> {
    let (members, ignores_case) = (members(&column.declared), column.stage_type.ends_with("_ci"));
    let find = |text: &str| {
        let text = text.trim_end_matches(' ');
        let in_other_case =
            || members.iter().position(|member| ignores_case && member.to_lowercase() == text.to_lowercase());
        members.iter().position(|member| member == text).or_else(in_other_case)
    };
    let parse = |text: &String| {
        let named: Option<Vec<usize>> = match column.declared.starts_with("set") {
            true => text.split_terminator(',').map(find).collect(),
            false => find(text).map(|member| vec![member]),
        };
        let named = named.ok_or_else(|| format!("is not among the members of {:.200}", column.declared))?;
        let in_order = members.iter().enumerate().filter(|(position, _)| named.contains(position));
        Ok(in_order.map(|(_, member)| member.as_str()).collect::<Vec<_>>().join(","))
    };
    texts.iter().map(parse).collect()
}

/// The members in a type such as `enum('a','it''s')`.
fn members(declared: &str) -> Vec<String> {
    let (mut members, mut characters) = (Vec::new(), declared.chars().peekable());
    while characters.any(|character| character == '\'') {
        let mut member = String::new();
        while let Some(character) = characters.next() {
            match character {
                '\'' if characters.next_if_eq(&'\'').is_none() => break,
                '\\' => member.extend(characters.next().map(|next| match next {
                    'n' => '\n',
                    'r' => '\r',
                    plain => plain,
                })),
                plain => member.push(plain),
            }
        }
        members.push(member);
    }
    members
}
