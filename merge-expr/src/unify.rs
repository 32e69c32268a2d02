//! Brings the operands of a comparison, or the results of a choice, to one type.
//!
//! Text takes the type of what it meets. Where it meets only text, the other values of its column tell.

use arrow::datatypes::{DataType, TimeUnit};
use merge_core::kit::{Family, Typing};
use merge_core::{Error, Result};

use crate::arithmetic::{decimal_type, digits};
use crate::node::Comparison;
use crate::value::{Context, Value, describe, wrong};

impl Context<'_> {
    /// The values in a type in which they can be compared so.
    pub(crate) fn comparable(&self, mut values: Vec<Value>, comparison: Comparison) -> Result<Vec<Value>> {
        let is_order = !matches!(comparison, Comparison::Equal | Comparison::NotEqual | Comparison::Same);
        if values.iter().all(|value| matches!(value.data_type(), DataType::Utf8 | DataType::Null))
            && let Some(family) = family_of_texts(&values, is_order)?
        {
            values = values.into_iter().map(|value| self.parsed(value, family)).collect::<Result<_>>()?;
        }
        let values = self.alike(values)?;
        match values.iter().find(|value| value.data_type().is_nested() || is_calendar_interval(value.data_type())) {
            Some(value) => Err(wrong(format!("{} cannot be compared", describe(value.data_type())))),
            None => Ok(values),
        }
    }

    /// The values in one type.
    pub(crate) fn alike(&self, values: Vec<Value>) -> Result<Vec<Value>> {
        let is_typed = |value: &&Value| !matches!(value.data_type(), DataType::Utf8 | DataType::Null);
        let Some(typed) = values.iter().find(is_typed).map(|value| value.data_type().clone()) else {
            let has_text = values.iter().any(|value| value.data_type() == &DataType::Utf8);
            return values.into_iter().map(|value| if has_text { self.text(value) } else { Ok(value) }).collect();
        };
        let values: Vec<Value> = values.into_iter().map(|value| self.read_as(value, &typed)).collect::<Result<_>>()?;
        let mut types = values.iter().map(Value::data_type);
        let common = types.try_fold(DataType::Null, |common, own| common_type(&common, own))?;
        let convert = |value: Value| match &common {
            DataType::Float64 => self.double(&value),
            DataType::Timestamp(..) | DataType::Duration(_) => self.in_time_type(&value, &common),
            _ => Ok(self.exactly(&value, &common)?.loose_if(value.is_loose())),
        };
        values.into_iter().map(convert).collect()
    }

    /// Text as a value of the kind that the type is of. Any other value stays as it is.
    fn read_as(&self, value: Value, other: &DataType) -> Result<Value> {
        if value.data_type() != &DataType::Utf8 {
            return Ok(value);
        }
        if !(value.is_constant && other.is_temporal()) {
            self.differs_in_spark(format!("text beside {}", describe(other)))?;
        }
        match Family::of(other) {
            Some(Family::Text) | None => self.exactly(&value, other),
            Some(family) => self.parsed(value, family),
        }
    }
}

/// What some texts are to be compared as, unless that is text.
fn family_of_texts(values: &[Value], is_order: bool) -> Result<Option<Family>> {
    let is_open = |value: &&Value| matches!(value.operand.typing, Typing::Open(_));
    let families: Vec<Option<Family>> =
        values.iter().filter(is_open).map(|value| value.operand.family()).collect::<Result<_>>()?;
    let constants: Vec<Family> = values.iter().filter_map(Value::text).map(Family::of_text).collect();
    let has_other_text = values.iter().any(|value| value.data_type() == &DataType::Utf8 && !is_open(&value));
    let fits = |family: &Family| match family {
        // `7` and `7.0` are one number, but may be two codes.
        Family::Number if !is_order => !has_other_text && families.iter().all(|own| *own == Some(Family::Number)),
        Family::Number | Family::Moment => constants.iter().all(|own| own == family),
        Family::Boolean => true,
        Family::Text => false,
    };
    let known = families.iter().flatten().next();
    match (known, constants.first()) {
        _ if families.is_empty() || families.contains(&Some(Family::Text)) => Ok(None),
        (Some(family), _) => Ok(Some(*family).filter(fits)),
        (None, _) if !is_order => Ok(None),
        (None, Some(family)) => Ok(Some(*family).filter(fits)),
        (None, None) if has_other_text => Ok(None),
        (None, None) => Err(Error::usage(
            "it orders columns of no known type, whose values may be numbers, dates or text",
            "say which with CAST, as in CAST(a AS double) or CAST(a AS text)",
        )),
    }
}

fn is_calendar_interval(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Interval(_))
}

fn common_type(one: &DataType, other: &DataType) -> Result<DataType> {
    use DataType as T;
    Ok(match (one, other) {
        (T::Null, only) | (only, T::Null) => only.clone(),
        _ if one == other => one.clone(),
        _ if one.is_integer() && other.is_integer() => T::Int64,
        _ if let Some(((whole, scale), (more, finer))) = digits(one).zip(digits(other)) => {
            decimal_type(whole.max(more), scale.max(finer))
        }
        _ if one.is_numeric() && other.is_numeric() => T::Float64,
        (T::Date32, time @ T::Timestamp(..)) | (time @ T::Timestamp(..), T::Date32) => time.clone(),
        (T::Timestamp(unit, zone), T::Timestamp(finer, other)) => {
            T::Timestamp(*unit.max(finer), zone.clone().or(other.clone()))
        }
        (T::Duration(_) | T::Interval(_), T::Duration(_) | T::Interval(_)) => T::Duration(TimeUnit::Microsecond),
        _ => return Err(wrong(format!("it mixes {} with {}", describe(one), describe(other)))),
    })
}
