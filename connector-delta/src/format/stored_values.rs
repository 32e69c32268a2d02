//! Turns a file's values into the table's: members found by the mapping, narrower types widened, old calendars refused.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, MapArray, StructArray, new_null_array};
use arrow::datatypes::{DataType, FieldRef, Schema, TimeUnit, TimestampMicrosecondType};
use merge_core::kit::{cast_exactly, has_old_dates, marks_old_calendar};
use merge_core::{Error, Result};
use parquet::file::metadata::FileMetaData;

use super::mapping::Mapping;

#[derive(Clone, Copy)]
pub(crate) struct Conversion {
    pub(crate) mapping: Mapping,
    pub(crate) has_old_calendar: bool,
}

impl Conversion {
    pub(crate) fn new(mapping: Mapping, footer: &FileMetaData) -> Self {
        let has_int96 =
            footer.schema_descr().columns().iter().any(|leaf| leaf.physical_type() == parquet::basic::Type::INT96);
        let mut entries = footer.key_value_metadata().into_iter().flatten();
        let has_old_calendar =
            entries.any(|entry| marks_old_calendar(&entry.key, entry.value.as_deref().unwrap_or_default(), has_int96));
        Self { mapping, has_old_calendar }
    }

    pub(crate) fn convert(self, values: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
        Ok(match (values.data_type(), to) {
            (DataType::Struct(stored), DataType::Struct(members)) => {
                let structs = values.as_struct();
                let columns = members.iter().map(|member| match self.mapping.find(member, stored) {
                    Some(position) => self.convert(structs.column(position), member.data_type()),
                    None => Ok(new_null_array(member.data_type(), structs.len())),
                });
                Arc::new(StructArray::try_new(
                    members.clone(),
                    columns.collect::<Result<_>>()?,
                    structs.nulls().cloned(),
                )?)
            }
            (DataType::List(_), DataType::List(item)) => {
                let lists = values.as_list::<i32>();
                let items = self.convert(lists.values(), item.data_type())?;
                Arc::new(ListArray::try_new(Arc::clone(item), lists.offsets().clone(), items, lists.nulls().cloned())?)
            }
            (DataType::Map(..), DataType::Map(entries, sorted)) => {
                let (maps, DataType::Struct(pair)) = (values.as_map(), entries.data_type()) else {
                    return cast_exactly(values, to);
                };
                let sides = maps
                    .entries()
                    .columns()
                    .iter()
                    .zip(pair)
                    .map(|(side, field)| self.convert(side, field.data_type()));
                let pairs = StructArray::try_new(pair.clone(), sides.collect::<Result<_>>()?, None)?;
                Arc::new(MapArray::try_new(
                    Arc::clone(entries),
                    maps.offsets().clone(),
                    pairs,
                    maps.nulls().cloned(),
                    *sorted,
                )?)
            }
            // Old writers stored text without saying that it is.
            (DataType::Binary, DataType::Utf8) => {
                Arc::new(arrow::array::StringArray::try_from_binary(values.as_binary().clone())?)
            }
            _ => self.check_calendar(cast_exactly(values, to)?)?,
        })
    }

    /// Checks the calendar of the dates and times in a checkpoint's statistics, which are structs at every level.
    pub(crate) fn check_bounds(self, values: &ArrayRef) -> Result<()> {
        match values.data_type() {
            DataType::Struct(_) => values.as_struct().columns().iter().try_for_each(|member| self.check_bounds(member)),
            DataType::Timestamp(TimeUnit::Microsecond, None) => {
                let instants = values.as_primitive::<TimestampMicrosecondType>().clone().with_timezone_utc();
                self.check_calendar(Arc::new(instants)).map(drop)
            }
            _ => self.check_calendar(Arc::clone(values)).map(drop),
        }
    }

    fn check_calendar(self, values: ArrayRef) -> Result<ArrayRef> {
        if self.has_old_calendar && has_old_dates(&values) {
            let cause =
                "a file has dates before 1582 or times before 1900 in Spark's legacy calendar, which would shift";
            return Err(Error::unsupported(
                cause,
                "have Spark rewrite the table with datetimeRebaseModeInWrite and int96RebaseModeInWrite CORRECTED",
            ));
        }
        Ok(values)
    }
}

/// Spark's INT96 times read as nanoseconds by default, which wrap outside the years 1677 to 2262.
pub(crate) fn in_microseconds(schema: &Schema) -> Schema {
    fn convert(field: &FieldRef) -> FieldRef {
        let data_type = match field.data_type() {
            DataType::Timestamp(TimeUnit::Nanosecond, None) => DataType::Timestamp(TimeUnit::Microsecond, None),
            DataType::List(item) => DataType::List(convert(item)),
            DataType::Struct(fields) => DataType::Struct(fields.iter().map(convert).collect()),
            DataType::Map(entries, sorted) => DataType::Map(convert(entries), *sorted),
            other => other.clone(),
        };
        Arc::new(field.as_ref().clone().with_data_type(data_type))
    }
    Schema::new(schema.fields().iter().map(convert).collect::<Vec<_>>())
}
