//! The values that an expression reads or gives, and their conversions. A value that does not fit is a fault of its row.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, StringArray, new_null_array};
use arrow::compute::{concat, nullif};
use arrow::datatypes::{DataType, Field};

use super::faults::{Fault, Faults};
use super::open_text::{Family, OpenText};
use crate::cast::{
    Misfit, Reading, TypeGuess, iso_dates, narrowest_numbers, short_decimals, shortest_texts, show_value, to_column,
};
use crate::contract::{Column, Error, ErrorKind, Result};

/// A value for each row.
#[derive(Clone, derive_more::Debug)]
#[debug("Operand({:?})", values.data_type())]
pub struct Operand {
    /// The values.
    pub values: ArrayRef,
    /// The rows that have none.
    pub faults: Faults,
    /// How far their type tells what they are.
    pub typing: Typing,
}

/// How far the type of some values tells what they are.
#[derive(Clone, Default, derive_more::Debug)]
pub enum Typing {
    /// It does.
    #[default]
    Fixed,
    /// They are decimals that have come of text. Other rows may have another scale.
    Loose,
    /// They are text that may stand for anything, as in a CSV file.
    #[debug("Open")]
    Open(Arc<OpenText>),
}

impl Operand {
    /// Values of a fixed type, without faults.
    pub fn new(values: ArrayRef) -> Self {
        Self { values, faults: Faults::default(), typing: Typing::Fixed }
    }

    /// What open text stands for, by its table or by all of its column's values. `None` if neither tells.
    ///
    /// # Errors
    /// The values can be read in two ways.
    pub fn family(&self) -> Result<Option<Family>> {
        if let Typing::Open(open) = &self.typing { open.family() } else { Ok(None) }
    }

    fn reading(&self, family: Option<Family>) -> Result<Reading> {
        match (&self.typing, family) {
            (Typing::Open(open), Some(family)) => open.reading(family),
            _ => Ok(Reading::default()),
        }
    }

    /// The same with NULL for each blank of open text, unless its table keeps it as text.
    ///
    /// # Errors
    /// Arrow fails.
    pub fn without_blanks(&self) -> Result<Self> {
        let (Typing::Open(open), Some(texts)) = (&self.typing, self.values.as_string_opt::<i32>()) else {
            return Ok(self.clone());
        };
        let is_blank = BooleanArray::from_unary(texts, |text| open.takes_blank_for_null() && text.trim().is_empty());
        Ok(Self { values: nullif(texts, &is_blank)?, ..self.clone() })
    }

    /// The values as a column keeps them.
    ///
    /// # Errors
    /// No value of their type can become one of the column's.
    pub fn cast(&self, column: &Column) -> Result<Self> {
        let to = column.data_type();
        let (mut values, reading) = (Arc::clone(&self.values), self.reading(Family::of(to))?);
        if matches!(self.typing, Typing::Loose) && to.is_string() {
            values = shortest_texts(&values).map_err(|misfit| explain(misfit, &values))?;
        }
        let cast = row_by_row(values.len(), |start, count| {
            let values = values.slice(start, count);
            if let Some(Ok(cast)) = (!reading.overrides_plain_text()).then(|| to_column(&values, column)) {
                return Ok(cast);
            }
            let cast = reading.respell(&values, to).and_then(|respelt| to_column(&respelt, column));
            cast.map_err(|misfit| explain(misfit, &values))
        })?;
        Ok(Self { faults: self.faults.clone().and(&cast.faults), ..cast })
    }

    /// Text as values of a family, in the type that they need. Where some times have a zone, the others are in `zone`.
    ///
    /// # Errors
    /// The values can be read in two ways.
    pub fn parsed(&self, family: Family, zone: Option<&str>) -> Result<Self> {
        let (Some(texts), reading) = (self.values.as_string_opt::<i32>(), self.reading(Some(family))?) else {
            return Ok(self.clone());
        };
        let column = |data_type| Column::new(Field::new("", data_type, true)).with_time_zone(zone.unwrap_or("UTC"));
        match family {
            Family::Text => Ok(Self { typing: Typing::Fixed, ..self.clone() }),
            Family::Boolean => self.cast(&column(DataType::Boolean)),
            Family::Number => {
                let short = if reading.overrides_plain_text() { None } else { short_decimals(texts) };
                let (values, faults) = match short {
                    Some(values) => (values, self.faults.clone()),
                    None => {
                        let (plain, faults) = self.respelt(texts, "is no number", |text| reading.number(text));
                        (narrowest_numbers(plain).map_err(|misfit| explain(misfit, &self.values))?, faults)
                    }
                };
                let typing = if values.data_type().is_decimal() { Typing::Loose } else { Typing::Fixed };
                Ok(Self { values, faults, typing })
            }
            Family::Moment if let Some(values) = iso_dates(texts).filter(|_| !reading.overrides_plain_text()) => {
                Ok(Self { faults: self.faults.clone(), ..Self::new(values) })
            }
            Family::Moment => {
                let is_moment = |text: &Cow<str>| Family::of_text(text) == Family::Moment;
                let (plain, faults) = self.respelt(texts, "is no date", |text| reading.moment(text).filter(is_moment));
                let guess = match TypeGuess::of_column(&plain).rounded() {
                    TypeGuess::NoValue => TypeGuess::Date,
                    TypeGuess::Text => TypeGuess::Timestamp,
                    guess => guess,
                };
                let plain = Self { faults, ..Self::new(Arc::new(plain)) };
                plain.cast(&column(guess.data_type().unwrap_or(DataType::Date32)))
            }
        }
    }

    /// The texts in their plain spelling, and the faults with those of the texts that have none. A blank is NULL.
    fn respelt<'a>(
        &self,
        texts: &'a StringArray,
        why: &str,
        respell: impl Fn(&'a str) -> Option<Cow<'a, str>>,
    ) -> (StringArray, Faults) {
        let mut faults = self.faults.clone();
        let plain = texts.iter().enumerate().map(|(row, text)| {
            let plain = respell(text.map(str::trim).filter(|text| !text.is_empty())?);
            if plain.is_none() {
                let fault = || Fault::Bad(format!("the value {} {why}", show_value(texts, row)).into());
                faults.0.entry(row).or_insert_with(fault);
            }
            plain
        });
        (plain.collect(), faults)
    }
}

/// The values that `work` gives for so many `rows`. It gets the first row and the count of a stretch of them. Where it
/// fails, it is tried on ever shorter stretches, and its error becomes the fault of each row that it still fails on.
///
/// # Errors
/// It fails for no rows at all, so the fault is not theirs.
pub fn row_by_row(rows: usize, work: impl Fn(usize, usize) -> Result<ArrayRef>) -> Result<Operand> {
    if let Ok(values) = work(0, rows) {
        return Ok(Operand::new(values));
    }
    let (none, mut faults) = (work(0, 0)?, Faults::default());
    let (mut pieces, mut due) = (vec![Arc::clone(&none)], vec![(0, rows)]);
    while let Some((start, count)) = due.pop() {
        match work(start, count) {
            Ok(values) => pieces.push(values),
            Err(_) if count > 1 => due.extend([(start + count / 2, count - count / 2), (start, count / 2)]),
            Err(error) => {
                faults.0.insert(start, Fault::Bad(error.reason().into()));
                pieces.push(new_null_array(none.data_type(), count));
            }
        }
    }
    Ok(Operand { faults, ..Operand::new(concat(&pieces.iter().map(AsRef::as_ref).collect::<Vec<&dyn Array>>())?) })
}

fn explain(misfit: Misfit, values: &ArrayRef) -> Error {
    match misfit {
        Misfit::Value { row, why } => {
            Error::new(ErrorKind::BadRow, format!("the value {} {why}", show_value(values, row)))
        }
        Misfit::Type(why) => Error::new(ErrorKind::Schema, why),
    }
}
