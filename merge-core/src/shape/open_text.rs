//! The input's columns as operands. Text of no type is read as the write would read it for a column.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arrow::array::Array;
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{DataType, Field, TimeUnit};
use parking_lot::Mutex;

use super::faults::{Fault, Faults};
use super::operand::{Operand, Typing};
use crate::bind::survey_one;
use crate::cast::{Guesses, Reading, TypeGuess, cast_exactly, plain_type};
use crate::contract::{Column, Name, Result};
use crate::input::{Chunk, Spool, is_free_text, is_untyped};
use crate::spec::Write;

/// The kinds of value that text may stand for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Family {
    /// True and false.
    Boolean,
    /// Any number.
    Number,
    /// A date or a timestamp.
    Moment,
    /// Text.
    Text,
}

impl Family {
    /// That of a type, if it is in one.
    pub fn of(data_type: &DataType) -> Option<Self> {
        match plain_type(data_type) {
            DataType::Boolean => Some(Self::Boolean),
            DataType::Date32 | DataType::Timestamp(..) => Some(Self::Moment),
            DataType::Utf8 => Some(Self::Text),
            _ => data_type.is_numeric().then_some(Self::Number),
        }
    }

    /// That of one plainly spelt value.
    pub fn of_text(text: &str) -> Self {
        TypeGuess::of_one(text).rounded().data_type().as_ref().and_then(Self::of).unwrap_or(Self::Text)
    }
}

/// What a write knows before it has bound its input.
struct Setting {
    spool: Arc<Spool>,
    write: Write,
    /// The columns of the table, and what it remembers of them.
    known: Vec<Column>,
    earlier: BTreeMap<String, Guesses>,
}

/// A column of text whose type is open. It is surveyed once an expression needs more than its text.
#[derive(derive_more::Debug)]
#[debug("OpenText")]
pub struct OpenText {
    /// `None` for text that a table stores for values of its own type.
    source: Option<(Arc<Setting>, usize)>,
    /// What the table has made of it.
    stored: Option<Family>,
    /// By the family that it was taken for, if any.
    surveys: Mutex<HashMap<Option<Family>, (TypeGuess, Reading)>>,
}

impl OpenText {
    /// Plainly spelt text that is not known to compare as text.
    pub(crate) fn plain() -> Typing {
        Typing::Open(Arc::new(Self { source: None, stored: None, surveys: Mutex::default() }))
    }

    pub(super) fn family(&self) -> Result<Option<Family>> {
        if self.stored.is_some() {
            return Ok(self.stored);
        }
        let guessed = self.survey(None)?.0.rounded().data_type();
        // One stray word makes text of a column of numbers.
        Ok(guessed.as_ref().and_then(Family::of).filter(|family| *family != Family::Text))
    }

    pub(super) fn reading(&self, family: Family) -> Result<Reading> {
        if family == Family::Text { Ok(Reading::default()) } else { Ok(self.survey(Some(family))?.1) }
    }

    pub(super) fn takes_blank_for_null(&self) -> bool {
        self.stored != Some(Family::Text)
    }

    /// The field of a column that has the same text.
    pub(super) fn field(&self) -> Option<&Field> {
        self.source.as_ref().map(|(setting, position)| setting.spool.schema.field(*position))
    }

    /// No lock is held meanwhile, since the survey runs on the same threads as its callers.
    fn survey(&self, family: Option<Family>) -> Result<(TypeGuess, Reading)> {
        let (Some((setting, position)), Some(field)) = (&self.source, self.field()) else {
            return Ok(Default::default());
        };
        if let Some(known) = self.surveys.lock().get(&family) {
            return Ok(known.clone());
        }
        let mut known = setting.known.clone();
        if let Some(family) = family.filter(|family| self.stored != Some(*family)) {
            let data_type = match family {
                Family::Number => DataType::Float64,
                Family::Moment => DataType::Timestamp(TimeUnit::Microsecond, None),
                Family::Boolean | Family::Text => DataType::Boolean,
            };
            known.retain(|column| !column.name().eq_ignore_ascii_case(field.name()));
            known.push(Column::new(Field::new(field.name(), data_type, true)));
        }
        let found = survey_one(&setting.spool, &setting.write, &known, &setting.earlier, *position)?;
        self.surveys.lock().insert(family, found.clone());
        Ok(found)
    }
}

/// The columns of a write's input, for expressions to read.
pub(crate) struct Operands {
    setting: Arc<Setting>,
    open: Vec<Option<Arc<OpenText>>>,
}

impl Operands {
    pub(crate) fn new(spool: Arc<Spool>, write: Write, known: Vec<Column>, earlier: BTreeMap<String, Guesses>) -> Self {
        let setting = Arc::new(Setting { spool, write, known, earlier });
        let names: Vec<&str> = setting.known.iter().map(Column::name).collect();
        let open = setting.spool.schema.fields().iter().enumerate().map(|(position, field)| {
            let stored = Name::literal(field.name()).find(&names).ok().flatten().map(|own| &setting.known[own]);
            // A database may keep numbers of any size as text.
            let stored = stored.filter(|own| !own.is_parsed() && !own.is_respelt());
            let stored = stored.and_then(|own| Family::of(own.data_type()));
            let is_open = is_untyped(field) || is_free_text(field) || stored.is_some_and(|own| own != Family::Text);
            let source = Some((Arc::clone(&setting), position));
            is_open.then(|| Arc::new(OpenText { source, stored, surveys: Mutex::default() }))
        });
        Self { open: open.collect(), setting }
    }

    pub(crate) fn spool(&self) -> &Arc<Spool> {
        &self.setting.spool
    }

    pub(crate) fn write(&self) -> &Write {
        &self.setting.write
    }

    /// The columns of the table.
    pub(super) fn known(&self) -> &[Column] {
        &self.setting.known
    }

    /// A chunk's column. In an update, a cell that the row does not bring is unknown. In a new row it is NULL.
    pub(crate) fn of(&self, chunk: &Chunk, position: usize) -> Result<Operand> {
        let (name, mut operand) =
            (chunk.rows.schema_ref().field(position).name(), Operand::new(Arc::clone(chunk.rows.column(position))));
        if let (Some(open), DataType::Utf8) = (&self.open[position], plain_type(operand.values.data_type())) {
            operand.values = cast_exactly(&operand.values, &DataType::Utf8)?;
            operand.typing = Typing::Open(Arc::clone(open));
        }
        let unknown = match operand.values.logical_nulls() {
            Some(nulls) if self.write().ignore_null_updates => Some(!nulls.inner()),
            _ if self.write().takes("unchanged_value") => chunk.unchanged.get(name).cloned(),
            _ => None,
        };
        operand.faults = unknown.map(|cells| unknown_in(&cells, name)).unwrap_or_default();
        Ok(operand)
    }
}

/// The faults of the `rows` that do not bring a column.
pub(super) fn unknown_in(rows: &BooleanBuffer, column: &str) -> Faults {
    let fault = Fault::Unknown(column.into());
    Faults(rows.set_indices().map(|row| (row, fault.clone())).collect())
}
