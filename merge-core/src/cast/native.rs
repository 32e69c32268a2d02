//! The spellings of a destination's own types.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, StringArray};
use arrow::datatypes::DataType;

use super::misfit::Misfit;
use super::nested::map_items;
use super::plain::plain_type;
use super::reading::Reading;
use super::text::boolean;
use crate::contract::Column;

/// What the destination has said of a [parsed](Column::parsed) column's texts: its own spelling, or why it refuses one.
#[derive(Debug, Default)]
pub(crate) struct Spellings(pub(crate) HashMap<String, Result<String, String>>);

impl Spellings {
    /// The values, or their items, as the destination spells them.
    pub(crate) fn apply(&self, values: &ArrayRef) -> Result<ArrayRef, Misfit> {
        map_items(values, |texts| {
            let respell = |(row, text): (usize, Option<&str>)| match text.and_then(|text| self.0.get(text)) {
                Some(Ok(own)) => Ok(Some(own.clone())),
                Some(Err(why)) => Err(Misfit::at(row, why)),
                None => Ok(text.map(str::to_owned)),
            };
            Ok(Arc::new(texts.as_string::<i32>().iter().enumerate().map(respell).collect::<Result<StringArray, _>>()?))
        })
    }
}

/// The values, with plain numbers in place of the booleans and the amounts that the column takes. `mark` is their
/// decimal mark.
pub(crate) fn in_plain_spelling(values: &ArrayRef, column: &Column, mark: &str) -> Result<ArrayRef, Misfit> {
    let is_text = plain_type(values.data_type()) == DataType::Utf8 && column.data_type().is_numeric();
    if !is_text || !column.takes_booleans && !column.takes_currency {
        return Ok(Arc::clone(values));
    }
    let plain = |text: &str| match column.takes_booleans {
        true => boolean(text.trim()).map(|flag| u8::from(flag).to_string()),
        false => amount(text.trim()).map(|number| number.replace('.', mark)),
    };
    let texts = arrow::compute::cast(values, &DataType::Utf8)?;
    let texts =
        texts.as_string::<i32>().iter().map(|text| text.map(|text| plain(text).unwrap_or_else(|| text.to_owned())));
    Ok(Arc::new(texts.collect::<StringArray>()))
}

/// The number in an amount with a currency's sign. A sign in front goes with a decimal point, and one behind with a comma.
fn amount(text: &str) -> Option<String> {
    let (before, after) = text.split_once(['$', '£', '€', '¥', '￥', '₹', '₩', '₽'])?;
    let reading = Reading { has_decimal_comma: after.is_empty(), ..Reading::default() };
    let is_outside = after.is_empty() || ["", "-", "("].contains(&before);
    reading.number(&format!("{}{}", before.trim(), after.trim())).filter(|_| is_outside).map(String::from)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_amount_loses_its_sign_and_its_groups() {
        for (text, number) in
            [("$1,234.50", "1234.50"), ("-$0.05", "-0.05"), ("($7.00)", "-7.00"), ("1.234,50 €", "1234.50")]
        {
            assert_eq!(amount(text).as_deref(), Some(number));
        }
        for text in ["12.50", "$12,50", "12.50 €", "1$2"] {
            assert_eq!(amount(text), None, "{text}");
        }
    }
}
