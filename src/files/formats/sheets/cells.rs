//! A workbook's cells as the text that their values have.

use std::borrow::Cow;

use calamine::{DataRef, ExcelDateTime};
use merge_core::kit::clock_text;

pub(super) enum Value<'a> {
    /// Text, which stays text whatever it looks like.
    Text(Cow<'a, str>),
    /// A number, a boolean, a date or a time, as a program spells it.
    Literal(String),
    /// Why the cell has no value.
    Error(String),
}

impl<'a> Value<'a> {
    /// `None` for an empty cell.
    pub(super) fn of(data: DataRef<'a>, is_formula: bool) -> Option<Self> {
        let value = match data {
            DataRef::Empty if is_formula => Self::Error("a formula whose value was not saved".to_owned()),
            DataRef::Empty => return None,
            DataRef::String(text) => Self::Text(text.into()),
            DataRef::SharedString(text) => Self::Text(text.into()),
            DataRef::Int(number) => Self::Literal(number.to_string()),
            DataRef::Float(number) => Self::Literal(number_text(number)),
            DataRef::Bool(flag) => Self::Literal(flag.to_string()),
            DataRef::DateTime(time) => {
                time_text(&time).map_or_else(|| Self::Error("a date outside the calendar".to_owned()), Self::Literal)
            }
            DataRef::DateTimeIso(text) | DataRef::DurationIso(text) => Self::Literal(text),
            DataRef::Error(error) => Self::Error(format!("the error {error}")),
        };
        Some(value).filter(|value| !value.text().is_empty())
    }

    pub(super) fn text(&self) -> &str {
        match self {
            Self::Text(text) => text,
            Self::Literal(text) | Self::Error(text) => text,
        }
    }
}

/// A spreadsheet keeps 15 digits. What a formula leaves beyond them is dropped if the number is a short one without that.
fn number_text(number: f64) -> String {
    if number.abs() >= 1e15 {
        // The write knows this spelling for a number whose last digits may be lost.
        return format!("{number:.14E}").replace('E', "E+");
    }
    let [shown, short] = [14, 11].map(|digits| format!("{number:.digits$e}").parse::<f64>().unwrap_or(number));
    if shown == short { short } else { number }.to_string()
}

fn time_text(time: &ExcelDateTime) -> Option<String> {
    /// The day after 9999-12-31.
    const END: f64 = 2_958_466.0;
    let days = time.as_f64();
    if time.is_duration() || (0.0..1.0).contains(&days) {
        return (days.abs() < END).then(|| clock_text((days * 86_400_000.0).round() as i64 * 1000));
    }
    let (year, month, day, hour, minute, second, millisecond) =
        (1.0..END).contains(&days).then(|| time.to_ymd_hms_milli())?;
    let date = chrono::NaiveDate::from_ymd_opt(year.into(), month.into(), day.into())?;
    let time = date.and_hms_milli_opt(hour.into(), minute.into(), second.into(), millisecond.into())?;
    Some(if time == date.into() { date.to_string() } else { time.to_string() })
}
