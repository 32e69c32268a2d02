//! Refuses files whose surroundings show that they are not the data: the parts of an export that has not finished,
//! and the files of a table, whose log says which of their rows count.

use std::collections::HashSet;
use std::path::Path;

use merge_core::{Error, Result};

use super::found::is_hidden;

/// The folders in which Hadoop and Spark keep an export's parts until all of them are there.
pub(crate) const WORK_FOLDERS: [&str; 2] = ["_temporary", "__magic"];
/// How the names of files end that are still being copied.
const UNFINISHED: [&str; 7] = [".tmp", ".part", ".partial", ".crdownload", ".filepart", ".inprogress", "._COPYING_"];
/// The folders that make the one above them a table, each with what it is then and the way to read that.
pub(crate) const TABLE_LOGS: [(&str, &str, &str); 2] = [
    ("_delta_log", "Delta", "give its folder as the only input, with --format delta"),
    (".hoodie", "Hudi", "export it with its own engine"),
];

pub(crate) fn has_unfinished_name(name: &str) -> bool {
    UNFINISHED.iter().any(|end| name.ends_with(end))
}

pub(crate) fn unfinished_file(name: &str) -> Error {
    Error::input(
        format!("{name} has the name of a file that is still being written"),
        "wait until it is renamed; if it is whole, name it or match it with a pattern",
    )
}

pub(crate) fn unfinished_export(work_folder: &str) -> Error {
    Error::input(
        format!("the export has not finished, since {work_folder} is still there"),
        "wait for it, or run it again; if it is known to be whole, remove that folder",
    )
}

/// The error for a `folder` that has a subfolder of this `name`, if that makes it a table.
pub(crate) fn check_no_log(folder: &str, name: &str) -> Result<()> {
    let Some((_, kind, remedy)) = TABLE_LOGS.iter().find(|(log, ..)| *log == name) else { return Ok(()) };
    let cause = format!("{folder}: it is a {kind} table, whose files hold old rows too");
    Err(Error::input(cause, *remedy))
}

/// Whether a file of this name may be a table's. Tables keep their rows in Parquet files, so any other file in their
/// folder is somebody's own.
pub(crate) fn may_be_of_table(name: &str) -> bool {
    name.ends_with(".parquet")
}

pub(crate) fn check_no_table(folder: &Path) -> Result<()> {
    let mut logs = TABLE_LOGS.iter().filter(|(log, ..)| folder.join(log).exists());
    logs.try_for_each(|(log, ..)| check_no_log(&folder.display().to_string(), log))
}

/// Checks that none of the files is inside a table, however they were named. A table's hidden folders are not its data.
pub(crate) fn check_outside_tables<'a>(files: impl Iterator<Item = &'a Path>) -> Result<()> {
    let parents: HashSet<&Path> =
        files.filter(|file| may_be_of_table(&file.to_string_lossy())).filter_map(Path::parent).collect();
    for parent in parents.into_iter().filter_map(|parent| Path::new(".").join(parent).canonicalize().ok()) {
        for folder in parent.ancestors() {
            check_no_table(folder)?;
            if folder.file_name().is_some_and(|name| is_hidden(&name.to_string_lossy())) {
                break;
            }
        }
    }
    Ok(())
}

/// Checks that no export is under way into the folder, or into the one that it is a `key=value` partition of.
pub(crate) fn check_export_finished(folder: &Path) -> Result<()> {
    let Ok(real) = Path::new(".").join(folder).canonicalize() else { return Ok(()) };
    for folder in real.ancestors() {
        if let Some(work) = WORK_FOLDERS.iter().map(|name| folder.join(name)).find(|work| work.is_dir()) {
            return Err(unfinished_export(&work.display().to_string()));
        }
        if !folder.file_name().is_some_and(|name| name.to_string_lossy().contains('=')) {
            break;
        }
    }
    Ok(())
}
