//! Tells from a sheet's first rows whether a title stands above its header, or whether it has no header.

use merge_core::Error;

use crate::files::bytes::Source;

/// How many rows that are not blank are looked at.
pub(crate) const SAMPLE_ROWS: usize = 60;
const MOST_TITLE_ROWS: usize = 20;

/// One of those rows.
pub(crate) struct SampleRow {
    pub(crate) line: u64,
    pub(crate) cells: Vec<String>,
    pub(crate) follows_blank: bool,
}

impl SampleRow {
    pub(crate) fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.is_empty()).count()
    }

    /// Whether it is one cell that reads as a title. Among empty cells, a word or two may be a header that lacks names.
    fn is_prose(&self) -> bool {
        let is_phrase = |text: &str| text.contains([':', '#']) || text.contains(' ') && self.cells.len() == 1;
        let is_sentence = |text: &str| {
            text.split_whitespace().count() > 2 || text.contains(' ') && text.contains(|own: char| own.is_ascii_digit())
        };
        self.filled() == 1 && self.cells.iter().any(|text| is_phrase(text) || is_sentence(text))
    }
}

/// Whether the text is a number, a date or a time.
fn is_figure(cell: &str) -> bool {
    cell.contains(|digit: char| digit.is_ascii_digit()) && !cell.contains(char::is_alphabetic)
}

/// The columns in which the rows have figures, and nothing else.
fn columns_of_figures(rows: &[SampleRow], width: usize) -> impl Iterator<Item = usize> {
    (0..width).filter(move |&column| {
        let mut cells = rows.iter().filter_map(|row| row.cells.get(column)).filter(|cell| !cell.is_empty()).peekable();
        cells.peek().is_some() && cells.all(|cell| is_figure(cell))
    })
}

/// The header below a title: the first row as wide as most, if it is all names and wider than the rows above it.
///
/// Rows of text under a narrower header look the same, so something else must show that the first row is no header.
pub(crate) fn below_title(rows: &[SampleRow]) -> Option<usize> {
    let has_figures = |row: &SampleRow| row.cells.iter().any(|cell| is_figure(cell));
    let widths = || rows.iter().map(|row| row.cells.len());
    let width = widths().max_by_key(|width| (*width > 1, widths().filter(|other| other == width).count(), *width))?;
    let is_full = |row: &SampleRow| {
        row.cells.len() == width
            && row.cells[..row.filled()].iter().all(|cell| !cell.is_empty())
            && row.filled() + 1 >= width
    };
    let position = (0..rows.len().min(MOST_TITLE_ROWS + 1)).find(|&row| {
        let next_is_wider =
            rows.get(row + 1).is_some_and(|next| next.filled() > rows[row].filled() && !has_figures(next));
        is_full(&rows[row]) && rows[row].filled() > 1 && !next_is_wider
    })?;
    let (title, header, data) = (&rows[..position], &rows[position], &rows[position + 1..]);
    let is_below_title =
        !title.is_empty() && title.iter().all(|row| row.filled() < header.filled()) && !has_figures(header);
    let fits = data.iter().filter(|row| row.cells.len() == width).count() * 2 >= data.len();
    let is_clear = header.follows_blank
        || columns_of_figures(data, width).next().is_some()
        || title.iter().all(SampleRow::is_prose);
    (is_below_title && fits && is_clear).then_some(position)
}

/// Refuses a first row that has a figure wherever the rows below it have. Years may head columns of other figures.
pub(crate) fn check_is_header(rows: &[SampleRow], source: &Source) -> Result<(), Error> {
    let Some((first, data)) = rows.split_first() else { return Ok(()) };
    let is_year = |cell: &String| cell.parse::<u16>().is_ok_and(|year| (1900..=2100).contains(&year));
    let heads_with_year = |column: usize| {
        is_year(&first.cells[column]) && !data.iter().any(|row| row.cells.get(column).is_some_and(is_year))
    };
    let of_figures: Vec<usize> =
        columns_of_figures(if data.is_empty() { rows } else { data }, first.cells.len()).collect();
    let named: Vec<usize> = of_figures.into_iter().filter(|&column| !first.cells[column].is_empty()).collect();
    match named.first() {
        Some(&column) if named.iter().all(|&column| is_figure(&first.cells[column]) && !heads_with_year(column)) => {
            let cause = format!(
                "the first row looks like data and not like a header, with {:.40?} in column {}",
                first.cells[column],
                column + 1
            );
            Err(source.error_at(
                first.line,
                cause,
                "give --no-header, with --column-names for a new table; if it is the header, give --skip-lines 0",
            ))
        }
        _ => Ok(()),
    }
}

/// Refuses a row below the header that has only words where the others have figures, as a row of units has. It would
/// make text of those columns of a new table. An existing table's types make it a bad row.
pub(crate) fn check_no_units(rows: &[SampleRow], source: &Source) -> Result<(), Error> {
    let is_open = source.reading.table_columns.is_empty() && source.reading.options.skip_lines.is_none();
    let ([header, first, data @ ..], true) = (rows, is_open && rows.len() > 3) else { return Ok(()) };
    let above_figures = columns_of_figures(data, first.cells.len()).map(|column| &first.cells[column]);
    let words: Vec<&String> = above_figures.filter(|cell| !cell.is_empty()).collect();
    let is_unnamed = first.cells[0].is_empty() || words.len() > 1 && words.len() == first.filled();
    if words.is_empty() || !is_unnamed || first.cells.iter().any(|cell| is_figure(cell)) {
        return Ok(());
    }
    let remedy = format!(
        "give --skip-lines {} --no-header, and --column-names; if it is data, give --skip-lines {}",
        first.line,
        header.line - 1
    );
    Err(source.error_at(
        first.line,
        format!("the row looks like units and not like data, with {:.40?}", words[0]),
        &remedy,
    ))
}
