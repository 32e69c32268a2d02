//! The table that a look-up reads, with the columns that it names.

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{DataType, Field, TimeUnit};

use crate::contract::{Column, Destination, Error, ErrorKind, Name, Result, Table, suggest};
use crate::destinations::read_by_keys;
use crate::events::constant;
use crate::modes::{Presence, beginning_of_time};
use crate::record::Recalled;
use crate::spec::{Lookup, Write};

pub(super) struct Dimension {
    pub(super) name: String,
    table: Table,
    /// The columns to match, in the order of the look-up's `on`.
    pub(super) key: Vec<Column>,
    pub(super) value: Column,
    pub(super) default: Option<ArrayRef>,
    pub(super) presence: Presence,
    /// The type in which a row's time and the versions' are compared, if the look-up has a time.
    pub(super) time: Option<Column>,
}

impl Dimension {
    /// `zone` is that of the input's times that have none.
    pub(super) async fn read(destination: &dyn Destination, lookup: &Lookup, zone: Option<&str>) -> Result<Self> {
        let recalled = Recalled::read(destination, &Write::append(&lookup.table), Vec::new()).await?;
        let table = recalled.table.clone().ok_or_else(|| {
            Error::new(ErrorKind::NotFound, format!("there is no table {}", lookup.table))
                .with_remedy("check its name, or write it in the same job")
        })?;
        let find = |name: &String| match Name::parse(name).find(&table.names())? {
            Some(position) => Ok(table.columns[position].clone()),
            None => {
                Err(Error::schema(format!("{} has no column `{name}`", lookup.table), suggest(name, &table.names())))
            }
        };
        let (key, value) = (lookup.on.values().map(find).collect::<Result<Vec<_>>>()?, find(&lookup.column)?);
        let names: Vec<String> = lookup.on.values().cloned().collect();
        let presence = recalled.presence(destination, &lookup.table, &names, lookup.at.is_some()).await?;
        let time = match (&lookup.at, presence.start()) {
            (None, _) => None,
            (Some(_), Some(start)) => Some(time_column(start, zone)),
            (Some(_), None) => {
                let cause = format!("`at` needs versions, and {} is no history", lookup.table);
                return Err(Error::schema(cause, "leave `at` out, or write that table in mode type-2"));
            }
        };
        let default = lookup.default.as_deref().map(|text| constant(text, &value, "the default")).transpose()?;
        Ok(Self { name: lookup.table.clone(), table, key, value, default, presence, time })
    }

    /// The rows of the distinct `keys`. They start with the key.
    pub(super) async fn rows_of(&self, destination: &dyn Destination, keys: &RecordBatch) -> Result<Vec<RecordBatch>> {
        read_by_keys(destination, (&self.name, &self.table), keys, &self.columns()).await
    }

    pub(super) fn columns(&self) -> Vec<String> {
        let mut names: Vec<String> = self.key.iter().map(|column| column.name().to_owned()).collect();
        for name in [self.value.name()].into_iter().chain(self.presence.columns()) {
            if !names.iter().any(|known| known == name) {
                names.push(name.to_owned());
            }
        }
        names
    }

    pub(super) fn no_rows(&self) -> RecordBatch {
        let columns = self.columns().into_iter().filter_map(|name| self.table.column(&name).cloned());
        RecordBatch::new_empty(Table::new(columns.collect()).nullable_schema())
    }

    /// The write that gives the table a row with nothing but its key. In a history that holds from before any fact.
    pub(super) fn placeholder_write(&self) -> Write {
        let exactly = |column: &Column| format!("\"{}\"", column.name().replace('"', "\"\""));
        let mut write = match self.presence.start() {
            Some(start) => Write::history(&self.name).as_of(beginning_of_time(start)),
            None => Write::insert_missing(&self.name),
        };
        if !self.key.contains(&self.value) && self.value.data_type().is_numeric() {
            write.identity = Some(exactly(&self.value));
        }
        write.key(self.key.iter().map(exactly)).in_order(true)
    }
}

/// A column that holds both the starts of versions and any time between two of them.
fn time_column(start: &Column, zone: Option<&str>) -> Column {
    let data_type = match start.data_type() {
        DataType::Date32 => DataType::Timestamp(TimeUnit::Microsecond, None),
        DataType::Timestamp(unit, own) => DataType::Timestamp((*unit).max(TimeUnit::Microsecond), own.clone()),
        _ => return start.clone(),
    };
    let column = Column::new(Field::new(start.name(), data_type, true));
    zone.or(start.time_zone.0.as_deref()).into_iter().fold(column, Column::with_time_zone)
}
