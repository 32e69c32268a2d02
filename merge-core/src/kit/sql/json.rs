//! Finds the numbers inside JSON that a database would round.

use std::sync::Arc;

use arrow::array::{ArrayRef, StringArray};
use arrow::datatypes::DataType;

use crate::cast::cast_exactly;

/// The first number in valid JSON that the database keeps as a double, and that a double does not hold. `is_double`
/// says of a number whether it is kept so.
pub fn rounded_in_json(json: &str, is_double: impl Fn(&str) -> bool) -> Option<&str> {
    let (mut is_in_text, mut is_escaped) = (false, false);
    let mut numbers = json.split(|character: char| {
        let was_escaped = std::mem::replace(&mut is_escaped, false);
        is_escaped = character == '\\' && !was_escaped;
        is_in_text ^= character == '"' && !was_escaped;
        is_in_text || !matches!(character, '0'..='9' | '.' | 'e' | 'E' | '+' | '-')
    });
    numbers.find(|number| {
        // A double holds any fifteen digits.
        number.len() > 15
            && is_double(number)
            && cast_exactly(&(Arc::new(StringArray::from(vec![*number])) as ArrayRef), &DataType::Float64).is_err()
    })
}
