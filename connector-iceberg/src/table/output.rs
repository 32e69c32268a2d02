//! Where a write's data files go, which columns they have, and how the manifests describe them.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{Field as ArrowField, Schema, SchemaRef};
use merge_core::{Result, Table};
use merge_lake::files::{FileFormat, FinishedFile, Output};
use merge_lake::storage::UncommittedFiles;
use parquet::arrow::ArrowSchemaConverter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::{LogicalType, Type as PhysicalType};
use parquet::errors::ParquetError;
use parquet::file::properties::WriterPropertiesBuilder;
use parquet::schema::types::{SchemaDescriptor, Type, TypePtr};

use crate::error::unwritable;
use crate::format::{
    DataFile, Entry, Field, Measurer, Metadata, Metrics, Partition, Partitioner, Primitive, file_name_of,
    lineage_fields, stored_values,
};

struct DataFiles {
    /// The folder's location, and its name in the storage.
    location: String,
    name: String,
    partitioner: Partitioner,
    measurer: Measurer,
    stored: SchemaRef,
    parquet_schema: SchemaDescriptor,
}

/// The output for a table that has this `metadata` after the commit. `table` has the types of the rows.
pub(crate) fn data_output(
    uncommitted: Arc<UncommittedFiles>,
    table: &Table,
    metadata: &Metadata,
) -> Result<Output<DataFile>> {
    let (schema, location) = (metadata.schema()?, metadata.data_folder());
    let lineage = if metadata.format_version >= 3 { lineage_fields().to_vec() } else { Vec::new() };
    let stored: Vec<ArrowField> = schema.fields.iter().chain(&lineage).map(Field::in_files).collect::<Result<_>>()?;
    let columns = table.columns().iter().map(|column| column.field()).chain(&stored[schema.fields.len()..]);
    let rows = Arc::new(Schema::new(columns.cloned().collect::<Vec<_>>()));
    let stored = Arc::new(Schema::new(stored));
    let uuids = schema.all_fields().into_iter().filter(|field| field.primitive() == Some(Primitive::Uuid));
    let plain = ArrowSchemaConverter::new().with_coerce_types(true).convert(&stored).map_err(unwritable)?;
    let root = with_uuids(&plain.root_schema_ptr(), &uuids.map(|field| field.id).collect::<Vec<_>>());
    let files = DataFiles {
        name: file_name_of(&location),
        location,
        partitioner: Partitioner::new(metadata.spec_of(metadata.default_spec_id)?, schema)?,
        measurer: Metrics::measurer(metadata, schema),
        stored: Arc::clone(&stored),
        parquet_schema: SchemaDescriptor::new(root.map_err(unwritable)?),
    };
    Ok(Output::new(uncommitted, files, [Arc::clone(&rows), rows, stored], Some(metadata.codec())))
}

/// A Parquet type, with the leaves of these `ids` marked as UUIDs.
fn with_uuids(own: &TypePtr, ids: &[i32]) -> Result<TypePtr, ParquetError> {
    let about = own.get_basic_info();
    Ok(Arc::new(match own.as_ref() {
        Type::GroupType { fields, .. } => Type::GroupType {
            basic_info: about.clone(),
            fields: fields.iter().map(|field| with_uuids(field, ids)).collect::<Result<_, _>>()?,
        },
        _ if about.has_id() && ids.contains(&about.id()) => {
            Type::primitive_type_builder(about.name(), PhysicalType::FIXED_LEN_BYTE_ARRAY)
                .with_length(16)
                .with_logical_type(Some(LogicalType::Uuid))
                .with_repetition(about.repetition())
                .with_id(Some(about.id()))
                .build()?
        }
        _ => return Ok(Arc::clone(own)),
    }))
}

impl FileFormat<DataFile> for DataFiles {
    fn split(&self, rows: &RecordBatch) -> Result<Vec<(Partition, RecordBatch)>> {
        self.partitioner.split(rows)
    }

    fn folder(&self, partition: &Partition) -> String {
        format!("{}{}", self.name, self.partitioner.folders(partition))
    }

    fn options(&self, properties: WriterPropertiesBuilder) -> Result<ArrowWriterOptions> {
        Ok(ArrowWriterOptions::new()
            .with_properties(properties.build())
            .with_parquet_schema(self.parquet_schema.clone()))
    }

    fn encoded(&self, values: ArrayRef, position: usize) -> Result<ArrayRef> {
        stored_values(values, self.stored.field(position))
    }

    fn describe(&self, file: FinishedFile<Partition>) -> Result<DataFile> {
        let starts = file.footer.row_groups().iter().map(|group| group.column(0).byte_range().0.cast_signed());
        let entry = Entry {
            path: format!("{}{}", self.location, &file.name[self.name.len()..]),
            format: "PARQUET".to_owned(),
            record_count: file.footer.file_metadata().num_rows(),
            size: file.size.cast_signed(),
            metrics: self.measurer.measure(&file.footer, &file.with_nan),
            split_offsets: Some(starts.collect()),
            partition: file.partition,
            ..Entry::default()
        };
        Ok(Arc::new(entry).into())
    }
}
