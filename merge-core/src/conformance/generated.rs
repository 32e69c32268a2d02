//! Makes cases from the lists of types and of names, each of which goes through the same few writes.

use std::ops::RangeInclusive;

use arrow::datatypes::DataType;
use serde::Deserialize;
use toml::toml;

use super::case::{Case, Step, quoted_name};
use super::grid::{parse_type, quote};
use super::harness::HarnessResult;
use crate::contract::{ErrorKind, Limits};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct TypeEntry {
    name: String,
    #[serde(rename = "type")]
    data_type: String,
    /// The type to compare by, where the incoming one is only another layout of it.
    stored_as: Option<String>,
    /// Distinct values, at the type's extremes.
    values: Vec<String>,
    /// A value of this many characters is added.
    long_value: Option<usize>,
    #[serde(default)]
    not_as_key: bool,
}

#[derive(Deserialize)]
struct Entries<T> {
    entry: Vec<T>,
}

fn step(options: toml::Table, rows: String, after: String, counts: [usize; 3]) -> Step {
    let report = ["inserted", "updated", "deleted"]
        .into_iter()
        .zip(counts)
        .map(|(field, count)| (field.to_owned(), (count as i64).into()));
    Step { options, rows, after: Some(after), report: report.collect(), ..Step::default() }
}

fn table(header: &str, rows: impl IntoIterator<Item = String>) -> String {
    [header.to_owned()].into_iter().chain(rows).map(|line| line + "\n").collect()
}

pub(super) fn type_cases(file: &str, limits: &Limits) -> HarnessResult<Vec<Case>> {
    let mut cases = Vec::new();
    for entry in toml::from_str::<Entries<TypeEntry>>(file)?.entry {
        let long = entry.long_value.map(|length| "0123456789".chars().cycle().take(length).collect::<String>());
        let data_type = parse_type(&entry.data_type)?;
        let (within, beyond): (Vec<_>, Vec<_>) =
            entry.values.iter().chain(&long).partition(|value| is_within(limits, &data_type, value));
        let values: Vec<String> = within.iter().map(|value| quote(value)).collect();
        let (incoming, stored) = (&entry.data_type, entry.stored_as.as_ref().unwrap_or(&entry.data_type));
        let mut case = as_value(&entry.name, incoming, stored, &values);
        case.write.extend(beyond.iter().map(|value| Step {
            options: toml! { mode = "append" },
            rows: format!("id:long | v:{incoming}\n-1 | {}", quote(value)),
            error: Some(ErrorKind::BadRow),
            ..Step::default()
        }));
        // The connector's own reader is tried on the last write, so the refused ones go before it.
        case.write[2..].rotate_left(1);
        cases.push(case);
        if !entry.not_as_key {
            cases.push(as_key(&entry.name, incoming, stored, &values));
        }
    }
    Ok(cases)
}

fn is_within(limits: &Limits, data_type: &DataType, value: &str) -> bool {
    let digits = |text: &str| text.bytes().filter(u8::is_ascii_digit).count();
    let (whole, fraction) = value.split_once('.').unwrap_or((value, ""));
    let has_year =
        |years: &RangeInclusive<i32>| value[..4].parse().is_ok_and(|year| years.contains(&year) || year == 9999);
    match data_type {
        DataType::Decimal128(_, scale) => {
            limits.decimal_digits.is_none_or(|most| digits(whole) + *scale as usize <= most.into())
        }
        time if time.is_temporal() => {
            limits.fraction_digits.is_none_or(|most| digits(fraction) <= most.into())
                && (matches!(time, DataType::Time64(_)) || limits.years.as_ref().is_none_or(has_year))
        }
        _ => true,
    }
}

/// Inserts the values and NULL, moves each to the next row by an update, and then has them kept by one.
fn as_value(name: &str, incoming: &str, stored: &str, values: &[String]) -> Case {
    let values = [values, &["NULL".to_owned()]].concat();
    let count = values.len();
    let rows = |data_type: &str, shift: usize, note: &str| {
        table(
            &format!("id:long | v:{data_type} | note"),
            (0..count).map(|id| format!("{id} | {} | {note}", values[(id + shift) % count])),
        )
    };
    let upsert = || toml! { mode = "upsert" key = ["id"] };
    let write = vec![
        step(upsert(), rows(incoming, 0, "a"), rows(stored, 0, "a"), [count, 0, 0]),
        step(upsert(), rows(incoming, 1, "a"), rows(stored, 1, "a"), [0, count, 0]),
        step(
            upsert(),
            table("id:long | note", (0..count).map(|id| format!("{id} | b"))),
            rows(stored, 1, "b"),
            [0, count, 0],
        ),
    ];
    Case { name: format!("{name}_as_value"), write, ..Case::default() }
}

/// Inserts the keys, updates all of them, and deletes the first and then the last by themselves.
fn as_key(name: &str, incoming: &str, stored: &str, keys: &[String]) -> Case {
    let rows = |data_type: &str, keys: &[String], note: &str| {
        table(&format!("k:{data_type} | note"), keys.iter().map(|key| format!("{key} | {note}")))
    };
    let delete = |key: &String, left: &[String]| {
        let options = toml! { mode = "cdc" key = ["k"] op_column = "op" };
        step(options, format!("op | k:{incoming}\nd | {key}"), rows(stored, left, "b"), [0, 0, 1])
    };
    let upsert = || toml! { mode = "upsert" key = ["k"] };
    let last = keys.len() - 1;
    let write = vec![
        step(upsert(), rows(incoming, keys, "a"), rows(stored, keys, "a"), [keys.len(), 0, 0]),
        step(upsert(), rows(incoming, keys, "b"), rows(stored, keys, "b"), [0, keys.len(), 0]),
        delete(&keys[0], &keys[1..]),
        delete(&keys[last], &keys[1..last]),
    ];
    Case { name: format!("{name}_as_key"), write, ..Case::default() }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NameEntry {
    name: String,
    text: String,
}

pub(super) fn name_cases(file: &str) -> HarnessResult<Vec<Case>> {
    let entries = toml::from_str::<Entries<NameEntry>>(file)?.entry;
    let cases = entries.iter().flat_map(|NameEntry { name, text }| {
        [
            every_mode(format!("{name}_as_table_and_key"), Some(text), text, "v", text),
            every_mode(format!("{name}_as_column"), None, "k", text, text),
            in_history(format!("{name}_in_history"), text),
        ]
    });
    Ok(cases.collect())
}

/// A case that takes a name through every mode. `text` is also a key's and a column's value.
fn every_mode(name: String, table: Option<&String>, key: &str, column: &str, text: &str) -> Case {
    let (header, text) = (format!("{} | {}", quote(key), quote(column)), quote(text));
    let options = |mode: &str| {
        let mut options = toml! { mode = mode };
        if mode != "overwrite" {
            options.insert("key".to_owned(), vec![quoted_name(key)].into());
        }
        if mode == "cdc" {
            options.insert("op_column".to_owned(), "op".into());
        }
        options
    };
    let rows = |lines: &[&str]| self::table(&header, lines.iter().map(|line| line.replace('@', &text)));
    let feed = format!("op | {}", rows(&["u | @ | c", "d | x | NULL", "i | z | @"]));
    let write = vec![
        step(options("upsert"), rows(&["@ | a", "x | @"]), rows(&["@ | a", "x | @"]), [2, 0, 0]),
        step(options("upsert"), rows(&["@ | @", "y | b"]), rows(&["@ | @", "x | @", "y | b"]), [1, 1, 0]),
        step(options("cdc"), feed, rows(&["@ | c", "y | b", "z | @"]), [1, 1, 1]),
        step(
            options("insert-missing"),
            rows(&["@ | d", "x | d"]),
            rows(&["@ | c", "x | d", "y | b", "z | @"]),
            [1, 0, 0],
        ),
        step(options("overwrite-by-key"), rows(&["@ | e"]), rows(&["@ | e", "x | d", "y | b", "z | @"]), [1, 0, 1]),
        step(options("overwrite"), rows(&["@ | @"]), rows(&["@ | @"]), [1, 0, 4]),
    ];
    Case { name, table: table.cloned(), write, ..Case::default() }
}

/// A case that takes a name through a history. The name is that of the table, the key and the batch, in the mode that
/// reads stored rows.
fn in_history(name: String, text: &str) -> Case {
    let options = |day: i64| {
        let (key, as_of) = (quoted_name(text), format!("2024-01-0{day}"));
        toml! { mode = "type-2" key = [key] as_of = as_of batch_id = text batch_number = day }
    };
    let cell = quote(text);
    let header = format!("{cell} | v | valid_from:timestamp | valid_to:timestamp | is_current:boolean");
    let first = format!("{header}\n{cell} | a | 2024-01-01 | NULL | true");
    let both = format!("{header}\n{cell} | a | 2024-01-01 | 2024-01-02 | false\n{cell} | b | 2024-01-02 | NULL | true");
    let repeated = Step {
        options: options(2),
        rows: format!("{cell} | v\n{cell} | b"),
        report: toml! { status = "already_applied" },
        ..Step::default()
    };
    let write = vec![
        step(options(1), format!("{cell} | v\n{cell} | a"), first, [1, 0, 0]),
        step(options(2), format!("{cell} | v\n{cell} | b"), both, [1, 1, 0]),
        repeated,
    ];
    Case { name, table: Some(text.to_owned()), write, ..Case::default() }
}
