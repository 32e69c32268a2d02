//! Converts values: to the few types that expressions work in, to what an operation needs, and as CAST says.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, new_null_array};
use arrow::compute::{CastOptions, cast, cast_with_options, nullif};
use arrow::datatypes::{DataType, DurationMicrosecondType, Field, IntervalMonthDayNanoType, TimeUnit};
use merge_core::kit::{Family, Operand, Typing, cast_exactly, plain_type};
use merge_core::{Column, Result};

use crate::value::{Context, Dialect, Value, describe, fault, wrong};

const MICROSECONDS_A_DAY: i64 = 86_400_000_000;

impl Context<'_> {
    /// The value in the one type that stands for its kind.
    pub(crate) fn normalised(&self, value: Value) -> Result<Value> {
        use DataType as T;
        let is_own = self.dialect == Dialect::Own;
        let to = match plain_type(value.data_type()) {
            _ if matches!(value.data_type(), T::Null | T::Interval(_) | T::Duration(_) | T::Decimal256(..)) => {
                return Ok(value);
            }
            T::UInt64 => T::Decimal128(20, 0),
            whole if whole.is_integer() && is_own => T::Int64,
            // A float means its shortest decimal form, as it does in a cast to a column.
            T::Float32 if is_own => return self.exactly(&self.exactly(&value, &T::Utf8)?, &T::Float64),
            T::Timestamp(unit, zone) => {
                let zone = zone.map(|_| self.zone.unwrap_or("UTC").into());
                let usual = T::Timestamp(unit, zone.clone());
                let fits = cast_exactly(&value.operand.values, &usual).is_ok();
                if fits { usual } else { T::Timestamp(TimeUnit::Nanosecond, zone) }
            }
            plain => plain,
        };
        self.exactly(&value, &to)
    }

    /// The value in a type that keeps it.
    pub(crate) fn exactly(&self, value: &Value, to: &DataType) -> Result<Value> {
        if value.data_type() == to {
            return Ok(value.clone());
        }
        let column = Column::new(Field::new("", to.clone(), true));
        value.converted(value.operand.cast(&column).map_err(|error| wrong(error.reason()))?)
    }

    /// Text as a boolean, a number or a moment.
    pub(crate) fn parsed(&self, value: Value, family: Family) -> Result<Value> {
        if value.data_type() != &DataType::Utf8 {
            return Ok(value);
        }
        self.normalised(value.converted(value.operand.parsed(family, self.zone)?)?)
    }

    /// Open text in which a blank is NULL, unless it is known to be text.
    pub(crate) fn without_blanks(&self, value: Value) -> Result<Value> {
        Ok(Value { operand: value.operand.without_blanks()?, ..value })
    }

    pub(crate) fn boolean(&self, value: Value) -> Result<Value> {
        match value.data_type() {
            DataType::Boolean => Ok(value),
            DataType::Null => self.exactly(&value, &DataType::Boolean),
            other => {
                self.differs_in_spark(format!("{} as a condition", describe(other)))?;
                self.exactly(&self.parsed(value, Family::Boolean)?, &DataType::Boolean)
            }
        }
    }

    pub(crate) fn number(&self, value: Value) -> Result<Value> {
        match value.data_type() {
            DataType::Utf8 => {
                self.differs_in_spark("text as a number").and_then(|()| self.parsed(value, Family::Number))
            }
            DataType::Null => self.exactly(&value, &DataType::Int64),
            number if number.is_numeric() => Ok(value),
            other => Err(wrong(format!("it takes {} for a number", describe(other)))),
        }
    }

    pub(crate) fn moment(&self, value: Value) -> Result<Value> {
        match value.data_type() {
            DataType::Utf8 => {
                if !value.is_constant {
                    self.differs_in_spark("text as a date")?;
                }
                self.parsed(value, Family::Moment)
            }
            DataType::Null => self.exactly(&value, &DataType::Date32),
            time if time.is_temporal() => Ok(value),
            other => Err(wrong(format!("it takes {} for a date", describe(other)))),
        }
    }

    /// The value as text. Open text stays open.
    pub(crate) fn text(&self, value: Value) -> Result<Value> {
        match value.data_type() {
            DataType::Utf8 => return Ok(value),
            DataType::Null | DataType::Date32 | DataType::Boolean => {}
            whole if whole.is_integer() => {}
            other => self.differs_in_spark(format!("{} as text", describe(other)))?,
        }
        self.exactly(&value, &DataType::Utf8)
    }

    /// The nearest double of each number.
    pub(crate) fn double(&self, value: &Value) -> Result<Value> {
        self.map(value, nearest_doubles)
    }

    /// A date, a timestamp or an interval in a type of timestamps or of durations.
    pub(crate) fn in_time_type(&self, value: &Value, to: &DataType) -> Result<Value> {
        let has_zone = |data_type: &DataType| matches!(data_type, DataType::Timestamp(_, Some(_)));
        match value.data_type() {
            DataType::Interval(_) => self.map(value, as_durations),
            DataType::Duration(_) => self.map(value, |values| Ok(cast(values, to)?)),
            own if !own.is_null() && has_zone(own) != has_zone(to) => self.in_zone(value, to, self.zone()?),
            _ => self.exactly(value, to),
        }
    }

    fn in_zone(&self, value: &Value, to: &DataType, zone: &str) -> Result<Value> {
        let column = Column::new(Field::new("", to.clone(), true)).with_time_zone(zone);
        value.converted(value.operand.cast(&column)?)
    }

    /// As in PostgreSQL: an instant becomes the time that the zone's clocks show, and such a time an instant.
    pub(crate) fn at_time_zone(&self, value: Value, zone: &str) -> Result<Value> {
        let value = self.moment(value)?;
        let own_zone = match value.data_type() {
            DataType::Timestamp(_, Some(_)) => None,
            _ => Some(self.zone()?.into()),
        };
        self.in_zone(&value, &DataType::Timestamp(TimeUnit::Microsecond, own_zone), zone)
    }

    pub(crate) fn cast(&self, value: Value, to: &DataType, is_lenient: bool) -> Result<Value> {
        let inherited = value.operand.faults.clone();
        // A constant that does not fit would be an error.
        let value = match is_lenient && value.is_constant {
            true => Value { operand: Operand::new(self.spread(&value)?), is_constant: false },
            false => value,
        };
        let mut cast = self.cast_strictly(value, to)?;
        if is_lenient {
            cast.operand.values = nullif(&cast.operand.values, &cast.operand.faults.rows(self.rows).into())?;
            cast.operand.faults = inherited;
        }
        cast.operand.typing = Typing::Fixed;
        self.normalised(cast)
    }

    /// A cast rounds to a double or to a decimal, and drops the time of day for a date. Any other keeps each value.
    fn cast_strictly(&self, value: Value, to: &DataType) -> Result<Value> {
        use DataType as T;
        match (value.data_type(), to) {
            (T::Null, _) => self.map(&value, |nulls| Ok(new_null_array(to, nulls.len()))),
            (_, T::Utf8) => self.text(value),
            (_, T::Boolean) => self.boolean(value),
            (T::Boolean, _) if to.is_integer() => self.exactly(&value, to),
            (_, T::Float64) => self.double(&self.number(value)?),
            (_, T::Decimal128(..)) => self.rounded(self.number(value)?, to),
            (own, _) if to.is_integer() => {
                if !own.is_integer() {
                    self.differs_in_spark("a cast of a fraction to an integer")?;
                }
                self.exactly(&self.number(value)?, to)
            }
            (_, T::Date32) => {
                let local = self.in_time_type(&self.moment(value)?, &T::Timestamp(TimeUnit::Microsecond, None))?;
                self.map(&local, |times| Ok(cast(times, to)?))
            }
            (T::Timestamp(..), T::Time64(_)) => self.map(&value, |times| Ok(cast(times, to)?)),
            // Without a word on its zone, a timestamp stays of the kind that it is.
            (_, T::Timestamp(unit, None)) if self.dialect == Dialect::Own => {
                let value = self.moment(value)?;
                match value.data_type() {
                    T::Timestamp(..) => Ok(value),
                    _ => self.exactly(&value, &T::Timestamp(*unit, None)),
                }
            }
            (_, T::Timestamp(..)) => self.in_time_type(&self.moment(value)?, to),
            _ => self.exactly(&value, to),
        }
    }

    /// Numbers in a decimal type, with halves rounded away from zero.
    fn rounded(&self, value: Value, to: &DataType) -> Result<Value> {
        let strictly = CastOptions { safe: false, ..CastOptions::default() };
        self.map(&value, |numbers| {
            // A double means its shortest decimal form, so 1.005 is rounded up.
            let numbers = match numbers.data_type().is_floating() {
                true => {
                    let texts = cast(numbers, &DataType::Utf8)?;
                    cast_exactly(&texts, &DataType::Decimal256(76, 38)).unwrap_or_else(|_| Arc::clone(numbers))
                }
                false => Arc::clone(numbers),
            };
            cast_with_options(&numbers, to, &strictly).map_err(|_| fault(format!("the value does not fit {to}")))
        })
    }
}

pub(crate) fn nearest_doubles(numbers: &ArrayRef) -> Result<ArrayRef> {
    match numbers.data_type() {
        // Arrow divides by a power of ten, which rounds twice unless both sides are exact.
        DataType::Decimal128(16.., 1..) | DataType::Decimal256(_, 1..) => {
            Ok(cast(&cast(numbers, &DataType::Utf8)?, &DataType::Float64)?)
        }
        _ => Ok(cast(numbers, &DataType::Float64)?),
    }
}

fn as_durations(intervals: &ArrayRef) -> Result<ArrayRef> {
    let intervals = intervals.as_primitive_opt::<IntervalMonthDayNanoType>().ok_or_else(|| fault("an odd interval"))?;
    let durations = intervals.try_unary::<_, DurationMicrosecondType, _>(|interval| {
        let length = i64::from(interval.days).checked_mul(MICROSECONDS_A_DAY).filter(|_| interval.months == 0);
        let length = length.and_then(|days| days.checked_add(interval.nanoseconds / 1000));
        length.ok_or_else(|| fault("an interval of months has no fixed length"))
    })?;
    Ok(Arc::new(durations))
}
