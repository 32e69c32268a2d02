//! Splits new rows by a partition spec, and names each partition's folders.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::compute::{is_null, nullif};
use arrow::datatypes::{Float32Type, Float64Type, UInt32Type, UInt64Type};
use arrow::util::display::array_value_to_string;
use merge_core::{Error, ErrorKind, Result};
use merge_lake::files::by_values;

use super::columns::stored_values;
use super::datum::Datum;
use super::names::avro_name;
use super::partition::{Partition, Spec, SpecField};
use super::schema::{Field, Primitive, Schema};
use super::transform::Transform;

/// Divides new rows among the partitions of one spec.
pub(crate) struct Partitioner {
    spec: Spec,
    /// For each field but a void one, its transform, the path to its source, and the type of its values.
    sources: Vec<Option<(Transform, Vec<Field>, Primitive)>>,
}

impl Partitioner {
    pub(crate) fn new(spec: &Spec, schema: &Schema) -> Result<Self> {
        let source = |field: &SpecField| {
            let (transform, path, result) = field.resolve(std::slice::from_ref(schema))?;
            Ok((transform, path.into_iter().cloned().collect(), result))
        };
        let sources =
            spec.fields.iter().map(|own| (own.transform() != Some(Transform::Void)).then(|| source(own)).transpose());
        Ok(Self { spec: spec.clone(), sources: sources.collect::<Result<_>>()? })
    }

    pub(crate) fn split(&self, rows: &RecordBatch) -> Result<Vec<(Partition, RecordBatch)>> {
        let values = self.sources.iter().map(|source| {
            let Some((transform, path, _)) = source else { return Ok(None) };
            let (values, source) = source_values(rows, path)?;
            transform.apply(&values, source).map(Some).map_err(|error| error.in_column(&path[0].name))
        });
        let values: Vec<Option<ArrayRef>> = values.collect::<Result<_>>()?;
        let parts = by_values(rows, &values.iter().flatten().map(by_bits).collect::<Vec<_>>())?.into_iter();
        let partition = |row: usize| Partition {
            spec_id: self.spec.spec_id,
            values: values.iter().map(|own| Datum::of_row(own.as_ref()?, row)).collect(),
        };
        Ok(parts.map(|(first, rows)| (partition(first), rows)).collect())
    }

    /// The folders of a partition, ending in a slash. Only people read them, and one of an older spec has none.
    pub(crate) fn folders(&self, partition: &Partition) -> String {
        const LONGEST_PART: usize = 64;
        let plain = |text: &str| -> String {
            let safe =
                |letter: char| if letter.is_ascii_alphanumeric() || "-.".contains(letter) { letter } else { '_' };
            text.chars().take(LONGEST_PART).map(safe).collect()
        };
        let fields = self.spec.fields.iter().zip(&self.sources).zip(&partition.values);
        let folders =
            fields.filter(|_| partition.spec_id == self.spec.spec_id).filter_map(|((field, source), value)| {
                let result = source.as_ref()?.2;
                let text = value.as_ref().and_then(|value| array_value_to_string(&value.to_array(result)?, 0).ok());
                Some(format!(
                    "{}={}/",
                    plain(&avro_name(&field.name)),
                    plain(text.as_deref().map_or("null", |own| if own.is_empty() { "_" } else { own }))
                ))
            });
        folders.collect()
    }
}

/// The values at the end of a `path` through structs, in their stored type.
fn source_values(rows: &RecordBatch, path: &[Field]) -> Result<(ArrayRef, Primitive)> {
    let lacks = || Error::new(ErrorKind::Internal, "the rows lack a partition's source");
    let mut values = Arc::clone(rows.column_by_name(&path[0].name).ok_or_else(lacks)?);
    for member in &path[1..] {
        let inner = values.as_struct_opt().and_then(|own| own.column_by_name(&member.name)).ok_or_else(lacks)?;
        values = nullif(inner, &is_null(&values)?)?;
    }
    let leaf = &path[path.len() - 1];
    Ok((stored_values(values, &leaf.in_files()?)?, leaf.primitive().ok_or_else(lacks)?))
}

/// The two zeros of a float are two partitions.
fn by_bits(values: &ArrayRef) -> ArrayRef {
    match (values.as_primitive_opt::<Float32Type>(), values.as_primitive_opt::<Float64Type>()) {
        (Some(floats), _) => Arc::new(floats.unary::<_, UInt32Type>(f32::to_bits)),
        (_, Some(doubles)) => Arc::new(doubles.unary::<_, UInt64Type>(f64::to_bits)),
        _ => Arc::clone(values),
    }
}
