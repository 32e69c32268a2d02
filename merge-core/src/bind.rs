//! Binds a write to one state of its table: every name in its options becomes a column's position.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};

use crate::capabilities::Feature;
use crate::cast::{Reading, Surveyed, in_one_spelling, show_value};
use crate::change_set::TablePlan;
use crate::destination::Destination;
use crate::error::{Error, Result};
use crate::incoming::{find_incoming, find_marker, incoming_columns, key_columns, match_columns, not_in_input};
use crate::layout::{Layout, Validity, find_column};
use crate::markers::{COMMIT_VERSION, Markers, is_delta_feed};
use crate::names::Name;
use crate::spec::{Mode, NullKeys, Write};
use crate::table::{Column, Table};

/// Where a bound column's values come from.
#[derive(Debug, Clone)]
pub(crate) enum Source {
    Input(usize),
    Constant(String),
    /// An identity that the input does not bring.
    Null,
    /// The column of soft deletes.
    IsDeleted,
}

/// A write, bound to one state of its table. The batch's columns are the `bound` ones, and all other
/// numbers but `marker` and `validity` are positions among them.
pub(crate) struct Binding {
    pub(crate) write: Write,
    pub(crate) plan: TablePlan,
    /// The table's columns, and from `stored_count` on those that only order the rows.
    pub(crate) bound: Vec<(Source, Column)>,
    stored_count: usize,
    pub(crate) schema: SchemaRef,
    /// The op column's position in the input.
    pub(crate) marker: Option<usize>,
    pub(crate) markers: Markers,
    /// By position in the input.
    pub(crate) readings: Vec<Reading>,
    pub(crate) key: Vec<usize>,
    pub(crate) updated: Vec<usize>,
    pub(crate) tracked: Vec<usize>,
    pub(crate) identity: Option<usize>,
    pub(crate) watermark: Option<usize>,
    pub(crate) soft_delete: Option<usize>,
    pub(crate) sequence: Vec<usize>,
    /// A history's sequence, in the type of its validity.
    pub(crate) time: Option<usize>,
    /// The commit that a row of Delta's change data feed belongs to.
    pub(crate) commit: Option<usize>,
    pub(crate) scope: Vec<usize>,
    /// The columns of `--where`, with their values.
    pub(crate) slice: Vec<(usize, String)>,
    pub(crate) validity: Option<Validity>,
    pub(crate) dropped: Vec<String>,
    pub(crate) finite_floats_only: bool,
    pub(crate) lengths_in_bytes: bool,
    pub(crate) matches_null_keys: bool,
}

impl Binding {
    /// `surveyed` holds what is known of the input's columns, by position.
    pub(crate) fn new(
        write: &Write,
        input: &Schema,
        surveyed: &[Surveyed],
        existing: Option<Table>,
        destination: &dyn Destination,
    ) -> Result<Self> {
        let write = &if destination.capabilities().folds_names() { write.with_folded_names() } else { write.clone() };
        // An input without columns has no rows either, so it need not bring a key or a marker.
        let has_columns = !input.fields().is_empty();
        if !has_columns && existing.is_none() && write.table_def.is_none() {
            return Err(Error::schema(
                "the table does not exist, and the input is empty",
                "give its columns with --table-def",
            ));
        }
        let marker = write
            .op_column
            .as_deref()
            .filter(|_| has_columns)
            .map(|name| find_marker(write, name, input))
            .transpose()?;
        let incoming = incoming_columns(write, input, surveyed, marker, existing.as_ref())?;
        let layout = Layout::decide(write, &incoming, existing.as_ref(), destination)?;
        let table = &layout.table;
        let key = key_columns(write, &layout, &incoming, has_columns)?;

        let (mut sources, dropped) = match_columns(write, &incoming, &layout)?;
        if let (Some(column), Some(batch_id)) = (layout.watermark, &write.batch_id) {
            sources[column] = Some(Source::Constant(batch_id.clone()));
        }
        if let Some(column) = layout.soft_delete {
            sources[column] = Some(Source::IsDeleted);
        }
        let scope: Vec<usize> =
            write.scope.iter().map(|name| find_column(table, name, "--scope")).collect::<Result<_>>()?;
        for &column in layout.identity.iter().chain(key.iter().chain(&scope).filter(|_| !has_columns)) {
            sources[column].get_or_insert(Source::Null);
        }
        let columns: Vec<usize> = (0..sources.len()).filter(|&column| sources[column].is_some()).collect();
        let position = |column: usize| columns.binary_search(&column).ok();
        let brought = |name: &String, flag: &str| {
            position(find_column(table, name, flag)?).ok_or_else(|| not_in_input(name, flag, &incoming))
        };
        let excluded = write.exclude.iter().filter(|name| !matches!(Name::parse(name).find(&dropped), Ok(Some(_))));
        let excluded: Vec<usize> = excluded.map(|name| find_column(table, name, "--exclude")).collect::<Result<_>>()?;
        let tracked: Vec<usize> =
            write.track.iter().map(|name| find_column(table, name, "--track")).collect::<Result<_>>()?;
        let is_value =
            |column: &usize| !key.contains(column) && ![layout.identity, layout.soft_delete].contains(&Some(*column));
        let values = || columns.iter().copied().filter(is_value);
        let updated: Vec<usize> = values().filter(|column| !excluded.contains(column)).filter_map(position).collect();

        let mut bound: Vec<(Source, Column)> = sources
            .into_iter()
            .zip(&table.columns)
            .filter_map(|(source, column)| Some((source?, column.clone())))
            .collect();
        let mut sequence = Vec::new();
        for name in write.sequence.iter().filter(|_| has_columns) {
            let found = find_incoming(name, &incoming)?.ok_or_else(|| not_in_input(name, "--sequence", &incoming))?;
            sequence.push(match found.name.find(&table.names())?.and_then(position) {
                Some(stored) if updated.contains(&stored) => stored,
                Some(_) => {
                    let cause = format!("the sequence column `{name}` is a key, the identity or excluded");
                    return Err(Error::usage(cause, "order the rows by a column that updates write"));
                }
                None => {
                    // No table has to hold these times, so their nanoseconds can stay.
                    let given = input.field_with_name(found.name.as_str()).map(|field| field.data_type().clone());
                    let data_type = given.ok().filter(DataType::is_temporal).or(found.data_type.clone());
                    unstored(&mut bound, found.source.clone(), found.name.as_str(), data_type)
                }
            });
        }
        let time = sequence.first().zip(layout.validity).map(|(&sequence, validity)| {
            bound.push((bound[sequence].0.clone(), table.columns[validity.from].clone()));
            bound.len() - 1
        });
        let commit = input.index_of(COMMIT_VERSION).ok().filter(|_| is_delta_feed(write));
        let commit =
            commit.map(|index| unstored(&mut bound, Source::Input(index), COMMIT_VERSION, Some(DataType::Int64)));
        let is_tracked = |column: &usize| match write.track.is_empty() {
            true => {
                let is_sequence = position(*column).is_some_and(|position| sequence.contains(&position));
                !excluded.contains(column) && layout.watermark != Some(*column) && !is_sequence
            }
            false => tracked.contains(column),
        };

        let slice = write.slice.iter().map(|(name, value)| Ok((brought(name, "--where")?, value.clone())));
        let slice: Vec<(usize, String)> = slice.collect::<Result<_>>()?;
        // Overwriting a slice deletes by the slice's columns.
        let replaced = slice.iter().filter(|_| write.replaces_slice()).map(|(position, _)| &columns[*position]);
        let plan_key = key.iter().chain(layout.validity.as_ref().map(|validity| &validity.from)).chain(replaced);
        let mut binding = Self {
            write: write.clone(),
            schema: schema_of(&bound),
            bound,
            stored_count: columns.len(),
            marker,
            markers: Markers::new(write)?,
            readings: surveyed.iter().map(|column| column.reading.clone()).collect(),
            key: key.iter().filter_map(|&column| position(column)).collect(),
            updated,
            tracked: values().filter(is_tracked).filter_map(position).collect(),
            identity: layout.identity.and_then(position),
            watermark: layout.watermark.and_then(position),
            soft_delete: layout.soft_delete.and_then(position),
            time,
            commit,
            scope: write.scope.iter().map(|name| brought(name, "--scope")).collect::<Result<_>>()?,
            validity: layout.validity,
            dropped,
            lengths_in_bytes: destination.capabilities().limits().lengths_in_bytes,
            finite_floats_only: !destination.capabilities().stores(crate::ValueType::NonFiniteFloat),
            matches_null_keys: destination.capabilities().has(Feature::NullKeys),
            plan: TablePlan {
                name: write.table.clone(),
                before: existing,
                key: plan_key.map(|&column| table.columns[column].name().to_owned()).collect(),
                key_is_unique: !key.is_empty()
                    && write.mode != Mode::OverwriteByKey
                    && write.null_keys == NullKeys::Refuse,
                clears: write.clears_table(),
                has_batch_id: write.batch_id.is_some() || write.stores_snapshot_time(),
                reads: write.reads_stored_rows(),
                table: table.clone(),
                memory: usize::MAX,
            },
            sequence,
            slice,
        };
        binding.plan.reads |= binding.stores_sequence() && write.mode != Mode::InsertMissing;
        Ok(binding)
    }

    /// Gives the bound column at `position` another type, in the table too.
    pub(crate) fn widen(&mut self, position: usize, wider: Column) {
        self.plan
            .table
            .columns
            .iter_mut()
            .filter(|column| column.name() == wider.name())
            .for_each(|column| *column = wider.clone());
        self.bound[position].1 = wider;
        self.schema = schema_of(&self.bound);
    }

    /// The bound columns that are the table's.
    pub(crate) fn stored_columns(&self) -> std::ops::Range<usize> {
        0..self.stored_count
    }

    pub(crate) fn unstored_sequence(&self) -> Vec<usize> {
        self.sequence.iter().copied().filter(|column| *column >= self.stored_count).collect()
    }

    pub(crate) fn stores_sequence(&self) -> bool {
        !self.sequence.is_empty() && self.sequence.iter().all(|column| *column < self.stored_count)
    }

    pub(crate) fn orders_by(&self, column: usize) -> bool {
        self.sequence.contains(&column) || column >= self.stored_count
    }

    /// Whether a row may leave the column unchanged. In the others, a cell that it does not bring is NULL.
    pub(crate) fn may_be_left_out(&self, column: usize) -> bool {
        !self.key.contains(&column)
            && self.identity != Some(column)
            && !self.orders_by(column)
            && self.slice.iter().all(|(other, _)| *other != column)
    }

    pub(crate) fn ignores_nulls(&self, column: usize) -> bool {
        self.write.ignore_null_updates && self.may_be_left_out(column)
    }

    /// Whether a delete depends on the stored row or leaves a trace, so that a truncation cannot just clear the table.
    pub(crate) fn weighs_deletes(&self) -> bool {
        self.validity.is_some() || self.soft_delete.is_some() || self.stores_sequence()
    }

    /// The names of the bound columns at these positions.
    pub(crate) fn names(&self, positions: &[usize]) -> Vec<String> {
        positions.iter().map(|&position| self.bound[position].1.name().to_owned()).collect()
    }

    /// The key of a row of the bound columns for a message, such as `id = "7"`.
    pub(crate) fn show_key(&self, columns: &[ArrayRef], row: usize) -> String {
        let show = |&column: &usize| format!("{} = {}", self.bound[column].1.name(), show_value(&columns[column], row));
        self.key.iter().map(show).collect::<Vec<_>>().join(", ")
    }

    /// The key's columns, which `columns` start with, in one spelling where the destination has several for a value.
    pub(crate) fn by_meaning(&self, columns: &[ArrayRef]) -> Vec<ArrayRef> {
        let respell = |(&position, values): (&usize, &ArrayRef)| match self.bound[position].1.is_respelt() {
            true => in_one_spelling(values),
            false => Arc::clone(values),
        };
        self.key.iter().zip(columns).map(respell).collect()
    }

    /// Whether rows match on their identity, so that a NULL one means a new row.
    pub(crate) fn matches_on_identity(&self) -> bool {
        self.write.mode == Mode::Type1Identity && self.key == self.identity.as_slice()
    }

    /// Whether every key is absent, so that nothing needs to be read or matched.
    pub(crate) fn starts_empty(&self) -> bool {
        self.plan.clears() || self.plan.creates()
    }
}

fn schema_of(bound: &[(Source, Column)]) -> SchemaRef {
    Arc::new(Schema::new(bound.iter().map(|(_, column)| column.nullable_field()).collect::<Vec<_>>()))
}

/// Binds a column that only orders the rows, and returns its position.
fn unstored(bound: &mut Vec<(Source, Column)>, source: Source, name: &str, data_type: Option<DataType>) -> usize {
    bound.push((source, Column::new(Field::new(name, data_type.unwrap_or(DataType::Utf8), true))));
    bound.len() - 1
}
