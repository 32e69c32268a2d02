//! The reject file: CSV that is safe to open in a spreadsheet, and from which the rejected lines come back exactly.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use arrow::array::{AsArray, StringArray};
use merge_core::{Error, ErrorKind, Reject, Result};
use tracing::warn;

use crate::files;

const COLUMNS: [&str; 5] = ["line_number", "line_rejected", "error_message", "file_name", "file_header"];

/// A spreadsheet may run a cell that starts with one of these, so it gets the last one before it.
const GUARDED: [char; 8] = ['=', '+', '-', '@', '\t', '\r', ' ', '\''];

pub(super) struct RejectFile {
    pub(super) path: PathBuf,
    /// Whether the user named it. Otherwise it is made only for a reject.
    is_named: bool,
    /// Whether what it holds from earlier runs stays.
    appends: bool,
    /// The file once it is open, and the input of its last row.
    open: Mutex<Option<(File, Option<String>)>>,
}

impl RejectFile {
    /// It must not become one of the `inputs` of a later run. It blocks.
    pub(super) fn new(named: Option<&Path>, appends: bool, inputs: &[PathBuf]) -> Result<Self> {
        let is_input = |path: &Path| inputs.iter().any(|input| files::would_list(input, path));
        let own_name = format!("rejects-{}.csv", chrono::Utc::now().format("%Y%m%dT%H%M%S%3f"));
        let path = match named {
            Some(named) if is_input(named) => {
                let remedy = "give --rejects another folder, or a name that starts with _";
                return Err(Error::usage(
                    format!("the reject file {} would be read as input", named.display()),
                    remedy,
                ));
            }
            Some(named) => named.to_owned(),
            None if is_input(Path::new(&own_name)) => format!("_{own_name}").into(),
            None => own_name.into(),
        };
        let mut start = Vec::new();
        if path.is_file()
            && File::open(&path).and_then(|file| file.take(64).read_to_end(&mut start)).is_ok()
            && !start.is_empty()
            && !String::from_utf8_lossy(&start).contains(COLUMNS[1])
        {
            return Err(Error::usage(
                format!("{} exists, and is no reject file", path.display()),
                "give --rejects another name",
            ));
        }
        Ok(Self { path, is_named: named.is_some(), appends, open: Mutex::default() })
    }

    /// Adds the rejects, durably.
    pub(super) fn keep(&self, rejects: &[Reject]) -> Result<()> {
        let mut open = self.open.lock().unwrap_or_else(PoisonError::into_inner);
        if rejects.is_empty() && (!self.is_named || open.is_some()) {
            return Ok(());
        }
        let write = |open: &mut Option<(File, Option<String>)>| -> io::Result<()> {
            let (file, last_input) = match open {
                Some(open) => open,
                None => open.insert((
                    File::options()
                        .create(true)
                        .write(true)
                        .append(self.appends)
                        .truncate(!self.appends)
                        .open(&self.path)?,
                    None,
                )),
            };
            let mut text = if file.metadata()?.len() == 0 { COLUMNS.join(",") + "\n" } else { String::new() };
            for Reject { line_number, line_rejected, error_message, file_name, header, .. } in rejects {
                // A header may be long, and so stands only in a file's first row.
                let header =
                    header.as_deref().filter(|_| std::mem::replace(last_input, file_name.clone()) != *file_name);
                let cells = [Some(line_rejected.as_str()), Some(error_message), file_name.as_deref(), header];
                text +=
                    &format!("{line_number},{}\n", cells.map(|cell| cell.map(guarded).unwrap_or_default()).join(","));
            }
            file.write_all(text.as_bytes())?;
            if file.metadata()?.is_file() { file.sync_all() } else { Ok(()) }
        };
        write(&mut open).map_err(|error| {
            Error::new(ErrorKind::Destination, format!("cannot write {}: {error}", self.path.display()))
                .with_remedy("give --rejects a path that can be written")
        })
    }
}

fn guarded(text: &str) -> String {
    format!("\"{}{}\"", if text.starts_with(GUARDED) { "'" } else { "" }, text.replace('"', "\"\""))
}

/// The rejected lines, under their file's header. It blocks.
pub(super) fn recover(path: &Path, only_file: Option<&str>) -> Result<String> {
    let (mut recovered, mut seen, mut first) = (String::new(), HashSet::new(), None::<(String, String)>);
    files::read_plain_csv(path, |rows| {
        let columns = COLUMNS.iter().map(|name| rows.column_by_name(name).map(|values| values.as_string::<i32>()));
        let columns: Option<Vec<&StringArray>> = columns.collect();
        let columns = columns.ok_or_else(|| {
            Error::usage(format!("{} is no reject file", path.display()), "name the file of --rejects")
        })?;
        for row in 0..rows.num_rows() {
            let [number, line, _, file, header] = [0, 1, 2, 3, 4].map(|column| {
                let cell = columns[column].value(row);
                cell.strip_prefix('\'').unwrap_or(cell)
            });
            // A line may be bad for two tables, or have come again after a restart.
            if only_file.is_some_and(|only| !Path::new(file).ends_with(only))
                || !seen.insert([file, number, line].join("\0"))
            {
                continue;
            }
            match &first {
                None => recovered.extend([header, if header.is_empty() { "" } else { "\n" }]),
                Some((other, _)) if files::folder_values(other) != files::folder_values(file) => {
                    return Err(Error::usage(
                        format!("the folders of {other} and {file} bring different values"),
                        "choose one with --file",
                    ));
                }
                Some((other, known)) if !header.is_empty() && header != known => {
                    return Err(Error::usage(
                        format!("{other} and {file} have different headers"),
                        "choose one with --file",
                    ));
                }
                Some(_) => {}
            }
            first.get_or_insert_with(|| (file.to_owned(), header.to_owned()));
            recovered.extend([line, "\n"]);
        }
        Ok(())
    })?;
    for (name, value) in first.iter().flat_map(|(file, _)| files::folder_values(file)) {
        let Some(value) = value else { continue };
        warn!("if the folder {name}={value} brought a column, load these lines with --set {name}={value}");
    }
    Ok(recovered)
}
