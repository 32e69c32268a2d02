//! Why a cast failed, and how a message shows the value.

use arrow::array::Array;
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use arrow::util::display::{ArrayFormatter, FormatOptions, array_value_to_string};

use super::plain::plain_type;
use crate::contract::{Error, Result};

/// Why a cast failed.
#[derive(Debug)]
pub(crate) enum Misfit {
    /// The value in this row would change.
    Value { row: usize, why: String },
    /// No value of the one type can become one of the other.
    Type(String),
}

impl From<ArrowError> for Misfit {
    fn from(error: ArrowError) -> Self {
        Self::Type(error.to_string())
    }
}

impl Misfit {
    pub(super) fn at(row: usize, why: impl Into<String>) -> Self {
        Self::Value { row, why: why.into() }
    }

    /// The error for a user, who finds the row of `values` by what `locate` says.
    pub(crate) fn explain(self, values: &dyn Array, locate: impl Fn(usize) -> String) -> Error {
        match self {
            Self::Value { row, why } => Error::bad_row(
                format!("{}: the value {} {why}", locate(row), show_value(values, row)),
                "correct the value, or change the column so that it fits",
            ),
            Self::Type(why) => Error::schema(why, "convert the column first, or change its type in the table"),
        }
    }
}

/// A value in quotes for a message, shortened if long.
pub(crate) fn show_value(values: &dyn Array, row: usize) -> String {
    const SHOWN: usize = 80;
    if values.is_null(row) {
        return "NULL".to_owned();
    }
    let formatter = ArrayFormatter::try_new(values, &FormatOptions::new().with_display_error(false));
    // An instant beyond the calendar, such as DuckDB's infinity, has only its ticks.
    let ticks = || array_value_to_string(&arrow::compute::cast(&values.slice(row, 1), &DataType::Int64)?, 0);
    let text = formatter.and_then(|formatter| formatter.value(row).try_to_string()).or_else(|_| ticks());
    let text = text.unwrap_or_default();
    let shown: String = text.chars().take(SHOWN).collect();
    format!("{shown:?}{}", if shown.len() < text.len() { "..." } else { "" })
}

pub(crate) fn refuse_first(mut bad: impl Iterator<Item = bool>, why: impl FnOnce() -> String) -> Result<(), Misfit> {
    bad.position(|is_bad| is_bad).map_or(Ok(()), |row| Err(Misfit::at(row, why())))
}

pub(super) fn no_cast(from: &DataType, to: &DataType) -> Misfit {
    Misfit::Type(format!("values of type {from} cannot be stored as {to}"))
}

pub(super) fn does_not_fit(to: &DataType) -> String {
    // A nested type would be printed with all that its table has noted on its members.
    format!("does not fit the type {}", if to.is_nested() { plain_type(to) } else { to.clone() })
}
