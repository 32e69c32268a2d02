//! Finds the files of a record that no version within the retention time needs.

use std::collections::HashSet;

use merge_core::Result;
use merge_lake::record::{Head, Pointer};
use merge_lake::storage::Listed;
use serde_json::Value;

use crate::log::{Version, actions_of};
use crate::storage::RECORD;

/// Those among the `listed` files. A restore may go back to the head that was in force when files became `is_old`.
pub(super) fn unneeded_record_files<'a>(
    latest: &Version,
    listed: &'a [Listed],
    is_old: impl Fn(&Listed) -> bool,
) -> Result<Vec<&'a Listed>> {
    let storage = latest.storage.as_ref();
    let mut old: Vec<(Pointer, &Listed)> = listed
        .iter()
        .filter(|file| is_old(file))
        .filter_map(|file| Some((RECORD.pointer_of(&file.name)?, file)))
        .collect();
    old.sort_by_key(|(pointer, _)| std::cmp::Reverse(*pointer));
    let mut in_force = None;
    for &(pointer, _) in old.iter().filter(|(pointer, file)| file.name == RECORD.head_file(*pointer)) {
        // A writer that was killed has left a head which no commit names.
        let is_named = |actions: Vec<Value>| actions.iter().any(|action| action["txn"]["version"] == pointer.0);
        if pointer.version() <= latest.number() && actions_of(storage, pointer.version())?.is_none_or(is_named) {
            in_force = Some(pointer);
            break;
        }
    }
    let mut needed = HashSet::new();
    for pointer in in_force.into_iter().chain(latest.pointer()?) {
        needed.extend(Head::read(storage, RECORD, Some(pointer))?.run_files().chain([RECORD.head_file(pointer)]));
    }
    Ok(old.into_iter().map(|(_, file)| file).filter(|file| !needed.contains(&file.name)).collect())
}
