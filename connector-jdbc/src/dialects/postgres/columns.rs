//! PostgreSQL's types: which columns they are, how they compare, and which values they would change.

use arrow::datatypes::{DataType, TimeUnit};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use merge_core::{Column, Result};
use serde_json::{Map, Value};

use crate::dialects::location::{Parsed, StoredColumn};
use crate::dialects::types::{address_order, decimal, marked, parse_type, sized_column, timestamp, without_padding};
use crate::odbc::{Odbc, encode};

/// Each column with its innermost type, behind any domains and arrays. A domain's own rules would refuse the NULLs that
/// a delete stages.
const COLUMNS: &str = "\
WITH RECURSIVE layers (attnum, oid, typmod, is_array, is_required, has_default, depth) AS (
    SELECT attnum, atttypid, atttypmod, false, attnotnull, atthasdef, 0 FROM pg_attribute
    WHERE attrelid = to_regclass(?::text) AND attnum > 0 AND NOT attisdropped
    UNION ALL
    SELECT l.attnum, greatest(t.typbasetype, CASE WHEN t.typtype <> 'd' THEN t.typelem END), greatest(l.typmod, t.typtypmod),
        l.is_array OR t.typtype <> 'd', l.is_required OR t.typnotnull AND NOT l.is_array,
        l.has_default OR t.typdefault IS NOT NULL AND NOT l.is_array, l.depth + 1
    FROM layers l JOIN pg_type t ON t.oid = l.oid WHERE t.typtype = 'd' OR t.typinput = 'array_in'::regproc)
SELECT DISTINCT ON (l.attnum) a.attname::text, format_type(l.oid, l.typmod), format_type(l.oid, -1),
    (CASE WHEN l.is_array THEN greatest(a.attndims, 1) ELSE 0 END)::text, l.is_required::text,
    (a.attidentity <> '' OR coalesce(pg_get_expr(d.adbin, d.adrelid) LIKE 'nextval(%', false))::text, (a.attgenerated <> '')::text,
    CASE WHEN NOT c.collisdeterministic THEN format(' COLLATE %s.%I', c.collnamespace::regnamespace, c.collname) END,
    l.has_default::text
FROM layers l
JOIN pg_attribute a ON a.attrelid = to_regclass(?::text) AND a.attnum = l.attnum
LEFT JOIN pg_attrdef d ON d.adrelid = a.attrelid AND d.adnum = a.attnum
LEFT JOIN pg_collation c ON c.oid = a.attcollation
ORDER BY l.attnum, l.depth DESC";

pub(super) fn type_name(data_type: &DataType) -> Option<String> {
    Some(match data_type {
        DataType::Boolean => "boolean".to_owned(),
        DataType::Int16 => "smallint".to_owned(),
        DataType::Int32 => "integer".to_owned(),
        DataType::Int64 => "bigint".to_owned(),
        DataType::Float32 => "real".to_owned(),
        DataType::Float64 => "double precision".to_owned(),
        DataType::Decimal128(precision, scale) => format!("numeric({precision},{scale})"),
        DataType::Utf8 => "text".to_owned(),
        DataType::Binary => "bytea".to_owned(),
        DataType::Date32 => "date".to_owned(),
        DataType::Time64(_) => "time".to_owned(),
        DataType::Timestamp(_, Some(_)) => "timestamptz".to_owned(),
        DataType::Timestamp(_, None) => "timestamp".to_owned(),
        DataType::List(item) if !item.data_type().is_nested() => type_name(item.data_type())? + "[]",
        _ => return None,
    })
}

/// The type that values are cast to, and its size. The server parses any other type from text.
fn data_type(declared: &str) -> (DataType, Option<i32>) {
    if let Some(item) = declared.strip_suffix("[]") {
        let (item, size) = data_type(item);
        return (DataType::new_list(item, true), size);
    }
    let (name, arguments) = parse_type(declared);
    let data_type = match (name.as_str(), arguments.as_slice()) {
        ("boolean", _) => DataType::Boolean,
        ("smallint", _) => DataType::Int16,
        ("integer", _) => DataType::Int32,
        ("bigint", _) => DataType::Int64,
        ("real", _) => DataType::Float32,
        ("double precision", _) => DataType::Float64,
        ("numeric", [precision, scale]) => decimal(precision.unsigned_abs(), *scale),
        ("character varying" | "character", _) => DataType::Utf8,
        ("bytea", _) => DataType::Binary,
        ("date", _) => DataType::Date32,
        ("time without time zone", _) => DataType::Time64(TimeUnit::Microsecond),
        ("timestamp with time zone", _) => timestamp(true),
        ("timestamp without time zone", _) => timestamp(false),
        _ => return (DataType::Utf8, None),
    };
    (data_type, arguments.first().copied())
}

/// The session's zone, as core names one. An offset that PostgreSQL spells without brackets counts westwards.
pub(super) fn time_zone(connection: &Odbc) -> Result<String> {
    let zone = connection.value("SELECT current_setting('TimeZone')", &[])?.unwrap_or_default();
    Ok(match zone.strip_prefix('<').and_then(|rest| rest.split_once('>')) {
        Some((eastwards, westwards)) if eastwards.get(1..) == westwards.get(1..) => eastwards.to_owned(),
        _ if zone.starts_with(['+', '-']) => format!("UTC{zone}"),
        _ => zone,
    })
}

/// The columns of the table with this quoted name.
pub(super) fn columns(connection: &Odbc, table: &str) -> Result<Vec<StoredColumn>> {
    let (mut columns, mut zone) = (Vec::new(), None);
    for [name, sized, item, dimensions, is_required, is_numbered, is_computed, collation, has_default] in
        connection.texts(COLUMNS, &[table, table])?
    {
        let brackets = if dimensions == "0" { "" } else { "[]" };
        // A list holds one dimension, and a box has commas of its own.
        let is_literal = !["0", "1"].contains(&dimensions.as_str()) || dimensions == "1" && item == "box";
        let (data_type, size) = match item.as_str() {
            _ if is_literal => (DataType::Utf8, None),
            "money" => {
                let scale = connection.value("SELECT scale(0::money::numeric)::text", &[])?.unwrap_or_default();
                data_type(&format!("numeric(19,{scale}){brackets}"))
            }
            _ => data_type(&format!("{sized}{brackets}")),
        };
        let column = sized_column(&name, data_type, size, is_required != "true").with_default(has_default == "true");
        let mut column = marked(
            if is_literal { column.parsed() } else { with_meaning(column, &item) },
            is_numbered == "true",
            is_computed == "true",
        );
        if matches!(column.item_type(), DataType::Timestamp(_, Some(_))) {
            let own = zone.take().map_or_else(|| time_zone(connection), Ok)?;
            column = column.with_time_zone(zone.insert(own));
        }
        let is_text = matches!(item.as_str(), "text" | "character varying");
        columns.push(StoredColumn {
            compares_exactly: brackets.is_empty()
                && collation.is_empty()
                && (is_text || column.data_type() != &DataType::Utf8),
            // A cast to varchar(n) cuts silently, so the stage has no sizes and the table's own check decides.
            stage_type: format!("{item}{brackets}{collation}"),
            declared: if is_literal { format!("{sized}[]") } else { sized },
            column,
        });
    }
    Ok(columns)
}

/// The column with what core has to know of its items' type.
fn with_meaning(column: Column, item: &str) -> Column {
    let is_list = column.data_type().is_nested();
    match item {
        "money" => column.taking_currency(),
        _ if column.data_type().is_temporal() => column.taking_extremes(),
        _ if column.item_type() != &DataType::Utf8 => column,
        "text" | "character varying" | "json" | "xml" | "citext" => column,
        "bpchar" if !is_list => column.with_sort_key(without_padding),
        "jsonb" | "uuid" | "numeric" if !is_list => column.respelt(),
        "inet" | "cidr" => column.parsed().with_sort_key(address_order),
        "pg_lsn" => column.parsed().with_sort_key(|text| text.split('/').map(|half| format!("{half:0>8}")).collect()),
        "name" | "macaddr" | "macaddr8" => column.parsed().with_sort_key(str::to_owned),
        _ => column.parsed(),
    }
}

/// Casts each text to the column's type, and finds those that lose something by it.
pub(super) fn parse(connection: &Odbc, column: &StoredColumn, texts: &[String]) -> Result<Vec<Parsed>> {
    let (declared, kind) = (&column.declared, parse_type(&column.declared).0);
    let texts: &[String] =
        &texts.iter().map(|text| from_json(text, &kind).unwrap_or_else(|| text.clone())).collect::<Vec<_>>();
    let without_size = match kind.split(' ').next() {
        Some("interval") if !kind.ends_with("[]") => "interval",
        Some("bit") if !kind.ends_with("[]") => "varbit",
        _ => declared,
    };
    let sql = format!(
        "SELECT v::{declared}::text, v::{without_size}::text FROM unnest(?::text[]) WITH ORDINALITY AS u (v, n) ORDER BY n"
    );
    let rows =
        connection.texts::<2>(&sql, &[&encode::array_literal(&texts.iter().map(Some).collect(), 0..texts.len())])?;
    let judge = |(text, [stored, whole]): (&String, [String; 2])| {
        let is_kept = match kind.as_str() {
            "\"char\"" | "name" => stored == *text,
            "character" => stored == without_padding(text),
            "point" | "line" | "lseg" | "box" | "box[]" | "path" | "polygon" | "circle" => true,
            _ if without_size == "interval" => stored == whole && fractions(text).all(|digits| digits.len() <= 6),
            // These are rows, ranges and arrays, whose members may have sizes.
            _ if stored.starts_with(['(', '[', '{']) || kind == "time with time zone" => {
                fractions(text).all(|digits| stored.contains(&format!(".{digits}")))
            }
            _ => stored == whole,
        };
        if is_kept { Ok(stored) } else { Err(format!("would be stored as {stored:.80?}")) }
    };
    Ok(texts.iter().zip(rows).map(judge).collect())
}

/// A JSON object as a value of the type `kind`: any object as an hstore, and a shape as Debezium sends it.
fn from_json(text: &str, kind: &str) -> Option<String> {
    let object: Map<String, Value> = serde_json::from_str(text).ok()?;
    match kind.rsplit('.').next()? {
        "point" => Some(format!("({},{})", object.get("x")?, object.get("y")?)),
        "geometry" | "geography" => {
            let shape = hex::encode(BASE64_STANDARD.decode(object.get("wkb")?.as_str()?).ok()?);
            Some(
                object.get("srid").and_then(Value::as_i64).map_or(shape.clone(), |srid| format!("SRID={srid};{shape}")),
            )
        }
        "hstore" => {
            let quoted = |text: &str| format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""));
            let pair = |(key, value): (&String, &Value)| {
                Some(format!(
                    "{}=>{}",
                    quoted(key),
                    if value.is_null() { "NULL".to_owned() } else { quoted(value.as_str()?) }
                ))
            };
            Some(object.iter().map(pair).collect::<Option<Vec<_>>>()?.join(","))
        }
        _ => None,
    }
}

/// The digits that follow each decimal point, without their last zeros. Those of a number with an exponent are left out.
fn fractions(text: &str) -> impl Iterator<Item = &str> {
    let halves = text
        .split('.')
        .skip(1)
        .map(|rest| rest.split_at(rest.find(|next: char| !next.is_ascii_digit()).unwrap_or(rest.len())));
    halves
        .filter(|(_, after)| !after.starts_with(['e', 'E']))
        .map(|(digits, _)| digits.trim_end_matches('0'))
        .filter(|digits| !digits.is_empty())
}
