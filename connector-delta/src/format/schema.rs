//! Converts between the log's `schemaString` and columns.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef};
use merge_core::kit::is_within_depth;
use merge_core::{Column, Error, ErrorKind, Result, TableDef, TablePlan};
use serde_json::{Value, json};

use crate::error::log_error;

/// Where Spark keeps the length of a `char` or a `varchar`, which are plain strings to Delta.
const DECLARED_TEXT_TYPE: &str = "__CHAR_VARCHAR_TYPE_STRING";

/// The table's columns, from its schema. Delta's schema form is Spark's, which is also that of a table definition.
pub(crate) fn columns(schema_string: &str) -> Result<Vec<Column>> {
    match schema_string.parse::<TableDef>() {
        Ok(definition) => Ok(definition.columns().iter().cloned().map(with_padding).collect()),
        Err(error) => Err(Error::unsupported(
            "its type is one that mergesink cannot read or write",
            "use a table without variant, void and interval columns",
        )
        .in_column(error.column().unwrap_or_default())),
    }
}

/// Spark pads a `char` when it writes, and again when it reads what other writers have left short.
fn with_padding(column: Column) -> Column {
    let declared = column.field().metadata().get(DECLARED_TEXT_TYPE);
    if declared.is_some_and(|declared| declared.starts_with("char(")) { column.padded() } else { column }
}

/// A new column as Delta stores it. Delta has no unsigned integers, so they take the next wider type.
pub(crate) fn stored_column(wanted: Column) -> Result<Column> {
    if let Some(key) =
        wanted.field().metadata().keys().find(|key| key.starts_with("delta.") || *key == "CURRENT_DEFAULT")
    {
        return Err(Error::unsupported(
            format!("mergesink cannot create a column with {key}"),
            "take it out of the table definition; --identity numbers a plain integer column",
        ));
    }
    /// A struct takes three levels of JSON, of which the log's parser reads 128.
    const DEEPEST: usize = 40;
    if !is_within_depth(wanted.data_type(), DEEPEST) {
        return Err(Error::unsupported(
            format!("the column is nested over {DEEPEST} deep"),
            "give it the type string with --table-def, and it is stored as JSON",
        ));
    }
    let stored = signed(wanted.data_type());
    Ok(wanted.with_data_type(stored))
}

fn signed(data_type: &DataType) -> DataType {
    let member = |field: &FieldRef| Arc::new(field.as_ref().clone().with_data_type(signed(field.data_type())));
    match data_type {
        DataType::UInt8 => DataType::Int16,
        DataType::UInt16 => DataType::Int32,
        DataType::UInt32 => DataType::Int64,
        DataType::UInt64 => DataType::Decimal128(20, 0),
        DataType::Decimal128(precision, scale @ ..0) => {
            DataType::Decimal128((precision + scale.unsigned_abs()).min(38), 0)
        }
        DataType::List(item) => DataType::List(member(item)),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(member).collect()),
        DataType::Map(entries, sorted) => DataType::Map(member(entries), *sorted),
        other => other.clone(),
    }
}

/// The schema with more columns at its end. The JSON of the others is left as it is.
pub(crate) fn with_columns(schema_string: Option<&str>, columns: &[Column]) -> Result<String> {
    let mut fields = match schema_string.map(serde_json::from_str::<Value>).transpose().map_err(log_error)? {
        Some(schema) => schema["fields"].as_array().cloned().unwrap_or_default(),
        None => Vec::new(),
    };
    for column in columns {
        let mut field = type_json(&DataType::Struct(vec![column.field().clone()].into()))?["fields"][0].take();
        if let Some(length) = column.max_length() {
            field["metadata"][DECLARED_TEXT_TYPE] = format!("varchar({length})").into();
        }
        fields.push(field);
    }
    let schema = json!({"type": "struct", "fields": fields});
    check_names(&schema).map(|()| schema.to_string())
}

/// The schema with the column's type in place of the one that it had.
pub(crate) fn with_type_of(schema_string: &str, column: &Column) -> Result<String> {
    let mut schema: Value = serde_json::from_str(schema_string).map_err(log_error)?;
    for field in schema["fields"].as_array_mut().into_iter().flatten().filter(|field| field["name"] == column.name()) {
        merge_types(&mut field["type"], type_json(column.data_type())?);
        match column.max_length() {
            Some(length) => field["metadata"][DECLARED_TEXT_TYPE] = format!("varchar({length})").into(),
            None if column.data_type().is_nested() => {}
            None => _ = field["metadata"].as_object_mut().map(|notes| notes.remove(DECLARED_TEXT_TYPE)),
        }
    }
    check_names(&schema).map(|()| schema.to_string())
}

/// Makes a type the `wanted` one. The members that it has keep their notes, such as their stored names.
fn merge_types(own: &mut Value, mut wanted: Value) {
    if !own.is_object() || !wanted.is_object() {
        return *own = wanted;
    }
    for inner in ["elementType", "keyType", "valueType"] {
        if let Some((own, wanted)) = own.get_mut(inner).zip(wanted.get_mut(inner)) {
            merge_types(own, wanted.take());
        }
    }
    let (Some(Value::Array(members)), Value::Array(wanted)) = (own.get_mut("fields"), wanted["fields"].take()) else {
        return;
    };
    for (position, mut member) in wanted.into_iter().enumerate() {
        match members.get_mut(position) {
            Some(own) => merge_types(&mut own["type"], member["type"].take()),
            None => members.push(member),
        }
    }
}

/// The schema without the columns that the plan drops, and with the names that it gives.
pub(crate) fn with_names_of(schema_string: &str, plan: &TablePlan) -> Result<String> {
    let mut schema: Value = serde_json::from_str(schema_string).map_err(log_error)?;
    let Some(fields) = schema["fields"].as_array_mut() else { return Err(log_error("its schema has no fields")) };
    fields.retain(|field| !plan.dropped_columns().iter().any(|name| field["name"] == **name));
    for (old, new) in plan.renamed_columns() {
        fields.iter_mut().filter(|field| field["name"] == **old).for_each(|field| field["name"] = new.as_str().into());
    }
    Ok(schema.to_string())
}

/// Checks every struct in a type.
fn check_names(data_type: &Value) -> Result<()> {
    let Some(fields) = data_type["fields"].as_array() else {
        return ["elementType", "keyType", "valueType"]
            .iter()
            .filter_map(|inner| data_type.get(inner))
            .try_for_each(check_names);
    };
    let mut seen = std::collections::HashMap::new();
    for name in fields.iter().filter_map(|field| field["name"].as_str()) {
        if let Some(other) = seen.insert(name.to_lowercase(), name) {
            return Err(Error::schema(format!("Delta cannot tell `{other}` from `{name}`"), "rename one of them"));
        }
    }
    if fields.is_empty() {
        return Err(Error::unsupported("Delta has no struct without members", "drop the column"));
    }
    fields.iter().try_for_each(|field| check_names(&field["type"]))
}

fn type_json(data_type: &DataType) -> Result<Value> {
    TableDef::type_json(data_type)
        .ok_or_else(|| Error::new(ErrorKind::Unsupported, format!("Delta has no type for {data_type}")))
}

pub(crate) fn has_naive_timestamp(schema_string: &str) -> bool {
    all_fields(schema_string).iter().any(|field| matches!(field.data_type(), DataType::Timestamp(_, None)))
}

/// The name of a field, at any depth, that has the key in its metadata.
pub(crate) fn column_with(schema_string: &str, key: &str) -> Option<String> {
    all_fields(schema_string).iter().find(|field| field.metadata().contains_key(key)).map(|field| field.name().clone())
}

/// The name of each field, at any depth, that has the key in its metadata, with its value.
pub(crate) fn notes(schema_string: &str, key: &str) -> Vec<(String, String)> {
    let note = |field: &Field| Some((field.name().clone(), field.metadata().get(key)?.clone()));
    all_fields(schema_string).iter().filter_map(note).collect()
}

/// The schema after `edit` has seen the JSON of every field, at any depth.
pub(crate) fn edit_fields(schema_string: &str, edit: &mut dyn FnMut(&mut Value)) -> Result<String> {
    fn visit(data_type: &mut Value, edit: &mut dyn FnMut(&mut Value)) {
        for (key, inner) in data_type.as_object_mut().into_iter().flatten() {
            match (key.as_str(), inner) {
                ("fields", Value::Array(fields)) => fields.iter_mut().for_each(|field| {
                    edit(field);
                    visit(&mut field["type"], edit);
                }),
                ("elementType" | "keyType" | "valueType", inner) => visit(inner, edit),
                _ => {}
            }
        }
    }
    let mut schema: Value = serde_json::from_str(schema_string).map_err(log_error)?;
    visit(&mut schema, edit);
    Ok(schema.to_string())
}

fn all_fields(schema_string: &str) -> Vec<Field> {
    let schema = merge_core::Table::new(columns(schema_string).unwrap_or_default()).schema();
    schema.flattened_fields().into_iter().cloned().collect()
}
