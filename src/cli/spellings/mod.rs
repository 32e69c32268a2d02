//! Translates a job's table entry from the spellings of other merge tools.
//!
//! An option keeps its meaning there, but brings no default that deletes or drops anything for the other options.

mod delta_merge;
pub(super) mod jdbc_sink;
pub(super) mod kinetica_load;
pub(super) mod kinetica_table;
mod merge_config;

use merge_core::{Error, Result};

use super::entry::Entry;

pub(super) fn keys<'a>() -> impl Iterator<Item = &'a str> {
    delta_merge::keys().chain(merge_config::KEYS).chain(jdbc_sink::keys()).chain(kinetica_load::keys())
}

/// Rewrites the entry in our spelling. Returns the table's own folder, if it names one.
pub(super) fn translate(entry: &mut Entry) -> Result<Option<String>> {
    merge_config::translate(entry)?;
    delta_merge::translate(entry)
}

fn rename(entry: &mut Entry, theirs: &str, ours: &str) -> Result<()> {
    match entry.shift_remove(theirs).and_then(|value| entry.insert(ours.to_owned(), value)) {
        Some(_) => Err(both(theirs, ours)),
        None => Ok(()),
    }
}

fn both(theirs: &str, ours: &str) -> Error {
    Error::usage(format!("`{theirs}` and `{ours}` mean the same, and a table's entry has both"), "keep one of them")
}
