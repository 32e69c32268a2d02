//! The arguments of a Spark `delta_merge` function.

use merge_core::kit::Entry;
use merge_core::{Error, Result};
use serde_json::json;

use crate::job::entry::{rename, take_text};

/// Those that are ours under another name.
pub(super) const RENAMED: [(&str, &str); 6] = [
    ("merge_type", "mode"),
    ("merge_predicate", "key"),
    ("type_2_keys", "track"),
    ("type_1_column_exclusions", "exclude"),
    ("identity_col", "identity"),
    ("truncate_dest", "truncate"),
];
const OF_PLACE: [&str; 3] = ["delta_file_path", "delta_db", "dest_table"];

pub(crate) fn keys<'a>() -> impl Iterator<Item = &'a str> {
    RENAMED.iter().map(|(theirs, _)| *theirs).chain(OF_PLACE)
}

/// Rewrites the entry in our names. Returns the table's own folder, if the entry names one.
pub(crate) fn translate(entry: &mut Entry) -> Result<Option<String>> {
    if !keys().any(|key| entry.contains_key(key)) {
        return Ok(None);
    }
    RENAMED.iter().try_for_each(|(theirs, ours)| rename(entry, theirs, ours))?;
    if !entry.contains_key("mode") {
        let remedy = "add one; where `delta_merge` is called without, that is `merge_type = \"overwrite\"`";
        return Err(Error::usage("a table's entry has no `merge_type` or `mode`", remedy));
    }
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
