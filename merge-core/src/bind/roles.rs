//! Gives the bound columns the roles that the options name.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field};

use super::incoming::{ColumnSource, Incoming};
use super::index::{BoundIndex, TableIndex};
use super::layout::Layout;
use super::matching::Matching;
use crate::cast::Spellings;
use crate::contract::{Column, Error, Name, Result};
use crate::spec::{COMMIT_VERSION, LOG_POSITION, Write};

/// A column of the batch once it is cast.
#[derive(Clone)]
pub(crate) struct BoundColumn {
    pub(crate) source: ColumnSource,
    pub(crate) column: Column,
    /// If the destination parses its values.
    pub(crate) spellings: Option<Arc<Spellings>>,
}

#[derive(Default)]
pub(crate) struct Roles {
    pub(crate) key: Vec<BoundIndex>,
    /// The columns that an update writes.
    pub(crate) updated: Vec<BoundIndex>,
    /// The columns whose change opens a version.
    pub(crate) tracked: Vec<BoundIndex>,
    pub(crate) identity: Option<BoundIndex>,
    pub(crate) watermark: Option<BoundIndex>,
    pub(crate) soft_delete: Option<BoundIndex>,
    pub(crate) sequence: Vec<BoundIndex>,
    /// A history's sequence, in the type of its validity.
    pub(crate) time: Option<BoundIndex>,
    /// The commit that a row of Delta's change data feed belongs to.
    pub(crate) commit: Option<BoundIndex>,
    /// The row's place in its source's log.
    pub(crate) log_position: Option<BoundIndex>,
    pub(crate) scope: Vec<BoundIndex>,
    /// The columns of `--where`, with their values.
    pub(crate) slice: Vec<(BoundIndex, String)>,
}

/// The earlier steps of a binding, from which the roles follow.
pub(crate) struct Assignment<'a> {
    pub(crate) write: &'a Write,
    pub(crate) incoming: &'a Incoming,
    pub(crate) layout: &'a Layout,
    pub(crate) matching: &'a Matching,
}

impl Assignment<'_> {
    /// The bound columns and their roles. The table's columns come first, and then those that only order the rows.
    pub(crate) fn assign(&self) -> Result<(Vec<BoundColumn>, Roles)> {
        let Self { write, layout, matching, .. } = self;
        let of_table = |(&own, source): (&TableIndex, &ColumnSource)| BoundColumn {
            source: source.clone(),
            column: layout.table[own].clone(),
            spellings: None,
        };
        let mut columns: Vec<BoundColumn> = matching.sources.iter().map(of_table).collect();
        let bound = |column: Option<TableIndex>| matching.bound(column?);
        let mut roles = Roles {
            key: self.all_bound(&matching.key),
            identity: bound(layout.identity),
            watermark: bound(layout.watermark),
            soft_delete: bound(layout.soft_delete),
            ..Roles::default()
        };
        let is_value = |column: &BoundIndex| {
            !roles.key.contains(column) && ![roles.identity, roles.soft_delete].contains(&Some(*column))
        };
        let values: Vec<BoundIndex> = BoundIndex::first(columns.len()).filter(is_value).collect();
        let (excluded, tracked) = (self.excluded()?, self.all_bound(&layout.find_all(&write.track, "--track")?));
        roles.updated = values.iter().copied().filter(|column| !excluded.contains(column)).collect();
        self.bind_order(&mut columns, &mut roles)?;
        let is_tracked = |column: &BoundIndex| match write.track.is_empty() {
            true => !excluded.contains(column) && roles.watermark != Some(*column) && !roles.sequence.contains(column),
            false => tracked.contains(column),
        };
        roles.tracked = values.into_iter().filter(is_tracked).collect();
        for (name, value) in &write.slice {
            roles.slice.push((self.brought(name, "--where")?, value.clone()));
        }
        roles.scope = write.scope.iter().map(|name| self.brought(name, "--scope")).collect::<Result<_>>()?;
        Ok((columns, roles))
    }

    /// Binds what orders the rows: the sequence, a history's time, and a change data feed's commit.
    fn bind_order(&self, columns: &mut Vec<BoundColumn>, roles: &mut Roles) -> Result<()> {
        let Self { write, incoming, layout, matching } = self;
        let names: Vec<String> = columns.iter().map(|own| own.column.name().to_owned()).collect();
        let mut add = |source: &ColumnSource, column: Column| {
            columns.push(BoundColumn { source: source.clone(), column, spellings: None });
            BoundIndex(columns.len() - 1)
        };
        let unstored = |name: &str, data_type: DataType| Column::new(Field::new(name, data_type, true));
        let mut time_source = None;
        for name in if incoming.is_empty { &[] } else { write.sequence.as_slice() } {
            let found = incoming.find_for_order(name)?.ok_or_else(|| incoming.lacks(name, "--sequence"))?;
            let stored = found.name.find(&layout.table.names())?.and_then(|own| matching.bound(TableIndex(own)));
            roles.sequence.push(match stored {
                Some(stored) if roles.updated.contains(&stored) => stored,
                Some(_) => {
                    let cause = format!("the sequence column `{name}` is a key, the identity or excluded");
                    return Err(Error::usage(cause, "order the rows by a column that updates write"));
                }
                None => add(
                    &found.source,
                    unstored(found.name.as_str(), found.order_type.clone().unwrap_or(DataType::Utf8)),
                ),
            });
            time_source.get_or_insert(&found.source);
        }
        if let (Some(source), Some(validity)) = (time_source, layout.validity) {
            roles.time = Some(add(source, layout.table[validity.from].clone()));
        }
        let has_no_order = |own: &&Column| own.is_parsed() && own.sort_key.0.is_none();
        if let Some(column) =
            roles.sequence.iter().filter_map(|own| layout.table.column(names.get(own.0)?)).find(has_no_order)
        {
            let cause = "the column has a type of the destination's own, whose order is unknown";
            return Err(
                Error::unsupported(cause, "order the rows by a number, a time or text").in_column(column.name())
            );
        }
        roles.log_position = match incoming.find_for_order(LOG_POSITION)?.filter(|_| incoming.marker.is_some()) {
            Some(_) if write.sequence == [LOG_POSITION] => roles.sequence.first().copied(),
            found => found.map(|found| add(&found.source, unstored(LOG_POSITION, DataType::Utf8))),
        };
        roles.commit = incoming.commit.as_ref().map(|source| add(source, unstored(COMMIT_VERSION, DataType::Int64)));
        Ok(())
    }

    /// The columns of `--exclude`, which may also name one that was dropped.
    fn excluded(&self) -> Result<Vec<BoundIndex>> {
        let mut names = self.write.exclude.clone();
        names.retain(|name| !matches!(Name::parse(name).find(&self.matching.dropped), Ok(Some(_))));
        Ok(self.all_bound(&self.layout.find_all(&names, "--exclude")?))
    }

    fn all_bound(&self, columns: &[TableIndex]) -> Vec<BoundIndex> {
        columns.iter().filter_map(|&column| self.matching.bound(column)).collect()
    }

    /// The column that an option names, which both the table and the batch must have.
    fn brought(&self, name: &str, flag: &str) -> Result<BoundIndex> {
        self.matching.bound(self.layout.find(name, flag)?).ok_or_else(|| self.incoming.lacks(name, flag))
    }
}
