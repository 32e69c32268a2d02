//! How a table's columns are found in its files: by field id, by a name mapping, in the partition, or as a default.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{Field as ArrowField, Fields};
use merge_core::{Result, Table};
use merge_lake::table::{self, Bounds, Tracking};
use serde::Deserialize;

use super::columns::{id_of, lineage_fields};
use super::datum::Datum;
use super::defaults::{INITIAL_DEFAULT, default_value};
use super::evolve::retyped::predecessors;
use super::manifest::Entry;
use super::metadata::Metadata;
use super::names::file_name_of;
use super::partition::{Partition, Spec};
use super::schema::{Field, Schema};
use crate::error::damaged;

const NAME_MAPPING: &str = "schema.name-mapping.default";

/// A data file, with the delete files and the vector that apply to it.
#[derive(Debug, Clone)]
pub(crate) struct DataFile {
    pub(crate) entry: Arc<Entry>,
    pub(crate) deletes: Vec<Arc<Entry>>,
}

impl From<Arc<Entry>> for DataFile {
    fn from(entry: Arc<Entry>) -> Self {
        Self { entry, deletes: Vec::new() }
    }
}

impl PartialEq for DataFile {
    fn eq(&self, other: &Self) -> bool {
        (&self.entry.path, self.entry.first_row_id) == (&other.entry.path, other.entry.first_row_id)
            && self.deletes.iter().map(|own| own.key()).eq(other.deletes.iter().map(|own| own.key()))
    }
}

impl table::DataFile for DataFile {
    type Partition = Partition;

    fn path(&self) -> &str {
        &self.entry.path
    }

    fn name(&self) -> String {
        file_name_of(&self.entry.path)
    }

    fn size(&self) -> u64 {
        self.entry.size.cast_unsigned()
    }

    fn partition(&self) -> &Partition {
        &self.entry.partition
    }

    fn age(&self) -> i64 {
        self.entry.sequence_number
    }

    fn row_count(&self) -> Option<u64> {
        Some(self.entry.record_count.cast_unsigned())
    }

    fn hides_rows(&self) -> bool {
        !self.deletes.is_empty()
    }

    fn may_be_joined(&self) -> bool {
        true
    }

    fn lineage(&self) -> (Option<i64>, Option<i64>) {
        (self.entry.first_row_id, self.entry.first_row_id.and(Some(self.entry.sequence_number)))
    }
}

pub(crate) struct Layout {
    pub(crate) table: Table,
    tracking: Option<Tracking>,
    /// The fields at every depth, by id.
    fields: HashMap<i32, Field>,
    /// The names that each field may have in a file without ids, if the table has a mapping.
    mapped_names: Option<HashMap<i32, Vec<String>>>,
    /// The ids that each retyped column has had before, for the files of a rollback that another engine has added to.
    predecessors: HashMap<i32, Vec<i32>>,
    specs: Vec<Spec>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct MappedField {
    field_id: Option<i32>,
    names: Vec<String>,
    fields: Option<Vec<MappedField>>,
}

impl Layout {
    /// The layout that reads a table's files by this `schema`.
    pub(crate) fn new(metadata: &Metadata, schema: &Schema) -> Result<Self> {
        let spec = metadata.spec_of(metadata.default_spec_id)?;
        let mut plain: Vec<_> =
            schema.fields.iter().filter_map(|own| Some((spec.identity_of(own.id)?, &own.name))).collect();
        plain.sort_unstable();
        let table = Table::new(schema.fields.iter().map(|field| field.to_column(metadata)).collect::<Result<_>>()?);
        let [ids, versions] = lineage_fields().map(|field| field.in_rows());
        let (ids, versions) = (ids?, versions?);
        Ok(Self {
            table: table.partitioned_by(plain.into_iter().map(|(_, name)| name.clone()).collect()),
            tracking: (metadata.format_version >= 3).then_some(Tracking { ids, versions }),
            fields: schema.all_fields().into_iter().map(|field| (field.id, field.clone())).collect(),
            mapped_names: metadata.property(NAME_MAPPING).map(mapped_names).transpose()?,
            predecessors: schema.fields.iter().map(|field| (field.id, predecessors(metadata, field.id))).collect(),
            specs: metadata.partition_specs.clone(),
        })
    }

    /// A field's value in a file's partition, if that has the field's own.
    fn partition_value<'a>(&self, file: &'a DataFile, id: i32) -> Option<&'a Datum> {
        let Partition { spec_id, values } = &file.entry.partition;
        values.get(self.specs.iter().find(|spec| spec.spec_id == *spec_id)?.identity_of(id)?)?.as_ref()
    }

    fn bounds_of(&self, file: &DataFile, column: &str) -> Option<Bounds> {
        let id = id_of(self.table.column(column)?.field())?;
        let primitive = self.fields.get(&id)?.primitive()?;
        if let Some(value) = self.partition_value(file, id) {
            return value.to_array(primitive).map(Bounds::Exactly);
        }
        let bound = |bytes| Datum::of_bound(bytes, primitive)?.to_array(primitive);
        let [lower, upper] = file.entry.metrics.bounds(id)?.map(bound);
        Some(Bounds::Between(lower?, upper?))
    }
}

fn mapped_names(json: &str) -> Result<HashMap<i32, Vec<String>>> {
    let mut to_visit: Vec<MappedField> = serde_json::from_str(json).map_err(|error| damaged(NAME_MAPPING, error))?;
    let mut by_id = HashMap::new();
    while let Some(MappedField { field_id, names, fields }) = to_visit.pop() {
        by_id.extend(field_id.map(|id| (id, names)));
        to_visit.extend(fields.into_iter().flatten());
    }
    Ok(by_id)
}

fn has_ids(stored: &Fields) -> bool {
    stored.iter().any(|field| id_of(field).is_some())
}

impl table::Layout<DataFile> for Layout {
    fn table(&self) -> &Table {
        &self.table
    }

    fn tracking(&self) -> Option<&Tracking> {
        self.tracking.as_ref()
    }

    fn fault_of(&self, stored: &Fields) -> Option<&'static str> {
        (!has_ids(stored) && self.mapped_names.is_none())
            .then_some("it has no field ids, and the table has no schema.name-mapping.default")
    }

    fn find(&self, field: &ArrowField, stored: &Fields) -> Option<usize> {
        let id = id_of(field)?;
        [id].iter().chain(self.predecessors.get(&id).into_iter().flatten()).find_map(|id| {
            if has_ids(stored) {
                return stored.iter().position(|other| id_of(other) == Some(*id));
            }
            let names = self.mapped_names.as_ref()?.get(id)?;
            stored.iter().position(|other| names.contains(other.name()))
        })
    }

    fn absent_value(&self, file: &DataFile, field: &ArrowField, _: bool) -> Result<Option<ArrayRef>> {
        let Some(field) = id_of(field).and_then(|id| self.fields.get(&id)) else { return Ok(None) };
        let Some((value, of)) = self.partition_value(file, field.id).zip(field.primitive()) else {
            return default_value(field, INITIAL_DEFAULT);
        };
        let unfit = || damaged(&file.entry.path, "its partition has a value of another type").in_column(&field.name);
        value.to_array(of).map(Some).ok_or_else(unfit)
    }

    fn bounds(&self, file: &DataFile, columns: &[&ArrowField]) -> Result<Vec<Bounds>> {
        Ok(columns.iter().map(|column| self.bounds_of(file, column.name()).unwrap_or(Bounds::Unknown)).collect())
    }
}
