//! Reads the rows of a CSV file into columns of text.

use std::io::Read;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use arrow::array::{ArrayRef, RecordBatch, StringBuilder};
use arrow::datatypes::{Field, Schema, SchemaRef};
use merge_core::{Chunk, Error, Input, Result};
use tracing::warn;

use super::column::Column;
use super::layout;
use super::rows::{self, Dialect, Next, Rows};
use crate::files::bytes::{NOT_UTF8, Source};
use crate::files::formats::chunks::{CHUNK_BYTES, CHUNK_ROWS, Emit, MOST_COLUMNS};
use crate::files::progress::Meter;

const QUOTING: &str =
    "put a cell that holds a separator, quote or line break in double quotes, and double the quotes inside";
const SAMPLE_BYTES: usize = 1 << 20;

/// Also reads the first rows: under a title, their shape explains more than a missing column would.
pub(crate) fn csv_columns(source: &Source) -> Result<Vec<Field>> {
    let Some(mut file) = File::open(source, &Meter::default())? else { return Ok(Vec::new()) };
    file.fill(source.reading.options.limit.map_or(100, |limit| limit.min(100) as usize))?;
    Ok(file.schema.fields().iter().map(|field| Field::clone(field)).collect())
}

pub(crate) fn read_csv(source: &Source, progress: &Meter, emit: &mut Emit) -> Result<()> {
    let Some(mut file) = File::open(source, progress)? else { return Ok(()) };
    if let Some(line) = file.header_line {
        warn!("{}: the header is line {line}, and the title above it is passed over", source.found.name);
    }
    loop {
        // A stream commits the rows before a fault.
        let goes_on = file.fill(CHUNK_ROWS);
        source.reading.blank_rows.fetch_add(std::mem::take(&mut file.blank_rows), Ordering::Relaxed);
        file.take()?.map(&mut *emit).transpose()?;
        if !goes_on? {
            return Ok(());
        }
    }
}

struct File<'a> {
    source: &'a Source,
    rows: Rows<Box<dyn Read>>,
    /// Where the header is, if a title is above it.
    header_line: Option<u64>,
    header: Option<String>,
    /// A column with no name has the empty one. Those at the end, as a last separator makes them, are left out.
    schema: SchemaRef,
    /// Whether the current row is still to be added, as the first is where there is no header.
    has_row: bool,
    columns: Vec<Column>,
    lines: Vec<u64>,
    bytes: usize,
    texts: StringBuilder,
    faults: Vec<(usize, String)>,
    blank_rows: u64,
}

impl<'a> File<'a> {
    /// Reads up to the first row of data. There is no file if it has no rows, and needs none for its header.
    fn open(source: &'a Source, progress: &Meter) -> Result<Option<Self>> {
        let (options, failed) = (&source.reading.options, |error| source.unreadable(&error));
        let mut dialect = Dialect {
            separator: options.delimiter_byte()?.unwrap_or(0),
            quote: options.quote_byte()?,
            escape: options.escape_byte()?,
            comment: options.comment.clone(),
            is_padded: false,
            trims: options.trim,
        };
        let mut rows = Rows::new(source.open_lines(progress)?, dialect.clone());
        let mut skipped = 0;
        while skipped < options.skip_lines.unwrap_or(0) && rows.skip_line().map_err(failed)? {
            skipped += 1;
        }
        // A pipe may have no more than its header yet.
        let is_row = |line: &[u8]| {
            line.ends_with(b"\n")
                && !line.trim_ascii().is_empty()
                && !line.starts_with(b"sep=")
                && !options.comment.as_ref().is_some_and(|prefix| line.starts_with(prefix.as_bytes()))
        };
        let is_enough = |bytes: &[u8]| {
            bytes.len() >= SAMPLE_BYTES || source.is_live() && bytes.split_inclusive(|byte| *byte == b'\n').any(is_row)
        };
        // Excel takes such a line for the separator.
        if let [b's', b'e', b'p', b'=', separator, b'\r' | b'\n', ..] = *rows.peek(is_enough).map_err(failed)? {
            dialect.separator = options.delimiter_byte()?.unwrap_or(separator);
            skipped += u64::from(rows.skip_line().map_err(failed)?);
        }
        let sample = rows.peek(is_enough).map_err(failed)?;
        let looks_for_title = options.has_header() && options.skip_lines.is_none() && !source.is_live();
        let sample = if skipped > 0 { sample.strip_prefix(b"\n").unwrap_or(sample) } else { sample };
        let detected = layout::detect(sample, &mut dialect, source.promised_separator(), looks_for_title);
        let header_line = detected.map(|line| Some(line? + skipped)).map_err(|rivals| {
            let [one, other] = rivals.map(char::from);
            source.error(
                format!("both {one:?} and {other:?} divide its rows evenly"),
                "say which is meant with --delimiter",
            )
        })?;
        rows.set_dialect(Dialect { is_padded: dialect.is_padded && options.has_header(), ..dialect });

        let mut file = Self {
            source,
            rows,
            header_line,
            header: None,
            schema: Arc::new(Schema::empty()),
            has_row: !options.has_header(),
            columns: Vec::new(),
            lines: Vec::new(),
            bytes: 0,
            texts: StringBuilder::new(),
            faults: Vec::new(),
            blank_rows: 0,
        };
        while file.advance(true)? == Next::Row {
            if Some(file.rows.line) >= header_line && !file.is_blank(options.has_header()) {
                return file.name_columns().map(|()| Some(file));
            }
        }
        match options.has_header() && !source.is_live() {
            true => Err(source.error("the file is empty", "a CSV file starts with a line that names its columns")),
            false => Ok(None),
        }
    }

    fn name_columns(&mut self) -> Result<()> {
        let (options, text) = (&self.source.reading.options, text_of(&self.rows, self.source)?);
        if text.contains('\0') {
            return Err(self.source.error(NOT_UTF8.0, NOT_UTF8.1));
        }
        let (given, count) = (&options.column_names, self.rows.cells.len());
        if count > MOST_COLUMNS || given.len() > count || self.rows.has_stray_quote && options.has_header() {
            let cause = match self.rows.has_stray_quote {
                true => "text follows a closing quote".to_owned(),
                false => {
                    format!("the row has {count} cells, which is over {MOST_COLUMNS} or fewer than --column-names")
                }
            };
            return Err(self.source.error_at(self.rows.line, cause, "check --delimiter and --quote"));
        }
        let name = |(position, &cell): (usize, &rows::Cell)| match given.get(position) {
            Some(name) => name.clone(),
            None if !options.has_header() => {
                if given.is_empty() {
                    format!("column_{}", position + 1)
                } else {
                    String::new()
                }
            }
            None if cell.is_quoted => self.rows.value(text, cell).into_owned(),
            None => self.rows.value(text, cell).trim().to_owned(),
        };
        let mut names: Vec<String> = self.rows.cells.iter().enumerate().map(name).collect();
        while options.has_header() && names.pop_if(|name| name.is_empty()).is_some() {}
        self.header = options.has_header().then(|| text.to_owned());
        self.columns = names.iter().map(|_| Column::with_capacity(0, 0)).collect();
        self.schema = Arc::new(Schema::new(names.iter().map(|name| Input::untyped_field(name)).collect::<Vec<_>>()));
        Ok(())
    }

    fn advance(&mut self, may_wait: bool) -> Result<Next> {
        let cause = match self.rows.advance(may_wait).map_err(|error| self.source.unreadable(&error))? {
            Next::UnclosedQuote => "a quote is never closed, or the file is cut off",
            Next::TooLong => "the row is longer than 128 MiB",
            next => return Ok(next),
        };
        Err(self.source.error_at(
            self.rows.line,
            cause,
            &format!("{QUOTING}; if quotes mean nothing in this file, give --quote ''"),
        ))
    }

    /// Whether the current row holds nothing. With a null string, a row of separators alone is one of empty texts.
    fn is_blank(&self, is_header: bool) -> bool {
        let (bytes, cells) = (self.rows.bytes(), self.rows.cells.len());
        let may_be_blank = cells == 1 || is_header || self.source.reading.options.null_text().is_none();
        let is_empty = |text: &str| {
            self.rows.cells.iter().all(|cell| !cell.is_quoted && self.rows.spelling(text, *cell).trim().is_empty())
        };
        may_be_blank
            && !bytes.first().is_some_and(u8::is_ascii_alphanumeric)
            && str::from_utf8(bytes).is_ok_and(is_empty)
    }

    /// Adds rows until there are enough for a chunk, or the next would have to be waited for. Returns false at the end.
    fn fill(&mut self, most_rows: usize) -> Result<bool> {
        while self.lines.len() < most_rows && self.bytes < CHUNK_BYTES {
            let may_wait = !self.source.is_live() || self.lines.is_empty();
            match if std::mem::take(&mut self.has_row) { Next::Row } else { self.advance(may_wait)? } {
                Next::Row if self.is_blank(false) => self.blank_rows += 1,
                Next::Row => self.add_row()?,
                next => return Ok(next == Next::WouldWait),
            }
        }
        Ok(true)
    }

    fn add_row(&mut self) -> Result<()> {
        let (rows, reading) = (&self.rows, &self.source.reading);
        let text = text_of(rows, self.source)?;
        match self.fault(text) {
            Some(error) if !reading.keeps_texts => return Err(error),
            Some(error) => {
                self.faults.push((self.lines.len(), error.to_string()));
                self.columns.iter_mut().for_each(Column::push_null);
            }
            None => {
                let null = reading.options.null_text().unwrap_or_default();
                for (column, &cell) in self.columns.iter_mut().zip(&rows.cells) {
                    match rows.verbatim(cell) {
                        Some((bytes, length)) if length != null.len() => column.push(bytes, length),
                        _ if !cell.is_quoted && rows.spelling(text, cell) == null => column.push_null(),
                        _ => {
                            let value = rows.value(text, cell);
                            column.push(value.as_bytes(), value.len());
                        }
                    }
                }
            }
        }
        if reading.keeps_texts {
            self.texts.append_value(text);
        }
        self.lines.push(rows.line);
        self.bytes += text.len() + 4 * self.columns.len();
        Ok(())
    }

    fn fault(&self, text: &str) -> Option<Error> {
        let (cells, columns, line) = (&self.rows.cells, self.columns.len(), self.rows.line);
        if self.rows.has_stray_quote {
            return Some(self.source.error_at(
                line,
                "text follows a closing quote",
                &format!("{QUOTING}, or give --escape"),
            ));
        }
        // Separators at the end of a row bring nothing, unless the header lacks them: then a cell may have moved.
        let is_empty = |cell: &rows::Cell| self.rows.spelling(text, *cell).trim().is_empty();
        let header_cells = || {
            self.header
                .as_deref()
                .map_or(0, |header| header.len() - header.trim_end_matches([',', ';', '\t', '|', ' ']).len())
        };
        if cells.len() == columns
            || cells.get(columns..).is_some_and(|more| more.len() <= header_cells() && more.iter().all(is_empty))
        {
            return None;
        }
        if let Some(more) = cells.get(columns..).filter(|more| more.len() <= header_cells()) {
            let number = columns + 1 + more.iter().take_while(|cell| is_empty(cell)).count();
            let cause = format!("column {number} has a value, but no name in the header");
            return Some(self.source.error_at(line, cause, "name every column with --column-names"));
        }
        let cause = format!(
            "the row has {} cells, but the {} has {columns}",
            cells.len(),
            if self.header.is_some() { "header" } else { "first row" }
        );
        let remedy = format!(
            "pass over a title with --skip-lines, or a bad row with --on-error skip; the file must be whole; {QUOTING}"
        );
        Some(self.source.error_at(line, cause, &remedy))
    }

    fn take(&mut self) -> Result<Option<Chunk>> {
        if self.lines.is_empty() {
            return Ok(None);
        }
        let columns = self.columns.iter_mut().map(|column| Ok(Arc::new(column.take()?) as ArrayRef));
        let rows = RecordBatch::try_new(Arc::clone(&self.schema), columns.collect::<Result<_>>()?)?;
        let chunk = Chunk::of_lines(rows, &self.source.found.name, std::mem::take(&mut self.lines));
        self.bytes = 0;
        match self.source.reading.keeps_texts {
            true => chunk
                .with_texts(self.header.as_deref(), self.texts.finish(), std::mem::take(&mut self.faults))
                .map(Some),
            false => Ok(Some(chunk)),
        }
    }
}

fn text_of<'a>(rows: &'a Rows<Box<dyn Read>>, source: &Source) -> Result<&'a str> {
    simdutf8::basic::from_utf8(rows.bytes()).map_err(|_| source.error_at(rows.line, NOT_UTF8.0, NOT_UTF8.1))
}
