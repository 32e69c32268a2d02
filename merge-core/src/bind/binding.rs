//! A write that is bound to one state of its table, and the questions that later steps ask of it.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{Schema, SchemaRef};

use super::incoming::Incoming;
use super::index::{BoundIndex, InputIndex};
use super::layout::{Layout, Validity};
use super::matching::Matching;
use super::open_shift::OpenShift;
use super::order::{Order, Position, in_order};
use super::roles::{Assignment, BoundColumn, Roles};
use super::survey::Surveyed;
use crate::cast::{comparable, show_value};
use crate::contract::{Capabilities, Column, Destination, Error, Result, Table, hash_keys};
use crate::spec::{Markers, Write};

/// A write, bound to one state of its table.
pub(crate) struct Binding {
    pub(crate) write: Write,
    pub(crate) capabilities: Capabilities,
    /// The table as it was described, if it exists.
    pub(crate) before: Option<Table>,
    /// The table as it must be for the write.
    pub(crate) table: Table,
    /// The columns that the table loses first.
    pub(crate) replaced: Vec<String>,
    pub(crate) validity: Option<Validity>,
    /// The columns of the batch once it is cast. The table stores the first `stored_count` of them.
    pub(crate) columns: Vec<BoundColumn>,
    stored_count: usize,
    pub(crate) roles: Roles,
    /// The op column, and what its markers mean.
    pub(crate) marker: Option<(InputIndex, Markers)>,
    /// The incoming columns that the table does not take.
    pub(crate) dropped: Vec<String>,
    /// Whether the table remembers the events that its rows do not show, so that a late one finds its place.
    pub(crate) remembers: bool,
    /// The place before which the table has forgotten those events.
    pub(crate) floor: Option<Position>,
    /// The shift of keys that the table's last batch may have ended in.
    pub(crate) open_shift: OpenShift,
    /// Whether each event is applied as a step of its own, since the destination has refused their net effect.
    pub(crate) is_stepwise: bool,
    /// The destination's reasons for the rows that it has refused, by their number in the input.
    pub(crate) violations: Arc<BTreeMap<u64, Arc<Error>>>,
}

impl Binding {
    /// `surveyed` holds what is known of the input's columns, by position.
    pub(crate) fn new(
        write: &Write,
        input: &Schema,
        surveyed: &[Surveyed],
        before: Option<Table>,
        destination: &dyn Destination,
    ) -> Result<Self> {
        let capabilities = destination.capabilities();
        let write = if capabilities.folds_names() { write.with_folded_names() } else { write.clone() };
        let incoming = Incoming::new(&write, input, surveyed, before.as_ref())?;
        let mut layout = Layout::decide(&write, &incoming, before.as_ref(), destination)?;
        if let Some(zone) = &write.time_zone {
            let times = layout.table.columns.iter_mut().filter(|column| column.item_type().is_temporal());
            times.for_each(|column| *column = column.clone().with_time_zone(zone));
        }
        let matching = Matching::new(&write, &incoming, &layout)?;
        let (mut columns, roles) =
            Assignment { write: &write, incoming: &incoming, layout: &layout, matching: &matching }.assign()?;
        for &column in &roles.sequence {
            columns[column].column = in_order(columns[column].column.clone());
        }
        for column in layout.validity.iter().flat_map(|validity| [validity.from, validity.to]) {
            layout.table.columns[column.0] = in_order(layout.table[column].clone());
        }
        Ok(Self {
            marker: incoming.marker.zip(Some(Markers::new(&write)?)),
            write,
            capabilities,
            before,
            table: layout.table,
            replaced: layout.replaced,
            validity: layout.validity,
            columns,
            stored_count: matching.sources.len(),
            roles,
            dropped: matching.dropped,
            remembers: false,
            floor: None,
            open_shift: OpenShift::default(),
            is_stepwise: false,
            violations: Arc::default(),
        })
    }

    /// Gives a bound column another type, in the table too.
    pub(crate) fn widen(&mut self, column: BoundIndex, wider: Column) {
        if let Some(own) = self.table.columns.iter_mut().find(|own| own.name() == wider.name()) {
            *own = wider.clone();
        }
        self.columns[column].column = wider;
    }

    pub(crate) fn column(&self, column: BoundIndex) -> &Column {
        &self.columns[column].column
    }

    pub(crate) fn all_columns(&self) -> impl Iterator<Item = BoundIndex> + use<> {
        BoundIndex::first(self.columns.len())
    }

    /// The bound columns that are the table's.
    pub(crate) fn stored_columns(&self) -> impl Iterator<Item = BoundIndex> + use<> {
        BoundIndex::first(self.stored_count)
    }

    pub(crate) fn is_stored(&self, column: BoundIndex) -> bool {
        column.0 < self.stored_count
    }

    pub(crate) fn names<'a>(&self, columns: impl IntoIterator<Item = &'a BoundIndex>) -> Vec<String> {
        columns.into_iter().map(|&column| self.column(column).name().to_owned()).collect()
    }

    pub(crate) fn stored_names(&self) -> Vec<String> {
        self.names(&Vec::from_iter(self.stored_columns()))
    }

    /// The schema of rows with these columns.
    pub(crate) fn schema(&self, columns: impl IntoIterator<Item = BoundIndex>) -> SchemaRef {
        Arc::new(Schema::new(Vec::from_iter(columns.into_iter().map(|column| self.column(column).nullable_field()))))
    }

    /// The columns that a change set is matched by: the key, with a version's start, or else an overwritten slice's.
    pub(crate) fn matched_names(&self) -> Vec<String> {
        if self.write.replaces_slice() {
            return self.names(self.roles.slice.iter().map(|(column, _)| column));
        }
        let start = self.validity.map(|validity| self.table[validity.from].name().to_owned());
        self.names(&self.roles.key).into_iter().chain(start).collect()
    }

    pub(crate) fn stores_sequence(&self) -> bool {
        !self.roles.sequence.is_empty() && self.roles.sequence.iter().all(|&column| self.is_stored(column))
    }

    /// The order of the events. It has no column if they are in the order of the input.
    pub(crate) fn order(&self) -> Order {
        let columns = match self.validity {
            Some(validity) => vec![self.table[validity.from].clone()],
            None => self.roles.sequence.iter().map(|&column| self.column(column).clone()).collect(),
        };
        Order { columns, prefer: self.write.prefer }
    }

    /// The table's columns that the write could fill, but does not.
    pub(crate) fn unbound_columns(&self) -> impl Iterator<Item = &Column> {
        let bound = self.stored_names();
        self.table.columns.iter().filter(move |own| !own.is_computed() && !bound.iter().any(|name| name == own.name()))
    }

    /// Whether the write adds this column to an existing table.
    pub(crate) fn adds(&self, column: &Column) -> bool {
        self.before.as_ref().is_some_and(|before| before.column(column.name()).is_none())
    }

    /// Whether the write adds the flag of current versions to a table that has versions.
    pub(crate) fn adds_flag(&self) -> bool {
        let adds = |column| self.adds(&self.table[column]);
        self.validity.is_some_and(|validity| validity.current.is_some_and(adds) && !adds(validity.to))
    }

    /// Whether the sequence is the place in the source's log.
    pub(crate) fn is_ordered_by_log(&self) -> bool {
        self.roles.log_position.is_some_and(|column| self.roles.sequence == [column])
    }

    pub(crate) fn orders_by(&self, column: BoundIndex) -> bool {
        self.roles.sequence.contains(&column) || !self.is_stored(column)
    }

    /// Whether a row may leave the column unchanged. In the others, a cell that it does not bring is NULL.
    pub(crate) fn may_be_left_out(&self, column: BoundIndex) -> bool {
        !self.roles.key.contains(&column)
            && self.roles.identity != Some(column)
            && !self.orders_by(column)
            && self.roles.slice.iter().all(|(other, _)| *other != column)
    }

    /// Whether a new row gets NULL in the column if it brings no value. Rows that differ only in that share a statement.
    pub(crate) fn is_null_by_default(&self, column: BoundIndex) -> bool {
        let column = self.column(column);
        column.field().is_nullable() && !column.has_default() && !column.is_numbered()
    }

    pub(crate) fn ignores_nulls(&self, column: BoundIndex) -> bool {
        self.write.ignore_null_updates && self.may_be_left_out(column)
    }

    /// Whether a delete depends on the stored row or leaves a trace, so that a truncation cannot just clear the table.
    pub(crate) fn deletes_need_stored_rows(&self) -> bool {
        self.validity.is_some() || self.roles.soft_delete.is_some() || self.stores_sequence() || self.remembers
    }

    /// Whether the destination is given [`Steps`](crate::Steps), if the write needs any.
    pub(crate) fn may_take_steps(&self) -> bool {
        self.capabilities.takes_steps() && !self.write.dry_run
    }

    /// Whether rows match on their identity, so that a NULL one means a new row.
    pub(crate) fn matches_on_identity(&self) -> bool {
        !self.write.keeps_history() && self.roles.identity.is_some_and(|identity| self.roles.key == [identity])
    }

    /// The key's columns, of rows that have the bound ones.
    pub(crate) fn key_of(&self, rows: &RecordBatch) -> Vec<ArrayRef> {
        self.roles.key.iter().map(|&column| Arc::clone(&rows[column])).collect()
    }

    /// The key of a row of the bound columns for a message, such as `id = "7"`.
    pub(crate) fn show_key(&self, columns: &[ArrayRef], row: usize) -> String {
        let show =
            |&column: &BoundIndex| format!("{} = {}", self.column(column).name(), show_value(&columns[column.0], row));
        self.roles.key.iter().map(show).collect::<Vec<_>>().join(", ")
    }

    /// A hash of each key, the same for all of its spellings. It blocks.
    pub(crate) fn hash_keys(&self, key: &[ArrayRef]) -> Result<Vec<u64>> {
        hash_keys(&self.by_meaning(key))
    }

    /// The key's columns, which `columns` start with, in one spelling where the destination has several for a value.
    pub(crate) fn by_meaning(&self, columns: &[ArrayRef]) -> Vec<ArrayRef> {
        self.roles.key.iter().zip(columns).map(|(&column, values)| comparable(values, self.column(column))).collect()
    }
}
