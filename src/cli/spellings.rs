//! Translates a job's table entry from the spellings of other merge tools, and gives it their defaults.

use merge_core::{Error, Mode, Result};
use serde_json::{Value, json};

use super::args::split_columns;
use super::entry::{Entry, as_text, take_text};
use crate::Options;
use crate::connectors::{KINETICA_SCHEMES, scheme};
use crate::files::debezium::{OP_COLUMN, OP_MAP};

/// The arguments of a Spark `delta_merge` function that are ours under another name.
const DELTA_MERGE: [(&str, &str); 6] = [
    ("merge_type", "mode"),
    ("merge_predicate", "key"),
    ("type_2_keys", "track"),
    ("type_1_column_exclusions", "exclude"),
    ("identity_col", "identity"),
    ("truncate_dest", "truncate"),
];
const DELTA_MERGE_PLACE: [&str; 3] = ["delta_file_path", "delta_db", "dest_table"];
const MERGE_CONFIG: [&str; 2] = ["if_table_exists", "on"];

/// The options of a JDBC sink that describe the write, and those that are the connector's.
const JDBC_SINK: [&str; 3] = ["primary_keys", "enable_upsert", "generate_sink_sql"];
const JDBC_OPTIONS: [&str; 15] = [
    "auto_commit",
    "batch_size",
    "connection_check_timeout_sec",
    "database",
    "driver",
    "max_commit_attempts",
    "max_retries",
    "parallelism",
    "partition_column",
    "password",
    "properties",
    "query",
    "support_upsert_by_query_primary_key_exist",
    "transaction_timeout_sec",
    "user",
];

const OF_KINETICA_TABLES: [&str; 4] =
    ["primary_keys", "shard_keys", "text_search_columns", "text_search_min_column_length"];

pub(super) fn keys<'a>() -> impl Iterator<Item = &'a str> {
    DELTA_MERGE
        .iter()
        .map(|(theirs, _)| *theirs)
        .chain(DELTA_MERGE_PLACE)
        .chain(MERGE_CONFIG)
        .chain(JDBC_SINK)
        .chain(JDBC_OPTIONS)
        .chain(["url"])
        .chain(super::load_spellings::keys())
}

/// Rewrites the entry in our spelling. Returns the table's own folder, if it names one.
pub(super) fn translate(entry: &mut Entry) -> Result<Option<String>> {
    merge_config(entry)?;
    delta_merge(entry)
}

/// Takes out a JDBC sink's `url` and the connector's options, which hold for the whole write.
pub(super) fn take_connection(entry: &mut Entry) -> Entry {
    JDBC_OPTIONS.into_iter().chain(["url"]).filter_map(|key| entry.shift_remove_entry(key)).collect()
}

/// Moves the options that describe a JDBC sink's write out of the destination's, into every entry.
pub(super) fn take_write_options(options: &mut Options, url: &str) -> Entry {
    let value = |key: &str, text: String| match key {
        "primary_keys" => json!(split_columns(&text)),
        "table" => json!(text),
        _ => text.to_lowercase().parse::<bool>().map_or(json!(text), Value::from),
    };
    JDBC_SINK
        .into_iter()
        .chain(["table"])
        .filter(|key| !(is_kinetica(url) && OF_KINETICA_TABLES.contains(key)))
        .filter_map(|key| Some((key.to_owned(), value(key, options.remove(key)?))))
        .collect()
}

fn is_kinetica(url: &str) -> bool {
    scheme(url).is_some_and(|scheme| KINETICA_SCHEMES.contains(&scheme.to_lowercase().as_str()))
}

/// Moves what an entry says of a new Kinetica table into the destination's options, as `NAME.TABLE`.
/// With no key and no mode, `primary_keys` stays too, and means what it does to a JDBC sink.
pub(super) fn take_table_options(entry: &mut Entry, options: &mut Options, url: &str) -> Result<()> {
    let table = entry.get("table").and_then(as_text).unwrap_or_default();
    for key in OF_KINETICA_TABLES.into_iter().filter(|_| is_kinetica(url)) {
        let stays = key == "primary_keys" && !entry.contains_key("mode") && !entry.contains_key("key");
        let Some(value) = (if stays { entry.get(key).cloned() } else { entry.shift_remove(key) }) else { continue };
        let text = as_text(&value).or_else(|| column_list(key, &value));
        options.insert(
            format!("{key}.{table}"),
            text.ok_or_else(|| Error::usage(format!("`{key}` is no list of columns"), "correct it"))?,
        );
    }
    Ok(())
}

/// The text of an option that may be given as a list of columns.
pub(super) fn column_list(name: &str, value: &Value) -> Option<String> {
    let columns = value.as_array().filter(|_| OF_KINETICA_TABLES.iter().any(|key| name.starts_with(key)))?;
    Some(columns.iter().map(as_text).collect::<Option<Vec<_>>>()?.join(","))
}

/// Whether options alone can say what the mode is.
pub(super) fn is_jdbc_sink(entry: &Entry, options: &Options) -> bool {
    options.contains_key("query") || JDBC_SINK.iter().any(|key| entry.contains_key(*key))
}

/// Keys mean an upsert, or with markers a change feed. `enable_upsert = false` promises that inserts are new.
pub(super) fn jdbc_sink(entry: &mut Entry, has_query: bool) -> Result<()> {
    let mut flag = |key: &str| {
        let value = entry.shift_remove(key).map(|value| {
            value.as_bool().ok_or_else(|| Error::usage(format!("`{key}` is not true or false"), "correct it"))
        });
        value.transpose()
    };
    let (generates, upserts) = (flag("generate_sink_sql")?, flag("enable_upsert")?);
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
    rename(entry, "primary_keys", "key")?;
    if entry.contains_key("mode") {
        return upserts.map_or(Ok(()), |_| {
            Err(Error::usage("`enable_upsert` and `mode` both say what happens to a known key", "keep one of them"))
        });
    }
    let has_key = entry.get("key").is_some_and(|key| *key != json!([]));
    let implied = match (has_key, entry.contains_key("op_column"), upserts.unwrap_or(true)) {
        (true, true, upserts) => json!({"mode": "cdc", "upsert": upserts}),
        (true, false, true) => json!({"mode": "type-1", "duplicates": "allow"}),
        _ => {
            entry.shift_remove("key");
            json!({"mode": "append"})
        }
    };
    for (key, value) in implied.as_object().into_iter().flatten() {
        entry.entry(key).or_insert_with(|| value.clone());
    }
    Ok(())
}

/// Debezium's events bring their own markers, and may be sent again.
pub(super) fn debezium(entry: &mut Entry) -> Result<()> {
    if entry.contains_key("op_column") || entry.contains_key("op_map") {
        return Err(Error::usage("Debezium's events have markers of their own", "leave out --op-column and --op-map"));
    }
    let mode = entry.entry("mode").or_insert(json!("cdc")).as_str().and_then(|mode| mode.parse().ok());
    if let Some(other) = mode.filter(|mode| !matches!(mode, Mode::Cdc | Mode::Type2)) {
        return Err(Error::usage(format!("mode {other} cannot follow Debezium's events"), "use cdc or type-2"));
    }
    let op_map: Entry = OP_MAP.into_iter().map(|(marker, meaning)| (marker.to_owned(), json!(meaning))).collect();
    entry.extend(
        [("op_column", json!(OP_COLUMN)), ("op_map", op_map.into()), ("upsert", json!(true))]
            .map(|(key, value)| (key.to_owned(), value)),
    );
    Ok(())
}

fn merge_config(entry: &mut Entry) -> Result<()> {
    let action = take_text(entry, "if_table_exists")?;
    if action.is_none() && !entry.contains_key("on") {
        return Ok(());
    }
    rename(entry, "on", "key")?;
    match action.as_deref() {
        None if entry.contains_key("mode") => return Ok(()),
        Some(_) if entry.contains_key("mode") => return Err(both("if_table_exists", "mode")),
        None | Some("merge") => {
            entry.entry("schema").or_insert(json!("ignore"));
            entry.insert("mode".to_owned(), json!("cdc"))
        }
        Some(mode @ ("append" | "replace")) => entry.insert("mode".to_owned(), json!(mode)),
        Some(other) => {
            return Err(Error::unknown_name("value of if_table_exists", other, ["merge", "append", "replace"]));
        }
    };
    Ok(())
}

fn delta_merge(entry: &mut Entry) -> Result<Option<String>> {
    if !DELTA_MERGE.iter().map(|(theirs, _)| *theirs).chain(DELTA_MERGE_PLACE).any(|key| entry.contains_key(key)) {
        return Ok(None);
    }
    DELTA_MERGE.iter().try_for_each(|(theirs, ours)| rename(entry, theirs, ours))?;
    entry.entry("mode").or_insert(json!("overwrite"));
    let database = take_text(entry, "delta_db")?;
    rename(entry, "dest_table", "table")?;
    let folder = take_text(entry, "delta_file_path")?;
    let named_by_folder = folder.as_ref().map(|folder| format!("\"{}\"", folder.replace('"', "\"\"")));
    if let Some(table) = take_text(entry, "table")?.or(named_by_folder) {
        entry.insert(
            "table".to_owned(),
            json!(database.map_or_else(|| table.clone(), |database| format!("{database}.{table}"))),
        );
    } else if database.is_some() {
        return Err(Error::usage("`delta_db` has no table to go with it", "add `dest_table`"));
    }
    Ok(folder)
}

pub(super) fn rename(entry: &mut Entry, theirs: &str, ours: &str) -> Result<()> {
    match entry.shift_remove(theirs).and_then(|value| entry.insert(ours.to_owned(), value)) {
        Some(_) => Err(both(theirs, ours)),
        None => Ok(()),
    }
}

fn both(theirs: &str, ours: &str) -> Error {
    Error::usage(format!("`{theirs}` and `{ours}` mean the same, and a table's entry has both"), "keep one of them")
}
