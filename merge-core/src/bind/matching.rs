//! Matches the incoming columns to the table's.

use std::collections::BTreeMap;

use super::incoming::{ColumnSource, Incoming, IncomingColumn};
use super::index::{BoundIndex, TableIndex};
use super::layout::Layout;
use crate::contract::{Error, Result, suggest};
use crate::spec::{SchemaPolicy, Write};

pub(crate) struct Matching {
    /// The key, which both sides have.
    pub(crate) key: Vec<TableIndex>,
    /// The table's columns that the write fills, each with its source. They are the first bound columns.
    pub(crate) sources: BTreeMap<TableIndex, ColumnSource>,
    /// The incoming columns that the table does not take.
    pub(crate) dropped: Vec<String>,
}

impl Matching {
    pub(crate) fn new(write: &Write, incoming: &Incoming, layout: &Layout) -> Result<Self> {
        let mut matching =
            Self { key: key_columns(write, incoming, layout)?, sources: BTreeMap::new(), dropped: Vec::new() };
        for column in &incoming.columns {
            matching.add(column, write, incoming, layout)?;
        }
        if let (Some(column), Some(batch_id)) = (layout.watermark, &write.batch_id) {
            matching.sources.insert(column, ColumnSource::Constant(batch_id.clone()));
        }
        if let Some(column) = layout.soft_delete {
            matching.sources.insert(column, ColumnSource::IsDeleted);
        }
        let scope = layout.find_all(&write.scope, "--scope")?;
        let needed = if incoming.is_empty { [matching.key.clone(), scope].concat() } else { Vec::new() };
        for column in needed.into_iter().chain(layout.identity) {
            matching.sources.entry(column).or_insert(ColumnSource::Null);
        }
        Ok(matching)
    }

    fn add(&mut self, column: &IncomingColumn, write: &Write, incoming: &Incoming, layout: &Layout) -> Result<()> {
        let (names, name) = (layout.table.names(), column.name.as_str());
        let found = column.name.find(&names)?.map(TableIndex);
        let is_named =
            |option: &String| matches!(incoming.find(option), Ok(Some(found)) if found.name.as_str() == name);
        match found.filter(|&own| !layout.table[own].is_computed() || layout.table[own].is_checked()) {
            Some(own) if layout.is_bookkeeping(own) => Err(Error::schema(
                format!("the input brings `{name}`, a column that this write fills itself"),
                "drop it from the input, or give the history, watermark or soft-delete column another name",
            )),
            Some(own) => match self.sources.insert(own, column.source.clone()) {
                None => Ok(()),
                Some(_) => Err(Error::schema(
                    format!("two incoming columns both mean `{}`", layout.table[own].name()),
                    "rename or drop one of them",
                )),
            },
            None if write.sequence.iter().any(is_named) => Ok(()),
            None if write.schema == SchemaPolicy::Ignore || column.is_operand => {
                self.dropped.push(name.to_owned());
                Ok(())
            }
            None if found.is_some() => Err(Error::schema(
                format!("the table computes `{name}` itself"),
                "drop it from the input with --schema ignore",
            )),
            None => Err(Error::schema(
                format!("the input's column `{name}` is not in the table"),
                format!(
                    "add it with --schema evolve, drop it with --schema ignore, or rename it: {}",
                    suggest(name, &names)
                ),
            )),
        }
    }

    /// Where a column of the table is among the bound ones, if the write fills it.
    pub(crate) fn bound(&self, column: TableIndex) -> Option<BoundIndex> {
        self.sources.keys().position(|own| *own == column).map(BoundIndex)
    }
}

fn key_columns(write: &Write, incoming: &Incoming, layout: &Layout) -> Result<Vec<TableIndex>> {
    if write.key.is_empty() {
        return Ok(layout.identity.into_iter().collect());
    }
    let table_names = layout.table.names();
    let brought = incoming.columns.iter().filter_map(|column| column.name.find(&table_names).ok()?.map(TableIndex));
    let brought: Vec<TableIndex> = brought.collect();
    let mut key = Vec::new();
    for name in &write.key {
        let column = layout.find(name, "--key");
        let is_brought = match &column {
            Ok(column) => brought.contains(column),
            Err(_) => incoming.find(name)?.is_some(),
        };
        if !incoming.is_empty && !is_brought {
            return Err(Error::schema(
                format!("the input has no key column `{name}`"),
                suggest(name, &incoming.names()),
            ));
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
