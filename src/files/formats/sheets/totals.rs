//! Keeps a report's last row, which sums up the others, out of the data.

use arrow::array::{Array, AsArray, RecordBatch};
use merge_core::{Chunk, Result};
use tracing::warn;

use crate::files::bytes::Source;
use crate::files::formats::chunks::Emit;
use crate::files::progress::Meter;

/// What spreadsheets call such a row in English, German, French, Spanish, Italian, Dutch, the Nordic languages, Polish,
/// Russian, Chinese and Japanese.
const LABELS: [&str; 24] = [
    "total",
    "totals",
    "grand total",
    "sum",
    "summe",
    "gesamt",
    "gesamtsumme",
    "gesamtergebnis",
    "ergebnis",
    "total général",
    "somme",
    "total general",
    "suma",
    "totale",
    "totale complessivo",
    "totaal",
    "eindtotaal",
    "totalt",
    "summa",
    "razem",
    "итого",
    "合计",
    "总计",
    "合計",
];

/// Has `read` give its rows of text to `emit`, but for a last one of totals. Only a row that may be one costs a second
/// reading.
pub(crate) fn without_totals(
    source: &Source,
    progress: &Meter,
    emit: &mut Emit,
    read: impl Fn(&Meter, &mut Emit) -> Result<()>,
) -> Result<()> {
    let options = &source.reading.options;
    if source.is_live() || options.skip_footer.is_some() || options.is_dms() {
        return read(progress, emit);
    }
    let mut held: Option<Chunk> = None;
    let outcome = read(progress, &mut |chunk| held.replace(chunk).map_or(Ok(()), &mut *emit));
    let Some(chunk) = held else { return outcome };
    let (data, last) = chunk.split_at(chunk.rows().num_rows() - 1);
    let cells = texts(last.rows(), 0);
    let label = cells
        .iter()
        .flatten()
        .next()
        .filter(|cell| LABELS.contains(&cell.trim().trim_end_matches([':', ' ']).to_lowercase().as_str()));
    let is_bare =
        cells.first() == Some(&None) && cells.iter().flatten().all(|cell| number(cell).iter().any(Option::is_some));
    if outcome.is_err() || label.is_none() && !is_bare {
        return emit(chunk).and(outcome);
    }
    if data.rows().num_rows() > 0 {
        emit(data)?;
    }
    let mut columns = Columns { sums: vec![[0.0; 2]; cells.len()], rows: 0, first_cells: 0, first_numbers: 0 };
    read(&Meter::default(), &mut |chunk| {
        columns.add(chunk.rows());
        Ok(())
    })?;
    let has_sum = columns.rows > 2
        && cells.iter().zip(&columns.sums).any(|(cell, sums)| cell.is_some_and(|cell| is_sum(cell, sums)));
    let has_only_figures = cells.iter().flatten().skip(1).all(|cell| number(cell).iter().any(Option::is_some));
    let stands_out = match label {
        Some(_) => cells.len() > 1 && (has_only_figures || columns.first_numbers + 1 == columns.rows),
        None => has_sum && columns.first_cells + 1 == columns.rows,
    };
    if let (Some(label), true) = (label, has_sum) {
        warn!("{}: the last row, {label:?}, sums up the others and is passed over", source.found.name);
        Ok(())
    } else if stands_out {
        let cause = "the last row looks like one of totals, and may be data too";
        Err(source.error(cause, "pass over it with --skip-footer 1, or load it with --skip-footer 0"))
    } else {
        emit(last)
    }
}

fn texts(rows: &RecordBatch, row: usize) -> Vec<Option<&str>> {
    let columns = rows.columns().iter().map(|values| values.as_string_opt::<i32>().filter(|texts| texts.is_valid(row)));
    columns.map(|texts| Some(texts?.value(row)).filter(|text| !text.trim().is_empty())).collect()
}

/// The number that a cell is with a decimal point, and with a decimal comma.
fn number(cell: &str) -> [Option<f64>; 2] {
    ['.', ','].map(|mark| {
        let kept = cell.chars().filter(|own| own.is_alphanumeric() || [mark, '-', '('].contains(own));
        kept.map(|own| {
            if own == mark {
                '.'
            } else if own == '(' {
                '-'
            } else {
                own
            }
        })
        .collect::<String>()
        .parse()
        .ok()
    })
}

/// Whether a cell is the sum of the others, given the `sums` of them all. The cells may have been rounded for show.
fn is_sum(cell: &str, sums: &[f64; 2]) -> bool {
    let is_half = |(own, sum): (Option<f64>, &f64)| {
        own.is_some_and(|own| own != 0.0 && (sum - 2.0 * own).abs() <= own.abs() * 1e-9 + 0.011)
    };
    number(cell).into_iter().zip(sums).any(is_half)
}

/// What all rows add up to.
struct Columns {
    sums: Vec<[f64; 2]>,
    rows: usize,
    /// How many rows have a first cell, and how many a number there.
    first_cells: usize,
    first_numbers: usize,
}

impl Columns {
    fn add(&mut self, rows: &RecordBatch) {
        for row in 0..rows.num_rows() {
            for (column, cell) in texts(rows, row).into_iter().enumerate() {
                let readings = cell.map_or([None; 2], number);
                self.sums[column].iter_mut().zip(readings).for_each(|(sum, own)| *sum += own.unwrap_or(0.0));
                self.first_cells += usize::from(column == 0 && cell.is_some());
                self.first_numbers += usize::from(column == 0 && readings[0].is_some());
            }
        }
        self.rows += rows.num_rows();
    }
}
