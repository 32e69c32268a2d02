//! Column mapping: the names and ids under which files store a table's fields, at every depth.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Fields};
use merge_core::Result;
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;
use serde_json::Value;
use uuid::Uuid;

use super::actions::Metadata;
use super::properties::COLUMN_MAPPING;
use super::protocol::Protocol;
use super::schema;

const ID: &str = "delta.columnMapping.id";
const PHYSICAL_NAME: &str = "delta.columnMapping.physicalName";
const LARGEST_ID: &str = "delta.columnMapping.maxColumnId";

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Mapping {
    None,
    Name,
    Id,
}

impl Mapping {
    pub(crate) fn of(protocol: &Protocol, metadata: &Metadata) -> Self {
        match metadata
            .property(COLUMN_MAPPING)
            .filter(|_| protocol.has("columnMapping"))
            .map(str::to_lowercase)
            .as_deref()
        {
            Some("name") => Self::Name,
            Some("id") => Self::Id,
            _ => Self::None,
        }
    }

    pub(crate) fn stored_name(self, field: &Field) -> &str {
        field.metadata().get(PHYSICAL_NAME).filter(|_| self != Self::None).unwrap_or(field.name())
    }

    /// Where a table's field is among a file's. Those added since the file was written are not.
    pub(crate) fn find(self, field: &Field, stored: &Fields) -> Option<usize> {
        if let (Self::Id, Some(id)) = (self, field.metadata().get(ID)) {
            return stored.iter().position(|other| other.metadata().get(PARQUET_FIELD_ID_META_KEY) == Some(id));
        }
        let name = self.stored_name(field);
        let in_any_case = || stored.iter().position(|other| other.name().to_lowercase() == name.to_lowercase());
        stored.iter().position(|other| other.name() == name).or_else(in_any_case)
    }

    /// The field as new files store it.
    pub(crate) fn stored_field(self, field: &Field) -> FieldRef {
        let data_type = match field.data_type() {
            DataType::Struct(members) => {
                DataType::Struct(members.iter().map(|member| self.stored_field(member)).collect())
            }
            DataType::List(item) => DataType::List(self.stored_field(item)),
            DataType::Map(entries, sorted) => DataType::Map(self.stored_field(entries), *sorted),
            other => other.clone(),
        };
        let id = if self != Self::None { field.metadata().get(ID) } else { None };
        let metadata: HashMap<_, _> =
            id.map(|id| (PARQUET_FIELD_ID_META_KEY.to_owned(), id.clone())).into_iter().collect();
        Arc::new(Field::new(self.stored_name(field), data_type, field.is_nullable()).with_metadata(metadata))
    }
}

/// The metadata of a field that files have under this name.
pub(super) fn stored_as(name: &str) -> HashMap<String, String> {
    HashMap::from([(PHYSICAL_NAME.to_owned(), name.to_owned())])
}

/// Gives every field that lacks them an id and a physical name. Fields that files hold already `keep_names`.
pub(crate) fn assign(metadata: &mut Metadata, keep_names: bool) -> Result<()> {
    let recorded = metadata.property(LARGEST_ID).and_then(|id| id.parse().ok());
    let mut largest: i64 = recorded.unwrap_or(0);
    schema::edit_fields(&metadata.schema_string, &mut |field| {
        largest = largest.max(field["metadata"][ID].as_i64().unwrap_or(0))
    })?;
    let largest_before = largest;
    let assigned = schema::edit_fields(&metadata.schema_string, &mut |field| {
        if field["metadata"][ID].is_null() {
            largest += 1;
            let name = if keep_names { field["name"].clone() } else { Value::from(format!("col-{}", Uuid::new_v4())) };
            field["metadata"][ID] = largest.into();
            field["metadata"][PHYSICAL_NAME] = name;
        }
    })?;
    if largest > largest_before {
        metadata.schema_string = assigned;
        metadata.configuration.insert(LARGEST_ID.to_owned(), largest.to_string());
    }
    Ok(())
}
