//! The rows that one commit has changed: from its change data files, or else from the files that it adds and removes.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use merge_core::{Batches, Column, Result, Table};
use merge_lake::read::{OpenFile, one_after_another};
use serde_json::Value;

use crate::error::log_error;
use crate::format::{DataFile, Layout};
use crate::log::Version;

pub(crate) const CHANGE_TYPE: &str = "_change_type";

/// Reads commits up to a version, in the columns that the table has then.
pub(crate) struct ChangeReader {
    /// That version, with the change type for a column.
    version: Version,
    columns: SchemaRef,
    /// The same, and then the change type.
    with_type: SchemaRef,
}

impl ChangeReader {
    /// It reads these `columns`.
    pub(crate) fn new(version: &Version, columns: SchemaRef) -> Result<Arc<Self>> {
        let (old, change_type) = (&version.layout, Field::new(CHANGE_TYPE, DataType::Utf8, true));
        let all = old.table.columns().iter().cloned().chain([Column::new(change_type.clone())]);
        let layout = Layout {
            table: Table::new(all.collect()).partitioned_by(old.table.partition_by().to_vec()),
            mapping: old.mapping,
            tracking: None,
            partition_zone: old.partition_zone.clone(),
        };
        let fields: Vec<_> = columns.fields().iter().cloned().chain([change_type.into()]).collect();
        Ok(Arc::new(Self { version: version.read_as(layout)?, columns, with_type: Arc::new(Schema::new(fields)) }))
    }

    /// The changes of a commit with these `actions`. Files do not tell an update from a delete and an insert, and most rows
    /// of a rewritten one have not changed at all. If it `pairs` them, they come as images, which count by their keys.
    pub(crate) fn read(self: Arc<Self>, actions: &[Value], pairs: bool) -> Result<Batches> {
        let change_files = files_of(actions, "cdc")?;
        if !change_files.is_empty() {
            let read =
                move |file| Ok(OpenFile::new(&self.version, &file)?.read_except(&Default::default(), &self.with_type));
            return Ok(one_after_another(change_files.into_iter().map(read)));
        }
        let mut by_path: BTreeMap<String, [Option<DataFile>; 2]> = BTreeMap::new();
        for (side, kind) in ["remove", "add"].into_iter().enumerate() {
            for file in files_of(actions, kind)? {
                by_path.entry(file.path.clone()).or_default()[side].replace(file);
            }
        }
        let changes = if pairs { ["update_preimage", "update_postimage"] } else { ["delete", "insert"] };
        Ok(one_after_another(by_path.into_values().map(move |sides| self.difference(sides, changes))))
    }

    /// What one file has lost and gained. It is on both sides if only its deletion vector has changed.
    fn difference(&self, [before, after]: [Option<DataFile>; 2], [lost, gained]: [&'static str; 2]) -> Result<Batches> {
        let mut parts = Vec::new();
        for (own, other, change) in [(&before, &after, lost), (&after, &before, gained)] {
            let Some(file) = own else { continue };
            let (open, mut left_out) = (OpenFile::new(&self.version, file)?, self.version.hidden_rows(file)?);
            if let Some(other) = other {
                let mut live_in_other = roaring::RoaringTreemap::new();
                live_in_other.insert_range(0..open.row_count());
                left_out |= live_in_other - self.version.hidden_rows(other)?;
            }
            parts.push(Ok(self.marked(open.read_except(&left_out, &self.columns), change)));
        }
        Ok(one_after_another(parts.into_iter()))
    }

    /// The `rows`, each with this change type.
    pub(crate) fn marked(&self, rows: Batches, change: &'static str) -> Batches {
        let schema = Arc::clone(&self.with_type);
        Box::new(rows.map(move |rows| {
            let (_, mut columns, count) = rows?.into_parts();
            columns.push(Arc::new(StringArray::from(vec![change; count])));
            Ok(RecordBatch::try_new(Arc::clone(&schema), columns)?)
        }))
    }
}

/// The files in the actions of one `kind`, without those that only move rows.
fn files_of(actions: &[Value], kind: &str) -> Result<Vec<DataFile>> {
    let own = actions.iter().filter_map(|action| action[kind].as_object());
    let parse = |action: &serde_json::Map<String, Value>| {
        let mut action = action.clone();
        action.retain(|_, value| !value.is_null());
        action.entry("modificationTime").or_insert(0.into());
        serde_json::from_value(action.into()).map_err(log_error)
    };
    own.filter(|action| kind == "cdc" || action.get("dataChange") != Some(&Value::Bool(false))).map(parse).collect()
}
