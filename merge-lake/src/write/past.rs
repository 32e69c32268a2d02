//! Reads the rows of an earlier version, so that a batch can be taken back.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::datatypes::FieldRef;
use merge_core::{Batches, PastRows, Result};
use roaring::RoaringTreemap;

use super::read_cache::ReadCache;
use crate::read::scan::scan;
use crate::read::{OpenFile, UNPLANNED_MEMORY, one_after_another};
use crate::table::{DataFile, Snapshot};

/// Those `rows` of the version that they name. `written_paths` gives the files of its new and updated rows.
pub fn read_past<S: Snapshot>(
    snapshot: Arc<S>,
    rows: PastRows,
    written_paths: impl FnOnce(&S) -> Result<HashSet<String>>,
) -> Result<Batches> {
    let layout = snapshot.layout();
    let table = layout.table();
    let is_searchable =
        |field: &FieldRef| table.column(field.name()).is_some_and(|own| own.data_type() == field.data_type());
    match rows {
        PastRows::At { keys: Some(keys), .. } if keys.schema_ref().fields().iter().all(is_searchable) => {
            let names: Vec<String> = table.columns().iter().map(|column| column.name().to_owned()).collect();
            Ok(ReadCache::read(snapshot.as_ref(), table, &keys, &names, UNPLANNED_MEMORY)?.1)
        }
        PastRows::At { .. } => scan(snapshot),
        PastRows::WrittenBy { .. } => {
            let (paths, schema) = (written_paths(&snapshot)?, table.schema());
            let files: Vec<_> = snapshot.files()?.iter().filter(|file| paths.contains(file.path())).cloned().collect();
            let read = move |file| Ok(OpenFile::new(&*snapshot, &file)?.read_except(&RoaringTreemap::new(), &schema));
            Ok(one_after_another(files.into_iter().map(read)))
        }
    }
}
