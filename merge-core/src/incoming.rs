//! The columns that a batch offers, and which of the table's each one means.

use arrow::datatypes::{DataType, Schema};

use crate::bind::Source;
use crate::cast::{Surveyed, TypeGuess, plain_type};
use crate::error::{Error, Result};
use crate::input::is_untyped;
use crate::layout::{Layout, find_column};
use crate::markers::{COMMIT_TIMESTAMP, COMMIT_VERSION, is_delta_feed};
use crate::names::{Name, suggest};
use crate::spec::{SchemaPolicy, Write, marker_is_key};
use crate::table::{Column, Table};

/// A column that the batch offers.
pub(crate) struct Incoming {
    pub(crate) name: Name,
    /// The type that a new table would give it, if its values suggest one.
    pub(crate) data_type: Option<DataType>,
    pub(crate) source: Source,
}

/// The incoming column that an option names.
pub(crate) fn find_incoming<'a>(name: &str, incoming: &'a [Incoming]) -> Result<Option<&'a Incoming>> {
    let names: Vec<&str> = incoming.iter().map(|column| column.name.as_str()).collect();
    Ok(Name::parse(name).find(&names)?.map(|position| &incoming[position]))
}

pub(crate) fn not_in_input(name: &str, flag: &str, incoming: &[Incoming]) -> Error {
    let names: Vec<&str> = incoming.iter().map(|column| column.name.as_str()).collect();
    Error::schema(format!("{flag} names `{name}`, which is not a column of the input"), suggest(name, &names))
}

pub(crate) fn find_marker(write: &Write, name: &str, input: &Schema) -> Result<usize> {
    let names: Vec<&String> = input.fields().iter().map(|field| field.name()).collect();
    let marker = Name::parse(name).find(&names)?;
    let marker =
        marker.ok_or_else(|| Error::schema(format!("the input has no op column `{name}`"), suggest(name, &names)))?;
    if write.key.iter().any(|key| matches!(Name::parse(key).find(&names), Ok(Some(found)) if found == marker)) {
        return Err(marker_is_key(name));
    }
    Ok(marker)
}

pub(crate) fn incoming_columns(
    write: &Write,
    input: &Schema,
    surveyed: &[Surveyed],
    marker: Option<usize>,
    existing: Option<&Table>,
) -> Result<Vec<Incoming>> {
    // These describe the feed and not its rows, so they are kept only for a table or a sequence that names them.
    let is_about_feed = |name: &str| {
        let mut wanted =
            write.columns_of(existing).iter().map(Column::name).chain(write.sequence.iter().map(String::as_str));
        is_delta_feed(write)
            && [COMMIT_VERSION, COMMIT_TIMESTAMP].contains(&name)
            && !wanted.any(|wanted| Name::parse(wanted).as_str().eq_ignore_ascii_case(name))
    };
    let fields = input.fields().iter().enumerate();
    let fields = fields.filter(|(position, field)| marker != Some(*position) && !is_about_feed(field.name()));
    let read = fields.map(|(position, field)| Incoming {
        name: Name::literal(field.name()),
        data_type: match field.data_type() {
            _ if let Some(guessed) = surveyed.get(position).and_then(|column| column.guess.data_type()) => {
                Some(guessed)
            }
            _ if is_untyped(field) => None,
            DataType::Null => None,
            typed => Some(plain_type(typed)),
        },
        source: Source::Input(position),
    });
    let constant = |(name, value): (&String, &String)| Incoming {
        name: Name::parse(name),
        data_type: TypeGuess::of([value.as_str()]).data_type(),
        source: Source::Constant(value.clone()),
    };
    let mut incoming: Vec<Incoming> = read.chain(write.set.iter().map(constant)).collect();
    for (name, value) in &write.slice {
        if find_incoming(name, &incoming)?.is_none() {
            incoming.push(constant((name, value)));
        }
    }
    Ok(incoming)
}

/// The key's positions in the table. It must be on both sides.
pub(crate) fn key_columns(
    write: &Write,
    layout: &Layout,
    incoming: &[Incoming],
    has_columns: bool,
) -> Result<Vec<usize>> {
    if write.key.is_empty() {
        return Ok(layout.identity.into_iter().collect());
    }
    let table_names = layout.table.names();
    let brought: Vec<usize> =
        incoming.iter().filter_map(|column| column.name.find(&table_names).ok().flatten()).collect();
    let incoming_names: Vec<&str> = incoming.iter().map(|column| column.name.as_str()).collect();
    let mut key = Vec::new();
    for name in &write.key {
        let column = find_column(&layout.table, name, "--key");
        let is_brought = match &column {
            Ok(column) => brought.contains(column),
            Err(_) => Name::parse(name).find(&incoming_names)?.is_some(),
        };
        if has_columns && !is_brought {
            return Err(Error::schema(format!("the input has no key column `{name}`"), suggest(name, &incoming_names)));
        }
        let column = column?;
        if key.contains(&column) || layout.is_bookkeeping(column) {
            return Err(Error::usage(
                format!("`{name}` is in the key twice, or is a column that the write fills"),
                "take it out of --key",
            ));
        }
        key.push(column);
    }
    Ok(key)
}

/// The source of each of the table's columns, and the incoming columns that were dropped.
pub(crate) fn match_columns(
    write: &Write,
    incoming: &[Incoming],
    layout: &Layout,
) -> Result<(Vec<Option<Source>>, Vec<String>)> {
    let names = layout.table.names();
    let mut sources = vec![None; names.len()];
    let mut dropped = Vec::new();
    let sequence = write.sequence.iter().filter_map(|name| Some(find_incoming(name, incoming).ok()??.name.as_str()));
    let sequence: Vec<&str> = sequence.collect();
    for Incoming { name, source, .. } in incoming {
        let found = name.find(&names)?;
        let name = name.as_str();
        match found.filter(|&column| !layout.table.columns[column].is_computed()) {
            Some(column) if layout.is_bookkeeping(column) => {
                return Err(Error::schema(
                    format!("the input brings `{name}`, a column that this write fills itself"),
                    "drop it from the input, or give the history, watermark or soft-delete column another name",
                ));
            }
            Some(column) if sources[column].is_some() => {
                return Err(Error::schema(
                    format!("two incoming columns both mean `{}`", names[column]),
                    "rename or drop one of them",
                ));
            }
            Some(column) => sources[column] = Some(source.clone()),
            None if sequence.contains(&name) => {}
            None if write.schema == SchemaPolicy::Ignore => dropped.push(name.to_owned()),
            None if found.is_some() => {
                return Err(Error::schema(
                    format!("the table computes `{name}` itself"),
                    "drop it from the input with --schema ignore",
                ));
            }
            None => {
                let remedy = format!(
                    "add it with --schema evolve, drop it with --schema ignore, or rename it: {}",
                    suggest(name, &names)
                );
                return Err(Error::schema(format!("the input's column `{name}` is not in the table"), remedy));
            }
        }
    }
    Ok((sources, dropped))
}
