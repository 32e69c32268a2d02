//! Turns Arrow columns into statement parameters, refusing what a database would change silently.
//!
//! Values travel as UTF-8 text wherever that is exact: drivers cut typed timestamps and decimals.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringArray, StringBuilder};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Date32Type, TimeUnit, TimestampMicrosecondType};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use merge_core::kit::{cast_exactly, spell_with_extremes};
use merge_core::{Column, Error, Result};

use super::calls::{Driver, longest_value};

/// A larger statement can exceed MariaDB's packet limit, which drops the connection.
const STATEMENT_BYTES: usize = 4 << 20;

fn bad_value(cause: &str) -> Error {
    Error::bad_row(cause, "correct the value").violation()
}

/// Has core refuse what [`text`] would, where the row is still known and can be set aside.
pub(crate) fn with_rule(column: Column) -> Column {
    /// The years 1 to 9999, in days since 1970.
    const DAYS: Range<i64> = -719_162..2_932_897;
    const YEARS: &str = "is outside the years 1 to 9999";
    match column.data_type() {
        _ if column.has_rule() => column,
        DataType::Utf8 => column.with_rule("holds a NUL character, at which the database would cut it", |_, texts| {
            texts.as_string::<i32>().iter().position(|text| text.is_some_and(|text| text.contains('\0')))
        }),
        DataType::Date32 => column.with_rule(YEARS, |column, days| {
            let is_infinite = |day: i32| column.takes_extremes() && day.checked_abs() == Some(i32::MAX);
            let is_out = |day: i32| !DAYS.contains(&day.into()) && !is_infinite(day);
            days.as_primitive::<Date32Type>().iter().position(|day| day.is_some_and(is_out))
        }),
        DataType::Timestamp(TimeUnit::Microsecond, _) => column.with_rule(YEARS, |column, ticks| {
            let is_infinite = |tick: i64| column.takes_extremes() && tick.checked_abs() == Some(i64::MAX);
            let is_out = |tick: i64| !DAYS.contains(&tick.div_euclid(86_400_000_000)) && !is_infinite(tick);
            ticks.as_primitive::<TimestampMicrosecondType>().iter().position(|tick| tick.is_some_and(is_out))
        }),
        _ => column,
    }
}

/// A column as text, bytes or doubles, for [`execute_for_each`](super::calls::Odbc::execute_for_each).
pub(crate) fn parameter(values: &ArrayRef, binds_doubles: bool, driver: &Driver) -> Result<ArrayRef> {
    match values.data_type() {
        DataType::Float32 | DataType::Float64 if binds_doubles => Ok(cast(values, &DataType::Float64)?),
        DataType::Binary => Ok(Arc::clone(values)),
        _ => Ok(Arc::new(text(values, driver)?)),
    }
}

/// A column in the spelling that SQL databases read.
pub(crate) fn text(values: &ArrayRef, driver: &Driver) -> Result<StringArray> {
    let texts: StringArray = match values.data_type() {
        DataType::Utf8 => values.as_string().clone(),
        DataType::Boolean => values.as_boolean().iter().map(|flag| Some(if flag? { "1" } else { "0" })).collect(),
        DataType::Binary => {
            values.as_binary::<i32>().iter().map(|bytes| Some(format!("\\x{}", hex::encode(bytes?)))).collect()
        }
        DataType::List(_) => {
            let lists = values.as_list::<i32>();
            let items = text(lists.values(), driver)?;
            let literal = |row: usize| {
                array_literal(&items, lists.value_offsets()[row] as usize..lists.value_offsets()[row + 1] as usize)
            };
            (0..lists.len()).map(|row| lists.is_valid(row).then(|| literal(row))).collect()
        }
        nested if nested.is_nested() => cast_exactly(values, &DataType::Utf8)?.as_string().clone(),
        _ => spell_with_extremes(values, |values| formatted(values, driver))?.as_string().clone(),
    };
    // PostgreSQL's driver ends a parameter at a NUL, and SQLite's functions do.
    let offsets = texts.value_offsets();
    if texts.value_data()[offsets[0] as usize..offsets[texts.len()] as usize].contains(&0)
        && texts.iter().flatten().any(|text| text.contains('\0'))
    {
        return Err(bad_value("a text holds a NUL character, at which the database would cut it"));
    }
    Ok(texts)
}

fn formatted(values: &ArrayRef, driver: &Driver) -> Result<ArrayRef> {
    let timestamp = Some("%Y-%m-%d %H:%M:%S%.f");
    let options = FormatOptions::new()
        .with_display_error(false)
        .with_timestamp_format(timestamp)
        .with_timestamp_tz_format(if driver.sends_offsets { Some("%Y-%m-%d %H:%M:%S%.f%:z") } else { timestamp });
    let formatter = ArrayFormatter::try_new(values, &options)?;
    let mut texts = StringBuilder::with_capacity(values.len(), values.len() * 10);
    for row in 0..values.len() {
        if values.is_null(row) {
            texts.append_null();
        } else {
            formatter.value(row).write(&mut texts).map_err(|error| bad_value(&error.to_string()))?;
            texts.append_value("");
        }
    }
    let texts = texts.finish();
    let is_dated = matches!(values.data_type(), DataType::Date32 | DataType::Timestamp(..));
    if is_dated && texts.iter().flatten().any(|text| text.starts_with(['+', '-']) || text.starts_with("0000")) {
        return Err(bad_value("a date is outside the years 1 to 9999"));
    }
    Ok(Arc::new(texts))
}

/// How many rows go into the parameters of one statement.
#[derive(Clone, Copy)]
pub(crate) enum Packing {
    /// One PostgreSQL array for each column.
    ArrayPerColumn,
    /// One JSON array of rows, each an array of strings.
    JsonRows,
}

impl Packing {
    /// The parameters that hold these rows. The columns are [`text`].
    pub(crate) fn parameters(self, columns: &[ArrayRef], rows: Range<usize>) -> Vec<String> {
        let columns: Vec<&StringArray> = columns.iter().map(|column| column.as_string()).collect();
        match self {
            Self::ArrayPerColumn => columns.iter().map(|texts| array_literal(texts, rows.clone())).collect(),
            Self::JsonRows => {
                let cells =
                    |row| columns.iter().map(|texts| texts.is_valid(row).then(|| texts.value(row))).collect::<Vec<_>>();
                serde_json::to_string(&rows.map(cells).collect::<Vec<_>>()).into_iter().collect()
            }
        }
    }
}

/// Some `rows` of the texts as an array of PostgreSQL's.
pub(crate) fn array_literal(texts: &StringArray, rows: Range<usize>) -> String {
    let bytes = (texts.value_offsets()[rows.end] - texts.value_offsets()[rows.start]) as usize;
    let mut literal = String::with_capacity(bytes + 3 * rows.len() + 2);
    literal.push('{');
    for row in rows {
        match texts.is_valid(row).then(|| texts.value(row)) {
            None => literal.push_str("NULL,"),
            Some(text) if text.contains(['"', '\\']) => {
                literal.extend(["\"", &text.replace('\\', "\\\\").replace('"', "\\\""), "\","]);
            }
            Some(text) => literal.extend(["\"", text, "\","]),
        }
    }
    literal.truncate(literal.strip_suffix(',').map_or(1, str::len));
    literal + "}"
}

/// Cuts rows into ranges whose parameter buffers stay small. A buffer gives every row the room of
/// the longest, so one long value must not share it with thousands of others.
pub(crate) fn statement_ranges(columns: &[ArrayRef], rows: Range<usize>) -> Vec<Range<usize>> {
    let row_bytes: usize = columns.iter().map(|column| longest_value(&column.slice(rows.start, rows.len()))).sum();
    if rows.len() <= 1 || row_bytes * rows.len() <= STATEMENT_BYTES {
        return vec![rows];
    }
    let middle = rows.start.midpoint(rows.end);
    [statement_ranges(columns, rows.start..middle), statement_ranges(columns, middle..rows.end)].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_array_literal_keeps_every_character() {
        let texts = StringArray::from(vec![Some("NULL"), None, Some(""), Some(r#"a"b\,{}"#)]);
        assert_eq!(array_literal(&texts, 0..4), r#"{"NULL",NULL,"","a\"b\\,{}"}"#);
        assert_eq!(array_literal(&texts, 2..2), "{}");
    }

    #[test]
    fn a_long_value_does_not_inflate_its_neighbours() {
        let long = "x".repeat(STATEMENT_BYTES);
        let column: ArrayRef =
            Arc::new(StringArray::from_iter_values((0..8).map(|row| if row == 0 { long.as_str() } else { "a" })));
        assert_eq!(statement_ranges(&[column], 0..8), [0..1, 1..2, 2..4, 4..8]);
    }
}
