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
pub(crate) const TABLE_LOGS: [TableLog; 3] = [
    TableLog {
        folder: "_delta_log",
        marks: &[],
        data_endings: &[".parquet"],
        table: "a Delta table",
        remedy: "give its folder as the only input, with --format delta",
    },
    TableLog {
        folder: ".hoodie",
        marks: &[],
        data_endings: &[".parquet"],
        table: "a Hudi table",
        remedy: "export it with its own engine",
    },
    TableLog {
        folder: "metadata",
        marks: &[".metadata.json", "-m0.avro"],
        data_endings: &[".parquet", ".avro"],
        table: "an Iceberg table",
        remedy: "pipe in `mergesink read --from CATALOG --table NAME --format arrow`",
    },
];

/// A folder that makes the one above it a table.
pub(crate) struct TableLog {
    pub(crate) folder: &'static str,
    /// If anybody might call a folder so, one of its files must end in one of these.
    marks: &'static [&'static str],
    /// A file of another kind in the table's folder is somebody's own.
    data_endings: &'static [&'static str],
    table: &'static str,
    remedy: &'static str,
}

impl TableLog {
    /// Whether a file of this name in the folder shows that it is the log.
    pub(crate) fn is_shown_by(&self, name: &str) -> bool {
        self.marks.is_empty() || self.marks.iter().any(|mark| name.ends_with(mark))
    }

    /// Whether a file of this name may hold the table's rows.
    pub(crate) fn may_list(&self, name: &str) -> bool {
        self.data_endings.iter().any(|ending| name.ends_with(ending))
    }

    pub(crate) fn refusal(&self, table_folder: &str) -> Error {
        Error::input(format!("{table_folder}: it is {}, whose files hold old rows too", self.table), self.remedy)
    }

    fn check_not_in(&self, folder: &Path) -> Result<()> {
        let log = folder.join(self.folder);
        let names = || log.read_dir().into_iter().flatten().flatten().map(|file| file.file_name());
        match log.exists() && (self.marks.is_empty() || names().any(|name| self.is_shown_by(&name.to_string_lossy()))) {
            true => Err(self.refusal(&folder.display().to_string())),
            false => Ok(()),
        }
    }
}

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

pub(crate) fn check_no_table(folder: &Path) -> Result<()> {
    TABLE_LOGS.iter().try_for_each(|log| log.check_not_in(folder))
}

/// Checks that none of the files is inside a table, however they were named. A table's hidden folders are not its data.
pub(crate) fn check_outside_tables<'a>(files: impl Iterator<Item = &'a Path> + Clone) -> Result<()> {
    for log in &TABLE_LOGS {
        let parents: HashSet<&Path> =
            files.clone().filter(|file| log.may_list(&file.to_string_lossy())).filter_map(Path::parent).collect();
        let mut checked = HashSet::new();
        for parent in parents.into_iter().filter_map(|parent| Path::new(".").join(parent).canonicalize().ok()) {
            for folder in parent.ancestors().take_while(|folder| checked.insert(folder.to_path_buf())) {
                log.check_not_in(folder)?;
                if folder.file_name().is_some_and(|name| is_hidden(&name.to_string_lossy())) {
                    break;
                }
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
