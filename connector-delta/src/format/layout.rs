//! How a table's columns relate to what its files and its log store.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Field, Fields};
use merge_core::kit::pad;
use merge_core::{Result, Table, TablePlan};
use merge_lake::table::{self, Bounds, Tracking};
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;

use super::actions::{DataFile, Metadata, PartitionValues};
use super::mapping::{self, Mapping};
use super::partition::{self, Zone};
use super::protocol::Protocol;
use super::rules::Rules;
use super::statistics::{Side, Statistics};
use super::{identity, rules, schema};
use crate::storage::unescaped;

pub(crate) struct Layout {
    pub(crate) table: Table,
    pub(crate) mapping: Mapping,
    /// Set if rows keep their ids and commit versions when they move to another file.
    pub(crate) tracking: Option<Tracking>,
    pub(crate) partition_zone: Zone,
}

impl Layout {
    pub(crate) fn new(protocol: &Protocol, metadata: &Metadata) -> Result<Self> {
        let columns = schema::columns(&metadata.schema_string)?.into_iter().map(|column| {
            if protocol.has("identityColumns") && identity::is_identity(column.field()) {
                column.numbered()
            } else if rules::generation(protocol, column.field()).is_some() {
                column.checked()
            } else {
                column
            }
        });
        let hidden = |what: &str| {
            let name = metadata.property(&format!("delta.rowTracking.materialized{what}ColumnName"))?;
            Some(Field::new(name, DataType::Int64, true))
        };
        let tracks = protocol.has("rowTracking") && metadata.is_enabled("delta.enableRowTracking");
        let tracking = if tracks { hidden("RowId").zip(hidden("RowCommitVersion")) } else { None };
        Ok(Self {
            table: Table::new(columns.collect()).partitioned_by(metadata.partition_columns.clone()),
            mapping: Mapping::of(protocol, metadata),
            tracking: tracking.map(|(ids, versions)| Tracking { ids, versions }),
            partition_zone: None,
        })
    }

    /// The layout for a reader in this zone. Rules that cannot be evaluated are left to stop a write.
    pub(crate) fn with_rules(mut self, protocol: &Protocol, metadata: &Metadata, partition_zone: Zone) -> Self {
        if let Ok(Some(rules)) = Rules::of(protocol, metadata, self.table.columns(), &partition_zone) {
            self.table = self.table.with_rules(Arc::new(rules));
        }
        Self { partition_zone, ..self }
    }

    /// The layout that reads the same files without the columns that the plan drops, and by the names that it gives.
    pub(crate) fn with_names_of(&self, plan: &TablePlan) -> Self {
        let before =
            self.table.columns().iter().filter(|own| !plan.dropped_columns().iter().any(|name| name == own.name()));
        let columns = before.zip(plan.kept_columns()).map(|(old, new)| match self.mapping {
            Mapping::None => new.with_metadata(mapping::stored_as(old.name())),
            Mapping::Name | Mapping::Id => new,
        });
        Self {
            table: Table::new(columns.collect()).partitioned_by(plan.table().partition_by().to_vec()),
            mapping: if self.mapping == Mapping::None { Mapping::Name } else { self.mapping },
            tracking: self.tracking.clone(),
            partition_zone: self.partition_zone.clone(),
        }
    }

    /// The name that statistics and partition values have for a column. One that a write is adding has none.
    pub(crate) fn stored_name(&self, column: &str) -> Option<&str> {
        Some(self.mapping.stored_name(self.table.column(column)?.field()))
    }

    pub(crate) fn is_partition(&self, column: &str) -> bool {
        self.table.partition_by().iter().any(|name| name == column)
    }

    /// A file's value for a partition column, as an array of one.
    pub(crate) fn partition_value(&self, file: &DataFile, column: &Field) -> Result<ArrayRef> {
        let text =
            self.stored_name(column.name()).and_then(|name| file.constants.partition_values.get(name)?.as_deref());
        let value = partition::value(text, column, &self.partition_zone)?;
        Ok(match self.table.column(column.name()) {
            Some(column) => pad(value, column),
            None => value,
        })
    }

    pub(crate) fn hidden_fields(&self) -> impl Iterator<Item = &Field> {
        self.tracking.iter().flat_map(|tracking| [&tracking.ids, &tracking.versions])
    }
}

impl table::DataFile for DataFile {
    type Partition = PartitionValues;

    fn path(&self) -> &str {
        &self.path
    }

    fn name(&self) -> String {
        unescaped(&self.path)
    }

    fn size(&self) -> u64 {
        self.size
    }

    fn partition(&self) -> &PartitionValues {
        &self.constants.partition_values
    }

    fn age(&self) -> i64 {
        self.modification_time
    }

    fn row_count(&self) -> Option<u64> {
        Statistics::of(self).num_records
    }

    fn hides_rows(&self) -> bool {
        self.deletion_vector.is_some()
    }

    /// Joining clustered files would undo their clustering.
    fn may_be_joined(&self) -> bool {
        self.constants.clustering_provider.is_none()
    }

    fn lineage(&self) -> (Option<i64>, Option<i64>) {
        (self.constants.base_row_id, self.constants.default_row_commit_version)
    }
}

impl table::Layout<DataFile> for Layout {
    fn table(&self) -> &Table {
        &self.table
    }

    fn tracking(&self) -> Option<&Tracking> {
        self.tracking.as_ref()
    }

    fn fault_of(&self, stored: &Fields) -> Option<&'static str> {
        let has_ids = stored.iter().any(|field| field.metadata().contains_key(PARQUET_FIELD_ID_META_KEY));
        (self.mapping == Mapping::Id && !has_ids).then_some("the table maps columns by id, and it has none")
    }

    fn find(&self, field: &Field, stored: &Fields) -> Option<usize> {
        self.mapping.find(field, stored)
    }

    fn is_outside_files(&self, column: &str) -> bool {
        self.is_partition(column)
    }

    fn absent_value(&self, file: &DataFile, field: &Field, is_column: bool) -> Result<Option<ArrayRef>> {
        (is_column && self.is_partition(field.name())).then(|| self.partition_value(file, field)).transpose()
    }

    fn bounds(&self, file: &DataFile, columns: &[&Field]) -> Result<Vec<Bounds>> {
        let statistics = Statistics::of(file);
        let of_column = |column: &&Field| {
            if self.is_partition(column.name()) {
                return self.partition_value(file, column).map(Bounds::Exactly);
            }
            let bound = |side| statistics.bound(self.stored_name(column.name())?, column, side);
            let both = bound(Side::Lower).zip(bound(Side::Upper));
            Ok(both.map_or(Bounds::Unknown, |(lower, upper)| Bounds::Between(lower, upper)))
        };
        columns.iter().map(of_column).collect()
    }
}
