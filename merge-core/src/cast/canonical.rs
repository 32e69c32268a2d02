//! One spelling for each JSON value, number and UUID, so that texts can be compared by meaning.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, DynComparator, StringArray, make_comparator};
use arrow::compute::SortOptions;
use arrow::datatypes::DataType;
use serde_json::value::RawValue;

use super::number::Digits;
use super::text;
use crate::contract::{Column, Result, with_one_zero_and_nan};

/// Deeper JSON is compared as it is written.
const DEEPEST: usize = 64;

/// The values of a column in a form that compares as they mean. That differs only where the destination respells them.
pub(crate) fn comparable(values: &ArrayRef, column: &Column) -> ArrayRef {
    match (column.sort_key.0, values.as_string_opt::<i32>()) {
        (Some(sort_key), Some(texts)) => Arc::new(texts.iter().map(|text| text.map(sort_key)).collect::<StringArray>()),
        _ if column.is_respelt() => in_one_spelling(values),
        _ => with_one_zero_and_nan(values),
    }
}

/// Whether an index of the column's [comparable] values is one of the values themselves.
pub(crate) fn compares_as_spelt(column: &Column) -> bool {
    column.sort_key.0.is_none() && !column.is_respelt()
}

/// The column as a sequence. Plain text that starts with a number, or is a time, then compares as that.
pub(crate) fn as_sequence(column: Column) -> Column {
    let has_own_order = column.is_respelt() || column.is_parsed() || column.sort_key.0.is_some();
    if column.data_type() != &DataType::Utf8 || has_own_order { column } else { column.with_sort_key(natural_order) }
}

/// Codes of one width keep the order of their bytes, also where some of them happen to be all digits.
fn natural_order(text: &str) -> String {
    let is_dated = text.get(.."2000-01-01".len()).is_some_and(|start| text::iso_date(start).is_some());
    if let Some((second, fraction)) = is_dated.then(|| text::second_and_fraction(text)).flatten() {
        const YEAR_0: i64 = -62_167_219_200;
        return format!("1{:012}{}", second - YEAR_0, fraction.trim_end_matches('0'));
    }
    if let Some(negative) = text.starts_with('-').then(|| Digits::parse(text)).flatten() {
        return format!("-{}", negative.canonical());
    }
    if !text.starts_with(|first: char| first.is_ascii_digit()) {
        return text.to_owned();
    }
    let significant = text.trim_start_matches('0');
    format!("0{:04}{significant}", significant.bytes().take_while(u8::is_ascii_alphanumeric).count())
}

fn in_one_spelling(values: &ArrayRef) -> ArrayRef {
    let respell = |text: &str| match text.trim_matches(['{', '}']).replace('-', "") {
        uuid if uuid.len() == 32 && text.len() >= 36 && uuid.bytes().all(|byte| byte.is_ascii_hexdigit()) => {
            uuid.to_lowercase()
        }
        _ => json(text.trim(), 0),
    };
    match values.as_string_opt::<i32>() {
        Some(texts) => Arc::new(texts.iter().map(|text| text.map(respell)).collect::<StringArray>()),
        None => Arc::clone(values),
    }
}

/// JSON text in its one spelling. Members stay unparsed until their turn, so that no number passes through a float.
fn json(text: &str, depth: usize) -> String {
    let inner = |value: &RawValue| json(value.get(), depth + 1);
    let respelt = match text.chars().next().filter(|_| depth < DEEPEST) {
        Some('{') => serde_json::from_str::<BTreeMap<String, &RawValue>>(text)
            .map(|members| {
                format!(
                    "{{{}}}",
                    members.iter().map(|(name, value)| format!("{name:?}:{},", inner(value))).collect::<String>()
                )
            })
            .ok(),
        Some('[') => serde_json::from_str::<Vec<&RawValue>>(text)
            .map(|items| format!("[{}]", items.iter().map(|item| inner(item) + ",").collect::<String>()))
            .ok(),
        Some('"') => serde_json::from_str::<String>(text).map(|text| format!("{text:?}")).ok(),
        _ => Digits::parse(text).map(|digits| digits.canonical()),
    };
    respelt.unwrap_or_else(|| text.to_owned())
}

/// Compares a row of some values of the column with a row of others.
pub(crate) fn comparator(left: &ArrayRef, right: &ArrayRef, column: &Column) -> Result<DynComparator> {
    let own = comparable(left, column);
    let other = if Arc::ptr_eq(left, right) { Arc::clone(&own) } else { comparable(right, column) };
    Ok(make_comparator(&own, &other, SortOptions::default())?)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn same(left: &str, right: &str) -> bool {
        let spelt = in_one_spelling(&(Arc::new(StringArray::from(vec![left, right])) as ArrayRef));
        spelt.as_string::<i32>().value(0) == spelt.as_string::<i32>().value(1)
    }

    #[test]
    fn numbers_keep_their_order() {
        let numbers = ["-100", "-10.5", "-10", "-9", "-0.01", "0", "0.001", "0.01", "9", "10", "10.5", "1e2"];
        let spelt = in_one_spelling(&(Arc::new(StringArray::from(numbers.to_vec())) as ArrayRef));
        assert!(spelt.as_string::<i32>().iter().is_sorted_by(|left, right| left < right));
    }

    #[test]
    fn text_in_a_sequence_has_the_order_of_what_it_spells() {
        let orders: [&[&str]; 3] = [
            &["-10", "-9", "0", "009", "9.5", "10", "10.25", "100"],
            &["00000009", "0000000A", "00000010", "00001E10", "0000FFFF", "90000000", "A0000000"],
            &["2026-01-01", "2026-01-01T12:00:00+03:00", "2026-01-01T10:00:00Z", "2026-01-01 10:00:00.0000001"],
        ];
        for texts in orders {
            assert!(texts.iter().map(|text| natural_order(text)).is_sorted_by(|left, right| left < right), "{texts:?}");
        }
    }

    #[test]
    fn spelling_is_ignored_and_meaning_is_not() {
        assert!(same(r#"{"b":[1e2,"\u00e9"],"a":0.50}"#, r#"{"a": 0.5, "b": [100, "é"]}"#));
        assert!(same("A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11", "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"));
        assert!(!same("[0.12345678901234567890]", "[0.12345678901234567891]"));
        assert!(!same("[1, 2]", "[2, 1]") && !same(r#""1""#, "1") && !same("10", "1") && !same("-1", "1"));
    }
}
