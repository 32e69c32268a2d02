//! Prints rows as an Excel workbook. A value that a spreadsheet would change is text, and no text is a formula.

use std::io::Write;

use arrow::array::{Array, RecordBatch};
use arrow::datatypes::{DataType, Schema};
use chrono::{NaiveDate, NaiveDateTime, NaiveTime, TimeDelta};
use merge_core::{Error, Result};
use rust_xlsxwriter::{Format, Workbook, Worksheet, XlsxError};

use super::text::{Printed, texts_of};

/// A sheet's rows below its header.
const MOST_ROWS: u32 = (1 << 20) - 1;

struct Formats {
    text: Format,
    date: Format,
    timestamp: Format,
}

pub(super) fn print_workbook(
    schema: &Schema,
    batches: impl Iterator<Item = Result<RecordBatch>>,
    out: impl Write + Send,
) -> Printed {
    let [text, date, timestamp] =
        ["@", "yyyy-mm-dd", "yyyy-mm-dd hh:mm:ss"].map(|code| Format::new().set_num_format(code));
    let (formats, mut book, mut row) = (Formats { text, date, timestamp }, Workbook::new(), 0);
    let sheet = book.add_worksheet_with_constant_memory()?;
    let too_large = |cause: String| Error::usage(cause, "print it as CSV or Parquet");
    for (column, field) in (0..).zip(schema.fields()) {
        sheet.write_string_with_format(0, column, field.name(), &formats.text)?;
        sheet.set_column_width(column, if field.data_type().is_temporal() { 20 } else { 14 })?;
    }
    for batch in batches {
        let batch = batch?;
        let columns = texts_of(&batch)?;
        for nth in 0..batch.num_rows() {
            row += 1;
            if row > MOST_ROWS {
                return Err(too_large(format!("a sheet holds no more than {MOST_ROWS} rows")).into());
            }
            for ((column, texts), field) in
                (0..).zip(&columns).zip(schema.fields()).filter(|((_, texts), _)| texts.is_valid(nth))
            {
                write_cell(sheet, (row, column), texts.value(nth), field.data_type(), &formats).map_err(|error| {
                    too_large(format!("row {row} does not fit a sheet ({error})")).in_column(field.name())
                })?;
            }
        }
    }
    Ok(book.save_to_writer(out)?)
}

fn write_cell(
    sheet: &mut Worksheet,
    (row, column): (u32, u16),
    text: &str,
    data_type: &DataType,
    formats: &Formats,
) -> Result<(), XlsxError> {
    match data_type {
        DataType::Boolean => sheet.write_boolean(row, column, text == "true"),
        number
            if number.is_numeric()
                && let Some(number) = short_number(text) =>
        {
            sheet.write_number(row, column, number)
        }
        DataType::Date32
            if let Some(days) = text.parse().ok().and_then(|day: NaiveDate| serial(day.and_time(NaiveTime::MIN))) =>
        {
            sheet.write_number_with_format(row, column, days, &formats.date)
        }
        DataType::Timestamp(_, None) if let Some(days) = text.parse().ok().and_then(serial) => {
            sheet.write_number_with_format(row, column, days, &formats.timestamp)
        }
        _ => sheet.write_string_with_format(row, column, text, &formats.text),
    }
    .map(drop)
}

/// The number, if it is within the 15 digits that a spreadsheet keeps.
fn short_number(text: &str) -> Option<f64> {
    let digits: String =
        text.chars().take_while(|own| !matches!(own, 'e' | 'E')).filter(char::is_ascii_digit).collect();
    text.parse().ok().filter(|number: &f64| number.abs() < 1e15 && digits.trim_matches('0').len() <= 15)
}

/// The days since Excel's epoch, of a time in whole seconds. Before March 1900 its calendar is another.
fn serial(time: NaiveDateTime) -> Option<f64> {
    let since = time - NaiveDate::from_ymd_opt(1899, 12, 30)?.and_time(NaiveTime::MIN);
    let fits = (61..2_958_466).contains(&since.num_days()) && since == TimeDelta::seconds(since.num_seconds());
    fits.then(|| since.num_seconds() as f64 / 86_400.0)
}
