//! Rounds numbers, and cuts times and text, for a write that has asked for it.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, StringArray};
use arrow::datatypes::DataType;

use super::exact::to_type;
use super::misfit::Misfit;
use super::number::{Digits, float};
use super::time::fraction_digits;
use crate::contract::{Column, Result};

/// The values as text that may fit the column better, and the rows that were changed for that.
pub(crate) fn shorten(
    values: &ArrayRef,
    column: &Column,
    lengths_in_bytes: bool,
) -> Result<(ArrayRef, Vec<usize>), Misfit> {
    let (texts, mut changed) = (to_type(values, &DataType::Utf8)?, Vec::new());
    let shortened = texts.as_string::<i32>().iter().enumerate().map(|(row, text)| {
        let shorter = shorter(text?, column, lengths_in_bytes);
        if shorter.is_some() {
            changed.push(row);
        }
        shorter.or(text.map(Cow::from))
    });
    Ok((Arc::new(shortened.collect::<StringArray>()), changed))
}

fn shorter<'a>(text: &'a str, column: &Column, lengths_in_bytes: bool) -> Option<Cow<'a, str>> {
    let rounded = |scale: i8| {
        let digits = Digits::parse(text.trim()).filter(|digits| digits.scaled(scale).is_none())?;
        Some(format!("{}e{}", digits.rounded(scale)?, -i16::from(scale)).into())
    };
    match column.data_type() {
        DataType::Utf8 => {
            let limit = column.max_length()?;
            let end =
                if lengths_in_bytes { text.floor_char_boundary(limit) } else { text.char_indices().nth(limit)?.0 };
            (end < text.len()).then(|| text[..end].into())
        }
        DataType::Decimal128(_, scale) => rounded(*scale),
        DataType::Float32 if float::<f32>(text.trim(), 6).is_none() => {
            text.trim().parse::<f32>().ok().filter(|value| value.is_finite()).map(|value| format!("{value:e}").into())
        }
        DataType::Float64 if float::<f64>(text.trim(), 15).is_none() => {
            text.trim().parse::<f64>().ok().filter(|value| value.is_finite()).map(|value| format!("{value:e}").into())
        }
        // Rounding up could move a time into the next day.
        DataType::Timestamp(unit, _) | DataType::Time32(unit) | DataType::Time64(unit) => {
            let kept = fraction_digits(*unit).min(column.fraction_digits().map_or(9, u32::from)) as usize;
            let (before, after) = text.split_once('.')?;
            let (fraction, zone) = after.split_at(after.bytes().take_while(u8::is_ascii_digit).count());
            let (fraction, dropped) = fraction.split_at_checked(kept)?;
            dropped.contains(|digit| digit != '0').then(|| format!("{before}.{fraction}0{zone}").into())
        }
        whole if whole.is_integer() => rounded(0),
        _ => None,
    }
}
