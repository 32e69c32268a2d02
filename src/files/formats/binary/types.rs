//! The columns of binary formats whose Arrow type is not what they mean.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, StringArray};
use arrow::datatypes::{DataType, Decimal256Type, Field, Int64Type};
use chrono::NaiveDate;
use merge_core::Result;
use merge_core::kit::{cast_exactly, plain_type};

use crate::files::bytes::Source;

/// Whether it is an index of pandas that has no name and only numbers the rows.
pub(crate) fn is_row_label(field: &Field) -> bool {
    field.name().starts_with("__index_level_") && field.name().ends_with("__") && field.data_type().is_integer()
}

/// The column in a type that a table can have, and that says what it holds.
pub(crate) fn as_meant(source: &Source, field: Field, values: ArrayRef) -> Result<(Field, ArrayRef)> {
    let extension = |key: &str| field.metadata().get(&format!("ARROW:extension:{key}")).map_or("", String::as_str);
    let refuse = |cause: &str, remedy| source.error(format!("the column `{}` {cause}", field.name()), remedy);
    let meant: ArrayRef = match *values.data_type() {
        DataType::Union(..) => cast_exactly(&values, &plain_type(values.data_type()))
            .map_err(|error| refuse(&format!("has several types ({})", error.reason()), "export it as text"))?,
        DataType::Decimal256(39.., scale) => {
            let text = |digits: arrow::datatypes::i256| without_last_zeros(&digits.to_string(), scale);
            Arc::new(
                values.as_primitive::<Decimal256Type>().iter().map(|digits| digits.map(text)).collect::<StringArray>(),
            )
        }
        DataType::Int64 if extension("name") == "pandas.period" => {
            let metadata: serde_json::Value = serde_json::from_str(extension("metadata")).unwrap_or_default();
            let frequency = metadata["freq"].as_str().unwrap_or_default();
            let unknown = || {
                refuse(
                    &format!("holds periods of the frequency {frequency:?}"),
                    "convert it with to_timestamp() or astype(str)",
                )
            };
            period(0, frequency).ok_or_else(unknown)?;
            let texts = values
                .as_primitive::<Int64Type>()
                .iter()
                .map(|own| own.map(|own| period(own, frequency).ok_or_else(unknown)).transpose());
            Arc::new(texts.collect::<Result<StringArray>>()?)
        }
        _ => return Ok((field, values)),
    };
    Ok((Field::new(field.name(), meant.data_type().clone(), true), meant))
}

/// The text of a decimal with these digits.
fn without_last_zeros(digits: &str, scale: i8) -> String {
    let Ok(places @ 1..) = usize::try_from(scale) else {
        return digits.to_owned() + &"0".repeat(scale.unsigned_abs().into());
    };
    let (sign, digits) = digits.split_at(digits.starts_with('-').into());
    let digits = format!("{digits:0>width$}", width = places + 1);
    let (whole, fraction) = digits.split_at(digits.len() - places);
    format!("{sign}{whole}.{}", fraction.trim_end_matches('0')).trim_end_matches('.').to_owned()
}

/// The period with this number since 1970, as pandas prints it.
fn period(ordinal: i64, frequency: &str) -> Option<String> {
    let (year, part) =
        (|parts: i64| ordinal.div_euclid(parts).saturating_add(1970), |parts: i64| ordinal.rem_euclid(parts) + 1);
    match frequency.split('-').next()? {
        "A" | "Y" => Some(year(1).to_string()),
        "Q" => Some(format!("{}Q{}", year(4), part(4))),
        "M" => Some(format!("{}-{:02}", year(12), part(12))),
        "D" => Some(NaiveDate::from_epoch_days(ordinal.try_into().ok()?)?.to_string()),
        _ => None,
    }
}
