//! The keys and values of a job file, read from TOML with their variables expanded.

use merge_core::kit::Entry;
use merge_core::{Error, Result};
use serde_json::{Value, json};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

pub(super) fn line_at(text: &str, offset: usize) -> usize {
    text.as_bytes()[..offset.min(text.len())].split(|byte| *byte == b'\n').count()
}

/// One TOML value, as a flag gives it.
pub(crate) fn parse_value(text: &str, flag: &str) -> Result<Value> {
    let value = DeValue::parse(text.trim()).map_err(|error| {
        Error::usage(format!("the value of {flag} is not TOML: {}", error.message()), "write it as in a job file")
    })?;
    to_json(&value, &|_| flag.to_owned())
}

/// Its keys stay in the file's order. `locate` names the place of a byte.
pub(super) fn to_entry(table: &DeTable, locate: &dyn Fn(usize) -> String) -> Result<Entry> {
    let mut members = Vec::from_iter(table);
    members.sort_by_key(|(key, _)| key.span().start);
    members.into_iter().map(|(key, value)| Ok((key.get_ref().to_string(), to_json(value, locate)?))).collect()
}

/// The value with its variables expanded. That is done after parsing, so that their values stay text whatever they hold. A fraction
/// stays as it was written, since a float would round it.
fn to_json(value: &Spanned<DeValue>, locate: &dyn Fn(usize) -> String) -> Result<Value> {
    Ok(match value.get_ref() {
        DeValue::String(text) => expand(text).map_err(|error| error.within(&locate(value.span().start)))?.into(),
        DeValue::Integer(number) => {
            i64::from_str_radix(number.as_str(), number.radix()).map_or_else(|_| number.to_string().into(), Value::from)
        }
        DeValue::Boolean(flag) => (*flag).into(),
        DeValue::Float(number) => number.as_str().into(),
        DeValue::Datetime(time) => time.to_string().into(),
        DeValue::Array(items) => items.iter().map(|item| to_json(item, locate)).collect::<Result<_>>()?,
        DeValue::Table(table) => to_entry(table, locate)?.into(),
    })
}

fn expand(mut text: &str) -> Result<String> {
    let mut expanded = String::new();
    while let Some((before, rest)) = text.split_once("${") {
        if let Some(before) = before.strip_suffix('$') {
            expanded.extend([before, "${"]);
            text = rest;
            continue;
        }
        let (name, after) = rest
            .split_once('}')
            .ok_or_else(|| Error::usage("a `${` in the job file is not closed", "write `$${` for a plain `${`"))?;
        expanded.extend([before, &variable(name)?]);
        text = after;
    }
    Ok(expanded + text)
}

/// The value of `NAME` or `NAME:-default`. A variable that is set to nothing would turn `feeds/${DAY}` into every day.
fn variable(reference: &str) -> Result<String> {
    let (name, default) = reference.split_once(":-").map_or((reference, None), |(name, default)| (name, Some(default)));
    let value = std::env::var(name).ok();
    let state = if value.is_some() { "empty" } else { "not set" };
    value.filter(|value| !value.trim().is_empty()).or(default.map(str::to_owned)).ok_or_else(|| {
        Error::usage(
            format!("the job file needs the variable {name}, which is {state}"),
            format!("give it a value in the environment, or write ${{{name}:-}} if it may be empty"),
        )
    })
}

pub(crate) fn as_list(value: Value) -> Value {
    if value.is_array() { value } else { json!([value]) }
}

pub(crate) fn as_text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}

/// Whether a flag is set. It may be text, as a variable's value is.
pub(crate) fn is_true(value: &Value) -> bool {
    as_text(value).is_some_and(|text| text.eq_ignore_ascii_case("true"))
}

pub(crate) fn take_text(entry: &mut Entry, key: &str) -> Result<Option<String>> {
    let value = entry.shift_remove(key);
    value
        .map(|value| {
            as_text(&value).ok_or_else(|| Error::usage(format!("`{key}` is not text"), "give it one value, in quotes"))
        })
        .transpose()
}

/// Takes a flag out of the entry. It may be text, as a variable's value is.
pub(crate) fn take_flag(entry: &mut Entry, key: &str) -> Result<Option<bool>> {
    let parse = |value: Value| {
        let flag = as_text(&value).and_then(|text| text.to_lowercase().parse().ok());
        flag.ok_or_else(|| Error::usage(format!("`{key}` is not true or false"), "correct it"))
    };
    entry.shift_remove(key).map(parse).transpose()
}

pub(crate) fn check_keys<'a>(entry: &Entry, what: &str, known: impl Iterator<Item = &'a str>) -> Result<()> {
    let known: Vec<&str> = known.collect();
    entry
        .keys()
        .find(|key| !known.contains(&key.as_str()))
        .map_or(Ok(()), |key| Err(Error::unknown_name(what, key, known)))
}

/// Splits at commas outside a name in double quotes.
pub(crate) fn split_columns(list: &str) -> Vec<String> {
    let mut names: Vec<String> = Vec::new();
    for piece in list.split(',') {
        match names.last_mut().filter(|name| name.trim_start().starts_with('"') && name.matches('"').count() % 2 == 1) {
            Some(unclosed) => unclosed.extend([",", piece]),
            None => names.push(piece.to_owned()),
        }
    }
    names.iter().map(|name| name.trim().to_owned()).collect()
}

pub(crate) fn rename(entry: &mut Entry, theirs: &str, ours: &str) -> Result<()> {
    match entry.shift_remove(theirs).and_then(|value| entry.insert(ours.to_owned(), value)) {
        Some(_) => Err(both(theirs, ours)),
        None => Ok(()),
    }
}

pub(crate) fn both(theirs: &str, ours: &str) -> Error {
    Error::usage(format!("`{theirs}` and `{ours}` mean the same, and a table's entry has both"), "keep one of them")
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_comma_inside_quotes_is_part_of_the_name() {
        assert_eq!(super::split_columns(r#"id, "last, first",5" disks"#), ["id", r#""last, first""#, r#"5" disks"#]);
    }
}
