//! One input file: its format, and its contents as bytes or as text.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock};

use merge_core::{Error, Result, Sink, Write};

use super::compression::{self, Refusal, unpack};
use super::contents::{Contents, Copies};
use super::text::decode;
use crate::files::find::{Found, Lines, Place, Rows, Writers, has_folder_values, objects, unreadable};
use crate::files::options::{Format, ReadOptions};
use crate::files::progress::Meter;

/// How all files of one input are read.
#[derive(Default)]
pub(crate) struct Reading {
    pub(crate) options: ReadOptions,
    /// What is read in place of any file.
    pub(crate) rows: Option<Rows>,
    pub(crate) is_stream: bool,
    /// Whether bad rows are set aside. Each row's text is then kept, and one that cannot be read is handed on as a fault.
    pub(crate) keeps_texts: bool,
    /// The table's columns that an input can bring, for matching by position, and for what a flattened null stands for.
    pub(crate) table_columns: Vec<String>,
    /// Those that a flattened null does not stand for, whatever their names.
    pub(crate) top_level_columns: Vec<String>,
    /// The columns that the write gives a constant.
    pub(crate) constants: Vec<String>,
    /// Whether a member that a JSON object leaves out is NULL. Otherwise it is unchanged.
    pub(crate) omitted_is_null: bool,
    /// Counts the blank rows that were passed over.
    pub(crate) blank_rows: Arc<AtomicU64>,
    pub(crate) copies: Copies,
    /// Looked up for the first file that ends inside a line.
    pub(crate) writers: OnceLock<Writers>,
}

impl Reading {
    /// How to read the `paths` for `writes`, of which the first may lend its table's columns.
    pub(crate) async fn for_writes(
        paths: &[PathBuf],
        options: &ReadOptions,
        sink: &Sink,
        writes: &[Write],
    ) -> Result<Self> {
        let mut reading = Self {
            options: options.clone(),
            keeps_texts: writes.iter().any(Write::sets_rows_aside),
            // Such a batch stands for whole rows.
            omitted_is_null: options.omitted_is_null || writes.iter().any(|write| write.delete_missing),
            ..Self::default()
        };
        let Some(write) = writes.first() else { return Ok(reading) };
        if options.needs_table_columns() || paths.iter().any(|path| has_folder_values(path)) {
            reading.table_columns = sink.input_columns(write).await?;
            reading.constants = write.set.keys().cloned().collect();
        }
        if options.flatten {
            reading.top_level_columns = sink.top_level_columns(write).await?;
        }
        Ok(reading)
    }

    /// Whether the table has the column, in any letter case.
    pub(crate) fn is_table_column(&self, name: &str) -> bool {
        self.table_columns.iter().any(|own| own.eq_ignore_ascii_case(name))
    }
}

/// One file of an input. It can be opened any number of times, unless it is live.
pub(crate) struct Source {
    pub(crate) found: Found,
    pub(crate) format: Format,
    pub(crate) reading: Arc<Reading>,
    /// What is read in its place.
    copy: Option<Contents>,
}

impl Source {
    /// Copies an object, a pipe that is not streamed, and a packed file that cannot be read from start to end. It blocks.
    pub(crate) fn new(found: Found, reading: Arc<Reading>) -> Result<Self> {
        if let Place::Memory(rows) = &found.place {
            if reading.options.format.is_some() {
                return Err(Error::usage("--format is for files, and the rows are in memory", "leave it out"));
            }
            let format = if rows.are_records { Format::Jsonl } else { Format::Arrow };
            reading.options.check_for(format, &found.name)?;
            return Ok(Self { found, format, reading, copy: None });
        }
        let format = format_of(&found.name, &reading.options).ok_or_else(|| {
            let remedy = match extension_of(&found.name).as_deref() {
                Some("xls" | "xlsb" | "ods") => "save it as .xlsx",
                _ => "give --format parquet, csv, jsonl, arrow, avro or xlsx, or that of a feed",
            };
            Error::usage(format!("the format of {} cannot be told from its name", found.name), remedy)
        })?;
        reading.options.check_for(format, &found.name)?;
        let mut source = Self { found, format, reading, copy: None };
        if source.found.has_packed_name() && source.size() == 0 && !matches!(source.found.place, Place::Pipe(_)) {
            return Err(source.error("the file is empty, as no packed one is", "export or copy it again"));
        }
        match &source.found.place {
            Place::Object(..) => source.copy(|source, copy| objects::download(&source.found, copy))?,
            Place::Pipe(_) if !source.reading.is_stream => {
                source.copy(|source, copy| source.pour(source.open_raw()?, copy))?
            }
            _ => {}
        }
        if matches!(format, Format::Parquet | Format::Arrow | Format::Avro)
            && !source.is_live()
            && let (unpacked, true) = unpack(source.open()?).map_err(|error| source.unreadable(&error))?
        {
            source.copy(|source, copy| source.pour(unpacked, copy))?;
        }
        Ok(source)
    }

    fn copy(&mut self, fill: impl FnOnce(&Self, &File) -> Result<()>) -> Result<()> {
        let copy = self.reading.copies.add(|file| fill(self, file)).map_err(|error| self.unreadable(&error))?;
        self.check_unchanged()?;
        self.copy = Some(copy?);
        Ok(())
    }

    /// The bytes that reading it goes through.
    pub(crate) fn size(&self) -> u64 {
        self.copy.as_ref().map_or(self.found.stamp.size, Contents::size)
    }

    fn pour(&self, mut bytes: impl Read, mut copy: &File) -> Result<()> {
        io::copy(&mut bytes, &mut copy).map(drop).map_err(|error| self.unreadable(&error))
    }

    pub(crate) fn promised_separator(&self) -> Option<u8> {
        match extension_of(&self.found.name)?.as_str() {
            "tsv" | "tab" => Some(b'\t'),
            "psv" => Some(b'|'),
            _ => None,
        }
    }

    /// Whether it is a pipe that is read as it comes.
    pub(crate) fn is_live(&self) -> bool {
        matches!(self.found.place, Place::Pipe(_)) && self.copy.is_none()
    }

    /// For random access, which a live pipe does not have.
    pub(crate) fn open(&self) -> Result<Contents> {
        match (&self.copy, &self.found.place) {
            (Some(copy), _) => Ok(copy.clone()),
            (None, Place::File(path)) => {
                File::open(path).and_then(Contents::of).map_err(|error| self.unreadable(&error))
            }
            (None, _) => Err(self.error("it has no copy", "read it again")),
        }
    }

    fn open_raw(&self) -> Result<Box<dyn Read>> {
        Ok(match (&self.copy, &self.found.place) {
            (None, Place::Pipe(path)) if path == Path::new("-") => Box::new(io::stdin()),
            (None, Place::Pipe(path) | Place::File(path)) => {
                Box::new(File::open(path).map_err(|error| self.unreadable(&error))?)
            }
            _ => Box::new(self.open()?),
        })
    }

    pub(crate) fn open_bytes(&self, progress: &Meter) -> Result<Box<dyn Read>> {
        Ok(unpack(progress.counting(self.open_raw()?)).map_err(|error| self.unreadable(&error))?.0)
    }

    pub(crate) fn open_text(&self, progress: &Meter) -> Result<Box<dyn Read>> {
        decode(self.open_bytes(progress)?, self.reading.options.decoder()?).map_err(|error| self.unreadable(&error))
    }

    /// The same for text whose last row looks alike whether it is whole or not. Without a last line break it is taken
    /// only from a file that has been saved and closed.
    pub(crate) fn open_lines(&self, progress: &Meter) -> Result<Box<dyn Read>> {
        let (found, reading) = (self.found.clone(), Arc::clone(&self.reading));
        let verdict = move || {
            let (cause, remedy) = match (found.saved_file(), &found.place) {
                (Some(file), _) if reading.writers.get_or_init(Writers::now).have(file) => {
                    ("it ends inside a line, and another process is writing it", "wait until it is closed")
                }
                (None, Place::Pipe(_)) => (
                    "the pipe ends inside a line, as when its producer dies",
                    "run the producer again; if the text is whole, end it with a line break, or name its file",
                ),
                _ => return Ok(()),
            };
            Err(io::Error::other(Refusal(cause.to_owned(), remedy)))
        };
        Ok(Box::new(Lines::new(self.open_text(progress)?, verdict)))
    }

    /// Fails if what has been read may be a mixture of two files. A copy was checked when it was made.
    pub(crate) fn check_unchanged(&self) -> Result<()> {
        if self.copy.is_none() && self.found.has_changed() { Err(self.changed()) } else { Ok(()) }
    }

    pub(crate) fn changed(&self) -> Error {
        self.error("it changed while it was read", "wait until it is complete, and run the write again")
    }

    pub(crate) fn unreadable(&self, error: &io::Error) -> Error {
        match error.get_ref().and_then(|cause| cause.downcast_ref()) {
            Some(Refusal(cause, remedy)) => self.error(cause, remedy),
            None => unreadable(&self.found.name, error),
        }
    }

    pub(crate) fn error(&self, cause: impl Display, remedy: &str) -> Error {
        Error::input(format!("{}: {cause}", self.found.name), remedy)
    }

    pub(crate) fn error_at(&self, line: u64, cause: impl Display, remedy: &str) -> Error {
        Error::input(format!("{} line {line}: {cause}", self.found.name), remedy)
    }
}

impl Found {
    fn has_packed_name(&self) -> bool {
        compression::EXTENSIONS.iter().any(|extension| self.name.ends_with(&format!(".{extension}")))
    }

    /// Whether it is plain CSV that lacks a last line break, as a file does whose writer has paused. It blocks.
    pub(crate) fn ends_inside_row(&self, options: &ReadOptions) -> bool {
        let is_csv = format_of(&self.name, options) == Some(Format::Csv);
        let Some(path) = self.saved_file().filter(|_| is_csv && !self.has_packed_name()) else { return false };
        let end = File::open(path).and_then(Contents::of).and_then(|contents| contents.before(contents.size(), 2));
        // In UTF-16, a zero follows the line break.
        end.is_ok_and(|end| !matches!(end[..], [.., b'\n' | b'\r'] | [b'\n' | b'\r', 0]))
    }
}

fn extension_of(name: &str) -> Option<String> {
    name.to_lowercase().rsplit('.').find(|extension| !compression::EXTENSIONS.contains(extension)).map(str::to_owned)
}

/// The format that is given, or else that of the name. AWS DMS writes CSV unless it is asked for Parquet.
fn format_of(name: &str, options: &ReadOptions) -> Option<Format> {
    match options.format {
        Some(Format::Dms) => format_by_name(name).filter(|own| *own == Format::Parquet).or(Some(Format::Csv)),
        given => given.or_else(|| format_by_name(name)),
    }
}

fn format_by_name(name: &str) -> Option<Format> {
    match extension_of(name)?.as_str() {
        "xlsx" | "xlsm" => Some(Format::Xlsx),
        "parquet" | "pq" | "parq" => Some(Format::Parquet),
        "csv" | "tsv" | "psv" | "tab" => Some(Format::Csv),
        "jsonl" | "ndjson" | "json" => Some(Format::Jsonl),
        "arrow" | "arrows" | "ipc" | "feather" => Some(Format::Arrow),
        "avro" => Some(Format::Avro),
        _ => None,
    }
}
