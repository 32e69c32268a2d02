//! Where a write's data files go, which columns they have, and which of those get statistics.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, FieldRef, Schema};
use chrono::Utc;
use merge_core::{Name, Result, Table};
use merge_lake::files::{FileFormat, FinishedFile, Output};
use merge_lake::storage::UncommittedFiles;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::file::properties::WriterPropertiesBuilder;

use super::changes::CHANGE_TYPE;
use crate::format::{
    Constants, DataFile, INDEXED_COLUMNS, Indexed, Layout, PartitionColumn, PartitionValues, Statistics, encoding,
    partition,
};
use crate::log::{Definition, Version};

struct Files {
    /// What names start with.
    folder: &'static str,
    partition_by: Vec<PartitionColumn>,
    indexed: Vec<Indexed>,
}

impl FileFormat<DataFile> for Files {
    fn split(&self, rows: &RecordBatch) -> Result<Vec<(PartitionValues, RecordBatch)>> {
        partition::split(rows, &self.partition_by)
    }

    fn folder(&self, values: &PartitionValues) -> String {
        format!("{}{}", self.folder, partition::folders(values, &self.partition_by))
    }

    fn options(&self, properties: WriterPropertiesBuilder) -> Result<ArrowWriterOptions> {
        Ok(ArrowWriterOptions::new().with_properties(encoding::in_new_calendar(properties).build()))
    }

    fn describe(&self, file: FinishedFile<PartitionValues>) -> Result<DataFile> {
        Ok(DataFile {
            // The log holds URLs, and `%` is the only character of our names that one must escape.
            path: file.name.replace('%', "%25"),
            size: file.size,
            modification_time: Utc::now().timestamp_millis(),
            stats: Statistics::from_footer(&file.footer, &self.indexed, &file.with_nan).to_json(),
            deletion_vector: None,
            constants: Constants { partition_values: file.partition, ..Constants::default() },
        })
    }
}

/// The output for data files. `table` has the types of the rows, whose metadata can differ from the definition's.
pub(crate) fn data_output(
    uncommitted: Arc<UncommittedFiles>,
    table: &Table,
    definition: &Definition,
    base: Option<&Version>,
) -> Result<Output<DataFile>> {
    let layout = Layout::new(&definition.protocol, &definition.metadata)?;
    let indexed = indexed(&layout, definition, &base.map_or(Ok(Vec::new()), Version::clustering_columns)?);
    let (files, hidden) =
        (Files { folder: "", partition_by: partition_by(table, &layout), indexed }, layout.hidden_fields());
    let schemas = schemas(table, &layout, hidden.cloned().collect());
    Ok(Output::new(uncommitted, files, schemas, encoding::codec_of(&definition.metadata)))
}

/// The same for the files of the change data feed.
pub(crate) fn change_output(
    uncommitted: Arc<UncommittedFiles>,
    table: &Table,
    definition: &Definition,
) -> Result<Output<DataFile>> {
    let layout = Layout::new(&definition.protocol, &definition.metadata)?;
    let files = Files { folder: "_change_data/", partition_by: partition_by(table, &layout), indexed: Vec::new() };
    let schemas = schemas(table, &layout, vec![Field::new(CHANGE_TYPE, DataType::Utf8, true)]);
    Ok(Output::new(uncommitted, files, schemas, encoding::codec_of(&definition.metadata)))
}

fn partition_by(table: &Table, layout: &Layout) -> Vec<PartitionColumn> {
    let columns = table.partition_by().iter().map(|name| PartitionColumn {
        name: name.clone(),
        stored_name: layout.stored_name(name).unwrap_or(name).to_owned(),
    });
    columns.collect()
}

/// The table's columns and some `more`; those without the partition columns, whose values are in the log; and the
/// latter as a file names them.
fn schemas(table: &Table, layout: &Layout, more: Vec<Field>) -> [Arc<Schema>; 3] {
    let fields = |table: &Table| {
        table.columns().iter().map(|column| column.field().clone()).chain(more.clone()).collect::<Vec<_>>()
    };
    let in_files = |table: &Table| fields(table).into_iter().filter(|field| !layout.is_partition(field.name()));
    let stored: Vec<FieldRef> = in_files(&layout.table).map(|field| layout.mapping.stored_field(&field)).collect();
    [Schema::new(fields(table)), Schema::new(in_files(table).collect::<Vec<_>>()), Schema::new(stored)].map(Arc::new)
}

/// The fields that the table names for statistics, or else its first ones, and those that it is clustered by.
fn indexed(layout: &Layout, definition: &Definition, clustering: &[Vec<String>]) -> Vec<Indexed> {
    let first = definition.metadata.property(INDEXED_COLUMNS).and_then(|count| count.parse::<i64>().ok()).unwrap_or(32);
    let named: Option<Vec<Vec<String>>> = definition.metadata.property("delta.dataSkippingStatsColumns").map(|list| {
        let paths = list.split(',').filter_map(|path| Name::split(&path.trim().replace('`', "\"")).ok());
        paths
            .map(|path| path.iter().map(|name| name.as_str().to_lowercase()).collect())
            .filter(|path: &Vec<_>| !path.is_empty())
            .collect()
    });
    let columns = layout.table.columns().iter().rev().filter(|column| !layout.is_partition(column.name()));
    let mut to_visit: Vec<(Vec<&Field>, &Field)> = columns.map(|column| (Vec::new(), column.field())).collect();
    let (mut indexed, mut fields_seen, mut leaf) = (Vec::new(), 0, 0);
    while let Some((mut fields, field)) = to_visit.pop() {
        fields.push(field);
        if let DataType::Struct(members) = field.data_type() {
            to_visit.extend(members.iter().rev().map(|member| (fields.clone(), member.as_ref())));
            continue;
        }
        let path: Vec<String> = fields.iter().map(|field| layout.mapping.stored_name(field).to_owned()).collect();
        let is_chosen = named.as_ref().map_or(first < 0 || fields_seen < first, |named| {
            let own: Vec<String> = fields.iter().map(|field| field.name().to_lowercase()).collect();
            named.iter().any(|path| own.starts_with(path))
        });
        if !field.data_type().is_nested() && (is_chosen || clustering.contains(&path)) {
            indexed.push(Indexed { path, field: field.clone(), leaf });
        }
        fields_seen += 1;
        leaf += Schema::new(vec![field.clone()])
            .flattened_fields()
            .iter()
            .filter(|inner| !inner.data_type().is_nested())
            .count();
    }
    indexed
}
