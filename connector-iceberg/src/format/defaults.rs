//! The values that a field has in older files, and in new rows that lack it.

use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryArray, StringArray};
use merge_core::kit::cast_exactly;
use merge_core::{Error, Result};
use serde_json::Value;

use super::schema::{Field, Primitive, Schema, Type};

pub(super) const INITIAL_DEFAULT: &str = "initial-default";
const WRITE_DEFAULT: &str = "write-default";

impl Field {
    pub(super) fn has_write_default(&self) -> bool {
        self.other.get(WRITE_DEFAULT).is_some_and(|value| !value.is_null())
    }
}

/// The columns that have a default for new rows, each with that as an array of one.
///
/// # Errors
/// A struct's member has one. By the time rows arrive here, a member that they lacked looks like a NULL.
pub(crate) fn write_defaults(schema: &Schema) -> Result<Vec<(String, ArrayRef)>> {
    if let Some(member) = schema.all_fields().into_iter().skip(schema.fields.len()).find(|own| own.has_write_default())
    {
        let cause =
            format!("mergesink cannot write to a struct that has a member with a default, as `{}`", member.name);
        return Err(Error::unsupported(cause, "remove that member's write-default"));
    }
    let of_column = |field: &Field| Ok(default_value(field, WRITE_DEFAULT)?.map(|own| (field.name.clone(), own)));
    schema.fields.iter().map(of_column).filter_map(Result::transpose).collect()
}

/// A field's default of one `kind`, as an array of one. `None` stands for NULL.
pub(super) fn default_value(field: &Field, kind: &str) -> Result<Option<ArrayRef>> {
    let Some(json) = field.other.get(kind).filter(|json| !json.is_null()) else { return Ok(None) };
    let data_type = field.in_rows()?.data_type().clone();
    let value = || -> Option<ArrayRef> {
        if is_bytes(field) {
            return Some(Arc::new(BinaryArray::from_iter_values([hex::decode(json.as_str()?).ok()?])));
        }
        let texts: ArrayRef = Arc::new(StringArray::from(vec![text_of(by_names(json, field, kind)?)]));
        cast_exactly(&texts, &data_type).ok()
    };
    value().map(Some).ok_or_else(|| {
        let cause = format!("mergesink cannot read its {kind} {json}");
        Error::unsupported(cause, "use a table without such a default").in_column(&field.name)
    })
}

fn is_bytes(field: &Field) -> bool {
    matches!(field.primitive(), Some(Primitive::Binary | Primitive::Fixed(_)))
}

fn text_of(json: Value) -> String {
    json.as_str().map_or_else(|| json.to_string(), str::to_owned)
}

/// A value as JSON usually has it. Iceberg names a struct's members by id, and lists a map's keys and values apart.
fn by_names(json: &Value, field: &Field, kind: &str) -> Option<Value> {
    let all = |list: &Value, field: &Field| {
        list.as_array()?.iter().map(|item| by_names(item, field, kind)).collect::<Option<Vec<_>>>()
    };
    match &field.field_type {
        _ if json.is_null() => Some(Value::Null),
        Type::Primitive(_) => (!is_bytes(field)).then(|| json.clone()),
        Type::List(element) => all(json, element).map(Value::Array),
        Type::Map(pair) => {
            let keys = all(&json["keys"], &pair[0])?.into_iter().map(text_of);
            Some(Value::Object(keys.zip(all(&json["values"], &pair[1])?).collect()))
        }
        Type::Struct(members) => {
            let of_member = |member: &Field| {
                let own = json.get(member.id.to_string()).or(member.other.get(kind)).unwrap_or(&Value::Null);
                Some((member.name.clone(), by_names(own, member, kind)?))
            };
            members.iter().map(of_member).collect::<Option<_>>().map(Value::Object)
        }
    }
}
