//! Gives the rejected lines back, and notices when they return as if they were a whole input.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use arrow::array::{Array, AsArray, StringArray};
use arrow::datatypes::Field;
use merge_core::{Error, Result};
use tracing::warn;

use super::file::mend_end;
use super::layout::{COLUMNS, DEFAULT_PREFIX, INPUT_END, private};
use crate::files::read_plain_csv;

/// Rejected lines that can be loaded as one file.
struct Group {
    /// The input of the first.
    file: String,
    /// Empty if there is none.
    header: String,
    /// The `key=value` folders of their inputs.
    folders: PathBuf,
    lines: Vec<String>,
}

impl Group {
    fn text(&self) -> String {
        let header = Some(&self.header).filter(|header| !header.is_empty());
        header.into_iter().chain(&self.lines).flat_map(|line| [line, "\n"]).collect()
    }

    fn is_json(&self) -> bool {
        self.header.is_empty() && self.lines.iter().any(|line| line.starts_with('{'))
    }
}

/// Saves the lines of a reject file in a new `folder`, and returns the files' paths. There is a file for each header, in
/// the `key=value` folders that its lines came from. `file` chooses those of one input. It blocks.
///
/// # Errors
/// It is no reject file, or the folder exists.
pub fn save_rejected_lines(path: &Path, file: Option<&str>, folder: &Path) -> Result<Vec<PathBuf>> {
    save(&read(path, file)?, folder).map_err(|error| {
        Error::destination(
            format!("cannot write {}: {error}", folder.display()),
            "give --into a folder that does not exist yet",
        )
    })
}

/// The lines of a reject file as they came, below their header. `file` chooses those of one input. It blocks.
///
/// # Errors
/// It is no reject file, or its lines cannot be loaded as one file.
pub fn rejected_lines(path: &Path, file: Option<&str>) -> Result<String> {
    let groups = read(path, file)?;
    let remedy = "save them apart with --into FOLDER, or choose one input with --file";
    match groups.as_slice() {
        [] => Ok(String::new()),
        [one, other, ..] if one.folders != other.folders => {
            Err(Error::usage(format!("the folders of {} and {} bring different values", one.file, other.file), remedy))
        }
        [one, other, ..] => {
            Err(Error::usage(format!("{} and {} have different headers", one.file, other.file), remedy))
        }
        [only] if only.folders.as_os_str().is_empty() => Ok(only.text()),
        [only] if file.is_none() => Err(Error::usage(
            format!("the lines lack the values that the folders of {} bring", only.file),
            "save them with those folders with --into FOLDER, or name that input with --file and load them with --set",
        )),
        [only] => {
            warn!("load these lines with --set for each value of {}", only.folders.display());
            Ok(only.text())
        }
    }
}

fn save(groups: &[Group], folder: &Path) -> io::Result<Vec<PathBuf>> {
    fs::create_dir(folder)?;
    let mut paths = Vec::new();
    for (number, group) in (1..).zip(groups) {
        let own_folder = folder.join(&group.folders);
        let path = own_folder.join(format!("{number}.{}", if group.is_json() { "jsonl" } else { "csv" }));
        fs::create_dir_all(own_folder)?;
        private().open(&path)?.write_all(group.text().as_bytes())?;
        paths.push(path);
    }
    Ok(paths)
}

fn read(path: &Path, only_file: Option<&str>) -> Result<Vec<Group>> {
    mend_end(path);
    let (mut groups, mut positions, mut seen) = (Vec::<Group>::new(), HashMap::new(), HashSet::new());
    if path.is_file() && path.metadata().is_ok_and(|metadata| metadata.len() == 0) {
        return Ok(groups);
    }
    let (mut last_file, mut header) = (String::new(), String::new());
    read_plain_csv(path, |rows| {
        let columns = COLUMNS.iter().map(|name| rows.column_by_name(name).map(|values| values.as_string::<i32>()));
        let columns: Option<Vec<&StringArray>> = columns.collect();
        let columns = columns.ok_or_else(|| {
            Error::usage(format!("{} is no reject file", path.display()), "name the file of --rejects")
        })?;
        for row in 0..rows.num_rows() {
            let [number, line, _, file, own_header] = [0, 1, 2, 3, 4].map(|column| {
                let cell = columns[column].value(row);
                cell.strip_prefix('\'').unwrap_or(cell)
            });
            if columns[4].is_valid(row) || file != last_file {
                (last_file, header) = (file.to_owned(), own_header.to_owned());
            }
            if only_file.is_some_and(|only| !Path::new(file).ends_with(only)) {
                continue;
            }
            let below_input = file.rsplit_once(INPUT_END).map_or(file, |(_, below)| below);
            let folders = Path::new(below_input).parent().into_iter().flatten();
            let folders: PathBuf = folders.filter(|folder| folder.to_string_lossy().contains('=')).collect();
            let position = *positions.entry((header.clone(), folders.clone())).or_insert(groups.len());
            if position == groups.len() {
                groups.push(Group { file: file.to_owned(), header: header.clone(), folders, lines: Vec::new() });
            }
            // A line may be bad for two tables, or have come again after a restart.
            if seen.insert((position, [file, number, line].join("\0"))) {
                groups[position].lines.push(line.to_owned());
            }
        }
        Ok(())
    })?;
    Ok(groups)
}

/// For a write that deletes what its input lacks: refuses an input of so many `rows` and these `columns` if it may be
/// the mended rejects of an earlier write. Those are in the `named` reject file, or else in one of the default name.
/// It blocks.
pub(crate) fn check_not_mended(named: Option<&Path>, rows: usize, columns: &[Field]) -> Result<()> {
    let unnamed = || {
        let names = fs::read_dir(".").into_iter().flatten().flatten().map(|entry| PathBuf::from(entry.file_name()));
        names.filter(|name| name.to_string_lossy().trim_start_matches('_').starts_with(DEFAULT_PREFIX)).collect()
    };
    // Rejects under another header are another table's. A name with these characters is spelt otherwise there.
    let is_of_input = |group: &&Group| {
        let names = if group.is_json() { group.lines.concat() } else { group.header.clone() };
        names.is_empty()
            || columns.iter().map(Field::name).all(|name| name.contains(['"', '\\']) || names.contains(name))
    };
    let has_room = |path: &PathBuf| path.metadata().is_ok_and(|found| found.is_file() && found.len() > rows as u64);
    for path in named.map_or_else(unnamed, |named| vec![named.to_owned()]).into_iter().filter(has_room) {
        let groups = read(&path, None).unwrap_or_default();
        if (1..=groups.iter().filter(is_of_input).map(|group| group.lines.len()).sum()).contains(&rows) {
            let path = path.display();
            let cause = format!(
                "the input has no more rows than {path} has rejects; if it is those, this write would delete the rows that were good"
            );
            return Err(Error::input(
                cause,
                format!(
                    "for mended rejects add --mended, or `mended = true` to the job's table; if the input is whole, move {path} away"
                ),
            ));
        }
    }
    Ok(())
}
