//! Translates a job's table entry from the spellings of other merge tools, and gives it their defaults.

use merge_core::{Error, Result};
use serde_json::json;

use super::job_file::{Entry, take_text, usage};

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

pub(super) fn keys<'a>() -> impl Iterator<Item = &'a str> {
    DELTA_MERGE.iter().map(|(theirs, _)| *theirs).chain(DELTA_MERGE_PLACE).chain(MERGE_CONFIG)
}

/// Rewrites the entry in our spelling. Returns the table's own folder, if it names one.
pub(super) fn translate(entry: &mut Entry) -> Result<Option<String>> {
    merge_config(entry)?;
    delta_merge(entry)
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
    let last_folder = folder.as_deref().and_then(|folder| std::path::Path::new(folder).file_name()?.to_str());
    if let Some(table) = take_text(entry, "table")?.or_else(|| last_folder.map(|name| name.replace('.', "_"))) {
        entry.insert(
            "table".to_owned(),
            json!(database.map_or_else(|| table.clone(), |database| format!("{database}.{table}"))),
        );
    } else if database.is_some() {
        return Err(usage("`delta_db` has no table to go with it", "add `dest_table`"));
    }
    Ok(folder)
}

fn rename(entry: &mut Entry, theirs: &str, ours: &str) -> Result<()> {
    match entry.shift_remove(theirs).and_then(|value| entry.insert(ours.to_owned(), value)) {
        Some(_) => Err(both(theirs, ours)),
        None => Ok(()),
    }
}

fn both(theirs: &str, ours: &str) -> Error {
    usage(format!("`{theirs}` and `{ours}` mean the same, and a table's entry has both"), "keep one of them")
}
