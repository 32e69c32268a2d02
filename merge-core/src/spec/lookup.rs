//! A column that is filled from another table, as a fact's from its dimension.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use crate::contract::{Error, Result};

/// How to find a value in another table of the same destination.
///
/// ```
/// use merge_core::{Lookup, Write};
///
/// let customer = Lookup::new("customers", "sk").on("customer", "id").at("sold");
/// let sales = Write::append("sales").lookup("customer_sk", customer);
/// ```
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
#[must_use]
pub struct Lookup {
    /// The table to look in.
    pub table: String,
    /// Its column that has the value.
    pub column: String,
    /// Columns of the input, each with the table's column that it must equal.
    pub on: BTreeMap<String, String>,
    /// The input's column with the time at which a history's version must hold. Without one, the current row counts.
    #[serde(default)]
    pub at: Option<String>,
    /// The value for a row that finds none.
    #[serde(default, deserialize_with = "as_text")]
    pub default: Option<String>,
    /// Whether a key that the table lacks gets a row there, which its real one later fills.
    #[serde(default)]
    pub placeholder: bool,
}

fn as_text<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    match Value::deserialize(deserializer)? {
        Value::Null => Ok(None),
        Value::String(text) => Ok(Some(text)),
        Value::Array(_) | Value::Object(_) => Err(serde::de::Error::custom("the default is not one value")),
        other => Ok(Some(other.to_string())),
    }
}

impl Lookup {
    /// A look-up of a table's column, which still needs to be told what to match [`on`](Self::on()).
    pub fn new(table: impl Into<String>, column: impl Into<String>) -> Self {
        Self {
            table: table.into(),
            column: column.into(),
            on: BTreeMap::new(),
            at: None,
            default: None,
            placeholder: false,
        }
    }

    /// Adds a column of the input that must equal one of the table.
    pub fn on(mut self, of_input: impl Into<String>, of_table: impl Into<String>) -> Self {
        self.on.insert(of_input.into(), of_table.into());
        self
    }

    /// Sets [`at`](field@Self::at).
    pub fn at(self, column: impl Into<String>) -> Self {
        Self { at: Some(column.into()), ..self }
    }

    /// Sets [`default`](field@Self::default).
    pub fn default(self, value: impl Into<String>) -> Self {
        Self { default: Some(value.into()), ..self }
    }

    /// Sets [`placeholder`](field@Self::placeholder).
    pub fn placeholder(self, placeholder: bool) -> Self {
        Self { placeholder, ..self }
    }

    /// The input's columns that it reads: those of the key, and then any time.
    pub(crate) fn operands(&self) -> impl Iterator<Item = &String> {
        self.on.keys().chain(&self.at)
    }

    /// Checks the look-up that fills the column of this `name`.
    pub(super) fn check(&self, name: &str) -> Result<()> {
        if self.on.is_empty() {
            let remedy = "give `on`, as in on = { customer = \"id\" }";
            return Err(Error::usage(format!("the look-up of `{name}` matches no columns"), remedy));
        }
        Ok(())
    }
}
