//! The fields of a `MergeCfg`.

use merge_core::kit::Entry;
use merge_core::{Error, Result};
use serde_json::json;

use crate::job::entry::{both, rename, take_text};

pub(crate) const KEYS: [&str; 2] = ["if_table_exists", "on"];

pub(crate) fn translate(entry: &mut Entry) -> Result<()> {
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
            entry.insert("mode".to_owned(), json!("merge"))
        }
        Some(mode @ ("append" | "replace")) => entry.insert("mode".to_owned(), json!(mode)),
        Some(other) => {
            return Err(Error::unknown_name("value of if_table_exists", other, ["merge", "append", "replace"]));
        }
    };
    Ok(())
}
