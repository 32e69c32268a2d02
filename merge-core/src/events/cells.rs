//! Casts one incoming column, and deals with the cells that do not fit as the write says.

use arrow::array::{Array, ArrayRef, AsArray, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::{DataType, Float32Type, Float64Type};

use super::rejects::{Change, Faults};
use crate::bind::{Binding, BoundIndex};
use crate::cast::{Misfit, Reading, in_plain_spelling, is_code, plain_type, refuse_first, shorten, to_column, to_type};
use crate::contract::{Column, Error, Result, ValueType};
use crate::input::Origin;
use crate::spec::{Event, OnError};

/// A cast stops at its first misfit, so the others are looked for in stretches of this many rows.
const STRETCH: usize = 64;

const IS_CODE: &str = "looks like a code, and the column holds numbers only because its first values did";

/// Casts the values of one bound column.
pub(crate) struct Caster<'a> {
    binding: &'a Binding,
    position: BoundIndex,
    column: &'a Column,
    reading: &'a Reading,
}

impl<'a> Caster<'a> {
    pub(crate) fn new(binding: &'a Binding, position: BoundIndex, reading: &'a Reading) -> Self {
        Self { binding, position, column: binding.column(position), reading }
    }

    /// The values in the column's type. A cell that does not fit becomes NULL, and is noted in `faults`.
    pub(crate) fn cast(
        &self,
        values: &ArrayRef,
        events: &[Event],
        origin: &Origin,
        faults: &mut Faults,
    ) -> Result<ArrayRef> {
        let explain = |misfit: Misfit| self.explain(misfit, values, origin);
        let (cast, shortened) = match self.attempt(values) {
            Ok(done) => done,
            Err(_) => {
                let mut is_kept: Vec<bool> = events.iter().map(|event| self.is_needed(*event)).collect();
                let may_be_null = self.binding.write.on_error == OnError::Permissive
                    && self.column.field().is_nullable()
                    && self.binding.may_be_left_out(self.position);
                self.for_each_misfit(&only(values, &is_kept)?, &mut |misfit| {
                    let Misfit::Value { row, .. } = misfit else { return Err(explain(misfit)) };
                    is_kept[row] = false;
                    if !may_be_null {
                        return faults.add(row, explain(misfit));
                    }
                    faults.changes.push((row, Change::Nulled));
                    Ok(())
                })?;
                self.attempt(&only(values, &is_kept)?).map_err(explain)?
            }
        };
        let change = if self.column.data_type() == &DataType::Utf8 { Change::Truncated } else { Change::Rounded };
        faults.changes.extend(shortened.into_iter().map(|row| (row, change)));
        Ok(cast)
    }

    /// Whether an event needs this column. A delete needs only its key and its sequence, and a row that is passed over needs nothing.
    fn is_needed(&self, event: Event) -> bool {
        event.brings_values()
            || self.binding.roles.key.contains(&self.position) && event.has_key()
            || self.binding.orders_by(self.position) && (event.has_key() || event == Event::Truncate)
    }

    /// The values in the column's type, and the rows that were rounded or cut for that.
    fn attempt(&self, values: &ArrayRef) -> Result<(ArrayRef, Vec<usize>), Misfit> {
        if self.reading.remembered.is_inferred && plain_type(values.data_type()) == DataType::Utf8 {
            let texts = to_type(values, &DataType::Utf8)?;
            refuse_first(texts.as_string::<i32>().iter().map(|text| text.is_some_and(is_code)), || IS_CODE.to_owned())?;
        }
        let values = &in_plain_spelling(values, self.column, if self.reading.has_decimal_comma { "," } else { "." })?;
        if let Some(Ok(cast)) = (!self.reading.overrides_plain_text()).then(|| self.exactly(values)) {
            return Ok((cast, Vec::new()));
        }
        let respelt = self.reading.respell(values, self.column.data_type())?;
        let (shortened, rows) = match self.exactly(&respelt) {
            Ok(cast) => return Ok((cast, Vec::new())),
            Err(Misfit::Value { .. }) if self.may_shorten() => {
                shorten(&respelt, self.column, self.binding.capabilities.limits().lengths_in_bytes)?
            }
            Err(misfit) => return Err(misfit),
        };
        Ok((self.exactly(&shortened)?, rows))
    }

    /// Whether the write lets this column's values be rounded or cut. Two keys that were shortened could become one.
    fn may_shorten(&self) -> bool {
        let (write, to) = (&self.binding.write, self.column.data_type());
        let is_asked =
            write.round && (to.is_numeric() || to.is_temporal()) || write.truncate_strings && to == &DataType::Utf8;
        is_asked && !self.binding.roles.key.contains(&self.position)
    }

    fn exactly(&self, values: &ArrayRef) -> Result<ArrayRef, Misfit> {
        let values = to_column(values, self.column)?;
        if !self.binding.capabilities.stores(ValueType::NonFiniteFloat) {
            refuse_non_finite(&values)?;
        }
        match &self.binding.columns[self.position].spellings {
            Some(spellings) => to_type(&spellings.apply(&values)?, self.column.data_type()),
            None => Ok(values),
        }
    }

    /// Hands each value that does not fit to `take`, in row order.
    fn for_each_misfit(&self, values: &ArrayRef, take: &mut dyn FnMut(Misfit) -> Result<()>) -> Result<()> {
        for start in (0..values.len()).step_by(STRETCH) {
            let rows = start..values.len().min(start + STRETCH);
            if self.attempt(&values.slice(start, rows.len())).is_ok() {
                continue;
            }
            for row in rows {
                match self.attempt(&values.slice(row, 1)) {
                    Ok(_) => {}
                    Err(Misfit::Value { why, .. }) => take(Misfit::Value { row, why })?,
                    Err(other) => take(other)?,
                }
            }
        }
        Ok(())
    }

    fn explain(&self, misfit: Misfit, values: &ArrayRef, origin: &Origin) -> Error {
        let option = match (&misfit, self.column.data_type()) {
            (Misfit::Type(_), _) => None,
            (Misfit::Value { why, .. }, _) if why == IS_CODE => {
                Some("text keeps it, and --forget-guesses takes it for a number")
            }
            (_, DataType::Utf8) if !self.column.is_parsed() => Some("--truncate-strings cuts text"),
            (_, time) if time.is_temporal() => {
                Some("--column-format gives a form, --round drops digits, --null-string names a missing value")
            }
            (_, number) if number.is_numeric() => {
                Some("--schema evolve widens it, --round drops digits, --null-string names a missing value")
            }
            _ => Some("--null-string names a missing value"),
        };
        let error = misfit.explain(values, |row| origin.locate(row)).in_column(self.column.name());
        let skip =
            if self.binding.write.on_error == OnError::Abort { ", --on-error skip sets the row aside" } else { "" };
        let earlier = self.reading.remembered.remedy().map(|earlier| format!("; {earlier}")).unwrap_or_default();
        match option {
            Some(option) => {
                error.with_remedy(format!("correct the value or the column's type ({option}{skip}){earlier}"))
            }
            None => error,
        }
    }
}

/// The values, with NULL in the rows that are not kept.
fn only(values: &ArrayRef, is_kept: &[bool]) -> Result<ArrayRef> {
    Ok(take(values, &UInt32Array::new((0..values.len() as u32).collect(), Some(is_kept.into())), None)?)
}

fn refuse_non_finite(values: &ArrayRef) -> Result<(), Misfit> {
    let why = || "is not a finite number, and the destination stores no other".to_owned();
    if let Some(floats) = values.as_primitive_opt::<Float64Type>() {
        refuse_first(floats.iter().map(|value| value.is_some_and(|value| !value.is_finite())), why)?;
    } else if let Some(floats) = values.as_primitive_opt::<Float32Type>() {
        refuse_first(floats.iter().map(|value| value.is_some_and(|value| !value.is_finite())), why)?;
    }
    Ok(())
}
