//! Chooses the type of a new column from its text values.

use arrow::array::{Array, StringArray};
use arrow::datatypes::{DataType, TimeUnit};

use super::number::{Digits, Short, float};
use super::text;

/// The narrowest usual type that keeps every value seen so far. When in doubt, that is text.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) enum TypeGuess {
    #[default]
    NoValue,
    Boolean,
    Number {
        fits_long: bool,
        fits_double: bool,
        whole_digits: usize,
        scale: usize,
    },
    Date,
    NaiveTimestamp,
    Timestamp,
    /// Timestamps with digits beyond the microsecond, which only text keeps.
    FineTimestamp {
        has_zone: bool,
    },
    Text,
}

impl TypeGuess {
    pub(crate) fn of<'a>(values: impl IntoIterator<Item = &'a str>) -> Self {
        let (mut guess, mut whole_digits, mut scale) = (Self::NoValue, 0, 0);
        for value in values {
            if let Some(short) = Short::parse(value) {
                (whole_digits, scale) = (whole_digits.max(short.whole_digits), scale.max(short.scale));
                continue;
            }
            guess = guess.and(Self::of_one(value));
            if matches!(guess, Self::Text) {
                break;
            }
        }
        if whole_digits > 0 { guess.and(Self::of_short(whole_digits, scale)) } else { guess }
    }

    /// A column of plain digits shows that without a look at each.
    pub(crate) fn of_column(texts: &StringArray) -> Self {
        let (offsets, bytes) = (texts.value_offsets(), texts.value_data());
        let are_digits = |bytes: &[u8]| bytes.iter().fold(true, |all, byte| all & byte.is_ascii_digit());
        if bytes[offsets[0] as usize..offsets[texts.len()] as usize].chunks(256).all(are_digits) {
            let longest = texts.offsets().lengths().max().unwrap_or(0);
            let is_code = |ends: &[i32]| (ends[1] - ends[0] > 1) & (bytes.get(ends[0] as usize) == Some(&b'0'));
            if (1..=15).contains(&longest) && texts.null_count() == 0 && !offsets.windows(2).any(is_code) {
                return Self::of_short(longest, 0);
            }
        }
        let mut values = texts.iter().flatten().peekable();
        if values.peek().is_some_and(|first| text::iso_date(first).is_some()) {
            let mut read_date = text::iso_date_reader();
            return Self::Date.and(Self::of(values.filter(|value| read_date(value).is_none())));
        }
        Self::of(values)
    }

    /// The type of one value. A blank is no value, as in a file that quotes every cell.
    pub(crate) fn of_one(value: &str) -> Self {
        let value = value.trim_ascii();
        if value.is_empty() {
            return Self::NoValue;
        }
        if let Some(short) = Short::parse(value) {
            return Self::of_short(short.whole_digits, short.scale);
        }
        if value.eq_ignore_ascii_case("true") || value.eq_ignore_ascii_case("false") {
            return Self::Boolean;
        }
        if let Some(digits) = Digits::parse(value) {
            if is_code(value) {
                return Self::Text;
            }
            let fits_long = value.parse::<i64>().is_ok();
            return Self::Number {
                fits_long,
                fits_double: float::<f64>(value, 15).is_some(),
                whole_digits: digits.whole.len().saturating_add_signed(digits.exponent as isize),
                scale: digits.fraction.len().saturating_add_signed(-digits.exponent as isize),
            };
        }
        let has_zone = |time: &str| time.bytes().skip(1).any(|byte| !matches!(byte, b'0'..=b'9' | b':' | b'.'));
        match value.get("2000-01-01".len()..) {
            Some("") if text::date(value).is_some() => Self::Date,
            Some(time) if text::timestamp(value, TimeUnit::Microsecond).is_some() => Self::of_time(has_zone(time)),
            Some(time) if value.starts_with(|first: char| first.is_ascii_digit()) && time.contains('.') => {
                text::second_and_fraction(value)
                    .map_or(Self::Text, |_| Self::FineTimestamp { has_zone: has_zone(time) })
            }
            _ => Self::Text,
        }
    }

    fn of_time(has_zone: bool) -> Self {
        if has_zone { Self::Timestamp } else { Self::NaiveTimestamp }
    }

    /// The guess for values that may lose digits.
    pub(crate) fn rounded(self) -> Self {
        if let Self::FineTimestamp { has_zone } = self { Self::of_time(has_zone) } else { self }
    }

    fn of_short(whole_digits: usize, scale: usize) -> Self {
        Self::Number { fits_long: scale == 0, fits_double: true, whole_digits, scale }
    }

    pub(crate) fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::NoValue, only) | (only, Self::NoValue) => only,
            (
                Self::Number { fits_long, fits_double, whole_digits, scale },
                Self::Number { fits_long: long, fits_double: double, whole_digits: whole, scale: other_scale },
            ) => Self::Number {
                fits_long: fits_long && long,
                fits_double: fits_double && double,
                whole_digits: whole_digits.max(whole),
                scale: scale.max(other_scale),
            },
            (Self::Date, Self::NaiveTimestamp) | (Self::NaiveTimestamp, Self::Date) => Self::NaiveTimestamp,
            (fine @ Self::FineTimestamp { .. }, other) | (other, fine @ Self::FineTimestamp { .. }) => {
                if matches!(fine.rounded().and(other.rounded()), Self::Text) { Self::Text } else { fine }
            }
            _ if std::mem::discriminant(&self) == std::mem::discriminant(&other) => self,
            _ => Self::Text,
        }
    }

    /// The type, or `None` if there was no value to go by.
    pub(crate) fn data_type(self) -> Option<DataType> {
        Some(match self {
            Self::NoValue => return None,
            Self::Boolean => DataType::Boolean,
            Self::Number { fits_long: true, .. } => DataType::Int64,
            Self::Number { whole_digits: ..=38, scale: 0, .. } => DataType::Decimal128(38, 0),
            Self::Number { fits_double: true, .. } => DataType::Float64,
            Self::Number { whole_digits, scale, .. } if whole_digits + scale <= 38 => {
                DataType::Decimal128(38, scale as i8)
            }
            Self::Date => DataType::Date32,
            Self::NaiveTimestamp => DataType::Timestamp(TimeUnit::Microsecond, None),
            Self::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
            Self::Number { .. } | Self::FineTimestamp { .. } | Self::Text => DataType::Utf8,
        })
    }
}

/// Whether a number would lose something of this text. A leading zero or plus marks a code or a telephone number, and
/// `12E3` a part number.
pub(crate) fn is_code(value: &str) -> bool {
    let value = value.trim_ascii();
    let is_part_number = value.contains(['e', 'E']) && value.bytes().all(|byte| b"0123456789eE".contains(&byte));
    matches!(value.trim_start_matches('-').as_bytes(), [b'0', b'0'..=b'9', ..] | [b'+', ..]) || is_part_number
}

/// Whether it is a long number as a spreadsheet saves one, such as `4.71235E+16`, whose last digits are gone.
pub(crate) fn has_lost_digits(value: &str) -> bool {
    /// A spreadsheet shows shorter numbers in full.
    const SHORTEST: usize = 12;
    let Some((mantissa, exponent)) = value.trim_ascii().trim_start_matches('-').split_once("E+") else { return false };
    let (whole, fraction) = mantissa.split_once(['.', ',']).unwrap_or((mantissa, ""));
    let is_number = whole.len() == 1 && whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit());
    is_number && exponent.parse::<usize>().is_ok_and(|exponent| exponent + 1 >= SHORTEST && fraction.len() < exponent)
}
