//! Splits delimited text into rows and cells.
//!
//! The CSV crates cannot tell an empty cell, which is NULL, from `""`, which is empty text, and they accept a file
//! that ends inside a quote.

use std::borrow::Cow;
use std::io::{self, Read};

use super::marks::Marks;
use crate::files::formats::chunks::LONGEST_ROW;

const READ_BYTES: usize = 1 << 18;
/// A spreadsheet may write a separator for each of its 16,384 columns.
const MOST_CELLS: usize = 20_000;

#[derive(Clone, Default)]
pub(crate) struct Dialect {
    pub(crate) separator: u8,
    pub(crate) quote: Option<u8>,
    pub(crate) escape: Option<u8>,
    pub(crate) comment: Option<String>,
    /// Whether the spaces after a separator are no part of the cell.
    pub(crate) is_padded: bool,
    pub(crate) trims: bool,
}

/// A stretch of a row's text, inside its quotes if it has any.
#[derive(Clone, Copy)]
pub(crate) struct Cell {
    start: usize,
    end: usize,
    pub(crate) is_quoted: bool,
    has_escapes: bool,
}

#[derive(PartialEq)]
pub(crate) enum Next {
    Row,
    /// The next row has not come in whole yet.
    WouldWait,
    End,
    UnclosedQuote,
    TooLong,
    TooWide,
}

pub(crate) struct Rows<R> {
    reader: R,
    dialect: Dialect,
    /// By byte, whether it ends a plain cell, and whether it needs a look inside quotes.
    stops: [[bool; 256]; 2],
    buffer: Vec<u8>,
    marks: Marks,
    /// The current row's place in the buffer, and where the next one starts.
    row: std::ops::Range<usize>,
    next: usize,
    is_at_end: bool,
    is_in_quotes: bool,
    after_carriage_return: bool,
    next_line: u64,
    pub(crate) line: u64,
    pub(crate) cells: Vec<Cell>,
    /// Whether text follows a closing quote in this row.
    pub(crate) has_stray_quote: bool,
}

impl<R: Read> Rows<R> {
    pub(crate) fn new(reader: R, dialect: Dialect) -> Self {
        let mut rows = Self {
            reader,
            dialect: Dialect::default(),
            stops: [[false; 256]; 2],
            buffer: Vec::new(),
            marks: Marks::default(),
            row: 0..0,
            next: 0,
            is_at_end: false,
            is_in_quotes: false,
            after_carriage_return: false,
            next_line: 1,
            line: 1,
            cells: Vec::new(),
            has_stray_quote: false,
        };
        rows.set_dialect(dialect);
        rows
    }

    pub(crate) fn set_dialect(&mut self, dialect: Dialect) {
        self.stops = [Some(dialect.separator), dialect.quote].map(|own| {
            std::array::from_fn(|byte| [own, dialect.escape, Some(b'\r'), Some(b'\n')].contains(&Some(byte as u8)))
        });
        let [quote, escape] = [dialect.quote, dialect.escape].map(|byte| byte.unwrap_or(b'\n'));
        self.marks = Marks::new([dialect.separator, quote, escape, b'\r', b'\n']);
        self.marks.update(&self.buffer, 0);
        self.dialect = dialect;
    }

    /// What lies ahead, once that is enough or all there is.
    pub(crate) fn peek(&mut self, is_enough: impl Fn(&[u8]) -> bool) -> io::Result<&[u8]> {
        while !self.is_at_end && !is_enough(&self.buffer[self.next..]) {
            self.read_more()?;
        }
        Ok(&self.buffer[self.next..])
    }

    /// Passes over a line, whatever quotes it has.
    pub(crate) fn skip_line(&mut self) -> io::Result<bool> {
        self.skip_line_feed()?;
        let end = |bytes: &[u8]| bytes.iter().position(|byte| matches!(byte, b'\r' | b'\n'));
        let ahead = self.peek(|bytes| bytes.len() > LONGEST_ROW || end(bytes).is_some())?;
        let (length, has_line) = (end(ahead).unwrap_or(ahead.len()), !ahead.is_empty());
        self.end_row(length, 0);
        Ok(has_line)
    }

    /// Moves to the next row that is no comment. A blank line is a row of one empty cell.
    pub(crate) fn advance(&mut self, may_wait: bool) -> io::Result<Next> {
        loop {
            if self.next < self.buffer.len() {
                self.skip_line_feed()?;
            }
            let ahead = &self.buffer[self.next..];
            if self.dialect.comment.as_ref().is_some_and(|prefix| ahead.starts_with(prefix.as_bytes())) {
                self.skip_line()?;
                continue;
            }
            let waiting = ahead.len();
            match (waiting > 0).then(|| self.split()).flatten() {
                Some((length, breaks)) => {
                    self.end_row(length, breaks);
                    return Ok(Next::Row);
                }
                None => self.line = self.next_line,
            }
            match waiting {
                1.. if self.cells.len() > MOST_CELLS => return Ok(Next::TooWide),
                0 if self.is_at_end => return Ok(Next::End),
                _ if self.is_at_end || waiting > LONGEST_ROW && self.is_in_quotes => return Ok(Next::UnclosedQuote),
                _ if waiting > LONGEST_ROW => return Ok(Next::TooLong),
                _ if !may_wait => return Ok(Next::WouldWait),
                // A long row is split again from its start, so each time it gets twice the bytes.
                READ_BYTES.. => drop(self.peek(|bytes| bytes.len() > (2 * waiting).min(LONGEST_ROW))?),
                _ => self.read_more()?,
            }
        }
    }

    /// The row as the file spells it, without its line break.
    pub(crate) fn bytes(&self) -> &[u8] {
        &self.buffer[self.row.clone()]
    }

    /// A cell of the row's `text`, as it is spelt between its quotes.
    pub(crate) fn spelling<'a>(&self, text: &'a str, cell: Cell) -> &'a str {
        let spelt = &text[cell.start..cell.end];
        if self.dialect.trims && !cell.is_quoted { spelt.trim() } else { spelt }
    }

    /// The bytes from a cell's start on, and its length, if it stands there as it is meant.
    #[inline]
    pub(crate) fn verbatim(&self, cell: Cell) -> Option<(&[u8], usize)> {
        let is_verbatim = !cell.has_escapes && !self.dialect.trims;
        is_verbatim.then(|| (&self.buffer[self.row.start + cell.start..], cell.end - cell.start))
    }

    pub(crate) fn value<'a>(&self, text: &'a str, cell: Cell) -> Cow<'a, str> {
        let spelt = self.spelling(text, cell);
        if !cell.has_escapes {
            return spelt.into();
        }
        let (mut value, mut characters) = (String::with_capacity(spelt.len()), spelt.chars());
        let is = |special: Option<u8>, character: char| special.is_some_and(|special| char::from(special) == character);
        while let Some(character) = characters.next() {
            value.push(if is(self.dialect.escape, character) {
                let next = characters.next().unwrap_or(character);
                "0abfnrtvZ".find(next).map_or(next, |position| char::from(b"\0\x07\x08\x0c\n\r\t\x0b\x1a"[position]))
            } else if cell.is_quoted && is(self.dialect.quote, character) {
                characters.next().unwrap_or(character)
            } else {
                character
            });
        }
        value.into()
    }

    fn read_more(&mut self) -> io::Result<()> {
        let unchanged = if self.next == 0 { self.buffer.len() } else { 0 };
        self.buffer.drain(..std::mem::take(&mut self.next));
        let filled = self.buffer.len();
        self.buffer.resize(filled + READ_BYTES, 0);
        let count = self.reader.read(&mut self.buffer[filled..])?;
        self.buffer.truncate(filled + count);
        self.marks.update(&self.buffer, unchanged);
        (self.is_at_end, self.row) = (count == 0, 0..0);
        Ok(())
    }

    fn skip_line_feed(&mut self) -> io::Result<()> {
        if std::mem::take(&mut self.after_carriage_return) && self.peek(|bytes| !bytes.is_empty())?.starts_with(b"\n") {
            self.next += 1;
        }
        Ok(())
    }

    fn end_row(&mut self, length: usize, breaks: u64) {
        self.row = self.next..self.next + length;
        self.after_carriage_return = self.buffer.get(self.row.end) == Some(&b'\r');
        self.next = self.buffer.len().min(self.row.end + 1);
        (self.line, self.next_line) = (self.next_line, self.next_line + breaks + 1);
    }

    /// Finds the next row's cells. Returns its length and the line breaks inside it, or `None` if it goes on.
    fn split(&mut self) -> Option<(usize, u64)> {
        let (bytes, dialect, [plain_stops, quoted_stops]) = (&self.buffer[self.next..], &self.dialect, &self.stops);
        let (marks, start) = (&self.marks, self.next);
        let stop = |from: usize, stops: &[bool; 256]| {
            let mut found = None;
            marks.visit(start + from, |at| {
                found = stops[usize::from(bytes[at - start])].then_some(at - start);
                found.is_none()
            });
            found
        };
        let (mut at, mut breaks) = (0, 0);
        self.cells.clear();
        self.has_stray_quote = false;
        loop {
            // Most cells have nothing special in them, and end at a separator.
            if !dialect.trims && !dialect.is_padded {
                let (cells, separator) = (&mut self.cells, dialect.separator);
                marks.visit(start + at, |mark| {
                    let end = mark - start;
                    if bytes[end] == separator {
                        cells.push(Cell { start: at, end, is_quoted: false, has_escapes: false });
                        at = end + 1;
                    }
                    at > end && cells.len() <= MOST_CELLS
                });
            }
            if self.cells.len() > MOST_CELLS {
                return None;
            }
            if dialect.trims || dialect.is_padded && !self.cells.is_empty() {
                at += bytes[at..].iter().take_while(|byte| **byte == b' ' && **byte != dialect.separator).count();
            }
            let is_quoted = dialect.quote.is_some() && bytes.get(at).copied() == dialect.quote;
            let mut cell = Cell { start: at + usize::from(is_quoted), end: 0, is_quoted, has_escapes: false };
            (at, self.is_in_quotes) = (cell.start, is_quoted);
            while self.is_in_quotes {
                at = stop(at, quoted_stops)?;
                let (byte, next) = (Some(bytes[at]), bytes.get(at + 1).copied());
                if byte == dialect.escape || byte == dialect.quote && next == byte {
                    (cell.has_escapes, at) = (true, at + 1);
                    breaks += u64::from(next == Some(b'\n'));
                } else if byte == dialect.quote {
                    (cell.end, self.is_in_quotes) = (at, false);
                } else {
                    breaks += u64::from(byte == Some(b'\n') || next != Some(b'\n'));
                }
                at += 1;
            }
            let rest = at;
            at = stop(at, plain_stops).unwrap_or(bytes.len());
            while at < bytes.len() && Some(bytes[at]) == dialect.escape {
                breaks += u64::from(bytes.get(at + 1) == Some(&b'\n'));
                (cell.has_escapes, at) = (true, stop(at + 2, plain_stops).unwrap_or(bytes.len()));
            }
            match is_quoted {
                true => self.has_stray_quote |= !bytes[rest..at].trim_ascii().is_empty(),
                false => cell.end = at,
            }
            self.cells.push(cell);
            match bytes.get(at) {
                Some(byte) if *byte == dialect.separator => at += 1,
                None if !self.is_at_end => return None,
                _ => return Some((at, breaks)),
            }
        }
    }
}
