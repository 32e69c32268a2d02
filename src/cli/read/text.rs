//! What the formats of `read` share: values as text, and the outcome of printing.

use arrow::array::{ArrayRef, AsArray, RecordBatch, StringArray};
use arrow::datatypes::DataType;
use merge_core::Result;
use merge_core::kit::cast_exactly;

pub(super) type Printed = Result<(), Box<dyn std::error::Error + Send + Sync>>;

pub(super) fn as_text(values: &ArrayRef) -> Result<StringArray> {
    match values.as_binary_opt::<i32>() {
        Some(bytes) => Ok(bytes.iter().map(|bytes| Some(format!("\\x{}", hex::encode(bytes?)))).collect()),
        None => Ok(cast_exactly(values, &DataType::Utf8)?.as_string().clone()),
    }
}

/// Each column's values as text.
pub(super) fn texts_of(rows: &RecordBatch) -> Result<Vec<StringArray>> {
    let columns = rows.columns().iter().zip(rows.schema_ref().fields());
    columns.map(|(values, field)| as_text(values).map_err(|error| error.in_column(field.name()))).collect()
}
