//! Parquet files for the cluster to read. They are in a hidden folder of the table, which the cluster can reach.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int32Array, RecordBatch, new_null_array};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use merge_core::{Error, ErrorKind, Result, Table};
use merge_lake::storage::{NewFile, STAGE_PREFIX, Storage, UncommittedFiles};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::Compression;
use parquet::errors::ParquetError;
use parquet::file::properties::EnabledStatistics;
use uuid::Uuid;

use super::sql;
use crate::format::encoding;

/// Each becomes a task of the cluster.
const FILE_BYTES: usize = 128 << 20;
const ROW_GROUP_BYTES: usize = 16 << 20;

/// Rows for the engine to read, as Parquet files below the table. Its columns are `shape` and the table's by position,
/// as `kit::sql` names them. Dropping it removes its files.
pub(super) struct Stage {
    /// The file that is being written, which must be closed before the others are removed.
    open: Option<ArrowWriter<Box<dyn NewFile>>>,
    files: UncommittedFiles,
    file_count: usize,
    table: Table,
    schema: SchemaRef,
    location: String,
    folder: String,
}

impl Stage {
    pub(super) fn new(storage: &Arc<dyn Storage>, table: &Table) -> Self {
        let columns = table.columns().iter().enumerate();
        let fields = columns.map(|(nth, column)| Field::new(format!("c{nth}"), column.data_type().clone(), true));
        Self {
            open: None,
            files: UncommittedFiles::new(Arc::clone(storage)),
            file_count: 0,
            table: table.clone(),
            schema: Arc::new(Schema::new(Vec::from_iter(fields.chain([Field::new("shape", DataType::Int32, true)])))),
            location: storage.to_string(),
            folder: format!("{STAGE_PREFIX}{}", Uuid::new_v4().simple()),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.file_count == 0
    }

    /// What a statement selects the staged rows from.
    pub(super) fn relation(&self) -> String {
        // Spark passes over a folder whose own name is hidden.
        sql::at_path("parquet", &format!("{}/{}/rows/", self.location, self.folder))
    }

    pub(super) fn add(&mut self, shape: usize, rows: &RecordBatch) -> Result<()> {
        let columns = self.table.columns().iter().map(|column| {
            let values = rows.column_by_name(column.name()).cloned();
            values.unwrap_or_else(|| new_null_array(column.data_type(), rows.num_rows()))
        });
        let shapes: ArrayRef = Arc::new(Int32Array::from_value(shape as i32, rows.num_rows()));
        let rows = RecordBatch::try_new(Arc::clone(&self.schema), columns.chain([shapes]).collect())?;
        let mut file = self.open.take().map_or_else(|| self.create(), Ok)?;
        file.write(&rows).map_err(write_error)?;
        let is_full = self.open.insert(file).bytes_written() >= FILE_BYTES;
        if is_full { self.close() } else { Ok(()) }
    }

    /// Makes all rows so far readable.
    pub(super) fn flush(&mut self) -> Result<()> {
        self.close().and_then(|()| self.files.wait_until_durable())
    }

    fn create(&mut self) -> Result<ArrowWriter<Box<dyn NewFile>>> {
        let file = self.files.create(&format!("{}/rows/{}.parquet", self.folder, self.file_count))?;
        self.file_count += 1;
        // Bounds leave NaN out, and Sail takes a column whose bounds are equal for that constant.
        let properties = encoding::writer_properties(Compression::SNAPPY)
            .set_statistics_enabled(EnabledStatistics::None)
            .set_max_row_group_bytes(Some(ROW_GROUP_BYTES));
        let options = ArrowWriterOptions::new().with_properties(properties.build()).with_skip_arrow_metadata(true);
        ArrowWriter::try_new_with_options(file, Arc::clone(&self.schema), options).map_err(write_error)
    }

    fn close(&mut self) -> Result<()> {
        let Some(file) = self.open.take() else { return Ok(()) };
        self.files.finish(file.into_inner().map_err(write_error)?.as_mut())
    }
}

fn write_error(error: ParquetError) -> Error {
    Error::new(ErrorKind::Destination, format!("cannot stage rows for the cluster: {error}"))
}
