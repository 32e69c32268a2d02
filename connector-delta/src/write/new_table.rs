//! Checks that a new table's place is free. Everything here blocks.

use merge_core::{Error, Result};
use merge_lake::files::is_ours;
use merge_lake::storage::{Listed, Storage};
use merge_lake::table::conflict;

/// Refuses a place that holds another table or other files. A vacuum, ours or any other engine's, deletes the files
/// below a table that its log does not name.
pub(crate) fn check_place(storage: &dyn Storage) -> Result<()> {
    if let Some(other) = storage.overlapping_table() {
        return Err(Error::usage(
            format!("a new table there would overlap the table at {other}"),
            "point --to at a table's own folder, or at the folder above it and name the table with --table",
        ));
    }
    let Some(file) = storage.list(is_foreign, 1)?.pop() else { return Ok(()) };
    if storage.holds_table()? {
        return Err(conflict("created the table"));
    }
    Err(Error::usage(
        format!("there is no Delta table at {storage}, but there are other files, such as {}", file.name),
        "give the new table an empty folder, such as one below this with --table; these files can be its input",
    ))
}

/// Whether the file may be somebody else's data. Hidden files and notes are no data. Files of our own are those of a
/// first write that was killed, or is under way. An empty object may stand for a folder.
fn is_foreign(file: &Listed) -> bool {
    let name = file.name.rsplit('/').next().unwrap_or_default().to_lowercase();
    let is_hidden =
        file.name.split('/').any(|part| part.starts_with('.') || part.starts_with('_') && !part.contains('='));
    let is_note = name.starts_with("readme") || ["desktop.ini", "thumbs.db"].contains(&name.as_str());
    file.size > 0 && !is_hidden && !is_note && !is_ours(&file.name)
}
