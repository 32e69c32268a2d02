//! Casts one incoming column, and deals with the cells that do not fit as the write says.

use arrow::array::{Array, ArrayRef, AsArray, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::{DataType, Float32Type, Float64Type};

use super::faults::{Change, Faults};
use crate::bind::{Binding, BoundIndex};
use crate::cast::{
    MAY_BE_ENCODED, Misfit, Reading, has_lost_digits, in_plain_spelling, is_code, plain_type, refuse_first, shorten,
    to_column, to_type, wider_column,
};
use crate::contract::{Column, Error, Result, ValueType};
use crate::input::Origin;
use crate::spec::{Event, OnError, SchemaPolicy};

/// A cast stops at its first misfit, so the others are looked for in stretches of this many rows.
const STRETCH: usize = 64;

const IS_CODE: &str = "looks like a code, and the column holds numbers only because its first values did";

const HAS_LOST_DIGITS: &str = "is a long number whose last digits a spreadsheet has dropped";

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
        self.check_digits(values)?;
        let decoded = match (self.reading.bytes, self.column.data_type(), plain_type(values.data_type())) {
            (Some(spelling), DataType::Binary, DataType::Utf8) => Some(spelling.decode(values)?),
            _ => None,
        };
        let values = decoded.as_ref().unwrap_or(values);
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

    /// Refuses a number whose digits a spreadsheet has lost, where every digit counts.
    fn check_digits(&self, values: &ArrayRef) -> Result<(), Misfit> {
        let to = self.column.data_type();
        let is_exact = to.is_integer() || to.is_decimal() || self.binding.roles.key.contains(&self.position);
        let Some(texts) = values.as_string_opt::<i32>().filter(|_| is_exact && self.reading.settled.is_inferred) else {
            return Ok(());
        };
        let offsets = texts.value_offsets();
        if !texts.value_data()[offsets[0] as usize..offsets[texts.len()] as usize].contains(&b'+') {
            return Ok(());
        }
        refuse_first(texts.iter().map(|text| text.is_some_and(has_lost_digits)), || HAS_LOST_DIGITS.to_owned())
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
        let Misfit::Value { row, why } = &misfit else {
            return misfit.explain(values, |row| origin.locate(row)).in_column(self.column.name());
        };
        let mut options = self.options_for(&values.slice(*row, 1), why);
        options.extend((self.binding.write.on_error == OnError::Abort).then_some("--on-error skip sets the row aside"));
        let options = if options.is_empty() { String::new() } else { format!(" ({})", options.join(", ")) };
        let earlier = self.reading.remembered.remedy().map(|earlier| format!("; {earlier}")).unwrap_or_default();
        let error = misfit.explain(values, |row| origin.locate(row)).in_column(self.column.name());
        error.with_remedy(format!("correct the value or the column's type{options}{earlier}"))
    }

    /// The options that may make one value fit, and that the write lacks.
    fn options_for(&self, value: &ArrayRef, why: &str) -> Vec<&'static str> {
        let (write, to) = (&self.binding.write, self.column.data_type());
        match why {
            IS_CODE => return vec!["text keeps it, and --forget-guesses takes it for a number"],
            HAS_LOST_DIGITS => return vec!["export the column as text, or make it a double if it is a measurement"],
            MAY_BE_ENCODED => return vec!["--bytes hex, base64 or text says which it is"],
            _ => {}
        }
        let respelt = self.reading.respell(value, to).unwrap_or_else(|_| ArrayRef::clone(value));
        let is_shortened = !self.binding.roles.key.contains(&self.position)
            && shorten(&respelt, self.column, false).is_ok_and(|(_, rows)| !rows.is_empty());
        let is_widened = write.schema != SchemaPolicy::Evolve && wider_column(self.column, &respelt).is_some();
        let is_unread = self.reading.is_free && !is_shortened && !is_widened && *to != DataType::Utf8;
        let options = [
            (is_widened, "--schema evolve widens it"),
            (is_shortened && *to == DataType::Utf8 && !write.truncate_strings, "--truncate-strings cuts text"),
            (is_shortened && *to != DataType::Utf8 && !write.round, "--round drops digits"),
            (to.is_temporal() && value.data_type().is_string() && !is_shortened, "--column-format gives a form"),
            (is_unread, "--null-string names a missing value"),
        ];
        options.into_iter().filter_map(|(helps, option)| helps.then_some(option)).collect()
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
