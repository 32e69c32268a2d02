//! Casts one incoming column, and deals with the cells that do not fit as the write says.

use arrow::array::{Array, ArrayRef, AsArray, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::{DataType, Float32Type, Float64Type};

use crate::bind::Binding;
use crate::cast::{self, Misfit, Reading, refuse_first};
use crate::error::{Error, Result};
use crate::input::Origin;
use crate::markers::Event;
use crate::rejects::{Change, Faults};
use crate::spec::OnError;
use crate::table::Column;

/// A cast stops at its first misfit, so the others are looked for in stretches of this many rows.
const STRETCH: usize = 64;

pub(crate) struct Caster<'a> {
    binding: &'a Binding,
    position: usize,
    column: &'a Column,
    reading: &'a Reading,
}

impl<'a> Caster<'a> {
    /// For the input's column at `index`, which is the bound one at `position`.
    pub(crate) fn new(binding: &'a Binding, index: usize, position: usize) -> Self {
        Self { binding, position, column: &binding.bound[position].1, reading: &binding.readings[index] }
    }

    /// A cell that does not fit becomes NULL, and is noted in `faults`.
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
                    faults.changes.extend(may_be_null.then_some((row, Change::Nulled)));
                    if may_be_null { Ok(()) } else { faults.add(row, explain(misfit)) }
                })?;
                self.attempt(&only(values, &is_kept)?).map_err(explain)?
            }
        };
        let change = if self.column.data_type() == &DataType::Utf8 { Change::Truncated } else { Change::Rounded };
        faults.changes.extend(shortened.into_iter().map(|row| (row, change)));
        Ok(cast)
    }

    /// A delete needs only its key and its sequence, and a row that is passed over needs nothing.
    fn is_needed(&self, event: Event) -> bool {
        event.brings_values()
            || self.binding.key.contains(&self.position) && event.has_key()
            || self.binding.orders_by(self.position) && (event.has_key() || event == Event::Truncate)
    }

    /// The values in the column's type, and the rows that were rounded or cut for that.
    fn attempt(&self, values: &ArrayRef) -> Result<(ArrayRef, Vec<usize>), Misfit> {
        if let Some(Ok(cast)) = (!self.reading.overrides_plain_text()).then(|| self.exactly(values)) {
            return Ok((cast, Vec::new()));
        }
        let respelt = self.reading.respell(values, self.column.data_type())?;
        let (shortened, rows) = match self.exactly(&respelt) {
            Ok(cast) => return Ok((cast, Vec::new())),
            // Two keys that were shortened could become one.
            Err(Misfit::Value { .. }) if !self.binding.key.contains(&self.position) => {
                cast::shorten(&respelt, self.column, self.binding)?
            }
            Err(misfit) => return Err(misfit),
        };
        Ok((self.exactly(&shortened)?, rows))
    }

    fn exactly(&self, values: &ArrayRef) -> Result<ArrayRef, Misfit> {
        let values = cast::to_column(values, self.column)?;
        if self.binding.finite_floats_only {
            refuse_non_finite(&values)?;
        }
        Ok(values)
    }

    /// In row order.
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
            (_, DataType::Utf8) => Some("--truncate-strings cuts text"),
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
        match option {
            Some(option) => error.with_remedy(format!("correct the value or the column's type ({option}{skip})")),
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
