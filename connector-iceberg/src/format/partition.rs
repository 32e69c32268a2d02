//! Partition specs, as metadata has them and as a user spells them.

use merge_core::{Error, Name, Result};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::datum::Datum;
use super::schema::{Field, Primitive, Schema};
use super::transform::Transform;

/// The id of a table's first partition field.
pub(super) const FIRST_FIELD_ID: i32 = 1000;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct Spec {
    pub(crate) spec_id: i32,
    pub(crate) fields: Vec<SpecField>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct SpecField {
    pub(super) name: String,
    pub(super) transform: String,
    /// A transform of several columns has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) source_id: Option<i32>,
    pub(super) field_id: i32,
    #[serde(flatten)]
    other: Map<String, Value>,
}

/// What the files of one partition have in common: their spec, and a value for each of its fields.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Partition {
    pub(crate) spec_id: i32,
    pub(super) values: Vec<Option<Datum>>,
}

impl Spec {
    /// A new table's spec, from its plain partition `columns` and from `terms` such as `day(ts), bucket(16, id)`.
    pub(crate) fn new(schema: &Schema, columns: &[String], terms: &str) -> Result<Self> {
        let plain = columns.iter().map(|name| Ok((Transform::Identity, Name::literal(name))));
        let mut fields: Vec<SpecField> = Vec::new();
        for term in plain.chain(split_terms(terms).into_iter().map(parse_term)) {
            let ((transform, name), names) = (term?, Vec::from_iter(schema.fields.iter().map(|own| own.name.as_str())));
            let position =
                name.find(&names)?.ok_or_else(|| Error::unknown_name("column", name.as_str(), names.clone()))?;
            let source = &schema.fields[position];
            let mut name = match transform {
                Transform::Identity => source.name.clone(),
                Transform::Bucket(_) => format!("{}_bucket", source.name),
                Transform::Truncate(_) => format!("{}_trunc", source.name),
                other => format!("{}_{other}", source.name),
            };
            let is_taken = |name: &str| names.contains(&name) || fields.iter().any(|own| own.name == name);
            while transform != Transform::Identity && is_taken(&name) {
                name.push('_');
            }
            let is_time =
                |own: Transform| matches!(own, Transform::Year | Transform::Month | Transform::Day | Transform::Hour);
            let is_alike = |own: Transform| own == transform || is_time(own) && is_time(transform);
            if fields.iter().any(|own| own.source_id == Some(source.id) && own.transform().is_some_and(is_alike)) {
                return Err(Error::usage("it is partitioned twice in the same way", "keep one").in_column(&source.name));
            }
            let (field_id, source_id) = (FIRST_FIELD_ID + fields.len() as i32, Some(source.id));
            let field = SpecField { name, transform: transform.to_string(), source_id, field_id, other: Map::new() };
            field.resolve(std::slice::from_ref(schema))?;
            fields.push(field);
        }
        Ok(Self { spec_id: 0, fields })
    }

    /// Whether all of its rows are in one partition.
    pub(crate) fn is_unpartitioned(&self) -> bool {
        self.fields.iter().all(|field| field.transform() == Some(Transform::Void))
    }

    /// The position of the field that has a column's own value.
    pub(super) fn identity_of(&self, source_id: i32) -> Option<usize> {
        self.fields
            .iter()
            .position(|own| own.source_id == Some(source_id) && own.transform() == Some(Transform::Identity))
    }
}

/// The terms between the commas that are outside of brackets and quotes.
fn split_terms(terms: &str) -> Vec<&str> {
    let (mut depth, mut is_quoted) = (0, false);
    let ends_term = move |letter: char| {
        is_quoted ^= letter == '"';
        depth += if is_quoted { 0 } else { i32::from(letter == '(') - i32::from(letter == ')') };
        letter == ',' && depth == 0 && !is_quoted
    };
    terms.split(ends_term).map(str::trim).filter(|term| !term.is_empty()).collect()
}

/// A term as Spark spells it.
fn parse_term(term: &str) -> Result<(Transform, Name)> {
    let call = term.strip_suffix(')').and_then(|call| call.split_once('('));
    let Some((function, arguments)) = call else { return Ok((Transform::Identity, Name::parse(term))) };
    let function = function.trim().trim_end_matches(['s', 'S']);
    let (name, column) = match split_terms(arguments)[..] {
        [size, column] => (format!("{function}[{size}]"), column),
        [column] => (function.to_owned(), column),
        _ => Default::default(),
    };
    let remedy = "use year(COLUMN), month, day, hour, bucket(N, COLUMN), truncate(N, COLUMN) or a column's name";
    let transform = Transform::named(&name).ok_or_else(|| Error::usage(format!("`{term}` is no partition"), remedy))?;
    Ok((transform, Name::parse(column)))
}

impl SpecField {
    pub(super) fn transform(&self) -> Option<Transform> {
        Transform::named(&self.transform)
    }

    /// Its transform, the path to its source in the last of the `schemas` that has that, and the type of its values.
    pub(super) fn resolve<'a>(&self, schemas: &'a [Schema]) -> Result<(Transform, Vec<&'a Field>, Primitive)> {
        let resolved = || {
            let (transform, id) = (self.transform()?, self.source_id?);
            let path = schemas.iter().rev().find_map(|schema| schema.path_to(id))?;
            let result = transform.result(path.last()?.primitive()?)?;
            Some((transform, path, result))
        };
        resolved().ok_or_else(|| {
            let cause =
                format!("mergesink cannot compute the partition `{}`, a {} of that type", self.name, self.transform);
            Error::unsupported(cause, "partition the table in another way")
        })
    }
}
