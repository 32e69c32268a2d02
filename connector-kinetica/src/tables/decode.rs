//! Decodes Avro records into Arrow columns.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryArray, Float32Array, Float64Array, Int64Array, ListArray, RecordBatch, StringArray,
    TimestampMillisecondArray,
};
use arrow::datatypes::{Float32Type, Schema};
use merge_core::kit::cast_exactly;
use merge_core::{Error, ErrorKind, Result};

use super::types::StoredColumn;
use crate::protocol::{Reader, unexpected};

/// Reads one column of all records at a time, so that each loop has one type.
pub(crate) fn rows(records: &[&[u8]], columns: &[StoredColumn]) -> Result<RecordBatch> {
    let mut readers: Vec<Reader> = records.iter().map(|record| Reader(record)).collect();
    let (mut fields, mut arrays) = (Vec::new(), Vec::new());
    for stored in columns {
        let field = stored.column().field().clone();
        let typed = next_column(&mut readers, stored).and_then(|values| cast_exactly(&values, field.data_type()));
        arrays.push(typed.map_err(|error| {
            Error::new(ErrorKind::Destination, format!("a stored value cannot be read: {error}"))
                .in_column(&stored.name)
        })?);
        fields.push(field);
    }
    Ok(RecordBatch::try_new(Arc::new(Schema::new(fields)), arrays)?)
}

fn next_column(readers: &mut [Reader], stored: &StoredColumn) -> Result<ArrayRef> {
    Ok(match (stored.avro.as_str(), stored.kind().0) {
        ("long", "timestamp") => Arc::new(TimestampMillisecondArray::from(each(readers, stored, Reader::long)?)),
        ("int" | "long", _) => Arc::new(Int64Array::from(each(readers, stored, Reader::long)?)),
        ("float", _) => {
            Arc::new(Float32Array::from(each(readers, stored, |reader| reader.array().map(f32::from_le_bytes))?))
        }
        ("double", _) => {
            Arc::new(Float64Array::from(each(readers, stored, |reader| reader.array().map(f64::from_le_bytes))?))
        }
        ("bytes", "vector") => {
            let floats = |bytes: &[u8]| {
                bytes.as_chunks().0.iter().map(|float| Some(f32::from_le_bytes(*float))).collect::<Vec<_>>()
            };
            Arc::new(ListArray::from_iter_primitive::<Float32Type, _, _>(each(readers, stored, |reader| {
                reader.bytes().map(floats)
            })?))
        }
        ("bytes", _) => Arc::new(BinaryArray::from(each(readers, stored, Reader::bytes)?)),
        _ => Arc::new(StringArray::from(each(readers, stored, |reader| {
            std::str::from_utf8(reader.bytes()?).map_err(unexpected)
        })?)),
    })
}

fn each<'a, T>(
    readers: &mut [Reader<'a>],
    stored: &StoredColumn,
    read: impl Fn(&mut Reader<'a>) -> Result<T>,
) -> Result<Vec<Option<T>>> {
    let value = |reader: &mut Reader<'a>| match stored.null_branch {
        Some(branch) if reader.long()? == branch => Ok(None),
        _ => read(reader).map(Some),
    };
    readers.iter_mut().map(value).collect()
}
