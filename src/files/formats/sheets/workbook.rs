//! Reads one sheet of an Excel workbook, a row at a time.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, BufReader, Read};

use arrow::datatypes::{DataType, Field};
use calamine::{Reader, SheetType, SheetVisible, Xlsx};
use merge_core::kit::{Hint, is_untyped};
use merge_core::{Error, Result};
use tracing::warn;

use super::cells::Value;
use super::header::{self, SAMPLE_ROWS, SampleRow};
use super::totals::without_totals;
use crate::files::bytes::{Contents, Source, is_bomb};
use crate::files::formats::chunks::Emit;
use crate::files::formats::records::{Cell, Records};
use crate::files::progress::Meter;

/// A row's number from 1, and its cells that are not empty, each with its column from 0.
type Row<'a> = (u64, Vec<(u32, Value<'a>)>);

/// Reads the whole sheet, since any row may show that a column is text.
pub(crate) fn workbook_columns(source: &Source) -> Result<Vec<Field>> {
    check_size(source)?;
    let mut fields = Vec::new();
    let with_numbers = RefCell::new(BTreeSet::new());
    without_totals(
        source,
        &Meter::default(),
        &mut |chunk| {
            fields = chunk.rows().schema_ref().fields().iter().map(|field| Field::clone(field)).collect();
            Ok(())
        },
        |_, emit| Sheet::open(source)?.read(emit).map(|columns| drop(with_numbers.replace(columns))),
    )?;
    if fields.is_empty() {
        return Ok(Sheet::open(source)?.records()?.fields());
    }
    // The spelling of a text cell must not decide how a real number beside it is read.
    let is_all_text = |field: &Field| !is_untyped(field) && !with_numbers.borrow().contains(field.name());
    Ok(fields.into_iter().map(|field| if is_all_text(&field) { Hint::Typed.on(field) } else { field }).collect())
}

pub(crate) fn read_workbook(source: &Source, progress: &Meter, emit: &mut Emit) -> Result<()> {
    if source.reading.is_stream {
        check_size(source)?;
    }
    without_totals(source, progress, emit, |progress, emit| {
        Sheet::open(source)?.read(emit)?;
        progress.tell(|progress| progress.read(source.size()));
        Ok(())
    })
}

fn damaged(source: &Source, error: impl std::fmt::Display) -> Error {
    source.error(
        format!("it is cut off, damaged, protected by a password or no workbook ({error})"),
        "save it again as .xlsx, without a password",
    )
}

/// Unpacks every part once, since the sizes that an archive states need not be true.
fn check_size(source: &Source) -> Result<()> {
    /// Real sheets shrink to a tenth or so, and no part can shrink to much less than a thousandth.
    const STRICTER: u64 = 10;
    let mut archive = zip::ZipArchive::new(BufReader::new(source.open()?)).map_err(|error| damaged(source, error))?;
    let mut unpacked = 0;
    for index in 0..archive.len() {
        let mut part = archive.by_index(index).map_err(|error| damaged(source, error))?;
        while let count @ 1.. =
            io::copy(&mut part.by_ref().take(1 << 20), &mut io::sink()).map_err(|error| damaged(source, error))?
        {
            unpacked += count;
            if is_bomb(source.size() / STRICTER, unpacked) {
                return Err(
                    source.error("it unpacks to over 100 times its size", "if you trust it, save its sheet as CSV")
                );
            }
        }
    }
    Ok(())
}

/// The sheet that is to be read.
struct Sheet<'a> {
    source: &'a Source,
    book: Xlsx<BufReader<Contents>>,
    name: String,
    /// The last row above the data, and by their position the columns' names.
    header_row: u64,
    columns: BTreeMap<u32, String>,
}

impl<'a> Sheet<'a> {
    fn open(source: &'a Source) -> Result<Self> {
        if source.is_live() {
            return Err(
                source.error("a workbook can be read only once it has ended", "stream CSV, JSON or Arrow, or a folder")
            );
        }
        let book = Xlsx::new(BufReader::new(source.open()?)).map_err(|error| damaged(source, error))?;
        let mut sheet = Self { source, book, name: String::new(), header_row: 0, columns: BTreeMap::new() };
        sheet.choose()?;
        sheet.find_header().map(|()| sheet)
    }

    /// Takes the sheet that is named, or else the only visible one with data.
    fn choose(&mut self) -> Result<()> {
        let mut sheets = self.book.sheets_metadata().to_vec();
        sheets.retain(|sheet| sheet.typ == SheetType::WorkSheet);
        if let Some(wanted) = &self.source.reading.options.sheet {
            let found = sheets.iter().find(|sheet| sheet.name.to_lowercase() == wanted.to_lowercase());
            let names = sheets.iter().map(|sheet| format!("{:?}", sheet.name)).collect::<Vec<_>>().join(", ");
            let missing =
                || self.source.error(format!("it has no sheet {wanted:?}"), &format!("give --sheet one of {names}"));
            self.name.clone_from(&found.ok_or_else(missing)?.name);
            return Ok(());
        }
        let mut with_data = Vec::new();
        for sheet in sheets.into_iter().filter(|sheet| sheet.visible == SheetVisible::Visible) {
            self.name = sheet.name;
            if !self.sample(1)?.is_empty() {
                with_data.push(self.name.clone());
            }
        }
        match with_data.as_slice() {
            [] => Err(self
                .source
                .error("no visible sheet has data", "check that it is the right file, or name a hidden --sheet")),
            [only] => {
                self.name.clone_from(only);
                Ok(())
            }
            several => {
                Err(self.source.error(format!("the sheets {several:?} all have data"), "choose one with --sheet"))
            }
        }
    }

    /// Hands `take` the rows that are not blank, for as long as it returns true.
    fn for_each_row(&mut self, mut take: impl FnMut(&Row) -> Result<bool>) -> Result<()> {
        let (source, skipped) = (self.source, self.source.reading.options.skip_lines.unwrap_or(0));
        let mut cells = self.book.worksheet_cells_reader(&self.name).map_err(|error| damaged(source, error))?;
        let (mut row, mut text_bytes): (Row, u64) = ((0, Vec::new()), 0);
        loop {
            let cell = cells.next_cell_with_formula_metadata().map_err(|error| damaged(source, error))?;
            let number = cell.as_ref().map(|cell| u64::from(cell.pos.0) + 1);
            if number != Some(row.0) && !row.1.is_empty() {
                if row.0 > skipped && !take(&row)? {
                    return Ok(());
                }
                row.1.clear();
            }
            let Some((cell, number)) = cell.zip(number) else { return Ok(()) };
            let Some(value) = Value::of(cell.value, cell.formula.is_some()) else { continue };
            // Any number of cells may share one long text.
            text_bytes += value.text().len() as u64;
            if is_bomb(source.size(), text_bytes) || row.1.last().is_some_and(|(column, _)| *column >= cell.pos.1) {
                return Err(damaged(source, "its cells repeat each other"));
            }
            row.0 = number;
            row.1.push((cell.pos.1, value));
        }
    }

    /// So many rows from the start, each with its number and its texts by column.
    fn sample(&mut self, count: usize) -> Result<Vec<(u64, BTreeMap<u32, String>)>> {
        let mut rows = Vec::new();
        self.for_each_row(|(number, cells)| {
            rows.push((
                *number,
                cells.iter().map(|(column, value)| (*column, value.text().trim().to_owned())).collect(),
            ));
            Ok(rows.len() < count)
        })?;
        Ok(rows)
    }

    fn find_header(&mut self) -> Result<()> {
        let (source, sample) = (self.source, self.sample(SAMPLE_ROWS)?);
        let options = &source.reading.options;
        // A title may stand in a column that the table does not use.
        let is_of_table =
            |cells: &BTreeMap<u32, String>| cells.len() > 1 || sample.iter().all(|(_, other)| other.len() == 1);
        let used: BTreeSet<u32> = sample
            .iter()
            .filter(|(_, cells)| is_of_table(cells))
            .flat_map(|(_, cells)| cells.keys().copied())
            .collect();
        let mut rows: Vec<SampleRow> = Vec::new();
        for (line, own) in &sample {
            let mut cells: Vec<String> =
                used.iter().map(|column| own.get(column).cloned().unwrap_or_default()).collect();
            if let Some(outside) = own.iter().find(|(column, _)| !used.contains(column)) {
                cells[0].clone_from(outside.1);
            }
            rows.push(SampleRow {
                line: *line,
                cells,
                follows_blank: rows.last().is_some_and(|last| last.line + 1 < *line),
            });
        }
        if options.no_header {
            let all = used.first().zip(used.last()).into_iter().flat_map(|(first, last)| *first..=*last);
            self.columns = all.zip(1..).map(|(column, nth): (u32, u32)| (column, format!("column_{nth}"))).collect();
        } else if !rows.is_empty() {
            let below_title = options.skip_lines.is_none().then(|| header::below_title(&rows)).flatten();
            if below_title.is_none() && options.skip_lines.is_none() {
                header::check_is_header(&rows, source)?;
            }
            header::check_no_units(&rows[below_title.unwrap_or(0)..], source)?;
            (self.header_row, self.columns) = sample[below_title.unwrap_or(0)].clone();
        }
        if !options.column_names.is_empty() {
            let positions = used.first().copied().unwrap_or(0)..;
            self.columns.extend(positions.zip(options.column_names.iter().cloned()));
        }
        Ok(())
    }

    /// Records with the sheet's columns.
    fn records(&self) -> Result<Records<'a>> {
        let (mut records, mut seen) = (Records::new(self.source), BTreeSet::new());
        if let Some(name) = self.columns.values().find(|name| !seen.insert(*name)) {
            return Err(self.source.error_at(
                self.header_row,
                format!("two columns are named `{name}`"),
                "name them with --column-names",
            ));
        }
        let cells: Vec<Cell> =
            self.columns.values().map(|name| Cell { name: name.into(), text: None, data_type: None }).collect();
        records.meet(self.header_row, &cells).map(|()| records)
    }

    /// Returns the names of the columns that have a value other than text.
    fn read(mut self, emit: &mut Emit) -> Result<BTreeSet<String>> {
        let (source, columns, header_row) = (self.source, self.columns.clone(), self.header_row);
        let (mut records, mut wanted, mut with_text) = (self.records()?, u64::MAX, BTreeSet::new());
        let mut with_literal = BTreeSet::new();
        if let Some(footer @ 1..) = source.reading.options.skip_footer {
            let mut count = 0;
            self.for_each_row(|(number, _)| {
                count += u64::from(*number > header_row);
                Ok(true)
            })?;
            wanted = count.saturating_sub(footer);
        }
        let outcome = self.for_each_row(|(number, values)| {
            if *number <= header_row || wanted == 0 {
                return Ok(wanted > 0);
            }
            wanted -= 1;
            if columns.len() > 1 && values.iter().map(|(_, value)| value.text().trim()).eq(columns.values()) {
                warn!("{} line {number}: the header comes again, and is passed over", source.found.name);
                return Ok(true);
            }
            // A column's first text starts a chunk, so that the label of a row of totals types no column above it.
            let texts = values.iter().filter(|(_, value)| matches!(value, Value::Text(_)));
            if texts.filter(|(column, _)| with_text.insert(*column)).count() > 0 {
                records.take(false)?.map(&mut *emit).transpose()?;
            }
            with_literal.extend(
                values.iter().filter(|(_, value)| matches!(value, Value::Literal(_))).map(|(column, _)| *column),
            );
            let text = if source.reading.keeps_texts { as_json(values, &columns) } else { String::new() };
            let pushed =
                cells_of(source, *number, values, &columns).and_then(|cells| records.push(*number, &text, &cells));
            pushed.or_else(|error| records.push_fault(*number, &text, error))?;
            if records.is_full() {
                records.take(false)?.map(&mut *emit).transpose()?;
            }
            Ok(true)
        });
        records.take(false)?.map_or(Ok(()), emit).and(outcome)?;
        Ok(with_literal.iter().filter_map(|column| columns.get(column).cloned()).collect())
    }
}

fn cells_of<'c>(
    source: &Source,
    number: u64,
    values: &'c [(u32, Value)],
    columns: &'c BTreeMap<u32, String>,
) -> Result<Vec<Cell<'c>>> {
    let options = &source.reading.options;
    let is_loaded = |name: &String| !options.skip_columns.iter().any(|own| own.eq_ignore_ascii_case(name));
    let cell = |(column, value): &'c (u32, Value)| {
        let name = columns.get(column).ok_or_else(|| {
            let cause = format!("column {} has a value, but no name in the header", column + 1);
            source.error_at(
                number,
                cause,
                "pass over a title with --skip-lines, or name every column with --column-names",
            )
        })?;
        match value {
            Value::Error(what) if is_loaded(name) => {
                let remedy = "correct the cell and save the workbook in a spreadsheet, or set the row aside with --on-error skip";
                Err(source.error_at(number, format!("the cell of `{name}` holds {what}"), remedy))
            }
            Value::Text(text) => {
                Ok(Cell { name: name.into(), text: Some((&**text).into()), data_type: Some(DataType::Utf8) })
            }
            _ => Ok(Cell { name: name.into(), text: Some(value.text().into()), data_type: None }),
        }
    };
    values.iter().map(cell).collect()
}

/// The row as a reject file holds it.
fn as_json(values: &[(u32, Value)], columns: &BTreeMap<u32, String>) -> String {
    let name = |column: &u32| columns.get(column).cloned().unwrap_or_else(|| format!("column_{}", column + 1));
    let members = values.iter().map(|(column, value)| (name(column), value.text().into()));
    serde_json::Value::Object(members.collect()).to_string()
}
