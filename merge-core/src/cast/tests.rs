//! Values that must survive a cast, and values that must be refused.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, AsArray, Float64Array, Int64Array, StringArray, TimestampNanosecondArray, new_null_array,
};
use arrow::datatypes::{DataType, Field};
use arrow::util::display::array_value_to_string;

use super::column::to_column;
use super::exact::to_type;
use super::guess::TypeGuess;
use super::misfit::Misfit;
use crate::contract::Column;

fn texts(values: &[&str]) -> ArrayRef {
    Arc::new(StringArray::from(values.to_vec()))
}

/// Casts text through each of the types, and shows the result.
fn through(value: &str, types: &[&str]) -> Option<String> {
    let mut values = texts(&[value]);
    for data_type in types {
        values = to_type(&values, &data_type.parse().unwrap()).ok()?;
    }
    Some(array_value_to_string(&values, 0).unwrap())
}

#[test]
fn values_that_fit_are_kept() {
    let cases: &[(&str, &[&str], &str)] = &[
        (" 5.00 ", &["Int8"], "5"),
        ("12e2", &["Int32"], "1200"),
        ("18446744073709551615", &["UInt64", "Decimal128(20, 0)"], "18446744073709551615"),
        ("-1.5000", &["Decimal128(2, 1)", "Decimal128(10, 4)"], "-1.5000"),
        ("0.1", &["Float64", "Decimal128(2, 1)"], "0.1"),
        ("0.1", &["Float64", "Float32"], "0.1"),
        ("0.10000000000000001", &["Float64"], "0.1"),
        ("-inf", &["Float64", "Float32"], "-inf"),
        ("2.0", &["Float64", "Int16"], "2"),
        ("1", &["Int64", "Boolean"], "true"),
        ("2024-03-01 10:00:00+02:00", &["Timestamp(µs, \"UTC\")"], "2024-03-01T08:00:00Z"),
        ("2024-03-01 10:00", &["Timestamp(µs)", "Timestamp(ms, \"UTC\")"], "2024-03-01T10:00:00Z"),
        ("0001-01-01", &["Timestamp(µs)", "Date32"], "0001-01-01"),
        ("2024-3-1", &["Date32"], "2024-03-01"),
        ("23:59:59.999999", &["Time64(µs)"], "23:59:59.999999"),
        ("[1, null, 9007199254740993]", &["List(Int64)", "Utf8"], "[1,null,9007199254740993]"),
        (r#"{"a": 1.5}"#, &[r#"Struct("a": Float64)"#, r#"Struct("b": Int8, "A": Decimal128(2, 1))"#], "{b: , A: 1.5}"),
    ];
    for (value, types, expected) in cases {
        assert_eq!(through(value, types).as_deref(), Some(*expected), "{value} through {types:?}");
    }
}

#[test]
fn values_that_would_change_are_refused() {
    let cases: &[(&str, &[&str])] = &[
        ("128", &["Int8"]),
        ("-1", &["UInt64"]),
        ("1.5", &["Int64"]),
        ("", &["Int64"]),
        ("1.25", &["Decimal128(5, 1)"]),
        ("123.4", &["Decimal128(3, 1)"]),
        ("1e400", &["Float64"]),
        ("1e-400", &["Float64"]),
        ("1e99999", &["Float64"]),
        ("1.25", &["Decimal128(5, 2)", "Decimal128(17, 0)"]),
        ("1.5", &["Decimal128(5, 2)", "Int64"]),
        ("1.5", &["Float64", "Int64"]),
        ("NaN", &["Float64", "Decimal128(5, 2)"]),
        ("9007199254740993", &["Int64", "Float64"]),
        ("0.123456789012", &["Float64", "Float32"]),
        ("2", &["Int64", "Boolean"]),
        ("2024-03-01 10:00:00.0000001", &["Timestamp(µs)"]),
        ("2024-03-01 10:00:00.0000000001", &["Timestamp(ns)"]),
        ("2024-03-01 10:00:00", &["Date32"]),
        ("2024-03-01 10:00:00", &["Timestamp(µs)", "Date32"]),
        ("9999-01-01", &["Date32", "Timestamp(ns)"]),
        ("2016-12-31T23:59:60Z", &["Timestamp(µs)"]),
        ("03-04-24", &["Date32"]),
        ("2024-02-30", &["Date32"]),
        ("1900-02-29", &["Date32"]),
        ("202a-01-01", &["Date32"]),
        ("5", &["Int64", "Timestamp(µs)"]),
        ("[1.5]", &["List(Int64)"]),
        ("[1] [2]", &["List(Int64)"]),
        (r#"{"a": 1, "b": 2}"#, &[r#"Struct("a": Int64)"#]),
    ];
    for (value, types) in cases {
        assert!(types.len() == 1 || through(value, &types[..1]).is_some(), "{value} is no {}", types[0]);
        assert_eq!(through(value, types), None, "{value} through {types:?}");
    }
}

#[test]
fn the_misfit_is_found_by_row() {
    let row = |values: ArrayRef, column: Column| match to_column(&values, &column) {
        Err(Misfit::Value { row, .. }) => row,
        other => panic!("{other:?}"),
    };
    let column = |data_type: &str| Column::new(Field::new("c", data_type.parse().unwrap(), true));
    assert_eq!(row(Arc::new(Int64Array::from(vec![Some(1), None, Some(300)])), column("Int8")), 2);
    assert_eq!(row(Arc::new(Float64Array::from(vec![1.0, 1.5])), column("Int8")), 1);
    assert_eq!(row(texts(&["[]", "[1, 2]", "[3, 300]"]), column("List(Int8)")), 2);
    assert_eq!(row(texts(&["ééé", "abcd"]), column("Utf8").with_max_length(3)), 1);
    let instants = Arc::new(TimestampNanosecondArray::from(vec![1_000_000, 1_000]));
    assert_eq!(row(instants, column("Timestamp(µs)").with_fraction_digits(3)), 1);
}

#[test]
fn a_guessed_type_keeps_every_value() {
    let cases: &[(&[&str], &str)] = &[
        (&["1", "-20"], "Int64"),
        (&["1", "007"], "Utf8"),
        (&["+4930123456"], "Utf8"),
        (&["12E3"], "Utf8"),
        (&["1", "0.5", "1e-7"], "Float64"),
        (&["1", "12345678901234567890"], "Decimal128(38, 0)"),
        (&["0.5", "9007199254740993"], "Decimal128(38, 1)"),
        (&["TRUE", "false"], "Boolean"),
        (&["2024-01-31"], "Date32"),
        (&["2024-01-31", "2024-01-31 10:00:00"], "Timestamp(µs)"),
        (&["2024-01-31T10:00:00Z"], "Timestamp(µs, \"UTC\")"),
        (&["2024-01-31T10:00:00Z", "2024-01-31 10:00:00"], "Utf8"),
        (&["2024-01-31 10:00:00.123456789"], "Utf8"),
        (&["1", "-"], "Utf8"),
    ];
    for (values, expected) in cases {
        let guessed = TypeGuess::of(values.iter().copied()).data_type().unwrap();
        assert_eq!(guessed, expected.parse().unwrap(), "{values:?}");
        assert!(to_type(&texts(values), &guessed).is_ok(), "{values:?}");
    }
}

#[test]
fn a_struct_with_an_untyped_member_and_a_null_row_casts() {
    let members = vec![Field::new("a", DataType::Null, true)];
    let structs = arrow::array::StructArray::new(
        members.into(),
        vec![new_null_array(&DataType::Null, 2)],
        Some(vec![true, false].into()),
    );
    let cast = to_type(&(Arc::new(structs) as ArrayRef), &r#"Struct("a": Utf8)"#.parse().unwrap()).unwrap();
    assert!(cast.is_valid(0) && cast.is_null(1));
}

#[test]
fn a_uuid_becomes_its_text_and_an_unprintable_time_no_text() {
    let uuids = arrow::array::FixedSizeBinaryArray::try_from_iter([[0xab; 16]].into_iter()).unwrap();
    let text = to_type(&(Arc::new(uuids) as ArrayRef), &DataType::Utf8).unwrap();
    assert_eq!(text.as_string::<i32>().value(0), "abababab-abab-abab-abab-abababababab");
    let infinity = arrow::array::ListArray::from_iter_primitive::<arrow::datatypes::TimestampMicrosecondType, _, _>([
        Some([Some(i64::MAX)]),
    ]);
    assert!(to_type(&(Arc::new(infinity) as ArrayRef), &DataType::Utf8).is_err());
}
