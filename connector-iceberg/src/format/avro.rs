//! Reads and writes the Avro files of manifests, whose fields are known by their ids.

use std::sync::Once;

use apache_avro::schema::RecordField;
use apache_avro::types::Value;
use apache_avro::validator::{RecordFieldNameValidator, set_record_field_name_validator};
use apache_avro::{AvroResult, Codec, Decimal, Reader, Schema, Writer};
use merge_core::Result;
use serde_json::{Value as Json, json};
use uuid::Uuid;

use super::datum::{Datum, float_of, shortest_bytes};
use super::schema::Primitive;
use crate::error::{damaged, unwritable};

/// The ids of a record's fields, each with those of the record that it holds or lists, if any.
struct Ids(Vec<(Option<i64>, Ids)>);

/// A record that has been read. A field that is missing, NULL or of another type gives `None`.
pub(super) struct Record<'a> {
    ids: &'a Ids,
    values: Vec<(String, Value)>,
}

/// Lets a field have any name. Java and pyiceberg leave letters such as `ñ` in those of partitions, against Avro's rules.
/// The library has this setting only for the whole process, and only until its first use.
fn allow_any_name() {
    struct AnyName;
    impl RecordFieldNameValidator for AnyName {
        fn validate(&self, _: &str) -> AvroResult<()> {
            Ok(())
        }
    }
    static ALLOWED: Once = Once::new();
    ALLOWED.call_once(|| drop(set_record_field_name_validator(Box::new(AnyName))));
}

/// Gives each record of a file to `take`, which returns `None` for one that lacks something.
pub(super) fn read<T>(bytes: &[u8], location: &str, mut take: impl FnMut(Record) -> Option<T>) -> Result<Vec<T>> {
    allow_any_name();
    let reader = Reader::new(bytes).map_err(|error| damaged(location, error))?;
    let ids = Ids::of(reader.writer_schema());
    // The header and each block end in the same marker.
    let (before, marker) = bytes.split_at(bytes.len().saturating_sub(16));
    let records = reader.map(|value| {
        let record = Record::new(&ids, value.map_err(|error| damaged(location, error))?);
        record.and_then(&mut take).ok_or_else(|| damaged(location, "an entry lacks a required field"))
    });
    let records: Vec<T> = records.collect::<Result<_>>()?;
    if !records.is_empty() && !before.windows(marker.len()).any(|own| own == marker) {
        return Err(damaged(location, "it is cut off"));
    }
    Ok(records)
}

impl Ids {
    fn of(schema: &Schema) -> Self {
        let id = |field: &RecordField| field.custom_attributes.get("field-id").and_then(Json::as_i64);
        match schema {
            Schema::Record(record) => Self(record.fields.iter().map(|own| (id(own), Self::of(&own.schema))).collect()),
            Schema::Array(array) => Self::of(&array.items),
            Schema::Union(union) => Self(union.variants().iter().flat_map(|own| Self::of(own).0).collect()),
            _ => Self(Vec::new()),
        }
    }
}

fn without_union(value: Value) -> Value {
    if let Value::Union(_, inner) = value { *inner } else { value }
}

pub(super) fn integer(value: Value) -> Option<i64> {
    if let Some(Datum::Integer(number)) = datum(value) { Some(number) } else { None }
}

pub(super) fn bytes(value: Value) -> Option<Vec<u8>> {
    if let Some(Datum::Bytes(bytes)) = datum(value) { Some(bytes) } else { None }
}

fn datum(value: Value) -> Option<Datum> {
    Some(match without_union(value) {
        Value::Boolean(value) => Datum::Boolean(value),
        Value::Int(value) | Value::Date(value) => Datum::Integer(value.into()),
        Value::Long(value)
        | Value::TimeMicros(value)
        | Value::TimestampMicros(value)
        | Value::TimestampNanos(value)
        | Value::LocalTimestampMicros(value)
        | Value::LocalTimestampNanos(value) => Datum::Integer(value),
        Value::Float(value) => Datum::float(value.into()),
        Value::Double(value) => Datum::float(value),
        Value::Decimal(value) => Datum::decimal(&Vec::try_from(&value).ok()?)?,
        Value::Bytes(bytes) | Value::Fixed(_, bytes) => Datum::Bytes(bytes),
        Value::String(text) => Datum::Bytes(text.into()),
        Value::Uuid(uuid) => Datum::Bytes(uuid.into()),
        _ => return None,
    })
}

impl<'a> Record<'a> {
    fn new(ids: &'a Ids, value: Value) -> Option<Self> {
        if let Value::Record(values) = without_union(value) { Some(Self { ids, values }) } else { None }
    }

    fn take(&mut self, id: i32) -> Option<(&'a Ids, Value)> {
        let position = self.ids.0.iter().position(|own| own.0 == Some(id.into()))?;
        let value = std::mem::replace(&mut self.values.get_mut(position)?.1, Value::Null);
        Some((&self.ids.0[position].1, without_union(value)))
    }

    pub(super) fn has(&self, id: i32) -> bool {
        self.ids.0.iter().any(|own| own.0 == Some(id.into()))
    }

    pub(super) fn datum(&mut self, id: i32) -> Option<Datum> {
        datum(self.take(id)?.1)
    }

    pub(super) fn integer(&mut self, id: i32) -> Option<i64> {
        integer(self.take(id)?.1)
    }

    pub(super) fn boolean(&mut self, id: i32) -> Option<bool> {
        if let Datum::Boolean(value) = self.datum(id)? { Some(value) } else { None }
    }

    pub(super) fn bytes(&mut self, id: i32) -> Option<Vec<u8>> {
        bytes(self.take(id)?.1)
    }

    pub(super) fn text(&mut self, id: i32) -> Option<String> {
        String::from_utf8(self.bytes(id)?).ok()
    }

    pub(super) fn record(&mut self, id: i32) -> Option<Self> {
        self.take(id).and_then(|(ids, value)| Self::new(ids, value))
    }

    pub(super) fn records(&mut self, id: i32) -> Option<Vec<Self>> {
        let (ids, Value::Array(items)) = self.take(id)? else { return None };
        items.into_iter().map(|item| Self::new(ids, item)).collect()
    }

    pub(super) fn integers(&mut self, id: i32) -> Option<Vec<i64>> {
        let (_, Value::Array(items)) = self.take(id)? else { return None };
        items.into_iter().map(integer).collect()
    }

    /// A map by field id, which Avro has as a list of pairs.
    pub(super) fn map<T>(&mut self, id: i32, value: fn(Value) -> Option<T>) -> Vec<(i32, T)> {
        let pair = |record: Self| {
            let mut both = record.values.into_iter().map(|own| own.1);
            Some((integer(both.next()?)? as i32, value(both.next()?)?))
        };
        self.records(id).into_iter().flatten().filter_map(pair).collect()
    }
}

/// A file of `records`, whose fields are in the order of the `schema`'s.
pub(super) fn write(
    schema: &Json,
    metadata: Vec<(&str, String)>,
    records: impl Iterator<Item = Value>,
) -> Result<Vec<u8>> {
    allow_any_name();
    let schema = Schema::parse(schema.clone()).map_err(unwritable)?;
    let mut writer = Writer::with_codec(&schema, Vec::new(), Codec::Deflate(Default::default())).map_err(unwritable)?;
    for (key, value) in metadata {
        writer.add_user_metadata(key.to_owned(), value).map_err(unwritable)?;
    }
    for record in records {
        writer.unvalidated_append_value_ref(&record).map_err(unwritable)?;
    }
    writer.into_inner().map_err(unwritable)
}

pub(super) fn required(id: i32, name: &str, avro_type: impl Into<Json>) -> Json {
    json!({"name": name, "type": avro_type.into(), "field-id": id})
}

pub(super) fn optional(id: i32, name: &str, avro_type: impl Into<Json>) -> Json {
    json!({"name": name, "type": ["null", avro_type.into()], "default": null, "field-id": id})
}

pub(super) fn record_type(name: &str, fields: Vec<Json>) -> Json {
    json!({"type": "record", "name": name, "fields": fields})
}

pub(super) fn list_type(element_id: i32, element: impl Into<Json>) -> Json {
    json!({"type": "array", "items": element.into(), "element-id": element_id})
}

/// A map by field id. Its values have the id after its keys'.
pub(super) fn map_type(key_id: i32, value: &str) -> Json {
    let fields = vec![required(key_id, "key", "int"), required(key_id + 1, "value", value)];
    json!({"type": "array", "logicalType": "map", "items": record_type(&format!("k{key_id}_v{}", key_id + 1), fields)})
}

/// The type of the partition field of an `id`.
pub(super) fn primitive_type(id: i32, of: Primitive) -> Json {
    let fixed = |size: i32| json!({"type": "fixed", "name": format!("fixed_{id}"), "size": size});
    let (mut avro_type, logical) = match of {
        Primitive::Boolean
        | Primitive::Int
        | Primitive::Long
        | Primitive::Float
        | Primitive::Double
        | Primitive::String => {
            return of.to_string().into();
        }
        Primitive::Binary => return "bytes".into(),
        Primitive::Fixed(size) => return fixed(size),
        Primitive::Uuid => (fixed(16), "uuid"),
        Primitive::Date => (json!({"type": "int"}), "date"),
        Primitive::Time => (json!({"type": "long"}), "time-micros"),
        Primitive::Timestamp { in_nanos: false, .. } => (json!({"type": "long"}), "timestamp-micros"),
        Primitive::Timestamp { in_nanos: true, .. } => (json!({"type": "long"}), "timestamp-nanos"),
        Primitive::Decimal(precision, scale) => {
            let mut digits = fixed(shortest_bytes(10_i128.pow(precision.into()) - 1).len() as i32);
            (digits["precision"], digits["scale"]) = (precision.into(), scale.into());
            (digits, "decimal")
        }
    };
    avro_type["logicalType"] = logical.into();
    avro_type
}

pub(super) fn primitive_value(datum: &Datum, of: Primitive) -> Value {
    match (datum.clone(), of) {
        (Datum::Boolean(value), _) => value.into(),
        (Datum::Integer(value), Primitive::Int | Primitive::Date) => (value as i32).into(),
        (Datum::Integer(value), _) => value.into(),
        (Datum::Float(ordered), Primitive::Float) => (float_of(ordered) as f32).into(),
        (Datum::Float(ordered), _) => float_of(ordered).into(),
        (Datum::Decimal(digits), _) => Decimal::new(shortest_bytes(digits)).map_or(Value::Null, Value::Decimal),
        (Datum::Bytes(bytes), Primitive::String) => String::from_utf8_lossy(&bytes).into_owned().into(),
        (Datum::Bytes(bytes), Primitive::Uuid) => Uuid::from_slice(&bytes).map_or(Value::Null, Value::Uuid),
        (Datum::Bytes(bytes), Primitive::Fixed(_)) => Value::Fixed(bytes.len(), bytes),
        (Datum::Bytes(bytes), _) => Value::Bytes(bytes),
    }
}

/// The value of an [`optional`] field.
pub(super) fn maybe(value: Option<impl Into<Value>>) -> Value {
    value.map_or_else(|| Value::Union(0, Value::Null.into()), |value| Value::Union(1, Box::new(value.into())))
}

/// A record of these `values`, under the names that its type has for them.
pub(super) fn record(record_type: &Json, values: impl IntoIterator<Item = Value>) -> Value {
    let names = record_type["fields"].as_array().into_iter().flatten().filter_map(|field| field["name"].as_str());
    Value::Record(names.map(str::to_owned).zip(values).collect())
}

/// The value of a [map](map_type), which is left out if it is empty.
pub(super) fn map<T>(pairs: &[(i32, T)], value: impl Fn(&T) -> Value) -> Value {
    let pair = |(id, own): &(i32, T)| Value::Record(vec![("key".into(), (*id).into()), ("value".into(), value(own))]);
    maybe((!pairs.is_empty()).then(|| Value::Array(pairs.iter().map(pair).collect())))
}
