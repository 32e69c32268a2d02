//! The keys of all other tools, and the translations that need nothing but the entry.

use merge_core::Result;
use merge_core::kit::Entry;

use super::{delta_merge, jdbc_sink, load_options, merge_config};

pub(crate) fn other_tools_keys<'a>() -> impl Iterator<Item = &'a str> {
    delta_merge::keys().chain(merge_config::KEYS).chain(jdbc_sink::keys()).chain(load_options::keys())
}

/// Rewrites the entry in our spelling. Returns the table's own folder, if it names one.
pub(crate) fn translate_entry(entry: &mut Entry) -> Result<Option<String>> {
    merge_config::translate(entry)?;
    delta_merge::translate(entry)
}

/// The other tools' names for one of our keys.
pub(crate) fn other_names(ours: &str) -> impl Iterator<Item = &'static str> {
    let others = [("on", "key"), ("primary_keys", "key"), ("if_table_exists", "mode")];
    let all = delta_merge::RENAMED.into_iter().chain(load_options::RENAMED).chain(others);
    all.filter(move |(_, own)| *own == ours).map(|(theirs, _)| theirs)
}
