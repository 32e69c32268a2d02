//! Translates a job's table entry from the spellings of Kinetica's load options.

use merge_core::kit::Entry;
use merge_core::{Error, Result};
use serde_json::{Value, json};

use crate::job::entry::{as_list, as_text, rename, take_flag, take_text};

/// Those that are ours under another name.
pub(super) const RENAMED: [(&str, &str); 16] = [
    ("bad_record_table_limit", "max_rejects"),
    ("bad_record_table_name", "rejects_table"),
    ("columns_to_load", "columns"),
    ("columns_to_skip", "skip_columns"),
    ("error_handling", "on_error"),
    ("file_type", "format"),
    ("flatten_columns", "flatten"),
    ("max_records_to_load", "limit"),
    ("name_columns_from_file", "column_names"),
    ("text_comment_string", "comment"),
    ("text_delimiter", "delimiter"),
    ("text_escape_character", "escape"),
    ("text_null_string", "null_string"),
    ("text_quote_character", "quote"),
    ("trim_space", "trim"),
    ("truncate_table", "truncate"),
];
const OTHERS: [&str; 9] = [
    "column_formats",
    "compression_type",
    "default_column_formats",
    "ignore_existing_pk",
    "ingestion_mode",
    "pk_conflict_predicate_higher",
    "pk_conflict_predicate_lower",
    "text_has_header",
    "update_on_existing_pk",
];

pub(crate) fn keys<'a>() -> impl Iterator<Item = &'a str> {
    RENAMED.iter().map(|(theirs, _)| *theirs).chain(OTHERS)
}

/// Rewrites the entry in our names. Returns whether the entry was in those spellings.
pub(crate) fn translate(entry: &mut Entry) -> Result<bool> {
    if !keys().any(|key| entry.contains_key(key)) {
        return Ok(false);
    }
    if entry.contains_key("columns_to_load") {
        entry.entry("by_position").or_insert(json!(true));
    }
    RENAMED.iter().try_for_each(|(theirs, ours)| rename(entry, theirs, ours))?;
    if let Some(has_header) = take_flag(entry, "text_has_header")? {
        entry.insert("no_header".to_owned(), json!(!has_header));
    }
    // A file's first bytes tell.
    entry.shift_remove("compression_type");
    match take_text(entry, "ingestion_mode")?.as_deref() {
        None | Some("full") => {}
        Some("dry_run" | "type_inference_only") => drop(entry.insert("dry_run".to_owned(), json!(true))),
        Some(other) => {
            return Err(Error::unknown_name("ingestion mode", other, ["full", "dry_run", "type_inference_only"]));
        }
    }
    for (kind, format) in take_object(entry, "default_column_formats")? {
        entry.insert(format!("{}_format", kind.replace("datetime", "timestamp")), strptime(&format));
    }
    let by_column = take_object(entry, "column_formats")?.into_iter();
    let by_column: Entry = by_column
        .map(|(column, kinds)| (column, kinds.as_object().and_then(|kinds| kinds.values().next()).map(strptime).into()))
        .collect();
    if !by_column.is_empty() {
        entry.insert("column_format".to_owned(), by_column.into());
    }
    key_conflicts(entry)?;
    Ok(true)
}

fn key_conflicts(entry: &mut Entry) -> Result<()> {
    let (mut updates, ignores) = (take_flag(entry, "update_on_existing_pk")?, take_flag(entry, "ignore_existing_pk")?);
    for end in ["higher", "lower"] {
        let key = format!("pk_conflict_predicate_{end}");
        if entry.get(&key).is_some_and(|column| column != "") {
            rename(entry, &key, "sequence")?;
            entry.insert("prefer".to_owned(), json!(end));
            updates = Some(true);
        }
        entry.shift_remove(&key);
    }
    let mut mode = if updates == Some(true) {
        "type-1"
    } else if ignores == Some(true) {
        "insert-missing"
    } else {
        "append"
    };
    if mode != "append" && entry.contains_key("mode") {
        return Err(Error::usage(
            "`mode` and an option for existing keys both say what happens to a known key",
            "keep one of them",
        ));
    }
    if mode != "append" {
        entry.entry("duplicates").or_insert(json!("allow"));
    } else if entry.contains_key("mode") {
        return Ok(());
    } else if entry.get("primary_keys").is_some_and(|key| as_list(key.clone()) != json!([])) {
        mode = "insert";
    }
    entry.insert("mode".to_owned(), json!(mode));
    Ok(())
}

/// A TOML table, or JSON in a string.
fn take_object(entry: &mut Entry, key: &str) -> Result<Entry> {
    let object = match entry.shift_remove(key) {
        None => Ok(Entry::new()),
        Some(Value::String(text)) => serde_json::from_str(&text),
        Some(table) => serde_json::from_value(table),
    };
    object.map_err(|_| Error::usage(format!("`{key}` is no map"), r#"give one such as {"date": "%Y.%m.%d"}"#))
}

/// One of Kinetica's date formats in the codes of strptime. There, `%s` is the seconds with their fraction.
fn strptime(format: &Value) -> Value {
    as_text(format).map(|format| format.replace("%s", "%S%.f")).into()
}
