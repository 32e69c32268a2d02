//! Numbers and dates in text, in the narrowest types that keep them, and such decimals as text again.

use std::fmt::Write as _;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Date32Array, Decimal128Array, StringArray, StringBuilder};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Decimal128Type};

use super::exact::to_type;
use super::misfit::Misfit;
use super::number::{Digits, Short};
use super::text::iso_date_reader;

/// The decimals of plainly spelt short numbers, if all texts are such.
pub(crate) fn short_decimals(texts: &StringArray) -> Option<ArrayRef> {
    let (mut shorts, mut whole, mut scale) = (Vec::with_capacity(texts.len()), 1, 0);
    for text in texts {
        let short = Short::parse(text.unwrap_or("0"))?;
        (whole, scale) = (short.whole_digits.max(whole), short.scale.max(scale));
        shorts.push(short);
    }
    let values = shorts.into_iter().map(|short| short.scaled(scale).unwrap_or_default()).collect();
    let decimals = Decimal128Array::new(values, texts.nulls().cloned());
    Some(Arc::new(decimals.with_precision_and_scale((whole + scale) as u8, scale as i8).ok()?))
}

/// The dates of texts such as `2026-01-31`, if all are such.
pub(crate) fn iso_dates(texts: &StringArray) -> Option<ArrayRef> {
    let (mut days, mut read_date) = (Vec::with_capacity(texts.len()), iso_date_reader());
    for text in texts {
        days.push(text.map_or(Some(0), &mut read_date)?);
    }
    Some(Arc::new(Date32Array::new(days.into(), texts.nulls().cloned())))
}

/// The narrowest decimals that keep plainly spelt numbers. They are doubles if no decimal does.
pub(crate) fn narrowest_numbers(texts: StringArray) -> Result<ArrayRef, Misfit> {
    let mut rooms = texts.iter().flatten().map(|text| Some(Digits::parse(text)?.room()));
    let room = rooms.try_fold((1, 0), |(whole, scale), own| own.map(|own| (own.0.max(whole), own.1.max(scale))));
    let texts: ArrayRef = Arc::new(texts);
    match room {
        Some((whole, scale)) if whole + scale <= 38 => {
            to_type(&texts, &DataType::Decimal128((whole + scale) as u8, scale as i8))
        }
        _ => Ok(cast(&texts, &DataType::Float64)?),
    }
}

/// The texts of decimals, without the zeros that end their fractions.
pub(crate) fn shortest_texts(decimals: &ArrayRef) -> Result<ArrayRef, Misfit> {
    let mut texts = StringBuilder::with_capacity(decimals.len(), 8 * decimals.len());
    let (Some(narrow), &DataType::Decimal128(..=18, scale @ 0..)) =
        (decimals.as_primitive_opt::<Decimal128Type>(), decimals.data_type())
    else {
        for text in cast(decimals, &DataType::Utf8)?.as_string::<i32>() {
            let has_point = |text: &&str| text.contains('.');
            let trimmed = text.filter(has_point).map(|text| text.trim_end_matches('0').trim_end_matches('.'));
            texts.append_option(trimmed.or(text));
        }
        return Ok(Arc::new(texts.finish()));
    };
    let mut buffer = itoa::Buffer::new();
    for value in narrow {
        let Some(value) = value else {
            texts.append_null();
            continue;
        };
        let (mut digits, mut scale) = ((value as i64).unsigned_abs(), scale as usize);
        while scale > 0 && digits % 10 == 0 {
            (digits, scale) = (digits / 10, scale - 1);
        }
        let digits = buffer.format(digits);
        let (whole, fraction) = digits.split_at(digits.len().saturating_sub(scale));
        let (sign, point) = (if value < 0 { "-" } else { "" }, if scale > 0 { "." } else { "" });
        let zeros = &"000000000000000000"[..scale - fraction.len()];
        // Writing to a builder cannot fail.
        let _ = [sign, if whole.is_empty() { "0" } else { whole }, point, zeros]
            .into_iter()
            .try_for_each(|piece| texts.write_str(piece));
        texts.append_value(fraction);
    }
    Ok(Arc::new(texts.finish()))
}
