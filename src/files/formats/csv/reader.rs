//! Reads the rows of a CSV file into columns of text.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use arrow::array::{ArrayRef, RecordBatch, StringBuilder};
use arrow::datatypes::{Field, Schema, SchemaRef};
use merge_core::{Chunk, Error, Result};
use tracing::warn;

use super::column::Column;
use super::open::{Lines, QUOTING, Start};
use super::rows::{Cell, Next};
use crate::files::bytes::Source;
use crate::files::formats::chunks::{CHUNK_BYTES, CHUNK_ROWS, Emit};
use crate::files::formats::sheets::totals::without_totals;
use crate::files::progress::Meter;

/// How MySQL's OUTFILE and PostgreSQL's text format spell NULL.
const ESCAPED_NULL: &[u8] = b"\\N";

/// Also reads the first rows: under a title, their shape explains more than a missing column would.
pub(crate) fn csv_columns(source: &Source) -> Result<Vec<Field>> {
    let Some(mut file) = File::open(source, &Meter::default())? else { return Ok(Vec::new()) };
    if source.reading.options.skip_footer.is_none() {
        file.fill(source.reading.options.limit.map_or(100, |limit| limit.min(100) as usize))?;
    }
    Ok(file.schema.fields().iter().map(|field| Field::clone(field)).collect())
}

pub(crate) fn read_csv(source: &Source, progress: &Meter, emit: &mut Emit) -> Result<()> {
    let is_first_reading = std::cell::Cell::new(true);
    without_totals(source, progress, emit, |progress, emit| {
        let Some(mut file) = File::open(source, progress)? else { return Ok(()) };
        file.wanted = rows_before_footer(source)?;
        let counts = is_first_reading.replace(false);
        if let (Some(line), true) = (file.below_title, counts) {
            warn!("{}: the header is line {line}, and the title above it is passed over", source.found.name);
        }
        loop {
            // A stream commits the rows before a fault.
            let goes_on = file.fill(CHUNK_ROWS);
            let (blank_rows, headers) = std::mem::take(&mut file.passed_over);
            source.reading.blank_rows.fetch_add(if counts { blank_rows } else { 0 }, Ordering::Relaxed);
            if let (Some(line), true) = (headers, counts) {
                warn!("{} line {line}: the header comes again, and is passed over", source.found.name);
            }
            file.take()?.map(&mut *emit).transpose()?;
            if !goes_on? {
                return Ok(());
            }
        }
    })
}

/// How many rows that are not blank `--skip-footer` leaves.
fn rows_before_footer(source: &Source) -> Result<u64> {
    let Some(footer @ 1..) = source.reading.options.skip_footer else { return Ok(u64::MAX) };
    if source.is_live() {
        return Err(source.error("a stream has no last rows", "leave --skip-footer out"));
    }
    let Some(mut file) = File::open(source, &Meter::default())? else { return Ok(0) };
    let mut count = 0_u64;
    while file.advance(true)? == Next::Row {
        count += u64::from(!file.is_blank());
    }
    Ok(count.saturating_sub(footer))
}

struct File<'a> {
    lines: Lines<'a>,
    below_title: Option<u64>,
    header: Option<String>,
    schema: SchemaRef,
    /// Whether the current row is still to be added, as the first is where there is no header.
    has_row: bool,
    /// How many more rows are data.
    wanted: u64,
    columns: Vec<Column>,
    line_numbers: Vec<u64>,
    bytes: usize,
    texts: StringBuilder,
    faults: Vec<(usize, String)>,
    /// The number of blank rows, and the first line that repeats the header.
    passed_over: (u64, Option<u64>),
}

impl<'a> File<'a> {
    fn open(source: &'a Source, progress: &Meter) -> Result<Option<Self>> {
        Ok(Lines::open(source, progress)?.map(|(lines, Start { fields, header, below_title })| Self {
            lines,
            below_title,
            has_row: header.is_none(),
            header,
            wanted: u64::MAX,
            columns: fields.iter().map(|_| Column::with_capacity(0, 0)).collect(),
            schema: Arc::new(Schema::new(fields)),
            line_numbers: Vec::new(),
            bytes: 0,
            texts: StringBuilder::new(),
            faults: Vec::new(),
            passed_over: (0, None),
        }))
    }

    fn advance(&mut self, may_wait: bool) -> Result<Next> {
        if std::mem::take(&mut self.has_row) { Ok(Next::Row) } else { self.lines.advance(may_wait) }
    }

    /// With a null string, a row of separators is one of empty cells. If that string is empty, so is an empty line in a
    /// file of one column.
    fn is_blank(&self) -> bool {
        let null = self.lines.source.reading.options.null_text();
        self.lines.is_blank(null.is_none()) && !(null == Some("") && self.columns.len() == 1)
    }

    /// Whether the current row is the header again, as where files have been joined.
    fn is_header(&self) -> bool {
        let bytes = self.lines.rows.bytes();
        self.header
            .as_ref()
            .is_some_and(|header| bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes) == header.as_bytes())
    }

    /// Adds rows until there are enough for a chunk, or the next would have to be waited for. Returns false at the end.
    fn fill(&mut self, most_rows: usize) -> Result<bool> {
        while self.line_numbers.len() < most_rows && self.bytes < CHUNK_BYTES {
            if self.wanted == 0 {
                return Ok(false);
            }
            match self.advance(!self.lines.source.is_live() || self.line_numbers.is_empty())? {
                Next::Row if self.is_blank() => self.passed_over.0 += 1,
                Next::Row if self.columns.len() > 1 && self.is_header() => {
                    self.passed_over.1.get_or_insert(self.lines.rows.line);
                    self.wanted -= 1;
                }
                Next::Row => {
                    self.add_row()?;
                    self.wanted -= 1;
                }
                next => return Ok(next == Next::WouldWait),
            }
        }
        Ok(true)
    }

    fn add_row(&mut self) -> Result<()> {
        let (rows, source, text) = (&self.lines.rows, self.lines.source, self.lines.text()?);
        match self.fault(text) {
            Some(error) if !source.reading.keeps_texts => return Err(error),
            Some(error) => {
                self.faults.push((self.line_numbers.len(), error.to_string()));
                self.columns.iter_mut().for_each(Column::push_null);
            }
            None => {
                let given = source.reading.options.null_text();
                let null = given.unwrap_or_default();
                for (column, &cell) in self.columns.iter_mut().zip(&rows.cells) {
                    match rows.verbatim(cell) {
                        Some((bytes, length)) if length != null.len() && bytes.first() != Some(&b'\\') => {
                            column.push(bytes, length)
                        }
                        _ if !cell.is_quoted && rows.spelling(text, cell) == null => column.push_null(),
                        _ if !cell.is_quoted
                            && given.is_none()
                            && rows.spelling(text, cell).as_bytes() == ESCAPED_NULL =>
                        {
                            let remedy = r"for MySQL's or PostgreSQL's text format give --null-string '\N' --escape '\'; otherwise --null-string ''";
                            return Err(source.error_at(rows.line, r"the cell \N may be NULL or text", remedy));
                        }
                        _ => {
                            let value = rows.value(text, cell);
                            column.push(value.as_bytes(), value.len());
                        }
                    }
                }
            }
        }
        if source.reading.keeps_texts {
            self.texts.append_value(text);
        }
        self.line_numbers.push(rows.line);
        self.bytes += text.len() + 4 * self.columns.len();
        Ok(())
    }

    fn fault(&self, text: &str) -> Option<Error> {
        let (rows, columns) = (&self.lines.rows, self.columns.len());
        let (cells, refuse) =
            (&rows.cells, |cause: &str, remedy: &str| Some(self.lines.source.error_at(rows.line, cause, remedy)));
        if rows.has_stray_quote {
            return refuse("text follows a closing quote", &format!("{QUOTING}, or give --escape"));
        }
        if columns == 1 && self.is_header() {
            return refuse(
                "the row may be the header again, or a value",
                "remove it, or give --no-header --skip-lines 1",
            );
        }
        // Separators at the end of a row bring nothing, unless the header lacks them: then a cell may have moved.
        let is_empty = |cell: &Cell| rows.spelling(text, *cell).trim().is_empty();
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
            let remedy = "name every column with --column-names, or pass over a title with --skip-lines";
            return refuse(&format!("column {number} has a value, but no name in the header"), remedy);
        }
        let first = if self.header.is_some() { "header" } else { "first row" };
        refuse(
            &format!("the row has {} cells, but the {first} has {columns}", cells.len()),
            &format!(
                "pass over a title with --skip-lines, a footer with --skip-footer, or a bad row with --on-error skip; the file must be whole; {QUOTING}"
            ),
        )
    }

    fn take(&mut self) -> Result<Option<Chunk>> {
        if self.line_numbers.is_empty() {
            return Ok(None);
        }
        // A row that was refused halfway has left its first cells.
        let count = self.line_numbers.len();
        let columns = self.columns.iter_mut().map(|column| Ok(Arc::new(column.take()?.slice(0, count)) as ArrayRef));
        let rows = RecordBatch::try_new(Arc::clone(&self.schema), columns.collect::<Result<_>>()?)?;
        let source = self.lines.source;
        let chunk = Chunk::of_lines(rows, &source.found.name, std::mem::take(&mut self.line_numbers));
        self.bytes = 0;
        match source.reading.keeps_texts {
            true => chunk
                .with_texts(self.header.as_deref(), self.texts.finish(), std::mem::take(&mut self.faults))
                .map(Some),
            false => Ok(Some(chunk)),
        }
    }
}
