//! A version, as the search for keys and the writing of files see it.

use std::sync::Arc;
use std::time::SystemTime;

use merge_core::{Entries, RecordQuery, Result};
use merge_lake::storage::Storage;
use merge_lake::table::{Layout, Snapshot, conflict};
use roaring::RoaringTreemap;

use super::vacuums;
use super::version::Version;
use crate::format::DataFile;

impl Snapshot for Version {
    type File = DataFile;

    fn storage(&self) -> Arc<dyn Storage> {
        Arc::clone(&self.storage)
    }

    fn layout(&self) -> Arc<dyn Layout<DataFile>> {
        self.layout.clone()
    }

    fn files(&self) -> Result<&[DataFile]> {
        self.files()
    }

    fn hidden_rows(&self, file: &DataFile) -> Result<RoaringTreemap> {
        self.hidden_rows(file)
    }

    fn hidden_count(&self, file: &DataFile) -> Result<u64> {
        Ok(file.hidden_count())
    }

    fn batch_number(&self, name: &str) -> Result<Option<i64>> {
        self.batch_number(name)
    }

    fn record(&self, query: &RecordQuery) -> Result<Entries> {
        self.record(query)
    }

    fn sync(&self) -> Result<()> {
        self.storage.sync_log()
    }

    fn check_suits(&self, later: &Self, began: SystemTime) -> Result<()> {
        if self.metadata != later.metadata || self.protocol != later.protocol {
            return Err(conflict("altered the table"));
        }
        vacuums::check_none_between(self, later, began)
    }
}
