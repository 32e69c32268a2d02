//! Tells from a file's first rows what separates its cells, and where its header is.

use merge_core::Result;

use super::rows::{Dialect, Next, Rows};
use crate::files::formats::sheets::header::{SAMPLE_ROWS, SampleRow, below_title};

const SEPARATORS: [u8; 4] = [b'|', b'\t', b';', b','];

/// The first rows that are not blank, as one separator divides them.
struct Sample {
    separator: u8,
    rows: Vec<SampleRow>,
    /// For each row, how many separators it has outside quotes, and whether a space follows them all.
    separators: Vec<usize>,
    is_padded: Vec<bool>,
    /// Whether the first row has more cells than can be read.
    is_too_wide: bool,
}

/// The first rows from the header on, and whether a title is above them.
pub(super) struct Layout {
    pub(super) rows: Vec<SampleRow>,
    pub(super) has_title: bool,
}

/// Completes the dialect, whose separator is 0 if it is open. The error has two separators that fit equally well. The
/// file's name may have `promised` one.
pub(super) fn detect(
    bytes: &[u8],
    dialect: &mut Dialect,
    promised: Option<u8>,
    looks_for_title: bool,
) -> Result<Layout, [u8; 2]> {
    let separators = if dialect.separator == 0 { SEPARATORS.to_vec() } else { vec![dialect.separator] };
    let read = |separator| Sample::of(bytes, Dialect { separator, trims: true, ..dialect.clone() });
    let mut samples: Vec<Sample> = separators.into_iter().map(read).collect();
    // Cells seldom hold tabs. Failing all else, the first row has the most of its separator, and a tie goes to the comma.
    let claim = |own: &Sample| {
        (Some(own.separator) == promised && own.in_first() > 0, own.is_even(), own.is_even() && own.separator == b'\t')
    };
    let width =
        |own: &Sample| if own.is_too_wide { usize::MAX } else { own.rows.first().map_or(0, |first| first.cells.len()) };
    let best = (0..samples.len()).max_by_key(|&nth| (claim(&samples[nth]), width(&samples[nth]))).unwrap_or(0);
    let usual = &samples[best];
    if let Some(rival) = samples
        .iter()
        .find(|other| other.separator != usual.separator && claim(other) == claim(usual) && usual.is_even())
    {
        return Err([usual.separator, rival.separator]);
    }
    let filled = |&(nth, header): &(usize, usize)| samples[nth].rows.get(header).map(SampleRow::filled);
    let titled =
        (0..samples.len()).filter(|_| looks_for_title).filter_map(|nth| Some((nth, below_title(&samples[nth].rows)?)));
    let (nth, header) = titled.max_by_key(filled).filter(|own| filled(own) > filled(&(best, 0))).unwrap_or((best, 0));
    let mut sample = samples.swap_remove(nth);
    (dialect.separator, dialect.is_padded) = (sample.separator, sample.is_padded.get(header) == Some(&true));
    Ok(Layout { rows: sample.rows.split_off(header), has_title: header > 0 })
}

impl Sample {
    fn of(bytes: &[u8], dialect: Dialect) -> Self {
        let (separator, quote) = (dialect.separator, dialect.quote);
        let mut sample =
            Self { separator, rows: Vec::new(), separators: Vec::new(), is_padded: Vec::new(), is_too_wide: false };
        let (mut rows, mut follows_blank) = (Rows::new(bytes, dialect), false);
        while sample.rows.len() < SAMPLE_ROWS
            && let Ok(next) = rows.advance(true)
        {
            sample.is_too_wide = next == Next::TooWide && sample.rows.is_empty();
            if next != Next::Row {
                break;
            }
            let Ok(text) = str::from_utf8(rows.bytes()) else { break };
            let cells = rows.cells.iter().map(|cell| rows.spelling(text, *cell).to_owned()).collect();
            let row = SampleRow { line: rows.line, cells, follows_blank };
            follows_blank = row.filled() == 0;
            if !follows_blank {
                let unquoted: Vec<u8> =
                    text.as_bytes().split(|byte| Some(*byte) == quote).step_by(2).flatten().copied().collect();
                sample.separators.push(unquoted.iter().filter(|byte| **byte == separator).count());
                sample
                    .is_padded
                    .push(unquoted.split(|byte| *byte == separator).skip(1).all(|cell| cell.starts_with(b" ")));
                sample.rows.push(row);
            }
        }
        sample
    }

    fn in_first(&self) -> usize {
        self.separators.first().copied().unwrap_or(0)
    }

    fn is_even(&self) -> bool {
        self.rows.len() > 1 && self.in_first() > 0 && self.separators.iter().all(|count| *count == self.in_first())
    }
}
