//! The expressions of one write, and the columns that they make of its input.

use arrow::datatypes::{DataType, Field, Schema};

use super::formula::{Formula, Language};
use crate::contract::{Column, Error, Name, Result};
use crate::input::Hint;
use crate::spec::Write;

#[derive(Default)]
pub(crate) struct Shaping {
    /// By the position of their columns in the table. They all read the input as it came.
    transformations: Vec<Option<Formula>>,
    /// Each may read those before it.
    derived: Vec<(Name, Formula)>,
    pub(super) filters: Vec<Formula>,
    pub(super) delete_when: Option<Formula>,
    pub(super) checks: Vec<Formula>,
    pub(crate) update_when: Option<Formula>,
}

/// Columns to derive from the same rows.
pub(super) type Round<'a> = Vec<(Name, &'a Formula)>;

impl Shaping {
    pub(crate) fn parse(write: &Write, language: Option<&dyn Language>) -> Result<Self> {
        let parse = |flag: &str, sql: &str| Formula::parse(flag, sql, language);
        let all = |flag, texts: &[String]| texts.iter().map(|sql| parse(flag, sql)).collect::<Result<Vec<_>>>();
        let derived = write.derive.iter().map(|entry| {
            let (name, sql) = split_outside_quotes(entry, '=')
                .next()
                .and_then(|name| Some((name, entry.get(name.len() + 1..)?)))
                .filter(|(name, _)| !name.trim().is_empty())
                .ok_or_else(|| {
                    Error::usage(format!("--derive `{entry:.120}` names no column"), "give it as COLUMN=EXPRESSION")
                })?;
            Ok((Name::parse(name.trim()), parse("--derive", sql)?))
        });
        let transformations = write.transformations.iter().flat_map(|list| split_outside_quotes(list, ','));
        let transformations =
            transformations.map(|sql| (!sql.trim().is_empty()).then(|| parse("--transformations", sql)));
        Ok(Self {
            transformations: transformations.map(Option::transpose).collect::<Result<_>>()?,
            derived: derived.collect::<Result<_>>()?,
            filters: all("--filter", &write.filter)?,
            delete_when: all("--delete-when", write.delete_when.as_slice())?.pop(),
            checks: all("--check", &write.check)?,
            update_when: all("--update-when", write.update_when.as_slice())?.pop(),
        })
    }

    /// Those that read the input.
    fn formulas(&self) -> impl Iterator<Item = &Formula> {
        let columns = self.transformations.iter().flatten().chain(self.derived.iter().map(|(_, formula)| formula));
        columns.chain(&self.filters).chain(&self.delete_when).chain(&self.checks)
    }

    /// Whether it changes the input.
    pub(crate) fn is_needed(&self) -> bool {
        self.formulas().next().is_some()
    }

    /// The columns to derive, for a table that has the `known` ones.
    pub(super) fn rounds(&self, known: &[Column]) -> Result<Vec<Round<'_>>> {
        if self.transformations.iter().any(Option::is_some) && self.transformations.len() != known.len() {
            let (given, wanted) = (self.transformations.len(), known.len());
            return Err(Error::usage(
                format!("--transformations has {given} entries, and the table has {wanted} columns"),
                "give one for each column, even if it is empty; a new table needs --table-def",
            ));
        }
        let of_table = known.iter().zip(&self.transformations);
        let first = of_table.filter_map(|(column, formula)| Some((Name::literal(column.name()), formula.as_ref()?)));
        let later = self.derived.iter().map(|(name, formula)| vec![(name.clone(), formula)]);
        Ok([first.collect()].into_iter().chain(later).collect())
    }

    /// The columns of the shaped input, before any look-up. Those that are derived have no type yet.
    pub(crate) fn schema(&self, input: &Schema, known: &[Column]) -> Result<Schema> {
        let derived = self.rounds(known)?.into_iter().flatten().map(|(name, _)| name);
        with_new_columns(input, derived, self.columns().cloned())
    }

    pub(super) fn columns(&self) -> impl Iterator<Item = &Name> {
        self.formulas().flat_map(Formula::columns).filter_map(|path| path.first())
    }
}

/// The input's columns with `new` ones, which have no type yet. Those that are `read` for them are marked as operands.
pub(crate) fn with_new_columns(
    input: &Schema,
    new: impl IntoIterator<Item = Name>,
    read: impl IntoIterator<Item = Name>,
) -> Result<Schema> {
    let mut fields: Vec<Field> = input.fields().iter().map(|field| Field::clone(field)).collect();
    for name in new.into_iter().filter(|_| !input.fields().is_empty()) {
        match name.find(&names_of(&fields))? {
            Some(position) => fields[position] = Field::new(fields[position].name(), DataType::Null, true),
            None => fields.push(Field::new(name.as_str(), DataType::Null, true)),
        }
    }
    for name in read {
        if let Some(position) = find(&name, &names_of(&fields))? {
            fields[position] = Hint::Operand.on(fields[position].clone());
        }
    }
    Ok(Schema::new(fields))
}

fn names_of(fields: &[Field]) -> Vec<&String> {
    fields.iter().map(Field::name).collect()
}

/// The position of a column that an expression names. `$2` is the second, unless one has that name.
pub(super) fn find<S: AsRef<str>>(name: &Name, names: &[S]) -> Result<Option<usize>> {
    let by_position = || name.as_str().strip_prefix('$')?.parse::<usize>().ok()?.checked_sub(1);
    Ok(name.find(names)?.or_else(by_position).filter(|position| *position < names.len()))
}

/// The pieces between the `separator`s that stand outside of quotes and parentheses.
fn split_outside_quotes(text: &str, separator: char) -> impl Iterator<Item = &str> {
    let (mut quote, mut depth) = (None, 0_i32);
    text.split(move |character: char| {
        match (quote, character) {
            (Some(open), _) => quote = Some(open).filter(|open| *open != character),
            (None, '\'' | '"' | '`') => quote = Some(character),
            (None, '(') => depth += 1,
            (None, ')') => depth -= 1,
            (None, _) => return character == separator && depth == 0,
        }
        false
    })
}
