//! Reads the rows of an earlier version, so that a batch can be taken back.

use std::sync::Arc;

use arrow::datatypes::FieldRef;
use merge_core::{Batches, PastRows, Result};
use roaring::RoaringTreemap;

use super::read_cache::ReadCache;
use crate::data::{OpenFile, UNPLANNED_MEMORY, one_after_another, scan};
use crate::log::{Log, Version, written_files};

/// `None` if there is no table.
pub(crate) fn read_past(log: &Log, rows: PastRows) -> Result<Option<Batches>> {
    let (PastRows::At { version, .. } | PastRows::WrittenBy { version }) = rows;
    let Some(version) = log.at(Some(version))? else { return Ok(None) };
    let table = &version.layout.table;
    let is_searchable =
        |field: &FieldRef| table.column(field.name()).is_some_and(|own| own.data_type() == field.data_type());
    match rows {
        PastRows::At { keys: Some(keys), .. } if keys.schema_ref().fields().iter().all(is_searchable) => {
            let names: Vec<String> = table.columns().iter().map(|column| column.name().to_owned()).collect();
            Ok(Some(ReadCache::read(&version, table, &keys, &names, UNPLANNED_MEMORY)?.1))
        }
        PastRows::At { .. } => scan(version).map(Some),
        PastRows::WrittenBy { .. } => written_by(version).map(Some),
    }
}

fn written_by(version: Arc<Version>) -> Result<Batches> {
    let (paths, schema) = (written_files(version.storage.as_ref(), version.number())?, version.layout.table.schema());
    let files: Vec<_> = version.files()?.iter().filter(|file| paths.contains(&file.path)).cloned().collect();
    let read = move |file| Ok(OpenFile::new(&version, &file)?.read_except(&RoaringTreemap::new(), &schema));
    Ok(one_after_another(files.into_iter().map(read)))
}
