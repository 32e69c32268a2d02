//! A table's schema, as its metadata spells it.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename = "struct", rename_all = "kebab-case")]
pub(crate) struct Schema {
    #[serde(default)]
    pub(crate) schema_id: i32,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) identifier_field_ids: Vec<i32>,
    pub(crate) fields: Vec<Field>,
}

/// A column, a struct's member, a list's element, or a map's key or value.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Field {
    pub(crate) id: i32,
    pub(crate) name: String,
    pub(crate) required: bool,
    #[serde(rename = "type")]
    pub(crate) field_type: Type,
    /// Its description, its defaults, and whatever this writer does not know.
    #[serde(flatten)]
    pub(crate) other: Map<String, Value>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(from = "TypeJson", into = "TypeJson")]
pub(crate) enum Type {
    /// Its name, which need not be a known one.
    Primitive(String),
    Struct(Vec<Field>),
    List(Box<Field>),
    Map(Box<[Field; 2]>),
}

#[derive(Debug, Clone, Copy, PartialEq, derive_more::Display)]
#[display(rename_all = "lowercase")]
pub(crate) enum Primitive {
    Boolean,
    Int,
    Long,
    Float,
    Double,
    #[display("decimal({_0}, {_1})")]
    Decimal(u8, i8),
    Date,
    Time,
    #[display("timestamp{}{}", if *is_zoned { "tz" } else { "" }, if *in_nanos { "_ns" } else { "" })]
    Timestamp {
        is_zoned: bool,
        in_nanos: bool,
    },
    String,
    Uuid,
    #[display("fixed[{_0}]")]
    Fixed(i32),
    Binary,
}

impl Schema {
    /// The fields at every depth.
    pub(crate) fn all_fields(&self) -> Vec<&Field> {
        let (mut all, mut visited): (Vec<&Field>, _) = (self.fields.iter().collect(), 0);
        while let Some(field) = all.get(visited) {
            all.extend(field.field_type.children());
            visited += 1;
        }
        all
    }

    /// The field of an id, after the structs that it is in. There is none for one inside a list or a map.
    pub(crate) fn path_to(&self, id: i32) -> Option<Vec<&Field>> {
        fn among(fields: &[Field], id: i32) -> Option<Vec<&Field>> {
            fields.iter().find_map(|field| match &field.field_type {
                _ if field.id == id => Some(vec![field]),
                Type::Struct(members) => Some([vec![field], among(members, id)?].concat()),
                _ => None,
            })
        }
        among(&self.fields, id)
    }
}

impl Field {
    pub(crate) fn new(id: i32, name: &str, required: bool, field_type: Type) -> Self {
        Self { id, name: name.to_owned(), required, field_type, other: Map::new() }
    }

    /// `None` for a nested type, and for one that we do not know.
    pub(crate) fn primitive(&self) -> Option<Primitive> {
        let Type::Primitive(name) = &self.field_type else { return None };
        let name = name.to_lowercase().replace(' ', "");
        if let Some((precision, scale)) = name.strip_prefix("decimal(").and_then(|rest| rest.split_once(',')) {
            let precision = precision.parse().ok().filter(|digits| (1..=38).contains(digits))?;
            return Some(Primitive::Decimal(precision, scale.strip_suffix(')')?.parse().ok()?));
        }
        if let Some(length) = name.strip_prefix("fixed[") {
            return length.strip_suffix(']')?.parse().ok().filter(|length| *length > 0).map(Primitive::Fixed);
        }
        use Primitive as P;
        let timestamps = [(false, false), (false, true), (true, false), (true, true)]
            .map(|(is_zoned, in_nanos)| P::Timestamp { is_zoned, in_nanos });
        let others =
            [P::Boolean, P::Int, P::Long, P::Float, P::Double, P::Date, P::Time, P::String, P::Uuid, P::Binary];
        others.into_iter().chain(timestamps).find(|known| known.to_string() == name)
    }
}

impl Type {
    pub(crate) fn children(&self) -> &[Field] {
        match self {
            Self::Primitive(_) => &[],
            Self::Struct(members) => members,
            Self::List(element) => std::slice::from_ref(element),
            Self::Map(pair) => pair.as_slice(),
        }
    }
}

impl From<Primitive> for Type {
    fn from(primitive: Primitive) -> Self {
        Self::Primitive(primitive.to_string())
    }
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum TypeJson {
    Primitive(String),
    Nested(NestedJson),
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "lowercase", rename_all_fields = "kebab-case")]
enum NestedJson {
    Struct { fields: Vec<Field> },
    List { element_id: i32, element: Type, element_required: bool },
    Map { key_id: i32, key: Type, value_id: i32, value: Type, value_required: bool },
}

impl From<TypeJson> for Type {
    fn from(json: TypeJson) -> Self {
        match json {
            TypeJson::Primitive(name) => Self::Primitive(name),
            TypeJson::Nested(NestedJson::Struct { fields }) => Self::Struct(fields),
            TypeJson::Nested(NestedJson::List { element_id, element, element_required }) => {
                Self::List(Field::new(element_id, "element", element_required, element).into())
            }
            TypeJson::Nested(NestedJson::Map { key_id, key, value_id, value, value_required }) => Self::Map(
                [Field::new(key_id, "key", true, key), Field::new(value_id, "value", value_required, value)].into(),
            ),
        }
    }
}

impl From<Type> for TypeJson {
    fn from(own: Type) -> Self {
        Self::Nested(match own {
            Type::Primitive(name) => return Self::Primitive(name),
            Type::Struct(fields) => NestedJson::Struct { fields },
            Type::List(element) => NestedJson::List {
                element_id: element.id,
                element_required: element.required,
                element: element.field_type,
            },
            Type::Map(pair) => {
                let [key, value] = *pair;
                NestedJson::Map {
                    key_id: key.id,
                    key: key.field_type,
                    value_id: value.id,
                    value_required: value.required,
                    value: value.field_type,
                }
            }
        })
    }
}
