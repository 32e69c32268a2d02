//! Adds rejects to their file. They are often a row's only copy, so the file only ever grows, and by whole rows.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use merge_core::{Error, Reject, Result};
use parking_lot::Mutex;

use super::layout::{COLUMNS, DEFAULT_PREFIX, GUARDED, INPUT_END, private};
use crate::files::would_list;

pub(crate) struct RejectFile {
    pub(crate) path: PathBuf,
    /// Whether the user named it. Otherwise it is made only for a reject.
    is_named: bool,
    /// Whether a rejects table takes the rows, so that only those come here which it cannot hold.
    is_beside_table: bool,
    inputs: Vec<PathBuf>,
    open: Mutex<Option<Open>>,
}

struct Open {
    file: File,
    /// The length that this process left it with.
    length: u64,
    /// The input and the header of its last row.
    last_input: Option<(Option<String>, Option<Arc<str>>)>,
}

impl RejectFile {
    /// The reject file of a job. It must not become one of the `inputs` of a later run. It blocks.
    pub(crate) fn new(named: Option<&Path>, is_beside_table: bool, inputs: &[PathBuf]) -> Result<Self> {
        let is_input = |path: &Path| inputs.iter().any(|input| would_list(input, path));
        let own_name = format!("{DEFAULT_PREFIX}{}.csv", chrono::Utc::now().format("%Y%m%dT%H%M%S%3f"));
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
        if path.is_file() && File::open(&path).and_then(|file| starts_as_ours(&file)).is_ok_and(|is_ours| !is_ours) {
            return Err(Error::usage(
                format!("{} exists, and is no reject file as mergesink writes them", path.display()),
                "give --rejects another name",
            ));
        }
        Ok(Self { path, is_named: named.is_some(), is_beside_table, inputs: inputs.to_vec(), open: Mutex::default() })
    }

    /// Adds the rejects, durably.
    pub(crate) fn keep(&self, rejects: &[Reject]) -> Result<()> {
        let mut open = self.open.lock();
        let rejects = rejects.iter().filter(|reject| !self.is_beside_table || reject.is_withheld_from_table());
        if rejects.clone().next().is_none() && (!self.is_named || open.is_some()) {
            return Ok(());
        }
        let rejects = rejects.cloned().map(|mut reject| {
            reject.file_name.iter_mut().for_each(|name| self.mark_input_end(name));
            reject
        });
        let kept = match &mut *open {
            Some(open) => open.add(rejects),
            None => Open::new(&self.path).and_then(|new| open.insert(new).add(rejects)),
        };
        kept.map_err(|error| {
            Error::destination(
                format!("cannot write {}: {error}", self.path.display()),
                "mend that, or give --rejects another path",
            )
        })
    }

    fn mark_input_end(&self, name: &mut String) {
        let holds_file = |folder: &&Path| Path::new(name).parent().is_some_and(|own| own.starts_with(folder));
        let folders = self.inputs.iter().filter_map(|input| input.ancestors().find(holds_file)?.to_str());
        let folder = folders.max_by_key(|folder| folder.len()).unwrap_or_default().trim_end_matches('/');
        if folder.contains('=') && name.starts_with(folder) {
            name.replace_range(folder.len()..=folder.len(), INPUT_END);
        }
    }

    /// Whether this process has opened it.
    pub(crate) fn is_used(&self) -> bool {
        self.open.lock().is_some()
    }
}

impl Open {
    fn new(path: &Path) -> io::Result<Self> {
        let file = private().read(path.is_file() || !path.exists()).open(path)?;
        if file.metadata()?.is_file() {
            // Only the owner of a file can do this, and not every file system has permissions or syncs folders.
            #[cfg(unix)]
            let _ = file.set_permissions(std::os::unix::fs::PermissionsExt::from_mode(0o600));
            let _ = File::open(Path::new(".").join(path).with_file_name(".")).and_then(|folder| folder.sync_all());
        }
        Ok(Self { file, length: 0, last_input: None })
    }

    fn add(&mut self, rejects: impl Iterator<Item = Reject>) -> io::Result<()> {
        if !self.file.metadata()?.is_file() {
            return self.write_rows(rejects).map(|bytes| self.length += bytes);
        }
        // Jobs may share the file. A file system without locks still has appends.
        let _ = self.file.lock();
        let added = self.add_whole(rejects);
        let _ = self.file.unlock();
        added
    }

    fn add_whole(&mut self, rejects: impl Iterator<Item = Reject>) -> io::Result<()> {
        let length = self.file.metadata()?.len();
        if length != self.length {
            let known = if length > self.length { self.length } else { 0 };
            (self.length, self.last_input) = (end_with_whole_row(&self.file, known)?, None);
        }
        let written = self.write_rows(rejects).and_then(|bytes| self.file.sync_all().map(|()| bytes));
        match written {
            Ok(bytes) => self.length += bytes,
            Err(_) => (_, self.last_input) = (self.file.set_len(self.length), None),
        }
        written.map(drop)
    }

    /// Returns the number of bytes.
    fn write_rows(&mut self, rejects: impl Iterator<Item = Reject>) -> io::Result<u64> {
        const PIECE_BYTES: usize = 1 << 20;
        let mut bytes = 0;
        let mut text = if self.length == 0 { COLUMNS.join(",") + "\n" } else { String::new() };
        for Reject { line_number, line_rejected, error_message, file_name, header, .. } in rejects {
            // A header may be long, and so stands only in an input's first row. Without one, that cell is `""`.
            let input = Some((file_name.clone(), header.clone()));
            let header = (self.last_input != input).then(|| header.as_deref().unwrap_or_default());
            self.last_input = input;
            let cells = [Some(line_rejected.as_str()), Some(&error_message), file_name.as_deref(), header];
            text += &format!("{line_number},{}\n", cells.map(|cell| cell.map(guarded).unwrap_or_default()).join(","));
            if text.len() >= PIECE_BYTES {
                self.file.write_all(text.as_bytes())?;
                bytes += std::mem::take(&mut text).len();
            }
        }
        self.file.write_all(text.as_bytes()).map(|()| (bytes + text.len()) as u64)
    }
}

fn guarded(text: &str) -> String {
    format!("\"{}{}\"", if text.starts_with(GUARDED) { "'" } else { "" }, text.replace('"', "\"\""))
}

/// Whether it starts with our header, or with as much of that as it is long.
fn starts_as_ours(file: &File) -> io::Result<bool> {
    let (header, mut start) = (COLUMNS.join(","), Vec::new());
    file.take(header.len() as u64 + 3).read_to_end(&mut start)?;
    Ok(start
        .strip_prefix("\u{feff}".as_bytes())
        .unwrap_or(&start)
        .iter()
        .zip(header.bytes())
        .all(|(own, ours)| *own == ours))
}

/// Takes off what a kill has left of a row, so that the file can be read. One that cannot be written stays as it is.
pub(crate) fn mend_end(path: &Path) {
    if let Ok(file) = File::options().read(true).append(true).open(path)
        && path.is_file()
        && starts_as_ours(&file).unwrap_or(false)
    {
        let _ = file.lock();
        let _ = end_with_whole_row(&file, 0);
    }
}

/// Makes the file end with a line break after a whole row, and returns its length. A row starts at `known`.
///
/// A row that is torn belongs to a batch that never committed, since rejects are synced first. A whole one may lack its
/// line break if an editor has saved the file. What spans lines may be many rows behind an editor's stray quote, and stays.
fn end_with_whole_row(mut file: &File, known: u64) -> io::Result<u64> {
    file.seek(SeekFrom::Start(known))?;
    let (mut row_start, mut length, mut commas, mut is_in_quotes) = (known, known, 0, false);
    let mut last_break = known;
    for byte in BufReader::new(file).bytes() {
        let byte = byte?;
        length += 1;
        if matches!(byte, b'\n' | b'\r') {
            last_break = length;
        }
        match byte {
            b'"' => is_in_quotes = !is_in_quotes,
            b',' if !is_in_quotes => commas += 1,
            b'\n' if !is_in_quotes => (row_start, commas) = (length, 0),
            _ => {}
        }
    }
    if row_start == length {
        Ok(length)
    } else if last_break > row_start && (is_in_quotes || row_start == 0 || commas + 1 < COLUMNS.len()) {
        Err(io::Error::other("it has a quote that is not closed, or lines that end in a bare carriage return"))
    } else if is_in_quotes || commas + 1 < COLUMNS.len() || row_start == 0 {
        file.set_len(row_start).map(|()| row_start)
    } else {
        file.write_all(b"\n").map(|()| length + 1)
    }
}
