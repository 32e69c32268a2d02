//! The options of a SeaTunnel JDBC sink.

use merge_core::kit::Entry;
use merge_core::kit::sql::SinkOptions;
use merge_core::{Error, Result};
use serde_json::{Value, json};

use crate::connectors::Options;
use crate::job::entry::{rename, split_columns, take_flag};

/// Those that describe the write.
const OF_WRITE: [&str; 3] = ["primary_keys", "enable_upsert", "generate_sink_sql"];

pub(crate) fn of_connection<'a>() -> impl Iterator<Item = &'a str> {
    SinkOptions::NAMES.iter().copied().chain(["properties", "url"])
}

pub(crate) fn keys<'a>() -> impl Iterator<Item = &'a str> {
    OF_WRITE.into_iter().chain(of_connection())
}

/// Takes out a JDBC sink's `url` and the connector's options, which hold for the whole write.
pub(crate) fn take_connection(entry: &mut Entry) -> Entry {
    of_connection().filter_map(|key| entry.shift_remove_entry(key)).collect()
}

/// Moves the options that describe a JDBC sink's write out of the destination's, into every entry. The
/// connector's `own_options` stay.
pub(crate) fn take_write_options(options: &mut Options, own_options: &[&str]) -> Entry {
    let value = |key: &str, text: String| match key {
        "primary_keys" => json!(split_columns(&text)),
        _ => json!(text),
    };
    OF_WRITE
        .into_iter()
        .chain(["table"])
        .filter(|key| !own_options.contains(key))
        .filter_map(|key| Some((key.to_owned(), value(key, options.remove(key)?))))
        .collect()
}

/// Whether options alone can say what the mode is.
pub(crate) fn implies_mode(entry: &Entry, options: &Options) -> bool {
    options.contains_key("query") || OF_WRITE.iter().any(|key| entry.contains_key(*key))
}

/// Keys mean an upsert, or with markers a change feed. `enable_upsert = false` promises that every key is new.
pub(crate) fn translate(entry: &mut Entry, has_query: bool) -> Result<()> {
    let (generates, upserts) = (take_flag(entry, "generate_sink_sql")?, take_flag(entry, "enable_upsert")?);
    match generates {
        Some(true) if has_query => {
            return Err(Error::usage(
                "`generate_sink_sql` and `query` both say which statements to run",
                "keep one of them",
            ));
        }
        Some(false) if !has_query => {
            return Err(Error::usage(
                "`generate_sink_sql` is false, and there is no `query`",
                "add one, or leave it out",
            ));
        }
        _ => {}
    }
    if let Some(Value::String(list)) = entry.get("primary_keys") {
        entry.insert("primary_keys".to_owned(), json!(split_columns(list)));
    }
    let keys_may_repeat = entry.contains_key("primary_keys");
    rename(entry, "primary_keys", "key")?;
    if entry.contains_key("mode") {
        return upserts.map_or(Ok(()), |_| {
            Err(Error::usage("`enable_upsert` and `mode` both say what happens to a known key", "keep one of them"))
        });
    }
    let has_key = entry.get("key").is_some_and(|key| *key != json!([]));
    let implied = match (has_key, entry.contains_key("op_column"), upserts.unwrap_or(true)) {
        (true, true, _) => json!({"mode": "cdc"}),
        (true, false, true) if keys_may_repeat => json!({"mode": "type-1", "duplicates": "allow"}),
        (true, false, true) => json!({"mode": "type-1"}),
        (true, false, false) => json!({"mode": "insert"}),
        (false, ..) => json!({"mode": "append"}),
    };
    for (key, value) in implied.as_object().into_iter().flatten() {
        entry.entry(key).or_insert_with(|| value.clone());
    }
    Ok(())
}
