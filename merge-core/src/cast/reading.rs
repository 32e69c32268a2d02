//! Respells numbers, dates and times as people write them into the one form that the cast parses.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, StringBuilder};
use arrow::datatypes::DataType;
use chrono::format::{Item, StrftimeItems};
use chrono::{DateTime, Datelike, Month, NaiveDate, NaiveDateTime, NaiveTime, Weekday};
use serde::{Deserialize, Serialize};

use super::bytes::BytesSpelling;
use super::exact::to_type;
use super::misfit::{Misfit, does_not_fit};
use super::number::Digits;
use super::plain::plain_type;
use super::time::infinity_sign;
use crate::contract::{Error, Result};

/// What groups a number's digits, beside the mark that is not the decimal one.
pub(crate) const GROUP_MARKS: [char; 6] = [' ', '\u{a0}', '\u{202f}', '\u{2009}', '\'', '’'];

/// How one incoming column's text is read.
#[derive(Debug, Clone, Default)]
pub(crate) struct Reading {
    /// Whether people spelt it, so that numbers may be grouped and a blank is no value.
    pub(crate) is_free: bool,
    pub(crate) has_decimal_comma: bool,
    pub(crate) is_month_first: bool,
    /// The user's formats. Beside them, only ISO 8601 is taken.
    pub(crate) formats: Vec<String>,
    /// Whether dates are only in those, and not just in their order of day and month.
    pub(crate) is_strict: bool,
    /// How bytes are spelt, if the input is a file.
    pub(crate) bytes: Option<BytesSpelling>,
    /// What this batch has settled, and what earlier ones had.
    pub(crate) settled: Guesses,
    pub(crate) remembered: Guesses,
}

/// What has been guessed or said of one column. The table's record keeps it, so that it holds for later batches.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Guesses {
    /// Whether it is a column of numbers only because its first values looked like them.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_inferred: bool,
    /// Whether it came as a member of its own, though its name looks like that of a flattened one.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_top_level: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) is_month_first: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) has_decimal_comma: Option<bool>,
}

impl Guesses {
    /// The remedy for a value that does not fit the spelling that is held here.
    pub(crate) fn remedy(self) -> Option<String> {
        let order = self
            .is_month_first
            .map(|is_month| (if is_month { "the month first" } else { "the day first" }, "--date-format"));
        let mark = self
            .has_decimal_comma
            .map(|is_comma| (if is_comma { "decimal commas" } else { "decimal points" }, "--decimal-mark"));
        order.or(mark).map(|(spelling, flag)| format!("earlier batches had {spelling}, and {flag} changes that"))
    }
}

pub(crate) fn check_format(format: &str) -> Result<()> {
    if format.contains('%') && StrftimeItems::new(format).all(|item| item != Item::Error) {
        return Ok(());
    }
    Err(Error::usage(
        format!("`{format}` is no format of dates or times"),
        "use the codes of strptime, as in %d/%m/%Y %H:%M:%S",
    ))
}

impl Reading {
    /// Whether text that the cast takes as it is may mean something else.
    pub(crate) fn overrides_plain_text(&self) -> bool {
        self.has_decimal_comma || !self.formats.is_empty()
    }

    /// Values that are not text, or are for text, stay as they are.
    pub(crate) fn respell(&self, values: &ArrayRef, to: &DataType) -> Result<ArrayRef, Misfit> {
        let is_respelt =
            to.is_temporal() || self.is_free && !matches!(plain_type(to), DataType::Utf8 | DataType::Binary);
        if !is_respelt || plain_type(values.data_type()) != DataType::Utf8 {
            return Ok(Arc::clone(values));
        }
        let (texts, mut respelt) = (to_type(values, &DataType::Utf8)?, StringBuilder::new());
        for (row, text) in texts.as_string::<i32>().iter().enumerate() {
            let text = text.map(str::trim).filter(|text| !text.is_empty() || !self.is_free);
            let plain = text.map(|text| match to {
                number if number.is_numeric() => self.number(text),
                time if time.is_temporal() && infinity_sign(text).is_none() => self.moment(text),
                _ => Some(text.into()),
            });
            respelt
                .append_option(plain.map(|plain| plain.ok_or_else(|| Misfit::at(row, does_not_fit(to)))).transpose()?);
        }
        Ok(Arc::new(respelt.finish()))
    }

    pub(crate) fn number<'a>(&self, text: &'a str) -> Option<Cow<'a, str>> {
        let (mark, other) = if self.has_decimal_comma { (',', '.') } else { ('.', ',') };
        let is_word = || text.parse::<f64>().is_ok_and(|value| !value.is_finite()) && !text.contains('.');
        if !text.contains(other) && Digits::parse(text).is_some() || is_word() {
            return Some(text.into());
        }
        // Accountants put a debit in parentheses, and SAP its sign last.
        let debit = text.strip_prefix('(').and_then(|text| text.strip_suffix(')'));
        let negative = debit.or_else(|| text.strip_prefix(['-', '−'])).or_else(|| text.strip_suffix('-'));
        let (sign, digits) = negative.map_or(("", text), |digits| ("-", digits));
        let (whole, fraction) =
            digits.split_once(mark).map_or((digits, None), |(whole, fraction)| (whole, Some(fraction)));
        let groups: Vec<&str> =
            whole.split(|character| character == other || GROUP_MARKS.contains(&character)).collect();
        if let [first, middle @ .., last] = groups.as_slice() {
            // In India, all groups but the last are of two.
            let is_even = [2, 3].iter().any(|size| middle.iter().all(|group| group.len() == *size));
            let are_digits = groups.iter().all(|group| group.bytes().all(|byte| byte.is_ascii_digit()));
            (are_digits && is_even && (1..=3).contains(&first.len()) && !first.starts_with('0') && last.len() == 3)
                .then_some(())?;
        }
        let plain = [sign, &groups.concat(), fraction.map_or("", |_| "."), fraction.unwrap_or_default()].concat();
        Digits::parse(&plain).is_some().then_some(plain.into())
    }

    /// A date, a time of day or both.
    pub(crate) fn moment<'a>(&self, text: &'a str) -> Option<Cow<'a, str>> {
        if let Some(formatted) = self.formats.iter().find_map(|format| formatted(text, format)) {
            return Some(formatted.into());
        }
        if self.is_strict {
            // To `%Y-%d-%m`, an ISO date is one that it would have misread, had the day been small.
            return (is_year_first(text) && self.formats.iter().all(|format| !format.starts_with("%Y-%d")))
                .then_some(text.into());
        }
        let time_start = text
            .find(':')
            .map_or(text.len(), |colon| text[..colon].trim_end_matches(|digit: char| digit.is_ascii_digit()).len());
        let (date, time) = text.split_at(time_start);
        let date =
            date.strip_suffix('T').filter(|date| date.ends_with(|last: char| last.is_ascii_digit())).unwrap_or(date);
        let respelt = match (date.trim_end_matches([' ', ',']), time) {
            ("", time) => clock(time),
            (date, "") => self.day(date).map(|day| day.to_string()),
            (date, time) => self.day(date).zip(clock(time)).map(|(day, time)| format!("{day} {time}")),
        };
        respelt.map(Cow::from).or(is_year_first(text).then_some(text.into()))
    }

    /// Reads a date in any of the usual forms. A year of two digits has no one reading, and needs a format.
    fn day(&self, text: &str) -> Option<NaiveDate> {
        let parts =
            text.split(['/', '.', '-', ' ', ',']).filter(|part| !part.is_empty() && part.parse::<Weekday>().is_err());
        let parts: Vec<&str> = parts.take(4).collect();
        let is_name = |part: &str| part.starts_with(char::is_alphabetic);
        let [year, month, day] = match parts[..] {
            [all] if all.len() == 8 && all.is_ascii() => [&all[..4], &all[4..6], &all[6..]],
            [year, month, day] if year.len() == 4 && year.parse::<u16>().is_ok() => [year, month, day],
            [month, day, year] if is_name(month) || self.is_month_first && !is_name(day) => [year, month, day],
            [day, month, year] => [year, month, day],
            _ => return None,
        };
        let named = || {
            Some(if month.eq_ignore_ascii_case("sept") { 9 } else { month.parse::<Month>().ok()?.number_from_month() })
        };
        let day = ["st", "nd", "rd", "th"].iter().find_map(|suffix| day.strip_suffix(suffix)).unwrap_or(day);
        let year = year.parse().ok().filter(|_| year.len() == 4 && day.len() <= 2)?;
        NaiveDate::from_ymd_opt(
            year,
            month.parse().ok().filter(|_| month.len() <= 2).or_else(named)?,
            day.parse().ok()?,
        )
    }
}

pub(crate) fn is_year_first(text: &str) -> bool {
    text.trim_start_matches(['-', '+'])
        .split_once('-')
        .is_some_and(|(year, _)| year.len() >= 4 && year.bytes().all(|byte| byte.is_ascii_digit()))
}

/// `H:MM`, perhaps with seconds, with AM or PM, and with a zone.
fn clock(text: &str) -> Option<String> {
    let (digits, rest) = text.split_at(
        text.find(|character: char| !character.is_ascii_digit() && !":.,".contains(character)).unwrap_or(text.len()),
    );
    let mut parts = digits.splitn(3, ':');
    let (mut hour, minute, second) = (parts.next()?.parse::<u8>().ok()?, parts.next()?, parts.next().unwrap_or("00"));
    let mut zone = rest.trim_start();
    for (half, hours) in [("am", 0), ("pm", 12), ("a.m.", 0), ("p.m.", 12)] {
        if let Some((_, after)) = zone
            .split_at_checked(half.len())
            .filter(|(own, after)| own.eq_ignore_ascii_case(half) && !after.starts_with(char::is_alphabetic))
        {
            (hour, zone) = ((1..=12).contains(&hour).then_some(hour % 12 + hours)?, after.trim_start());
        }
    }
    Some(format!("{hour:02}:{minute}:{}{zone}", second.replace(',', ".")))
}

/// Reads text in a format. To chrono `%f` is a number of nanoseconds, and to Python the digits after the second.
fn formatted(text: &str, format: &str) -> Option<String> {
    match format.rsplit_once("%f").filter(|(before, _)| !before.ends_with('%')) {
        None => in_chrono_format(text, format),
        Some((before, after)) if let Some(before) = before.strip_suffix('.') => {
            in_chrono_format(text, &format!("{before}%.f{after}"))
        }
        Some((before, after)) => {
            ["%9f", "%6f", "%3f"].iter().find_map(|digits| in_chrono_format(text, &format!("{before}{digits}{after}")))
        }
    }
}

fn in_chrono_format(text: &str, format: &str) -> Option<String> {
    // `%Y` would take `24` for a year of the first century.
    let is_likely = |day: NaiveDate| day.year() >= 100 || text.contains(&format!("{:04}", day.year()));
    if let Ok(instant) = DateTime::parse_from_str(text, format) {
        return is_likely(instant.date_naive()).then(|| instant.to_rfc3339());
    }
    match (
        NaiveDateTime::parse_from_str(text, format),
        NaiveDate::parse_from_str(text, format),
        NaiveTime::parse_from_str(text, format),
    ) {
        (Ok(both), ..) => is_likely(both.date()).then(|| both.to_string()),
        // A part that the format has and that cannot be made out must not be dropped.
        (_, Ok(day), _) if !["%H", "%I", "%M", "%k", "%l"].iter().any(|code| format.contains(code)) => {
            is_likely(day).then(|| day.to_string())
        }
        (.., Ok(time)) => Some(time.to_string()),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_have_groups_of_three_and_one_mark() {
        let read = |text, has_decimal_comma| {
            Reading { has_decimal_comma, ..Reading::default() }.number(text).map(String::from)
        };
        for (text, plain) in
            [("1,234.5", "1234.5"), ("12,34,567", "1234567"), ("(1'000)", "-1000"), ("−5", "-5"), ("5.5-", "-5.5")]
        {
            assert_eq!(read(text, false).as_deref(), Some(plain));
        }
        assert_eq!(read("1.234,5", true).as_deref(), Some("1234.5"));
        assert_eq!(read("1,5E-3", true).as_deref(), Some("1.5E-3"));
        for text in ["1,5", "0,123", "1234,567", "1,,234", "1.2.3", "--5", "", "1,2e3"] {
            assert_eq!(read(text, false), None, "{text}");
        }
        assert_eq!(read("1.5", true), None);
    }

    #[test]
    fn dates_and_times_become_iso() {
        let read = |text| Reading::default().moment(text).map(String::from);
        for text in ["25/03/2024", "25.3.2024", "2024/03/25", "25-Mar-2024", "Monday, March 25th, 2024", "20240325"] {
            assert_eq!(read(text).as_deref(), Some("2024-03-25"), "{text}");
        }
        assert_eq!(read("25/03/2024 12:05 AM").as_deref(), Some("2024-03-25 00:05:00"));
        assert_eq!(read("2024-03-25T1:05:09,5 pm +02:00").as_deref(), Some("2024-03-25 13:05:09.5+02:00"));
        for text in ["25/03/24", "03/25/2024", "30/02/2024", "13:00 PM", "é/é/éé", ":"] {
            assert_eq!(read(text), None, "{text}");
        }
    }
}
