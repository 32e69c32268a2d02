//! A new table's columns, given in Spark's JSON schema form.

use std::collections::HashMap;
use std::str::FromStr;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Fields, TimeUnit};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::error::{Error, Result};
use super::limits::{DEEPEST_NESTING, MOST_COLUMNS, is_within_depth};
use super::table::Column;

/// The columns to create a table with, as Spark's `schema.json()` prints them.
///
/// ```
/// let definition: merge_core::TableDef = r#"{"type": "struct", "fields": [
///     {"name": "id", "type": "long", "nullable": false},
///     {"name": "price", "type": "decimal(10,2)"}
/// ]}"#.parse()?;
/// # Ok::<(), merge_core::Error>(())
/// ```
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Value", into = "Value")]
pub struct TableDef {
    json: Value,
    columns: Vec<Column>,
}

impl TableDef {
    /// The columns. Each field's `metadata` becomes its Arrow metadata.
    pub fn columns(&self) -> &[Column] {
        &self.columns
    }

    /// A type as a definition spells it, if it can. Unsigned integers take the next wider type.
    pub fn type_json(data_type: &DataType) -> Option<Value> {
        Some(match data_type {
            DataType::Boolean => "boolean".into(),
            DataType::Int8 => "byte".into(),
            DataType::Int16 | DataType::UInt8 => "short".into(),
            DataType::Int32 | DataType::UInt16 => "integer".into(),
            DataType::Int64 | DataType::UInt32 => "long".into(),
            DataType::UInt64 => "decimal(20,0)".into(),
            DataType::Float32 => "float".into(),
            DataType::Float64 => "double".into(),
            DataType::Decimal128(precision, scale) => format!("decimal({precision},{scale})").into(),
            DataType::Utf8 => "string".into(),
            DataType::Binary => "binary".into(),
            DataType::Date32 => "date".into(),
            DataType::Time64(_) => "time".into(),
            DataType::Timestamp(_, Some(_)) => "timestamp".into(),
            DataType::Timestamp(_, None) => "timestamp_ntz".into(),
            DataType::List(item) => {
                json!({"type": "array", "elementType": Self::type_json(item.data_type())?, "containsNull": item.is_nullable()})
            }
            DataType::Struct(fields) => {
                let fields = fields.iter().map(|field| {
                    let metadata = field.metadata().get("comment").map_or_else(|| json!({}), |comment| json!({"comment": comment}));
                    let data_type = Self::type_json(field.data_type())?;
                    Some(json!({"name": field.name(), "type": data_type, "nullable": field.is_nullable(), "metadata": metadata}))
                });
                json!({"type": "struct", "fields": fields.collect::<Option<Vec<_>>>()?})
            }
            DataType::Map(entries, _) => {
                let DataType::Struct(pair) = entries.data_type() else { return None };
                let [key, value] = pair.as_ref() else { return None };
                let (key_type, value_type) = (Self::type_json(key.data_type())?, Self::type_json(value.data_type())?);
                json!({"type": "map", "keyType": key_type, "valueType": value_type, "valueContainsNull": value.is_nullable()})
            }
            _ => return None,
        })
    }
}

impl FromStr for TableDef {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match serde_json::from_str::<Value>(text) {
            Ok(json) => json.try_into(),
            // Only the parser that builds a value has a limit of depth.
            Err(_) if serde_json::from_str::<IgnoredAny>(text).is_ok() => Err(too_deep()),
            Err(error) => Err(invalid(format!("it is not JSON ({error})"))),
        }
    }
}

impl TryFrom<Value> for TableDef {
    type Error = Error;

    fn try_from(json: Value) -> Result<Self> {
        let columns: Vec<Column> = members(&json)?.iter().map(column).collect::<Result<_>>()?;
        if columns.len() > MOST_COLUMNS {
            return Err(Error::usage(
                format!("the table definition has over {MOST_COLUMNS} columns"),
                "nest some in a struct",
            ));
        }
        if !columns.iter().all(|column| is_within_depth(column.data_type(), DEEPEST_NESTING)) {
            return Err(too_deep());
        }
        Ok(Self { json, columns })
    }
}

impl From<TableDef> for Value {
    fn from(definition: TableDef) -> Self {
        definition.json
    }
}

fn invalid(why: String) -> Error {
    Error::usage(
        format!("the table definition cannot be used: {why}"),
        r#"write it as {"type": "struct", "fields": [{"name": "id", "type": "long", "nullable": false}]}"#,
    )
}

fn too_deep() -> Error {
    let cause = format!("the table definition is nested over {DEEPEST_NESTING} deep, or has over 40 levels of structs");
    Error::usage(cause, "give the deep column the type string, which holds JSON")
}

fn members(json: &Value) -> Result<&Vec<Value>> {
    json["fields"].as_array().filter(|fields| !fields.is_empty()).ok_or_else(|| invalid("it lists no `fields`".into()))
}

fn column(json: &Value) -> Result<Column> {
    let column = Column::new(field(json)?);
    let declared = json["metadata"]["__CHAR_VARCHAR_TYPE_STRING"].as_str().or(json["type"].as_str());
    Ok(match declared.and_then(text_length) {
        Some(length) => column.with_max_length(length),
        None => column,
    })
}

fn field(json: &Value) -> Result<Field> {
    let name = json["name"].as_str().ok_or_else(|| invalid("a field has no `name`".into()))?;
    let nullable = match &json["nullable"] {
        Value::Null => true,
        given => given.as_bool().ok_or_else(|| invalid(format!("`nullable` of `{name}` is not true or false")))?,
    };
    let entries = json["metadata"].as_object().into_iter().flatten();
    let metadata: HashMap<String, String> = entries
        .map(|(key, value)| (key.clone(), value.as_str().map_or_else(|| value.to_string(), str::to_owned)))
        .collect();
    let data_type = data_type(&json["type"]).map_err(|error| error.in_column(name))?;
    Ok(Field::new(name, data_type, nullable).with_metadata(metadata))
}

fn data_type(json: &Value) -> Result<DataType> {
    if let Some(name) = json.as_str() {
        return primitive(&name.to_lowercase()).ok_or_else(|| invalid(format!("`{name}` is not a type")));
    }
    let allows_null = |key: &str| json[key].as_bool().unwrap_or(true);
    match json["type"].as_str() {
        Some("struct") => Ok(DataType::Struct(members(json)?.iter().map(field).collect::<Result<Fields>>()?)),
        Some("array") => Ok(DataType::new_list(data_type(&json["elementType"])?, allows_null("containsNull"))),
        Some("map") => {
            let key = Field::new("key", data_type(&json["keyType"])?, false);
            let value = Field::new("value", data_type(&json["valueType"])?, allows_null("valueContainsNull"));
            Ok(DataType::Map(Arc::new(Field::new_struct("entries", vec![key, value], false)), false))
        }
        _ => Err(invalid(format!("`{json}` is not a type"))),
    }
}

fn primitive(name: &str) -> Option<DataType> {
    Some(match name {
        "boolean" => DataType::Boolean,
        "byte" | "tinyint" => DataType::Int8,
        "short" | "smallint" => DataType::Int16,
        "integer" | "int" => DataType::Int32,
        "long" | "bigint" => DataType::Int64,
        "float" => DataType::Float32,
        "double" => DataType::Float64,
        "string" => DataType::Utf8,
        "binary" => DataType::Binary,
        "date" => DataType::Date32,
        "time" => DataType::Time64(TimeUnit::Microsecond),
        "timestamp" => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
        "timestamp_ntz" => DataType::Timestamp(TimeUnit::Microsecond, None),
        "decimal" => DataType::Decimal128(10, 0),
        _ if text_length(name).is_some() => DataType::Utf8,
        _ => {
            let (precision, scale) = name.strip_prefix("decimal(")?.strip_suffix(')')?.split_once(',')?;
            let (precision, scale): (u8, u8) = (precision.trim().parse().ok()?, scale.trim().parse().ok()?);
            ((1..=38).contains(&precision) && scale <= precision)
                .then_some(DataType::Decimal128(precision, scale as i8))?
        }
    })
}

fn text_length(name: &str) -> Option<usize> {
    name.strip_prefix("varchar(").or_else(|| name.strip_prefix("char("))?.strip_suffix(')')?.trim().parse().ok()
}
