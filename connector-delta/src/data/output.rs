//! Where a write's data files go, which columns they have, and which of those get statistics.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use merge_core::{Name, Result, Table};
use parquet::basic::Compression;

use crate::format::{INDEXED_COLUMNS, Indexed, Layout, PartitionColumn, encoding};
use crate::log::{Definition, Version};
use crate::storage::UncommittedFiles;

pub(crate) struct Output {
    pub(crate) uncommitted: Arc<UncommittedFiles>,
    /// What names start with.
    pub(crate) folder: &'static str,
    /// The columns of the rows to write: the table's, and then those that only files have.
    pub(crate) rows: SchemaRef,
    /// The same without the partition columns, whose values are in the log.
    pub(crate) columns: SchemaRef,
    /// Those, as a file names them.
    pub(crate) stored: SchemaRef,
    pub(crate) partition_by: Vec<PartitionColumn>,
    pub(crate) indexed: Vec<Indexed>,
    /// The compression that the table asks for.
    pub(crate) wanted_codec: Option<Compression>,
    /// How many bytes of rows wait in memory before some are written.
    pub(crate) buffer_bytes: usize,
    /// How many stored bytes of a row group one thread rewrites at once.
    pub(crate) rewrite_bytes: u64,
}

impl Output {
    /// For data files. `table` has the types of the rows, whose metadata can differ from the definition's.
    pub(crate) fn new(
        uncommitted: Arc<UncommittedFiles>,
        table: &Table,
        definition: &Definition,
        base: Option<&Version>,
    ) -> Result<Self> {
        let layout = Layout::new(&definition.protocol, &definition.metadata)?;
        let mut output = Self::with_columns(
            uncommitted,
            "",
            table,
            (definition, &layout),
            layout.hidden_fields().cloned().collect(),
        );
        let clustering = base.map_or(Ok(Vec::new()), Version::clustering_columns)?;
        output.indexed = indexed(&layout, definition, &clustering);
        Ok(output)
    }

    /// For the files of the change data feed.
    pub(crate) fn for_changes(
        uncommitted: Arc<UncommittedFiles>,
        table: &Table,
        definition: &Definition,
    ) -> Result<Self> {
        let layout = Layout::new(&definition.protocol, &definition.metadata)?;
        let change_type = Field::new("_change_type", DataType::Utf8, true);
        Ok(Self::with_columns(uncommitted, "_change_data/", table, (definition, &layout), vec![change_type]))
    }

    fn with_columns(
        uncommitted: Arc<UncommittedFiles>,
        folder: &'static str,
        table: &Table,
        (definition, layout): (&Definition, &Layout),
        more: Vec<Field>,
    ) -> Self {
        let fields = |table: &Table| {
            table.columns().iter().map(|column| column.field().clone()).chain(more.clone()).collect::<Vec<_>>()
        };
        let in_files = |table: &Table| fields(table).into_iter().filter(|field| !layout.is_partition(field.name()));
        let stored: Vec<FieldRef> = in_files(&layout.table).map(|field| layout.mapping.stored_field(&field)).collect();
        let partition_by = table.partition_by().iter().map(|name| PartitionColumn {
            name: name.clone(),
            stored_name: layout.stored_name(name).unwrap_or(name).to_owned(),
        });
        Self {
            uncommitted,
            folder,
            rows: Arc::new(Schema::new(fields(table))),
            columns: Arc::new(Schema::new(in_files(table).collect::<Vec<_>>())),
            stored: Arc::new(Schema::new(stored)),
            partition_by: partition_by.collect(),
            indexed: Vec::new(),
            wanted_codec: encoding::codec_of(&definition.metadata),
            buffer_bytes: 96 << 20,
            rewrite_bytes: u64::MAX,
        }
    }

    pub(crate) fn codec(&self) -> Compression {
        self.wanted_codec.unwrap_or(Compression::SNAPPY)
    }

    /// Row groups get smaller with the memory, down to a size that is still worth reading.
    pub(crate) fn within(self, memory: usize) -> Arc<Self> {
        let rewrite_bytes = (memory / rayon::current_num_threads()).max(3 << 20) as u64 * 2;
        Arc::new(Self { buffer_bytes: self.buffer_bytes.min(memory).max(12 << 20), rewrite_bytes, ..self })
    }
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
