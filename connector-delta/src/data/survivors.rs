//! Finds the keys that a table's changes take away, although it still has a row of them. Nothing keeps a key from repeating.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, UInt64Array};
use arrow::compute::take_record_batch;
use arrow::datatypes::SchemaRef;
use merge_core::{Batches, KeyIndex, Result};
use merge_lake::read::scan::scan_columns;

use super::changes::CHANGE_TYPE;
use crate::log::Version;

pub(crate) struct LostKeys {
    /// The key's positions among the changes' columns.
    key: Vec<usize>,
    index: KeyIndex,
    /// For each key of the index, the last version that has removed a row of it, and the last that has added one.
    versions: Vec<[u64; 2]>,
}

impl LostKeys {
    pub(crate) fn new(columns: &SchemaRef, key: Vec<usize>) -> Result<Self> {
        let index = KeyIndex::new(key.iter().map(|&column| columns.field(column).data_type().clone()), 0)?;
        Ok(Self { key, index, versions: Vec::new() })
    }

    fn keys_of(&self, rows: &RecordBatch) -> Vec<ArrayRef> {
        self.key.iter().map(|&column| Arc::clone(rows.column(column))).collect()
    }

    /// Takes in some changes of a `version`.
    pub(crate) fn note(&mut self, changes: &RecordBatch, version: u64) -> Result<()> {
        let numbers = self.index.insert(&self.keys_of(changes))?;
        self.versions.resize(self.index.len(), [0; 2]);
        let types = changes.column_by_name(CHANGE_TYPE).and_then(|types| types.as_string_opt::<i32>());
        for (number, change) in numbers.into_iter().zip(types.into_iter().flatten()) {
            let adds = matches!(change, Some("insert" | "update_postimage"));
            self.versions[number as usize][usize::from(adds)] = version;
        }
        Ok(())
    }

    fn is_lost(&self, number: usize) -> bool {
        self.versions[number][0] > self.versions[number][1]
    }

    /// The positions of the rows whose `keys` are lost.
    fn find(&self, keys: &[ArrayRef]) -> Result<UInt64Array> {
        let found = self.index.find(keys)?.into_iter();
        Ok(found.filter(|&(_, number)| self.is_lost(number as usize)).map(|(row, _)| row as u64).collect())
    }

    /// The `columns` of the rows that a `version` has of those keys. There are seldom any, so the keys are read first.
    pub(crate) fn survivors(self, version: Arc<Version>, columns: SchemaRef) -> Result<Batches> {
        if (0..self.versions.len()).any(|number| self.is_lost(number)) {
            for keys in scan_columns(Arc::clone(&version), Arc::new(columns.project(&self.key)?))? {
                if !self.find(keys?.columns())?.is_empty() {
                    let own = move |rows: RecordBatch| Ok(take_record_batch(&rows, &self.find(&self.keys_of(&rows))?)?);
                    return Ok(Box::new(scan_columns(version, columns)?.map(move |rows| rows.and_then(&own))));
                }
            }
        }
        Ok(Box::new(std::iter::empty()))
    }
}
