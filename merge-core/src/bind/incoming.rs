//! The columns that a batch offers: the input's, and the write's constants.

use arrow::datatypes::{DataType, Field, Schema};

use super::index::InputIndex;
use super::survey::Surveyed;
use crate::cast::{Reading, TypeGuess, plain_type};
use crate::contract::{Column, Error, Name, Result, Table, positions, suggest};
use crate::input::{Hint, is_untyped};
use crate::spec::{COMMIT_VERSION, LOG_POSITION, LOG_TIME, Write, describes_feed, is_delta_feed, marker_is_key};

/// Where a column's values come from.
#[derive(Debug, Clone)]
pub(crate) enum ColumnSource {
    /// A column of the input, and how its text is read.
    Input(InputIndex, Reading),
    Constant(String),
    /// Nowhere, as for an identity that the input does not bring.
    Null,
    /// The markers, for the column of soft deletes.
    IsDeleted,
}

pub(crate) struct IncomingColumn {
    pub(crate) name: Name,
    /// The type that a new table would give it, if its values suggest one.
    pub(crate) data_type: Option<DataType>,
    /// The type to order its values by if no table stores them, so that their nanoseconds can stay.
    pub(crate) order_type: Option<DataType>,
    pub(crate) source: ColumnSource,
    /// Whether an expression or a look-up reads it.
    pub(crate) is_operand: bool,
}

pub(crate) struct Incoming {
    pub(crate) columns: Vec<IncomingColumn>,
    /// The columns that may order the rows, and that no table stores: the op column, and the places in a log.
    unstored: Vec<IncomingColumn>,
    /// The op column.
    pub(crate) marker: Option<InputIndex>,
    /// In Delta's change data feed, the commit that each row belongs to.
    pub(crate) commit: Option<ColumnSource>,
    /// Whether the input has no columns. It then has no rows either, and need not bring a key or a marker.
    pub(crate) is_empty: bool,
}

impl Incoming {
    /// The columns of the input and of the write's constants. `surveyed` is what is known of the input's columns, by
    /// position. It is empty until the input has been read.
    pub(crate) fn new(write: &Write, input: &Schema, surveyed: &[Surveyed], existing: Option<&Table>) -> Result<Self> {
        let is_empty = input.fields().is_empty();
        let marker = match &write.op_column {
            Some(name) if !is_empty => Some(find_marker(write, name, input)?),
            _ => None,
        };
        let mut incoming = Self { columns: Vec::new(), unstored: Vec::new(), marker, commit: None, is_empty };
        for (position, field) in input.fields().iter().enumerate() {
            let column = IncomingColumn::of_input(InputIndex(position), field, surveyed.get(position));
            if is_delta_feed(write) && field.name() == COMMIT_VERSION {
                incoming.commit = Some(column.source.clone());
            }
            if marker == Some(InputIndex(position)) || [LOG_POSITION, LOG_TIME].contains(&field.name().as_str()) {
                incoming.unstored.push(column);
            } else if !only_describes_feed(field.name(), write, existing) {
                incoming.columns.push(column);
            }
        }
        incoming.columns.extend(write.set.iter().map(|(name, value)| IncomingColumn::constant(name, value)));
        for (name, value) in &write.slice {
            if incoming.find(name)?.is_none() {
                incoming.columns.push(IncomingColumn::constant(name, value));
            }
        }
        Ok(incoming)
    }

    pub(crate) fn names(&self) -> Vec<&str> {
        self.columns.iter().map(|column| column.name.as_str()).collect()
    }

    /// The column that an option names.
    pub(crate) fn find(&self, name: &str) -> Result<Option<&IncomingColumn>> {
        Ok(Name::parse(name).find(&self.names())?.map(|position| &self.columns[position]))
    }

    /// The column that a sequence names.
    pub(crate) fn find_for_order(&self, name: &str) -> Result<Option<&IncomingColumn>> {
        let names: Vec<&str> = self.unstored.iter().map(|column| column.name.as_str()).collect();
        Ok(self.find(name)?.or(Name::parse(name).find(&names)?.map(|position| &self.unstored[position])))
    }

    /// The error for an option that names none of the columns.
    pub(crate) fn lacks(&self, name: &str, flag: &str) -> Error {
        Error::schema(
            format!("{flag} names `{name}`, which is not a column of the input"),
            suggest(name, &self.names()),
        )
    }
}

impl IncomingColumn {
    fn of_input(index: InputIndex, field: &Field, surveyed: Option<&Surveyed>) -> Self {
        let given = field.data_type();
        let data_type = match surveyed.and_then(|column| column.guess.data_type()) {
            Some(guessed) => Some(guessed),
            None if is_untyped(field) || given.is_null() => None,
            None if Hint::Uuid.is_on(field) && *given == DataType::FixedSizeBinary(16) => Some(DataType::Utf8),
            None => Some(plain_type(given)),
        };
        Self {
            name: Name::literal(field.name()),
            order_type: if given.is_temporal() { Some(given.clone()) } else { data_type.clone() },
            data_type,
            source: ColumnSource::Input(index, surveyed.map(|column| column.reading.clone()).unwrap_or_default()),
            is_operand: Hint::Operand.is_on(field),
        }
    }

    fn constant(name: &str, value: &str) -> Self {
        let data_type = TypeGuess::of([value]).data_type();
        Self {
            name: Name::parse(name),
            order_type: data_type.clone(),
            data_type,
            source: ColumnSource::Constant(value.to_owned()),
            is_operand: false,
        }
    }
}

fn find_marker(write: &Write, name: &str, input: &Schema) -> Result<InputIndex> {
    let names: Vec<&String> = input.fields().iter().map(|field| field.name()).collect();
    let marker = Name::parse(name).find(&names)?;
    let marker =
        marker.ok_or_else(|| Error::schema(format!("the input has no op column `{name}`"), suggest(name, &names)))?;
    if positions(input, &write.key).contains(&marker) {
        return Err(marker_is_key(name));
    }
    Ok(InputIndex(marker))
}

/// Whether a column belongs to the feed and not to its rows, and neither the table nor the sequence names it.
fn only_describes_feed(name: &str, write: &Write, existing: Option<&Table>) -> bool {
    let mut wanted =
        write.columns_of(existing).iter().map(Column::name).chain(write.sequence.iter().map(String::as_str));
    describes_feed(name, write) && !wanted.any(|wanted| Name::parse(wanted).as_str().eq_ignore_ascii_case(name))
}
