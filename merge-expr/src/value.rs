//! The value of a part of an expression, and how a kernel's failure becomes the fault of single rows.

use std::fmt::Display;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Datum, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::DataType;
use merge_core::kit::{Faults, Operand, Typing, row_by_row};
use merge_core::{Error, Result};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Dialect {
    Own,
    Spark,
}

/// One evaluation of an expression.
pub(crate) struct Context<'a> {
    pub(crate) operands: &'a [Operand],
    pub(crate) rows: usize,
    pub(crate) zone: Option<&'a str>,
    pub(crate) dialect: Dialect,
}

/// A value for each row, or a constant for all.
#[derive(Clone)]
pub(crate) struct Value {
    pub(crate) operand: Operand,
    pub(crate) is_constant: bool,
}

/// Some rows of a value, as a kernel takes them.
pub(crate) struct Argument {
    pub(crate) values: ArrayRef,
    pub(crate) is_constant: bool,
}

impl Datum for Argument {
    fn get(&self) -> (&dyn Array, bool) {
        (self.values.as_ref(), self.is_constant)
    }
}

impl Argument {
    /// One value for each of so many `rows`.
    pub(crate) fn spread(&self, rows: usize) -> Result<ArrayRef> {
        match self.is_constant {
            true => Ok(take(&self.values, &UInt32Array::from(vec![0; rows]), None)?),
            false => Ok(Arc::clone(&self.values)),
        }
    }
}

impl Value {
    pub(crate) fn constant(value: ArrayRef) -> Self {
        Self { operand: Operand::new(value), is_constant: true }
    }

    pub(crate) fn data_type(&self) -> &DataType {
        self.operand.values.data_type()
    }

    pub(crate) fn is_loose(&self) -> bool {
        matches!(self.operand.typing, Typing::Loose)
    }

    pub(crate) fn loose_if(mut self, is_loose: bool) -> Self {
        if is_loose && self.data_type().is_decimal() {
            self.operand.typing = Typing::Loose;
        }
        self
    }

    /// The text of a constant.
    pub(crate) fn text(&self) -> Option<&str> {
        let texts = self.operand.values.as_string_opt::<i32>().filter(|_| self.is_constant)?;
        texts.iter().next()?
    }

    /// The value after a conversion of core's. A constant that does not fit is a fault of the expression itself.
    pub(crate) fn converted(&self, operand: Operand) -> Result<Self> {
        match operand.faults.first() {
            Some((_, fault)) if self.is_constant => Err(wrong(fault)),
            _ => Ok(Self { operand, is_constant: self.is_constant }),
        }
    }

    pub(crate) fn argument(&self) -> Argument {
        Argument { values: Arc::clone(&self.operand.values), is_constant: self.is_constant }
    }
}

impl Context<'_> {
    /// The result of a `kernel`, which gets the arguments and their number of rows. It has the faults of the `values`, and
    /// one for each row that the kernel fails on. A kernel that fails without any row shows that the expression is wrong.
    pub(crate) fn compute(
        &self,
        values: &[Value],
        kernel: impl Fn(&[Argument], usize) -> Result<ArrayRef>,
    ) -> Result<Value> {
        let is_constant = !values.is_empty() && values.iter().all(|value| value.is_constant);
        let of_rows = |start: usize, count: usize| {
            let argument = |value: &Value| match value.is_constant {
                true => value.argument(),
                false => Argument { values: value.operand.values.slice(start, count), is_constant: false },
            };
            kernel(&values.iter().map(argument).collect::<Vec<_>>(), count)
        };
        if is_constant {
            return of_rows(0, 1).map(Value::constant).map_err(|error| wrong(error.reason()));
        }
        let mut operand = row_by_row(self.rows, of_rows).map_err(|error| wrong(error.reason()))?;
        let inherited = values.iter().fold(Faults::default(), |all, value| all.and(&value.operand.faults));
        operand.faults = inherited.and(&operand.faults);
        Ok(Value { operand, is_constant })
    }

    /// The same for a kernel of one value, whose result has as many rows as that.
    pub(crate) fn map(&self, value: &Value, kernel: impl Fn(&ArrayRef) -> Result<ArrayRef>) -> Result<Value> {
        self.compute(std::slice::from_ref(value), |arguments, _| kernel(&arguments[0].values))
    }

    pub(crate) fn spread(&self, value: &Value) -> Result<ArrayRef> {
        value.argument().spread(self.rows)
    }

    /// A condition's value for each row.
    pub(crate) fn truth(&self, value: &Value) -> Result<BooleanArray> {
        Ok(self.spread(value)?.as_boolean().clone())
    }

    /// The zone in which an instant has its date and its time of day.
    pub(crate) fn zone(&self) -> Result<&str> {
        match (self.zone, self.dialect) {
            (Some(zone), _) => Ok(zone),
            (None, Dialect::Own) => Ok("UTC"),
            (None, Dialect::Spark) => Err(Error::unsupported(
                "it depends on the time zone of Spark's session",
                "name that zone, as in -o partition_time_zone=UTC",
            )),
        }
    }

    /// Refuses, in Spark's dialect, `what` it may do differently.
    pub(crate) fn differs_in_spark(&self, what: impl Display) -> Result<()> {
        if self.dialect == Dialect::Spark { Err(may_differ(what)) } else { Ok(()) }
    }
}

/// The error for an expression that can have no value.
pub(crate) fn wrong(why: impl Display) -> Error {
    Error::usage(why.to_string(), "correct the expression")
}

pub(crate) fn may_differ(what: impl Display) -> Error {
    Error::unsupported(format!("{what} may have another meaning here than in Spark"), "write this table with Spark")
}

/// The reason of a kernel for the rows that it fails on.
pub(crate) fn fault(why: impl Display) -> Error {
    Error::new(merge_core::ErrorKind::BadRow, why.to_string())
}

/// What a message calls the values of a type.
pub(crate) fn describe(data_type: &DataType) -> &'static str {
    match data_type {
        DataType::Null => "NULL",
        DataType::Boolean => "a boolean",
        DataType::Utf8 => "text",
        DataType::Binary => "bytes",
        DataType::Date32 => "a date",
        DataType::Timestamp(..) => "a timestamp",
        DataType::Time64(_) => "a time of day",
        DataType::Interval(_) | DataType::Duration(_) => "an interval",
        number if number.is_numeric() => "a number",
        _ => "a nested value",
    }
}
