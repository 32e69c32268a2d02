//! What a table's entry may say of a new Kinetica table.

use merge_core::{Error, Result};
use serde_json::Value;

use crate::Options;
use crate::cli::entry::{Entry, as_text};
use crate::connectors::{KINETICA_SCHEMES, scheme};

const KEYS: [&str; 4] = ["primary_keys", "shard_keys", "text_search_columns", "text_search_min_column_length"];

/// Whether the destination has an option of this name.
pub(super) fn is_option(key: &str, url: &str) -> bool {
    KEYS.contains(&key) && scheme(url).is_some_and(|scheme| KINETICA_SCHEMES.contains(&scheme.to_lowercase().as_str()))
}

/// Moves what an entry says of a new Kinetica table into the destination's options, as `NAME.TABLE`.
/// With no key and no mode, `primary_keys` stays too, and means what it does to a JDBC sink.
pub(in crate::cli) fn take_options(entry: &mut Entry, options: &mut Options, url: &str) -> Result<()> {
    let table = entry.get("table").and_then(as_text).unwrap_or_default();
    for key in KEYS.into_iter().filter(|key| is_option(key, url)) {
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
pub(in crate::cli) fn column_list(name: &str, value: &Value) -> Option<String> {
    let columns = value.as_array().filter(|_| KEYS.iter().any(|key| name.starts_with(key)))?;
    Some(columns.iter().map(as_text).collect::<Option<Vec<_>>>()?.join(","))
}
