//! The traits of a language of expressions, and an expression as one option of a write has it.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray};
use arrow::compute::{is_null, nullif};
use arrow::datatypes::{DataType, Field};

use super::faults::{Fault, Faults};
use super::open_text::Family;
use super::operand::Operand;
use crate::contract::{Column, Error, Name, Result, suggest};

/// A column's name, and those of any members within it.
pub type ColumnPath = Vec<Name>;

/// Parses expressions.
pub trait Language: Send + Sync + 'static {
    /// The expression of this text.
    ///
    /// # Errors
    /// It is none.
    fn parse(&self, sql: &str) -> Result<Arc<dyn Expression>>;
}

/// A value for each row, from some of that row's columns.
pub trait Expression: Send + Sync {
    /// The columns that it reads.
    fn columns(&self) -> &[ColumnPath];

    /// Its value in so many `rows`, with one of the `operands` for each column. An instant has its date in `zone`. It blocks.
    ///
    /// # Errors
    /// The types do not fit, whatever the rows.
    fn evaluate(&self, operands: &[Operand], rows: usize, zone: Option<&str>) -> Result<Operand>;
}

/// An expression, with the option that it came in.
#[derive(Clone)]
pub(crate) struct Formula {
    /// What a message calls it.
    shown: String,
    expression: Arc<dyn Expression>,
}

impl Formula {
    pub(crate) fn parse(flag: &str, sql: &str, language: Option<&dyn Language>) -> Result<Self> {
        let shown = format!("{flag} `{:.120}`", sql.trim());
        let language = language.ok_or_else(|| {
            Error::unsupported(format!("{flag} needs expressions"), "build mergesink with the feature `expr`")
        })?;
        Ok(Self { expression: language.parse(sql).map_err(|error| error.within(&shown))?, shown })
    }

    pub(crate) fn columns(&self) -> &[ColumnPath] {
        self.expression.columns()
    }

    pub(crate) fn evaluate(&self, operands: &[Operand], rows: usize, zone: Option<&str>) -> Result<Operand> {
        self.expression.evaluate(operands, rows, zone).map_err(|error| error.within(&self.shown))
    }

    /// Its value as a condition, and the rows that have none.
    pub(crate) fn test(&self, operands: &[Operand], rows: usize, zone: Option<&str>) -> Result<(BooleanArray, Faults)> {
        let value = self.evaluate(operands, rows, zone)?;
        if !matches!(Family::of(value.values.data_type()), None | Some(Family::Boolean))
            && !matches!(value.typing, super::operand::Typing::Open(_))
        {
            return Err(Error::usage(format!("{} is no condition", self.shown), "compare it with something"));
        }
        let truth = value.cast(&Column::new(Field::new("", DataType::Boolean, true)));
        let truth = truth.map_err(|error| error.within(&self.shown))?;
        Ok((nullif(&truth.values, &truth.faults.rows(rows).into())?.as_boolean().clone(), truth.faults))
    }

    /// The error for a column that is none of the `known` ones of `whose`.
    pub(crate) fn lacks<S: AsRef<str>>(&self, name: &Name, whose: &str, known: &[S]) -> Error {
        let quotes = if name.is_exact() { "put text in 'single quotes', or " } else { "" };
        Error::schema(
            format!("{} names `{}`, which is not a column of {whose}", self.shown, name.as_str()),
            format!("{quotes}{}", suggest(name.as_str(), known)),
        )
    }

    /// Why a row with this fault is bad, and what to do about it.
    pub(crate) fn explain(&self, fault: &Fault) -> (String, &'static str) {
        let remedy = match fault {
            Fault::Bad(_) => "correct the row or the expression",
            Fault::Unknown(_) => {
                "bring that column too, or if a member that is left out is NULL, add --omitted-is-null"
            }
        };
        (format!("{} has no value, since {fault}", self.shown), remedy)
    }
}

impl std::fmt::Display for Formula {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.shown)
    }
}

/// The member of structs at the end of a `path`.
///
/// # Errors
/// They have no such member.
pub fn member(values: &ArrayRef, path: &[Name]) -> Result<ArrayRef> {
    let Some((name, rest)) = path.split_first().filter(|_| !values.data_type().is_null()) else {
        return Ok(Arc::clone(values));
    };
    let structs = values.as_struct_opt();
    let names = structs.map(|own| own.column_names()).unwrap_or_default();
    let (Some(structs), Some(position)) = (structs, name.find(&names)?) else {
        let remedy = if names.is_empty() {
            "make columns of objects with --flatten".to_owned()
        } else {
            suggest(name.as_str(), &names)
        };
        return Err(Error::schema(format!("there is no member `{}`", name.as_str()), remedy));
    };
    let own = structs.column(position);
    member(&if own.data_type().is_null() { Arc::clone(own) } else { nullif(own, &is_null(structs)?)? }, rest)
}
