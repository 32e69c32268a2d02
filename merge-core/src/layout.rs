//! Decides the table that a write needs: the one that exists or a new one, with its bookkeeping columns.

use arrow::datatypes::{DataType, Field, TimeUnit};

use crate::capabilities::Feature;
use crate::destination::Destination;
use crate::error::{Error, ErrorKind, Result};
use crate::incoming::{Incoming, find_incoming};
use crate::names::{Name, suggest};
use crate::spec::{SchemaPolicy, Write};
use crate::table::{Column, Table};

/// The table for a write, and the positions in it of the columns that options name.
pub(crate) struct Layout {
    pub(crate) table: Table,
    pub(crate) identity: Option<usize>,
    pub(crate) validity: Option<Validity>,
    pub(crate) watermark: Option<usize>,
    pub(crate) soft_delete: Option<usize>,
}

/// The positions of a history table's own columns.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Validity {
    pub(crate) from: usize,
    pub(crate) to: usize,
    pub(crate) current: usize,
}

impl Layout {
    pub(crate) fn decide(
        write: &Write,
        incoming: &[Incoming],
        existing: Option<&Table>,
        destination: &dyn Destination,
    ) -> Result<Self> {
        let mut table = match existing {
            Some(table) => table.clone(),
            None => new_table(write, incoming, destination)?,
        };
        if write.schema == SchemaPolicy::Evolve {
            add_incoming(write, incoming, &mut table, destination)?;
        }
        let time_type = time_type(write, incoming, &table)?;
        let mut taken = Vec::new();
        let mut ensure = |name: &str, data_type: DataType| {
            let position = ensure_column(&mut table, name, data_type, destination)?;
            if taken.contains(&position) {
                return Err(Error::usage(
                    format!("two options name the column `{name}`"),
                    "give each a column of its own",
                ));
            }
            taken.push(position);
            Ok((position, table.columns[position].data_type().clone()))
        };
        let identity = write.identity.as_deref().map(|name| ensure(name, DataType::Int64)).transpose()?;
        let mut validity = None;
        if let Some([from, to, current]) = write.validity_names() {
            let (from, time_type) = ensure(from, time_type)?;
            let (to, _) = ensure(to, time_type)?;
            let (current, _) = ensure(current, DataType::Boolean)?;
            validity = Some(Validity { from, to, current });
        }
        let watermark = write.watermark_column.as_deref().map(|name| ensure(name, DataType::Utf8)).transpose()?;
        let soft_delete = write.soft_delete.as_deref().map(|name| ensure(name, DataType::Boolean)).transpose()?;

        if existing.is_some_and(|before| before.columns.len() < table.columns.len()) {
            require(destination, Feature::AddColumns)?;
        }
        partition(write, &mut table, existing.is_some(), destination)?;
        let [identity, watermark, soft_delete] = [identity, watermark, soft_delete].map(|found| Some(found?.0));
        Ok(Self { table, identity, validity, watermark, soft_delete })
    }

    /// Whether the write fills this column itself, so that the input must not bring it.
    pub(crate) fn is_bookkeeping(&self, column: usize) -> bool {
        [self.watermark, self.soft_delete].contains(&Some(column))
            || self.validity.is_some_and(|own| [own.from, own.to, own.current].contains(&column))
    }
}

pub(crate) fn require(destination: &dyn Destination, feature: Feature) -> Result<()> {
    if destination.capabilities().has(feature) {
        return Ok(());
    }
    let example = match feature {
        Feature::BatchIds => ", such as --batch-id or a stream from a folder",
        Feature::Snapshots => ", such as --delete-missing",
        _ => "",
    };
    Err(Error::new(ErrorKind::Unsupported, format!("the destination cannot {}", feature.describe()))
        .with_remedy(format!("leave out the option that needs it{example}")))
}

/// The position of the table's column that an option names.
pub(crate) fn find_column(table: &Table, name: &str, flag: &str) -> Result<usize> {
    let names = table.names();
    let found = Name::parse(name).find(&names)?;
    found.ok_or_else(|| {
        Error::schema(format!("{flag} names `{name}`, which is not a column of the table"), suggest(name, &names))
    })
}

fn new_table(write: &Write, incoming: &[Incoming], destination: &dyn Destination) -> Result<Table> {
    let mut wanted: Vec<Column> = match &write.table_def {
        Some(definition) => definition.columns().to_vec(),
        None => {
            let names: Vec<&str> = incoming.iter().map(|column| column.name.as_str()).collect();
            let identity = write.identity.as_deref().map(|name| Name::parse(name).find(&names)).transpose()?.flatten();
            let columns = incoming.iter().enumerate().map(|(position, column)| {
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
    let key = write.key.iter().chain(write.slice.keys().filter(|_| !write.is_keyed()));
    let key: Vec<usize> = key.filter_map(|name| Name::parse(name).find(&names).ok()?).collect();
    let key_columns = |position: usize| key.contains(&position).then_some(key.len());
    let columns =
        wanted.into_iter().enumerate().map(|(position, column)| stored_as(column, key_columns(position), destination));
    Ok(Table::new(columns.collect::<Result<_>>()?))
}

fn add_incoming(write: &Write, incoming: &[Incoming], table: &mut Table, destination: &dyn Destination) -> Result<()> {
    let mut added = Vec::new();
    for column in incoming {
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

/// The type of new validity columns: the sequence's, or else the clock's.
fn time_type(write: &Write, incoming: &[Incoming], table: &Table) -> Result<DataType> {
    let clock = DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()));
    let Some(name) = write.sequence.first() else { return Ok(clock) };
    Ok(match Name::parse(name).find(&table.names())? {
        Some(position) => table.columns[position].data_type().clone(),
        None => find_incoming(name, incoming)?.and_then(|column| column.data_type.clone()).unwrap_or(clock),
    })
}

/// A column keeps its spelling if an option names it in double quotes, or if another has its upper case.
fn fold_names(write: &Write, incoming: &[Incoming], columns: &mut [Column]) {
    let mut named: Vec<Name> = write.clone().column_names().map(|name| Name::parse(name)).collect();
    named.extend(incoming.iter().map(|column| column.name.clone()));
    for position in 0..columns.len() {
        let name = columns[position].name();
        let folded = Name::literal(name).folded();
        let is_quoted = named.iter().any(|named| named.is_exact() && named.as_str() == name);
        if !is_quoted && columns.iter().all(|other| other.name() != folded) {
            columns[position].rename(folded);
        }
    }
}

/// `key_columns` is the size of the key that the column is in.
fn stored_as(wanted: Column, key_columns: Option<usize>, destination: &dyn Destination) -> Result<Column> {
    let name = wanted.name().to_owned();
    destination.capabilities().limits().check_column_name(&name)?;
    if !destination.capabilities().can_create(wanted.data_type()) {
        return Err(Error::new(
            ErrorKind::Unsupported,
            format!("the destination has no type for {}", wanted.data_type()),
        )
        .in_column(&name)
        .with_remedy("give the column another type, such as string, with --table-def"));
    }
    let stored = match key_columns {
        Some(count) => destination.new_key_column(wanted, count),
        None => destination.new_column(wanted),
    };
    stored.map_err(|error| error.in_column(&name))
}

fn ensure_column(table: &mut Table, name: &str, data_type: DataType, destination: &dyn Destination) -> Result<usize> {
    let mut name = Name::parse(name);
    if destination.capabilities().folds_names() && !name.is_exact() {
        name = Name::literal(&name.folded());
    }
    if let Some(position) = name.find(&table.names())? {
        return Ok(position);
    }
    if name.as_str().is_empty() {
        return Err(Error::usage("an option names a column with no name", "give it a name"));
    }
    table.columns.push(stored_as(Column::new(Field::new(name.as_str(), data_type, true)), None, destination)?);
    Ok(table.columns.len() - 1)
}

fn partition(write: &Write, table: &mut Table, exists: bool, destination: &dyn Destination) -> Result<()> {
    if write.partition_by.is_empty() {
        return Ok(());
    }
    require(destination, Feature::Partitions)?;
    let mut wanted = Vec::new();
    for name in &write.partition_by {
        let name = table.columns[find_column(table, name, "--partition-by")?].name().to_owned();
        if !wanted.contains(&name) {
            wanted.push(name);
        }
    }
    if exists && wanted != table.partition_by {
        return Err(Error::schema(
            format!("the table is partitioned by {:?}, not by {wanted:?}", table.partition_by),
            "leave --partition-by out, or write to a new table",
        ));
    }
    table.partition_by = wanted;
    Ok(())
}
