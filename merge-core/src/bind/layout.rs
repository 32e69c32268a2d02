//! Decides the table that a write needs: the one that exists or a new one, with its bookkeeping columns.

use arrow::datatypes::{DataType, Field, TimeUnit};

use super::incoming::Incoming;
use super::index::TableIndex;
use crate::contract::{Alterations, Column, Destination, Error, Feature, Name, Result, Table, suggest};
use crate::spec::{SchemaPolicy, Write};

/// The table for a write, and the positions in it of the columns that options name.
pub(crate) struct Layout {
    pub(crate) table: Table,
    /// The existing table's columns that it lacks, or has in another type.
    pub(crate) replaced: Vec<String>,
    pub(crate) identity: Option<TableIndex>,
    pub(crate) validity: Option<Validity>,
    pub(crate) watermark: Option<TableIndex>,
    pub(crate) soft_delete: Option<TableIndex>,
}

/// The positions of a history table's own columns.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Validity {
    pub(crate) from: TableIndex,
    pub(crate) to: TableIndex,
    pub(crate) current: Option<TableIndex>,
}

/// The start and the end of a version as dbt's snapshots and Spark's AUTO CDC name them. Neither has a flag.
pub(crate) const FLAGLESS_HISTORIES: [[&str; 2]; 2] = [["dbt_valid_from", "dbt_valid_to"], ["__START_AT", "__END_AT"]];

impl Validity {
    pub(crate) fn columns(self) -> impl Iterator<Item = TableIndex> {
        [self.from, self.to].into_iter().chain(self.current)
    }
}

impl Layout {
    pub(crate) fn decide(
        write: &Write,
        incoming: &Incoming,
        existing: Option<&Table>,
        destination: &dyn Destination,
    ) -> Result<Self> {
        let mut replaced = Vec::new();
        let mut table = match existing {
            Some(table)
                if write.schema == SchemaPolicy::Replace && (!incoming.is_empty || write.table_def.is_some()) =>
            {
                let wanted = new_table(write, incoming, destination)?;
                replaced = replaced_columns(table, &wanted, destination)?;
                let kept = table.columns.iter().filter(|own| !replaced.iter().any(|name| name == own.name()));
                let is_new = |own: &Column| kept.clone().all(|kept| kept.name() != own.name());
                let columns = kept.clone().cloned().chain(wanted.columns.into_iter().filter(is_new));
                Table { columns: columns.collect(), ..table.clone() }
            }
            Some(table) => table.clone(),
            None if incoming.is_empty && write.table_def.is_none() => {
                let cause = "the table does not exist, and the input is empty";
                return Err(Error::schema(cause, "give its columns with --table-def"));
            }
            None => new_table(write, incoming, destination)?,
        };
        if write.schema == SchemaPolicy::Evolve {
            add_incoming(write, incoming, &mut table, destination)?;
        }
        let time_type = time_type(write, incoming, &table)?;
        let (mut taken, has_flag) = (Vec::new(), needs_flag(write, existing)?);
        let mut ensure = |name: &str, data_type: DataType| {
            let position = ensure_column(&mut table, name, data_type, destination)?;
            if taken.contains(&position) {
                return Err(Error::usage(
                    format!("two options name the column `{name}`"),
                    "give each a column of its own",
                ));
            }
            taken.push(position);
            Ok((position, table[position].data_type().clone()))
        };
        let identity = write.identity.as_deref().map(|name| ensure(name, DataType::Int64)).transpose()?;
        let mut validity = None;
        if let Some([from, to, current]) = write.validity_names() {
            let (from, time_type) = ensure(from, time_type)?;
            let (to, _) = ensure(to, time_type)?;
            let current = if has_flag { Some(ensure(current, DataType::Boolean)?.0) } else { None };
            validity = Some(Validity { from, to, current });
        }
        let watermark = write.watermark_column.as_deref().map(|name| ensure(name, DataType::Utf8)).transpose()?;
        let soft_delete = write.soft_delete.as_deref().map(|name| ensure(name, DataType::Boolean)).transpose()?;

        check_time_type(write, validity, &table)?;
        if existing.is_some_and(|before| before.columns.len() < table.columns.len()) {
            destination.capabilities().require(Feature::AddColumns)?;
        }
        let [identity, watermark, soft_delete] = [identity, watermark, soft_delete].map(|found| Some(found?.0));
        let mut layout = Self { table, replaced, identity, validity, watermark, soft_delete };
        if !write.partition_by.is_empty() {
            destination.capabilities().require(Feature::Partitions)?;
            layout.partition(write, existing.is_some())?;
        }
        Ok(layout)
    }

    fn partition(&mut self, write: &Write, exists: bool) -> Result<()> {
        let mut wanted = Vec::new();
        for column in self.find_all(&write.partition_by, "--partition-by")? {
            let name = self.table[column].name().to_owned();
            if !wanted.contains(&name) {
                wanted.push(name);
            }
        }
        if exists && wanted != self.table.partition_by {
            let cause = match &self.table.partition_by[..] {
                [] => format!("the table is not partitioned by {wanted:?}"),
                own => format!("the table is partitioned by {own:?}, not by {wanted:?}"),
            };
            return Err(Error::schema(cause, "leave --partition-by out, or write to a new table"));
        }
        self.table.partition_by = wanted;
        Ok(())
    }

    /// The table's column that an option names.
    pub(crate) fn find(&self, name: &str, flag: &str) -> Result<TableIndex> {
        let names = self.table.names();
        Name::parse(name).find(&names)?.map(TableIndex).ok_or_else(|| {
            Error::schema(format!("{flag} names `{name}`, which is not a column of the table"), suggest(name, &names))
        })
    }

    pub(crate) fn find_all(&self, names: &[String], flag: &str) -> Result<Vec<TableIndex>> {
        names.iter().map(|name| self.find(name, flag)).collect()
    }

    /// Whether the write fills this column itself, so that the input must not bring it.
    pub(crate) fn is_bookkeeping(&self, column: TableIndex) -> bool {
        [self.watermark, self.soft_delete].contains(&Some(column))
            || self.validity.is_some_and(|validity| validity.columns().any(|own| own == column))
    }
}

fn new_table(write: &Write, incoming: &Incoming, destination: &dyn Destination) -> Result<Table> {
    let mut wanted: Vec<Column> = match &write.table_def {
        Some(definition) => definition.columns().to_vec(),
        None => {
            let names = incoming.names();
            let identity = write.identity.as_deref().map(|name| Name::parse(name).find(&names)).transpose()?.flatten();
            let columns = incoming.columns.iter().enumerate().map(|(position, column)| {
                let without_values = if identity == Some(position) { DataType::Int64 } else { DataType::Utf8 };
                Column::new(Field::new(column.name.as_str(), column.data_type.clone().unwrap_or(without_values), true))
            });
            columns.collect()
        }
    };
    for (position, column) in wanted.iter().enumerate() {
        if column.name().is_empty() {
            return Err(Error::schema(format!("column {} has no name", position + 1), "name it, or remove it"));
        }
        if wanted[..position].iter().any(|earlier| earlier.name() == column.name()) {
            return Err(Error::schema(format!("two columns are named `{}`", column.name()), "rename one of them"));
        }
    }
    if destination.capabilities().folds_names() {
        fold_names(write, incoming, &mut wanted);
    }
    let names: Vec<&str> = wanted.iter().map(Column::name).collect();
    let key: Vec<&String> = if write.is_keyed() { write.key.iter().collect() } else { write.slice.keys().collect() };
    let key: Vec<usize> = key.into_iter().filter_map(|name| Name::parse(name).find(&names).ok()?).collect();
    let key_columns = |position: usize| key.contains(&position).then_some(key.len());
    let columns =
        wanted.into_iter().enumerate().map(|(position, column)| stored_as(column, key_columns(position), destination));
    Ok(Table::new(columns.collect::<Result<_>>()?))
}

/// The table's columns that are not among the `wanted` ones with their type.
fn replaced_columns(table: &Table, wanted: &Table, destination: &dyn Destination) -> Result<Vec<String>> {
    let stays = |own: &Column| {
        let is_alike = |other: &Column| (other.data_type(), other.max_length()) == (own.data_type(), own.max_length());
        wanted.column(own.name()).is_some_and(is_alike)
    };
    let replaced: Vec<String> =
        table.columns.iter().filter(|own| !stays(own)).map(|own| own.name().to_owned()).collect();
    if let Some(name) = replaced.iter().find(|name| table.partition_by.contains(name)) {
        let cause = "the table is partitioned by it, and the batch lacks it or has it in another type";
        return Err(Error::schema(cause, "write to a new table").in_column(name));
    }
    if !replaced.is_empty() && destination.capabilities().alterations() != Some(Alterations::WithCommit) {
        return Err(Error::unsupported(
            "the destination cannot replace columns in the commit of their rows, so a failed write would lose them",
            "drop them with `mergesink alter`, and overwrite with --schema evolve",
        ));
    }
    Ok(replaced)
}

fn add_incoming(write: &Write, incoming: &Incoming, table: &mut Table, destination: &dyn Destination) -> Result<()> {
    let mut added = Vec::new();
    for column in &incoming.columns {
        if column.name.as_str().is_empty() {
            return Err(Error::schema("an incoming column has no name", "name it, or remove it"));
        }
        if column.name.find(&table.names())?.is_none() {
            let data_type = column.data_type.clone().unwrap_or(DataType::Utf8);
            added.push(Column::new(Field::new(column.name.as_str(), data_type, true)));
        }
    }
    if destination.capabilities().folds_names() {
        fold_names(write, incoming, &mut added);
    }
    for column in added {
        table.columns.push(stored_as(column, None, destination)?);
    }
    Ok(())
}

/// Whether a history has a flag for its current versions. One of a tool that keeps none gets none unasked.
fn needs_flag(write: &Write, existing: Option<&Table>) -> Result<bool> {
    let (Some([from, _, flag]), Some(table)) = (write.validity_names(), existing) else { return Ok(true) };
    let (names, has) = (table.names(), |name: &str| Name::parse(name).find(&table.names()));
    let is_flagless = |start: usize| FLAGLESS_HISTORIES.iter().any(|[own, _]| own.eq_ignore_ascii_case(names[start]));
    Ok(write.is_current.is_some() || has(flag)?.is_some() || !has(from)?.is_some_and(is_flagless))
}

/// Refuses times that are plain text beside a sequence whose texts stand for numbers. They would put 10 before 9.
fn check_time_type(write: &Write, validity: Option<Validity>, table: &Table) -> Result<()> {
    let (Some(validity), Some(name)) = (validity, write.sequence.first()) else { return Ok(()) };
    let has_own_order = |column: &Column| column.is_respelt() || column.is_parsed();
    let is_respelt = Name::parse(name).find(&table.names())?.is_some_and(|own| has_own_order(&table.columns[own]));
    let is_text = |column: &Column| column.data_type().is_string() && !has_own_order(column);
    if is_respelt && [validity.from, validity.to].iter().any(|&column| is_text(&table[column])) {
        let cause = format!("the history's times would be text, which has another order than `{name}`");
        return Err(Error::schema(cause, "give the table validity columns of that column's type"));
    }
    Ok(())
}

/// The type of new validity columns: the sequence's, or else the clock's.
fn time_type(write: &Write, incoming: &Incoming, table: &Table) -> Result<DataType> {
    let clock = DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()));
    let Some(name) = write.sequence.first() else { return Ok(clock) };
    Ok(match Name::parse(name).find(&table.names())? {
        Some(position) => table.columns[position].data_type().clone(),
        None => incoming.find(name)?.and_then(|column| column.data_type.clone()).unwrap_or(clock),
    })
}

/// Puts new columns in upper case. One keeps its spelling if an option names it in double quotes, or if another has its upper case.
fn fold_names(write: &Write, incoming: &Incoming, columns: &mut [Column]) {
    let mut named: Vec<Name> = write.clone().column_names().map(|name| Name::parse(name)).collect();
    named.extend(incoming.columns.iter().map(|column| column.name.clone()));
    for position in 0..columns.len() {
        let name = columns[position].name();
        let folded = Name::literal(name).folded();
        let is_quoted = named.iter().any(|named| named.is_exact() && named.as_str() == name);
        if !is_quoted && columns.iter().all(|other| other.name() != folded) {
            columns[position].rename(folded);
        }
    }
}

/// A new column as the destination will store it. `key_size` is that of the key that it is in.
fn stored_as(mut wanted: Column, key_size: Option<usize>, destination: &dyn Destination) -> Result<Column> {
    let name = wanted.name().to_owned();
    destination.capabilities().limits().check_column_name(&name)?;
    if !destination.capabilities().can_create(wanted.data_type()) {
        return Err(Error::unsupported(
            format!("the destination has no type for {}", wanted.data_type()),
            "give the column another type, such as string, with --table-def",
        )
        .in_column(&name));
    }
    wanted.key_size = key_size;
    let mut stored = destination.new_column(wanted).map_err(|error| error.in_column(&name))?;
    stored.key_size = None;
    Ok(stored)
}

fn ensure_column(
    table: &mut Table,
    name: &str,
    data_type: DataType,
    destination: &dyn Destination,
) -> Result<TableIndex> {
    let mut name = Name::parse(name);
    if destination.capabilities().folds_names() && !name.is_exact() {
        name = Name::literal(&name.folded());
    }
    if let Some(position) = name.find(&table.names())? {
        return Ok(TableIndex(position));
    }
    if name.as_str().is_empty() {
        return Err(Error::usage("an option names a column with no name", "give it a name"));
    }
    table.columns.push(stored_as(Column::new(Field::new(name.as_str(), data_type, true)), None, destination)?);
    Ok(TableIndex(table.columns.len() - 1))
}
