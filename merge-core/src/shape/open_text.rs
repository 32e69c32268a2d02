//! Text of no type, which is read as the write would read it for a column.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, TimeUnit};
use parking_lot::Mutex;

use crate::bind::survey_one;
use crate::cast::{Guesses, Reading, TypeGuess, plain_type};
use crate::contract::{Column, Result};
use crate::input::Spool;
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
pub(super) struct Setting {
    pub(super) spool: Arc<Spool>,
    pub(super) write: Write,
    /// The columns of the table, and what it remembers of them.
    pub(super) known: Vec<Column>,
    pub(super) earlier: BTreeMap<String, Guesses>,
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
    pub(crate) fn plain() -> Arc<Self> {
        Arc::new(Self { source: None, stored: None, surveys: Mutex::default() })
    }

    /// The input's column at a `position`, which its table has `stored` as values of a family.
    pub(super) fn of_input(setting: &Arc<Setting>, position: usize, stored: Option<Family>) -> Arc<Self> {
        Arc::new(Self { source: Some((Arc::clone(setting), position)), stored, surveys: Mutex::default() })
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
