//! Turns a file's values into the table's: members found by the layout, narrower types widened, old calendars refused.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, MapArray, StructArray, UInt32Array, new_null_array};
use arrow::compute::take;
use arrow::datatypes::{DataType, Field, FieldRef, Schema, TimeUnit, TimestampMicrosecondType};
use merge_core::kit::{cast_exactly, has_old_dates, marks_old_calendar};
use merge_core::{Error, Result};
use parquet::file::metadata::FileMetaData;

use super::snapshot::Layout;

/// The calendar of a file's dates and times.
#[derive(Clone, Copy)]
pub struct Calendar {
    /// Whether it is the Julian one before 1582, as in Spark 2.
    pub is_old: bool,
}

/// What the values of one file go through.
pub(crate) struct Conversion<'a, F> {
    pub(crate) layout: &'a dyn Layout<F>,
    pub(crate) file: &'a F,
    pub(crate) calendar: Calendar,
}

impl<F> Conversion<'_, F> {
    /// So many values of a field that the file lacks.
    pub(crate) fn absent(&self, field: &Field, is_column: bool, count: usize) -> Result<ArrayRef> {
        Ok(match self.layout.absent_value(self.file, field, is_column)? {
            Some(value) => take(&cast_exactly(&value, field.data_type())?, &UInt32Array::from(vec![0; count]), None)?,
            None => new_null_array(field.data_type(), count),
        })
    }

    pub(crate) fn convert(&self, values: &ArrayRef, field: &Field) -> Result<ArrayRef> {
        let to = field.data_type();
        Ok(match (values.data_type(), to) {
            (DataType::Struct(stored), DataType::Struct(members)) => {
                let structs = values.as_struct();
                let columns = members.iter().map(|member| match self.layout.find(member, stored) {
                    Some(position) => self.convert(structs.column(position), member),
                    None => self.absent(member, false, structs.len()),
                });
                Arc::new(StructArray::try_new(
                    members.clone(),
                    columns.collect::<Result<_>>()?,
                    structs.nulls().cloned(),
                )?)
            }
            (DataType::List(_), DataType::List(item)) => {
                let lists = values.as_list::<i32>();
                let items = self.convert(lists.values(), item)?;
                Arc::new(ListArray::try_new(Arc::clone(item), lists.offsets().clone(), items, lists.nulls().cloned())?)
            }
            (DataType::Map(..), DataType::Map(entries, sorted)) => {
                let (maps, DataType::Struct(pair)) = (values.as_map(), entries.data_type()) else {
                    return cast_exactly(values, to);
                };
                let sides = maps.entries().columns().iter().zip(pair).map(|(side, field)| self.convert(side, field));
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
            // A cast would take `007` for 7.
            (DataType::Utf8, _)
                if (to.is_primitive() || *to == DataType::Boolean) && values.null_count() < values.len() =>
            {
                return Err(Error::unsupported(
                    format!("a file has text, although the table's type is {to}"),
                    "write that file's rows again in the table's types, or roll the table back to a version in which the column is text",
                ));
            }
            _ => self.calendar.check(cast_exactly(values, to)?)?,
        })
    }
}

impl Calendar {
    /// The one that a footer names.
    pub fn of(footer: &FileMetaData) -> Self {
        let has_int96 =
            footer.schema_descr().columns().iter().any(|leaf| leaf.physical_type() == parquet::basic::Type::INT96);
        let mut entries = footer.key_value_metadata().into_iter().flatten();
        let is_old =
            entries.any(|entry| marks_old_calendar(&entry.key, entry.value.as_deref().unwrap_or_default(), has_int96));
        Self { is_old }
    }

    /// Checks the calendar of the dates and times in statistics, which are structs at every level.
    pub fn check_bounds(self, values: &ArrayRef) -> Result<()> {
        match values.data_type() {
            DataType::Struct(_) => values.as_struct().columns().iter().try_for_each(|member| self.check_bounds(member)),
            DataType::Timestamp(TimeUnit::Microsecond, None) => {
                let instants = values.as_primitive::<TimestampMicrosecondType>().clone().with_timezone_utc();
                self.check(Arc::new(instants)).map(drop)
            }
            _ => self.check(Arc::clone(values)).map(drop),
        }
    }

    fn check(self, values: ArrayRef) -> Result<ArrayRef> {
        if self.is_old && has_old_dates(&values) {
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
pub fn in_microseconds(schema: &Schema) -> Schema {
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
