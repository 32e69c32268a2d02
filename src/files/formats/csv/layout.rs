//! Tells from a file's first rows what separates its cells, and whether a title stands above its header.

use merge_core::Result;

use super::rows::{Dialect, Next, Rows};

const SEPARATORS: [u8; 4] = [b'|', b'\t', b';', b','];
const SAMPLE_ROWS: usize = 60;
const MOST_TITLE_ROWS: usize = 20;

/// Completes the dialect, whose separator is 0 if it is open. Returns the line of the header, if a title is above it,
/// or as an error two separators that fit equally well. The file's name may have `promised` one.
pub(crate) fn detect(
    sample: &[u8],
    dialect: &mut Dialect,
    promised: Option<u8>,
    looks_for_title: bool,
) -> Result<Option<u64>, [u8; 2]> {
    let separators = if dialect.separator == 0 { SEPARATORS.to_vec() } else { vec![dialect.separator] };
    let read = |separator| (separator, rows_of(sample, Dialect { separator, trims: true, ..dialect.clone() }));
    let readings: Vec<(u8, Vec<Row>)> = separators.into_iter().map(read).collect();
    let in_first = |rows: &[Row]| rows.first().map_or(0, |first| first.separators);
    let is_even =
        |rows: &[Row]| rows.len() > 1 && in_first(rows) > 0 && rows.iter().all(|row| row.separators == in_first(rows));
    // Cells seldom hold tabs. Failing all else, the first row has the most of its separator, and a tie goes to the comma.
    let claim = |(separator, rows): &(u8, Vec<Row>)| {
        (Some(*separator) == promised && in_first(rows) > 0, is_even(rows), is_even(rows) && *separator == b'\t')
    };
    let Some(best @ (usual, rows)) =
        readings.iter().max_by_key(|reading| (claim(reading), reading.1.first().map_or(0, |first| first.cells.len())))
    else {
        return Ok(None);
    };
    if let Some((rival, _)) =
        readings.iter().find(|other| other.0 != *usual && claim(other) == claim(best) && is_even(rows))
    {
        return Err([*usual, *rival]);
    }
    let titled = readings
        .iter()
        .filter(|_| looks_for_title)
        .filter_map(|(separator, rows)| Some((separator, &rows[header_of(rows)?])));
    let titled = titled
        .max_by_key(|(_, header)| header.filled())
        .filter(|(_, header)| Some(header.filled()) > rows.first().map(Row::filled));
    let (separator, header) = titled.map_or((usual, rows.first()), |(separator, header)| (separator, Some(header)));
    dialect.separator = *separator;
    dialect.is_padded = header.is_some_and(|header| header.is_padded);
    Ok(titled.map(|(_, header)| header.line))
}

struct Row {
    line: u64,
    cells: Vec<String>,
    /// How many there are outside quotes.
    separators: usize,
    /// Whether a space follows every separator.
    is_padded: bool,
    follows_blank: bool,
}

impl Row {
    fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.is_empty()).count()
    }

    fn has_figures(&self) -> bool {
        let is_figure =
            |cell: &String| cell.contains(|digit: char| digit.is_ascii_digit()) && !cell.contains(char::is_alphabetic);
        self.cells.iter().any(is_figure)
    }
}

/// The rows that are not blank.
fn rows_of(sample: &[u8], dialect: Dialect) -> Vec<Row> {
    let (separator, quote) = (dialect.separator, dialect.quote);
    let (mut rows, mut found, mut follows_blank) = (Rows::new(sample, dialect), Vec::new(), false);
    while found.len() < SAMPLE_ROWS && rows.advance(true).is_ok_and(|next| next == Next::Row) {
        let Ok(text) = str::from_utf8(rows.bytes()) else { break };
        let unquoted: Vec<u8> =
            text.as_bytes().split(|byte| Some(*byte) == quote).step_by(2).flatten().copied().collect();
        let row = Row {
            line: rows.line,
            cells: rows.cells.iter().map(|cell| rows.spelling(text, *cell).to_owned()).collect(),
            separators: unquoted.iter().filter(|byte| **byte == separator).count(),
            is_padded: unquoted.split(|byte| *byte == separator).skip(1).all(|cell| cell.starts_with(b" ")),
            follows_blank,
        };
        follows_blank = row.filled() == 0;
        if !follows_blank {
            found.push(row);
        }
    }
    found
}

/// The header below a title: the first row as wide as most, if it is all names and wider than the rows above it.
///
/// Rows of text under a narrower header look the same, so something else must show that the first row is no header.
fn header_of(rows: &[Row]) -> Option<usize> {
    let widths = || rows.iter().map(|row| row.cells.len());
    let width = widths().max_by_key(|width| (*width > 1, widths().filter(|other| other == width).count(), *width))?;
    let is_full = |row: &Row| {
        row.cells.len() == width
            && row.cells[..row.filled()].iter().all(|cell| !cell.is_empty())
            && row.filled() + 1 >= width
    };
    let position = (0..rows.len().min(MOST_TITLE_ROWS + 1)).find(|&row| {
        let next_is_wider =
            rows.get(row + 1).is_some_and(|next| next.filled() > rows[row].filled() && !next.has_figures());
        is_full(&rows[row]) && rows[row].filled() > 1 && !next_is_wider
    })?;
    let (title, header, data) = (&rows[..position], &rows[position], &rows[position + 1..]);
    let is_below_title =
        !title.is_empty() && title.iter().all(|row| row.filled() < header.filled()) && !header.has_figures();
    let is_prose = |row: &Row| row.filled() == 1 && (row.cells.len() > 1 || row.cells[0].contains([' ', ':', '#']));
    let fits = data.iter().filter(|row| row.cells.len() == width).count() * 2 >= data.len();
    let is_clear =
        header.follows_blank || data.iter().any(Row::has_figures) || title.iter().all(is_prose) && !header.is_padded;
    (is_below_title && fits && is_clear).then_some(position)
}
