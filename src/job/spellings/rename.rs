//! Gives another tool's option our name.

use merge_core::kit::Entry;
use merge_core::{Error, Result};

pub(crate) fn rename(entry: &mut Entry, theirs: &str, ours: &str) -> Result<()> {
    match entry.shift_remove(theirs).and_then(|value| entry.insert(ours.to_owned(), value)) {
        Some(_) => Err(both(theirs, ours)),
        None => Ok(()),
    }
}

pub(crate) fn both(theirs: &str, ours: &str) -> Error {
    Error::usage(format!("`{theirs}` and `{ours}` mean the same, and a table's entry has both"), "keep one of them")
}
