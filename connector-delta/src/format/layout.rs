//! How a table's columns relate to what its files and its log store.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, StringArray};
use arrow::datatypes::{DataType, Field};
use merge_core::kit::pad;
use merge_core::{Result, Table, TablePlan};

use super::actions::{DataFile, Metadata};
use super::mapping::{self, Mapping};
use super::partition::{self, Zone};
use super::protocol::Protocol;
use super::rules::Rules;
use super::{identity, rules, schema};

pub(crate) struct Layout {
    pub(crate) table: Table,
    pub(crate) mapping: Mapping,
    /// Set if rows keep their ids and commit versions when they move to another file.
    pub(crate) tracking: Option<Tracking>,
    pub(crate) partition_zone: Zone,
}

/// The hidden columns that hold the ids and commit versions of rows which have moved.
#[derive(Clone)]
pub(crate) struct Tracking {
    pub(crate) ids: Field,
    pub(crate) versions: Field,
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
        Ok(self.padded(column.name(), partition::value(text, column, &self.partition_zone)?))
    }

    /// A column's stored values as Spark reads them.
    pub(crate) fn padded(&self, column: &str, stored: ArrayRef) -> ArrayRef {
        match self.table.column(column) {
            Some(column) => pad(stored, column),
            None => stored,
        }
    }

    /// Upper bounds of a column's stored values that still hold once those are padded.
    pub(crate) fn padded_bounds(&self, column: &str, upper: ArrayRef) -> ArrayRef {
        let is_padded = self.table.column(column).is_some_and(|column| column.padded_length().is_some());
        let Some(texts) = upper.as_string_opt::<i32>().filter(|_| is_padded) else { return upper };
        // A space sorts after a control character.
        let cut = texts.iter().map(|text| text?.split(|letter| letter < ' ').next());
        self.padded(column, Arc::new(cut.collect::<StringArray>()))
    }

    pub(crate) fn hidden_fields(&self) -> impl Iterator<Item = &Field> {
        self.tracking.iter().flat_map(|tracking| [&tracking.ids, &tracking.versions])
    }
}
