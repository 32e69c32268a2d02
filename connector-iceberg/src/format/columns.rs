//! Converts between Iceberg's fields and Arrow's. Rows have a UUID as text and `fixed` as any bytes, and files do not.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, FixedSizeBinaryArray, make_array};
use arrow::datatypes::{DataType, Field as ArrowField, FieldRef, TimeUnit};
use merge_core::kit::{cast_exactly, is_within_depth};
use merge_core::{Column, Error, Result};
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;
use uuid::Uuid;

use super::metadata::Metadata;
use super::properties::length_property;
use super::schema::{Field, Primitive, Type};

/// The columns of row lineage.
pub(crate) const ROW_ID: &str = "_row_id";
pub(crate) const SEQUENCE_NUMBER: &str = "_last_updated_sequence_number";

pub(crate) fn lineage_fields() -> [Field; 2] {
    [(2_147_483_540, ROW_ID), (2_147_483_539, SEQUENCE_NUMBER)]
        .map(|(id, name)| Field::new(id, name, false, Primitive::Long.into()))
}

pub(super) fn id_of(field: &ArrowField) -> Option<i32> {
    field.metadata().get(PARQUET_FIELD_ID_META_KEY)?.parse().ok()
}

impl Primitive {
    /// The type of its values in rows.
    pub(super) fn data_type(self) -> DataType {
        match self {
            Self::Boolean => DataType::Boolean,
            Self::Int => DataType::Int32,
            Self::Long => DataType::Int64,
            Self::Float => DataType::Float32,
            Self::Double => DataType::Float64,
            Self::Decimal(precision, scale) => DataType::Decimal128(precision, scale),
            Self::Date => DataType::Date32,
            Self::Time => DataType::Time64(TimeUnit::Microsecond),
            Self::Timestamp { is_zoned, in_nanos } => DataType::Timestamp(
                if in_nanos { TimeUnit::Nanosecond } else { TimeUnit::Microsecond },
                is_zoned.then(|| "UTC".into()),
            ),
            Self::String | Self::Uuid => DataType::Utf8,
            Self::Fixed(_) | Self::Binary => DataType::Binary,
        }
    }

    /// The same in files.
    pub(super) fn stored_type(self) -> DataType {
        match self {
            Self::Uuid => DataType::FixedSizeBinary(16),
            Self::Fixed(length) => DataType::FixedSizeBinary(length),
            other => other.data_type(),
        }
    }

    /// The type for the values of a [new column](stored_column).
    pub(super) fn of(data_type: &DataType) -> Option<Self> {
        Some(match data_type {
            DataType::Boolean => Self::Boolean,
            DataType::Int32 => Self::Int,
            DataType::Int64 => Self::Long,
            DataType::Float32 => Self::Float,
            DataType::Float64 => Self::Double,
            DataType::Decimal128(precision, scale) => Self::Decimal(*precision, *scale),
            DataType::Date32 => Self::Date,
            DataType::Time64(TimeUnit::Microsecond) => Self::Time,
            DataType::Timestamp(TimeUnit::Microsecond, zone) => {
                Self::Timestamp { is_zoned: zone.is_some(), in_nanos: false }
            }
            DataType::Utf8 => Self::String,
            DataType::Binary => Self::Binary,
            _ => return None,
        })
    }
}

impl Field {
    /// The field as rows have it, with its id.
    pub(crate) fn in_rows(&self) -> Result<ArrowField> {
        self.to_arrow(Primitive::data_type)
    }

    /// The same as files have it.
    pub(crate) fn in_files(&self) -> Result<ArrowField> {
        self.to_arrow(Primitive::stored_type)
    }

    fn to_arrow(&self, leaf_type: fn(Primitive) -> DataType) -> Result<ArrowField> {
        let children = self.field_type.children().iter().map(|child| child.to_arrow(leaf_type));
        let mut children: Vec<ArrowField> = children.collect::<Result<_>>()?;
        let data_type = match &self.field_type {
            Type::Struct(_) => DataType::Struct(children.into()),
            Type::List(_) => DataType::List(children.remove(0).with_name("item").into()),
            Type::Map(_) => DataType::Map(ArrowField::new_struct("entries", children, false).into(), false),
            Type::Primitive(name) => leaf_type(self.primitive().ok_or_else(|| {
                let cause = format!("mergesink cannot read or write the type {name}");
                Error::unsupported(cause, "use a table without such a column").in_column(&self.name)
            })?),
        };
        let id = HashMap::from([(PARQUET_FIELD_ID_META_KEY.to_owned(), self.id.to_string())]);
        Ok(ArrowField::new(&self.name, data_type, !self.required).with_metadata(id))
    }

    pub(super) fn to_column(&self, metadata: &Metadata) -> Result<Column> {
        let column = Column::new(self.in_rows()?).with_default(self.has_write_default());
        Ok(match self.primitive() {
            Some(Primitive::Uuid) => column.parsed().with_sort_key(str::to_owned),
            Some(Primitive::Fixed(length)) => column
                .with_max_length(length as usize)
                .with_rule("is shorter than the column's fixed length", too_short),
            Some(Primitive::String) if let Some(length) = metadata.number(&length_property(self.id)) => {
                column.with_max_length(length as usize)
            }
            _ => column,
        })
    }
}

fn too_short(column: &Column, values: &dyn Array) -> Option<usize> {
    let is_short = |bytes: Option<&[u8]>| bytes.is_some_and(|bytes| Some(bytes.len()) < column.max_length());
    values.as_binary_opt::<i32>()?.iter().position(is_short)
}

/// A UUID in the spelling that it is read in, or why it is none.
pub(crate) fn uuid_text(text: &str) -> Result<String, String> {
    Uuid::try_parse(text.trim()).map(|uuid| uuid.to_string()).map_err(|_| "is no UUID".to_owned())
}

/// A new column as Iceberg stores it, which has only two sizes of integers.
pub(crate) fn stored_column(wanted: Column) -> Result<Column> {
    /// A struct takes three levels of JSON, of which the parser of the metadata reads 128.
    const DEEPEST: usize = 38;
    if !is_within_depth(wanted.data_type(), DEEPEST) {
        return Err(Error::unsupported(
            format!("the column is nested over {DEEPEST} deep"),
            "give it the type string with --table-def, and it is stored as JSON",
        ));
    }
    let stored = known_type(wanted.data_type());
    Ok(wanted.with_data_type(stored))
}

fn known_type(data_type: &DataType) -> DataType {
    use DataType as T;
    let member = |field: &FieldRef| Arc::new(field.as_ref().clone().with_data_type(known_type(field.data_type())));
    match data_type {
        T::Int8 | T::Int16 | T::UInt8 | T::UInt16 => T::Int32,
        T::UInt32 => T::Int64,
        T::UInt64 => T::Decimal128(20, 0),
        T::Decimal128(precision, scale @ ..0) => T::Decimal128((precision + scale.unsigned_abs()).min(38), 0),
        T::List(item) => T::List(member(item)),
        T::Struct(fields) => T::Struct(fields.iter().map(member).collect()),
        T::Map(entries, sorted) => T::Map(member(entries), *sorted),
        other => other.clone(),
    }
}

/// The values of a row's field, with each leaf in the type that a file's `stored` field has for it.
pub(crate) fn stored_values(values: ArrayRef, stored: &ArrowField) -> Result<ArrayRef> {
    let to = stored.data_type();
    let children: Vec<&FieldRef> = match to {
        DataType::FixedSizeBinary(_) => {
            return fixed_values(&values, to).map_err(|error| error.in_column(stored.name()));
        }
        DataType::Struct(members) if has_fixed_leaf(to) => members.iter().collect(),
        DataType::List(child) | DataType::Map(child, _) if has_fixed_leaf(to) => vec![child],
        _ => return Ok(values),
    };
    let data = values.to_data();
    let converted = data.child_data().iter().zip(children).map(|(own, field)| {
        let own = stored_values(make_array(own.clone()), field)?;
        Ok(cast_exactly(&own, field.data_type())?.to_data())
    });
    let converted = converted.collect::<Result<_>>()?;
    Ok(make_array(data.into_builder().data_type(to.clone()).child_data(converted).build()?))
}

fn has_fixed_leaf(data_type: &DataType) -> bool {
    match data_type {
        DataType::Struct(members) => members.iter().any(|member| has_fixed_leaf(member.data_type())),
        DataType::List(child) | DataType::Map(child, _) => has_fixed_leaf(child.data_type()),
        other => matches!(other, DataType::FixedSizeBinary(_)),
    }
}

fn fixed_values(values: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    let Some(texts) = values.as_string_opt::<i32>() else { return cast_exactly(values, to) };
    let parse = |text: &str| {
        Uuid::try_parse(text.trim())
            .map_err(|_| Error::bad_row(format!("the value {text:.80?} is no UUID"), "correct it"))
    };
    let uuids: Vec<Option<Uuid>> = texts.iter().map(|text| text.map(parse).transpose()).collect::<Result<_>>()?;
    Ok(Arc::new(FixedSizeBinaryArray::try_from_sparse_iter_with_size(uuids.into_iter(), 16)?))
}
