//! Finds input files, tells their format, and opens them as bytes or as text.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use encoding_rs_io::DecodeReaderBytesBuilder;
use indicatif::ProgressBar;
use merge_core::{Error, ErrorKind, Result};
use tempfile::{NamedTempFile, TempPath};

use super::Format;

pub(super) const NOT_UTF8: (&str, &str) =
    ("the text is not UTF-8", "save the file as UTF-8, and unpack it if it is compressed");

/// One input file, which can be opened any number of times.
pub(super) struct Source {
    pub(super) name: String,
    pub(super) format: Format,
    pub(super) size: u64,
    path: PathBuf,
    /// Keeps the copy of a pipe for as long as it is needed.
    _copy: Option<TempPath>,
}

impl Source {
    fn new(path: &Path, format: Option<Format>) -> Result<Self> {
        let is_stdin = path == Path::new("-");
        let name = if is_stdin { "standard input".to_owned() } else { path.display().to_string() };
        let failed = |error: io::Error| unreadable(&name, &error);
        let is_pipe = is_stdin || !fs::metadata(path).map_err(failed)?.is_file();
        let format = format.or_else(|| format_of(path)).ok_or_else(|| {
            Error::new(ErrorKind::Usage, format!("the format of {name} cannot be told from its name"))
                .with_remedy("give --format parquet, csv, jsonl or arrow, and unpack a compressed file first")
        })?;
        let mut copy = None;
        if is_pipe {
            let mut file = NamedTempFile::new().map_err(failed)?;
            let mut pipe: Box<dyn Read> =
                if is_stdin { Box::new(io::stdin()) } else { Box::new(File::open(path).map_err(failed)?) };
            io::copy(&mut pipe, &mut file).map_err(failed)?;
            copy = Some(file.into_temp_path());
        }
        let path = copy.as_deref().unwrap_or(path).to_owned();
        Ok(Self { size: fs::metadata(&path).map_err(failed)?.len(), name, format, path, _copy: copy })
    }

    pub(super) fn open(&self) -> Result<File> {
        File::open(&self.path).map_err(|error| self.unreadable(&error))
    }

    pub(super) fn open_text(&self, progress: &ProgressBar) -> Result<impl BufRead + use<>> {
        Ok(BufReader::with_capacity(1 << 18, decode(progress.wrap_read(self.open()?))))
    }

    pub(super) fn unreadable(&self, error: &io::Error) -> Error {
        unreadable(&self.name, error)
    }

    pub(super) fn error(&self, cause: impl Display, remedy: &str) -> Error {
        Error::new(ErrorKind::Input, format!("{}: {cause}", self.name)).with_remedy(remedy)
    }

    pub(super) fn error_at(&self, line: u64, cause: impl Display, remedy: &str) -> Error {
        Error::new(ErrorKind::Input, format!("{} line {line}: {cause}", self.name)).with_remedy(remedy)
    }
}

/// The files that `paths` name, with each folder's in name order.
pub(super) fn list(paths: &[PathBuf], format: Option<Format>) -> Result<Vec<Source>> {
    let mut sources = Vec::new();
    for path in paths {
        if !path.is_dir() {
            sources.push(Source::new(path, format)?);
            continue;
        }
        let name = path.display().to_string();
        let refuse = |cause: &str, remedy: &str| {
            Err(Error::new(ErrorKind::Input, format!("{name}: {cause}")).with_remedy(remedy))
        };
        if path.join("_delta_log").exists() {
            return refuse(
                "it is a Delta table, whose files hold old rows too",
                "pipe in `mergesink read --format arrow` instead",
            );
        }
        let entries = fs::read_dir(path)
            .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>());
        let mut files = entries.map_err(|error| unreadable(&name, &error))?;
        // Spark and Hadoop leave markers and checksums under such names.
        files.retain(|file| !file.file_name().is_some_and(|name| name.to_string_lossy().starts_with(['.', '_'])));
        files.sort();
        if files.is_empty() {
            return refuse("the folder holds no files", "check its path");
        }
        if files.iter().any(|file| file.is_dir()) {
            return refuse("the folder holds other folders", "name the folders that hold the files");
        }
        sources.extend(list(&files, format)?);
    }
    Ok(sources)
}

fn format_of(path: &Path) -> Option<Format> {
    match path.extension()?.to_str()?.to_lowercase().as_str() {
        "parquet" | "pq" | "parq" => Some(Format::Parquet),
        "csv" | "tsv" => Some(Format::Csv),
        "jsonl" | "ndjson" | "json" => Some(Format::Jsonl),
        "arrow" | "arrows" | "ipc" | "feather" => Some(Format::Arrow),
        _ => None,
    }
}

/// UTF-8, or what a byte-order mark says. Other bytes pass through, for the reader to refuse.
fn decode(bytes: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes)
}

/// A whole small file, such as a job or a table definition.
pub(crate) fn read_text(path: &Path) -> Result<String> {
    File::open(path)
        .map(decode)
        .and_then(io::read_to_string)
        .map_err(|error| unreadable(&path.display().to_string(), &error))
}

fn unreadable(name: &str, error: &io::Error) -> Error {
    match error.kind() {
        io::ErrorKind::InvalidData => {
            Error::new(ErrorKind::Input, format!("{name}: {}", NOT_UTF8.0)).with_remedy(NOT_UTF8.1)
        }
        _ => Error::new(ErrorKind::Input, format!("cannot read {name}: {error}"))
            .with_remedy("check the path and its permissions"),
    }
}
