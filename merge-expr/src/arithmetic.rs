//! Arithmetic that is exact on integers and decimals, and never wraps. Also that of dates and times.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Datum, Float64Array, make_array};
use arrow::compute::cast;
use arrow::compute::kernels::numeric;
use arrow::datatypes::{DataType, Float64Type, Int64Type, IntervalMonthDayNanoType, TimeUnit};
use arrow::error::ArrowError;
use merge_core::kit::Family;
use merge_core::{Error, Result};

use crate::node::Operator;
use crate::value::{Argument, Context, Dialect, Value, describe, fault, wrong};

const OVERFLOW: &str = "the result is too large";
const DIVISION_BY_ZERO: &str = "it divides by zero";
/// The digits of Arrow's two widths of decimals.
const NARROW: i16 = 38;
const WIDE: i16 = 76;

/// How many digits an exact number's type has before the point, and after it.
pub(crate) fn digits(data_type: &DataType) -> Option<(i16, i16)> {
    match *data_type {
        DataType::Decimal128(precision, scale) | DataType::Decimal256(precision, scale) => {
            Some((i16::from(precision) - i16::from(scale), scale.max(0).into()))
        }
        DataType::Int8 => Some((3, 0)),
        DataType::Int16 => Some((5, 0)),
        DataType::Int32 => Some((10, 0)),
        DataType::Int64 => Some((20, 0)),
        _ => None,
    }
}

pub(crate) fn decimal_type(whole: i16, scale: i16) -> DataType {
    match (whole + scale).max(1) {
        precision @ ..=NARROW => DataType::Decimal128(precision as u8, scale as i8),
        precision => DataType::Decimal256(precision.min(WIDE) as u8, scale.min(WIDE) as i8),
    }
}

impl Context<'_> {
    pub(crate) fn calculate(&self, operator: Operator, left: Value, right: Value) -> Result<Value> {
        let is_time = |value: &Value| {
            Ok::<_, Error>(value.data_type().is_temporal() || value.operand.family()? == Some(Family::Moment))
        };
        if matches!(operator, Operator::Add | Operator::Subtract) && (is_time(&left)? || is_time(&right)?) {
            return self.calculate_times(operator, left, right);
        }
        let pair = [self.number(left)?, self.number(right)?];
        if pair.iter().any(|value| value.data_type() == &DataType::Float32) {
            self.differs_in_spark("arithmetic on floats")?;
        }
        match self.digits(&pair[0]).zip(self.digits(&pair[1])) {
            None => self.calculate_doubles(operator, [self.double(&pair[0])?, self.double(&pair[1])?]),
            Some(_) if operator == Operator::Divide => self.divide(pair),
            Some(_) if pair.iter().all(|value| value.data_type().is_integer()) => {
                let wider = pair.iter().map(Value::data_type).max_by_key(|own| own.primitive_width());
                let wider = wider.cloned().unwrap_or(DataType::Int64);
                self.apply(operator, &[self.exactly(&pair[0], &wider)?, self.exactly(&pair[1], &wider)?])
            }
            Some(both) => self.calculate_decimals(operator, pair, both),
        }
    }

    /// The [`digits`] of a value. A whole constant has only its own, so that `1 - rate` stays narrow.
    fn digits(&self, value: &Value) -> Option<(i16, i16)> {
        if !(value.is_constant && value.data_type().is_integer() && self.dialect == Dialect::Own) {
            return digits(value.data_type());
        }
        let whole = cast(&value.operand.values, &DataType::Int64).ok()?.as_primitive::<Int64Type>().value(0);
        Some((whole.unsigned_abs().checked_ilog10().map_or(1, |power| power as i16 + 1), 0))
    }

    fn apply(&self, operator: Operator, pair: &[Value]) -> Result<Value> {
        self.compute(pair, |pair, _| kernel(operator, pair))
    }

    fn calculate_decimals(
        &self,
        operator: Operator,
        pair: [Value; 2],
        both: ((i16, i16), (i16, i16)),
    ) -> Result<Value> {
        let ((whole, scale), (more, finer)) = both;
        let is_loose = pair.iter().any(Value::is_loose);
        if operator == Operator::DivideWhole {
            let pair = self.without_points(pair)?;
            let whole = [self.exactly(&pair[0], &DataType::Int64)?, self.exactly(&pair[1], &DataType::Int64)?];
            return self.apply(operator, &whole);
        }
        let result = match operator {
            Operator::Multiply => (whole + more + 1, scale + finer),
            _ => (whole.max(more) + 1, scale.max(finer)),
        };
        let is_wide = result.0 + result.1 > NARROW;
        if is_wide && result.1 > 6 {
            // Spark then gives up digits after the point, down to six.
            self.differs_in_spark("a decimal of over 38 digits")?;
        }
        let in_width = |value: &Value, (whole, scale): (i16, i16)| {
            let (precision, scale) = ((whole + scale).max(1) as u8, scale as i8);
            self.exactly(
                value,
                &if is_wide { DataType::Decimal256(precision, scale) } else { DataType::Decimal128(precision, scale) },
            )
        };
        Ok(self.apply(operator, &[in_width(&pair[0], both.0)?, in_width(&pair[1], both.1)?])?.loose_if(is_loose))
    }

    /// Two exact numbers times the one power of ten that makes both whole.
    fn without_points(&self, pair: [Value; 2]) -> Result<Vec<Value>> {
        let without_point = |values: &ArrayRef| {
            let whole = match *values.data_type() {
                DataType::Decimal128(precision, _) => DataType::Decimal128(precision, 0),
                DataType::Decimal256(precision, _) => DataType::Decimal256(precision, 0),
                _ => return Ok(Arc::clone(values)),
            };
            Ok(make_array(values.to_data().into_builder().data_type(whole).build()?))
        };
        self.alike(pair.into())?.iter().map(|value| self.map(value, without_point)).collect()
    }

    /// The nearest double of the quotient. Whole numbers are exact as doubles, so `0.3 / 0.1` is 3.
    fn divide(&self, pair: [Value; 2]) -> Result<Value> {
        if pair.iter().any(|value| value.data_type().is_decimal()) {
            self.differs_in_spark("a division of decimals")?;
        }
        let pair = self.without_points(pair)?;
        self.calculate_doubles(Operator::Divide, [self.double(&pair[0])?, self.double(&pair[1])?])
    }

    fn calculate_doubles(&self, operator: Operator, pair: [Value; 2]) -> Result<Value> {
        self.compute(&pair, |pair, rows| {
            let divides = matches!(operator, Operator::Divide | Operator::DivideWhole | Operator::Remainder);
            let (left, right) = (pair[0].spread(rows)?, pair[1].spread(rows)?);
            let calculate = |left: f64, right: f64| {
                let result = match operator {
                    _ if divides && right == 0.0 => return Err(ArrowError::DivideByZero),
                    Operator::Add => left + right,
                    Operator::Subtract => left - right,
                    Operator::Multiply => left * right,
                    Operator::Divide => left / right,
                    Operator::DivideWhole => (left / right).trunc(),
                    Operator::Remainder => left % right,
                };
                let overflows = result.is_infinite() && left.is_finite() && right.is_finite();
                if overflows { Err(ArrowError::ArithmeticOverflow(String::new())) } else { Ok(result) }
            };
            let (left, right) = (left.as_primitive::<Float64Type>(), right.as_primitive::<Float64Type>());
            let result: Float64Array = arrow::compute::try_binary(left, right, calculate).map_err(explain)?;
            Ok(Arc::new(result))
        })
    }

    /// A moment and an interval, a date and a number of days, or the difference of two moments.
    fn calculate_times(&self, operator: Operator, left: Value, right: Value) -> Result<Value> {
        use DataType as T;
        let is_span = |value: &Value| matches!(value.data_type(), T::Interval(_) | T::Duration(_));
        let is_days = |value: &Value| {
            let is_text = value.data_type() == &T::Utf8;
            Ok::<_, Error>(value.data_type().is_numeric() || is_text && value.operand.family()? == Some(Family::Number))
        };
        if operator == Operator::Add && (is_days(&left)? || is_span(&left) && !is_span(&right)) {
            return self.calculate_times(operator, right, left);
        }
        if is_span(&left) {
            return self.apply(operator, &self.alike(vec![left, right])?);
        }
        let moment = self.moment(left)?;
        if is_span(&right) {
            return self.shift(operator, moment, right);
        }
        if is_days(&right)? && moment.data_type() == &T::Date32 {
            let days = self.exactly(&self.number(right)?, &T::Int32)?;
            let shifted = self.apply(operator, &[self.map(&moment, |dates| Ok(cast(dates, &T::Int32)?))?, days])?;
            return self.map(&shifted, |days| Ok(cast(days, &T::Date32)?));
        }
        if operator == Operator::Add || is_days(&right)? {
            let (left, right) = (describe(moment.data_type()), describe(right.data_type()));
            return Err(wrong(format!("it adds {right} to {left}, which takes an interval such as INTERVAL '1 day'")));
        }
        self.differs_in_spark("the difference of two times")?;
        let pair = self.alike(vec![moment, self.moment(right)?])?;
        let difference = self.apply(operator, &pair)?;
        if pair[0].data_type() != &T::Date32 {
            return Ok(difference);
        }
        self.map(&difference, |seconds| {
            Ok(Arc::new(
                cast(seconds, &T::Int64)?.as_primitive::<Int64Type>().unary::<_, Int64Type>(|own| own / 86_400),
            ))
        })
    }

    fn shift(&self, operator: Operator, mut moment: Value, span: Value) -> Result<Value> {
        let intervals = span.operand.values.as_primitive_opt::<IntervalMonthDayNanoType>();
        let has_time = intervals.is_none_or(|intervals| intervals.iter().flatten().any(|own| own.nanoseconds != 0));
        if matches!(moment.data_type(), DataType::Timestamp(_, Some(_))) {
            self.zone()?;
        } else if has_time && moment.data_type() == &DataType::Date32 {
            self.differs_in_spark("a date with hours added")?;
            moment = self.exactly(&moment, &DataType::Timestamp(TimeUnit::Microsecond, None))?;
        }
        self.apply(operator, &[moment, span])
    }
}

fn kernel(operator: Operator, pair: &[Argument]) -> Result<ArrayRef> {
    let kernel: fn(&dyn Datum, &dyn Datum) -> Result<ArrayRef, ArrowError> = match operator {
        Operator::Add => numeric::add,
        Operator::Subtract => numeric::sub,
        Operator::Multiply => numeric::mul,
        Operator::Divide | Operator::DivideWhole => numeric::div,
        Operator::Remainder => numeric::rem,
    };
    kernel(&pair[0], &pair[1]).map_err(explain)
}

fn explain(error: ArrowError) -> Error {
    match error {
        ArrowError::DivideByZero => fault(DIVISION_BY_ZERO),
        ArrowError::ArithmeticOverflow(_) => fault(OVERFLOW),
        other => fault(other),
    }
}
