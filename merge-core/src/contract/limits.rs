//! Where a destination's types and names stop short of the usual ones.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use arrow::datatypes::{DataType, FieldRef};

use super::error::{Error, Result};

/// A part of [`Capabilities`](crate::Capabilities). The conformance suite expects what lies beyond them to be refused.
///
/// Core refuses the names of new columns itself. For values, the columns that the destination describes must say so.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[must_use]
pub struct Limits {
    pub(crate) years: Option<RangeInclusive<i32>>,
    pub(crate) fraction_digits: Option<u8>,
    pub(crate) decimal_digits: Option<u8>,
    #[serde(default)]
    pub(crate) lengths_in_bytes: bool,
    table_punctuation: Option<String>,
    column_punctuation: Option<String>,
}

impl Limits {
    /// Dates and timestamps lie in these years. The year 9999, which marks an open end, may be allowed too.
    pub fn with_years(mut self, years: RangeInclusive<i32>) -> Self {
        self.years = Some(years);
        self
    }

    /// Times and timestamps have so many digits after the second.
    pub fn with_fraction_digits(mut self, digits: u8) -> Self {
        self.fraction_digits = Some(digits);
        self
    }

    /// Decimals have so many digits in all.
    pub fn with_decimal_digits(mut self, digits: u8) -> Self {
        self.decimal_digits = Some(digits);
        self
    }

    /// A declared length of text counts bytes, and may be rounded up.
    pub fn with_lengths_in_bytes(mut self) -> Self {
        self.lengths_in_bytes = true;
        self
    }

    /// Names are ASCII letters, digits and `_`, and past their first character also this punctuation.
    pub fn with_name_punctuation(mut self, of_tables: &str, of_columns: &str) -> Self {
        (self.table_punctuation, self.column_punctuation) = (Some(of_tables.to_owned()), Some(of_columns.to_owned()));
        self
    }

    /// Checks one part of a table's name.
    ///
    /// # Errors
    /// [`Unsupported`](crate::ErrorKind::Unsupported), naming the characters that are allowed.
    pub fn check_table_name(&self, name: &str) -> Result<()> {
        check_name("table", name, self.table_punctuation.as_deref())
    }

    pub(crate) fn check_column_name(&self, name: &str) -> Result<()> {
        check_name("column", name, self.column_punctuation.as_deref())
    }
}

fn check_name(what: &str, name: &str, punctuation: Option<&str>) -> Result<()> {
    let Some(punctuation) = punctuation else { return Ok(()) };
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || letter == '_';
    if name.starts_with(is_plain) && name.chars().all(|letter| is_plain(letter) || punctuation.contains(letter)) {
        return Ok(());
    }
    Err(Error::unsupported(
        format!("the destination allows no {what} named {name:?}"),
        format!("rename it with ASCII letters, digits and _, and after the first also any of {punctuation:?}"),
    ))
}

/// The most columns of an input or a table definition. Objects that use their member names as data would otherwise make
/// a column of each.
pub const MOST_COLUMNS: usize = 10_000;

/// Casts and flattening go one call deeper for each level.
pub const DEEPEST_NESTING: usize = 64;

/// Whether a type has at most so many levels of structs, lists and maps.
pub fn is_within_depth(data_type: &DataType, levels: usize) -> bool {
    let is_within = |inner: &FieldRef| levels > 0 && is_within_depth(inner.data_type(), levels - 1);
    match data_type {
        DataType::Struct(members) => members.iter().all(is_within),
        DataType::Union(branches, _) => branches.iter().all(|(_, branch)| is_within(branch)),
        DataType::List(item)
        | DataType::LargeList(item)
        | DataType::FixedSizeList(item, _)
        | DataType::Map(item, _) => is_within(item),
        _ => true,
    }
}
