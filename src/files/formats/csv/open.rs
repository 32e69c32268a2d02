//! Reads a CSV file up to its first row of data, and names its columns.

use std::io::Read;

use arrow::datatypes::Field;
use merge_core::kit::{Hint, MOST_COLUMNS};
use merge_core::{Input, Result};

use super::dms;
use super::layout::{self, Layout};
use super::rows::{Cell, Dialect, Next, Rows};
use crate::files::bytes::{NOT_UTF8, Source};
use crate::files::formats::sheets::header::{check_is_header, check_no_units};
use crate::files::progress::Meter;

pub(super) const QUOTING: &str =
    "put a cell that holds a separator, quote or line break in double quotes, and double the quotes inside";
const SAMPLE_BYTES: usize = 1 << 20;

/// A file's rows, and how its faults are told.
pub(super) struct Lines<'a> {
    pub(super) source: &'a Source,
    pub(super) rows: Rows<Box<dyn Read>>,
}

/// What a file's start says.
pub(super) struct Start {
    /// A column with no name has the empty one. Those at the end, as a last separator makes them, are left out.
    pub(super) fields: Vec<Field>,
    /// The text of the header. Without one, the current row is data.
    pub(super) header: Option<String>,
    /// The header's line, if a title is above it.
    pub(super) below_title: Option<u64>,
}

impl<'a> Lines<'a> {
    /// There is no file if it has no rows, and needs none for its header.
    pub(super) fn open(source: &'a Source, progress: &Meter) -> Result<Option<(Self, Start)>> {
        let options = &source.reading.options;
        let mut dialect = Dialect {
            separator: options.delimiter_byte()?.unwrap_or(0),
            quote: options.quote_byte()?,
            escape: options.escape_byte()?,
            comment: options.comment.clone(),
            is_padded: false,
            trims: options.trim,
        };
        let mut lines = Self { source, rows: Rows::new(source.open_lines(progress)?, dialect.clone()) };
        let layout = lines.detect(&mut dialect)?;
        let mut given = (!options.has_header()).then(|| options.column_names.clone());
        if let (true, Some(first)) = (options.is_dms(), layout.rows.first()) {
            given = dms::column_names(&first.cells, source)?;
        } else if given.is_none() && !layout.has_title && options.skip_lines.is_none() {
            check_is_header(&layout.rows, source)?;
        }
        if given.is_none() {
            check_no_units(&layout.rows, source)?;
        }
        let (has_header, has_semicolons) = (given.is_none(), dialect.separator == b';');
        lines.rows.set_dialect(Dialect { is_padded: dialect.is_padded && has_header, ..dialect });
        let below_title = layout.rows.first().map(|header| header.line).filter(|_| layout.has_title);
        while lines.advance(true)? == Next::Row {
            if Some(lines.rows.line) >= below_title && !lines.is_blank(has_header || options.null_text().is_none()) {
                let replaced = if options.is_dms() { &[] } else { options.column_names.as_slice() };
                let names = lines.names(has_header, given.as_deref().unwrap_or(replaced))?;
                let fields = names.iter().map(|name| Input::untyped_field(name));
                let fields = fields
                    .map(|field| if has_semicolons { Hint::MayHaveDecimalComma.on(field) } else { field })
                    .collect();
                let header = has_header.then(|| lines.text().map(str::to_owned)).transpose()?;
                return Ok(Some((lines, Start { fields, header, below_title })));
            }
        }
        match has_header && !source.is_live() && !options.is_dms() {
            true => Err(source.error("the file is empty", "a CSV file starts with a line that names its columns")),
            false => Ok(None),
        }
    }

    /// Passes over the lines that are to be skipped, and completes the dialect by those that follow.
    fn detect(&mut self, dialect: &mut Dialect) -> Result<Layout> {
        let (source, rows) = (self.source, &mut self.rows);
        let (options, failed) = (&source.reading.options, |error| source.unreadable(&error));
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
        let looks_for_title =
            options.has_header() && options.skip_lines.is_none() && !source.is_live() && !options.is_dms();
        let sample = if skipped > 0 { sample.strip_prefix(b"\n").unwrap_or(sample) } else { sample };
        let mut layout =
            layout::detect(sample, dialect, source.promised_separator(), looks_for_title).map_err(|rivals| {
                let [one, other] = rivals.map(char::from);
                source.error(
                    format!("both {one:?} and {other:?} divide its rows evenly"),
                    "say which is meant with --delimiter",
                )
            })?;
        layout.rows.iter_mut().for_each(|row| row.line += skipped);
        Ok(layout)
    }

    /// The names of the current row's columns, as far as they are `given`, and beyond that as its cells are.
    fn names(&self, is_header: bool, given: &[String]) -> Result<Vec<String>> {
        let (rows, text) = (&self.rows, self.text()?);
        if text.contains('\0') && is_header {
            return Err(self.source.error(NOT_UTF8.0, NOT_UTF8.1));
        }
        let name = |(position, &cell): (usize, &Cell)| match given.get(position) {
            Some(name) => name.clone(),
            None if !is_header && given.is_empty() => format!("column_{}", position + 1),
            None if !is_header => String::new(),
            None if cell.is_quoted => rows.value(text, cell).into_owned(),
            None => rows.value(text, cell).trim().to_owned(),
        };
        let mut names: Vec<String> = rows.cells.iter().enumerate().map(name).collect();
        while is_header && names.pop_if(|name| name.is_empty()).is_some() {}
        let cause = match rows.cells.len() {
            _ if rows.has_stray_quote && is_header => "text follows a closing quote".to_owned(),
            _ if names.len() > MOST_COLUMNS => format!("the row has over {MOST_COLUMNS} cells"),
            count if count < given.len() => format!("the row has {count} cells, which is fewer than --column-names"),
            _ => return Ok(names),
        };
        Err(self.source.error_at(rows.line, cause, "check --delimiter and --quote"))
    }

    pub(super) fn advance(&mut self, may_wait: bool) -> Result<Next> {
        let quoting = || format!("{QUOTING}; if quotes mean nothing in this file, give --quote ''");
        let (cause, remedy) = match self.rows.advance(may_wait).map_err(|error| self.source.unreadable(&error))? {
            Next::UnclosedQuote => ("a quote is never closed, or the file is cut off".to_owned(), quoting()),
            Next::TooLong => ("the row is longer than 128 MiB".to_owned(), quoting()),
            Next::TooWide => (format!("the row has over {MOST_COLUMNS} cells"), "check --delimiter".to_owned()),
            next => return Ok(next),
        };
        Err(self.source.error_at(self.rows.line, cause, &remedy))
    }

    /// Whether the current row holds nothing. Unless it may have `separators`, that is only an empty line.
    pub(super) fn is_blank(&self, separators: bool) -> bool {
        let (rows, bytes) = (&self.rows, self.rows.bytes());
        let is_empty =
            |text: &str| rows.cells.iter().all(|cell| !cell.is_quoted && rows.spelling(text, *cell).trim().is_empty());
        (separators || rows.cells.len() == 1)
            && !bytes.first().is_some_and(u8::is_ascii_alphanumeric)
            && str::from_utf8(bytes).is_ok_and(is_empty)
    }

    /// The current row as the file spells it.
    pub(super) fn text(&self) -> Result<&str> {
        simdutf8::basic::from_utf8(self.rows.bytes())
            .map_err(|_| self.source.error_at(self.rows.line, NOT_UTF8.0, NOT_UTF8.1))
    }
}
