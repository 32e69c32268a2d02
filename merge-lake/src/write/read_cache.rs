//! Keeps the stored rows that a session has looked up, so that the merge which follows need neither find nor decode them again.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::take_record_batch;
use arrow::datatypes::{Schema, SchemaRef};
use merge_core::kit::in_windows;
use merge_core::{Batches, Part, Result, Table};
use rayon::prelude::*;

use crate::read::{
    FileHits, Keys, are_same_rows, concurrently, one_after_another, project, rows_per_item, window_bytes,
};
use crate::storage::Storage;
use crate::table::{DataFile, Snapshot};

/// The sorted positions that were read in a file, and the rows there.
type ReadRows = (Vec<u64>, Vec<RecordBatch>);

/// All live rows of some keys.
pub(crate) struct ReadCache<F: DataFile> {
    keys: Keys<F>,
    /// The columns that were read.
    schema: SchemaRef,
    found: Vec<FileHits<F>>,
    /// By a file's path, unless they were too many to keep.
    files: Option<HashMap<String, ReadRows>>,
}

impl<F: DataFile> ReadCache<F> {
    /// Also returns the rows, with the named `columns`. It keeps them only if they fit in so much `memory`.
    pub(crate) fn read(
        snapshot: &impl Snapshot<File = F>,
        table: &Table,
        keys: &RecordBatch,
        columns: &[String],
        memory: usize,
    ) -> Result<(Self, Batches)> {
        let (mut keys, schema) = (Keys::new(keys.schema(), &[keys.columns().to_vec()])?.0, project(table, columns));
        let found = keys.search(snapshot)?;
        let bytes: usize = found.iter().map(|file| file.hits.len() * file.open.row_bytes(&schema)).sum();
        if bytes > memory / 2 {
            let rows = read_in_windows(snapshot.storage(), &found, Arc::clone(&schema), window_bytes(memory));
            return Ok((Self { keys, schema, found, files: None }, rows));
        }
        let read = |file: &FileHits<F>| {
            let positions: Vec<u64> = file.hits.iter().map(|hit| hit.0).collect();
            let rows = file.open.read_at(&positions, &schema)?;
            Ok((file.open.file.path().to_owned(), (positions, rows)))
        };
        let files: Vec<_> =
            concurrently(snapshot.storage().as_ref(), || found.par_iter().map(read).collect::<Result<_>>())?;
        let rows: Vec<RecordBatch> = files.iter().flat_map(|(_, (_, rows))| rows.clone()).collect();
        Ok((Self { keys, schema, found, files: Some(files.into_iter().collect()) }, Box::new(rows.into_iter().map(Ok))))
    }

    /// The bytes of the files that had any of the keys.
    pub(crate) fn bytes_of_files(&self) -> u64 {
        self.found.iter().map(|file| file.open.file.size()).sum()
    }

    /// Moves on to a later version. Returns false if the keys have other rows in that one.
    pub(crate) fn follow(&mut self, snapshot: &impl Snapshot<File = F>) -> Result<bool> {
        let before = std::mem::replace(&mut self.found, self.keys.search(snapshot)?);
        Ok(are_same_rows(&before, &self.found))
    }

    /// What a search for the `keys` of these parts would find, if that is all among the rows that were read.
    pub(crate) fn search(&self, keys: &Keys<F>, parts: &[Part]) -> Result<Option<Vec<FileHits<F>>>> {
        let is_narrower = positions_of(&self.keys.schema, &keys.schema).is_some();
        let Some(key) = positions_of(&keys.schema, &self.schema).filter(|_| is_narrower) else { return Ok(None) };
        let Some(kept) = &self.files else { return Ok(None) };
        let names: Vec<String> = self.keys.schema.fields().iter().map(|field| field.name().clone()).collect();
        for part in parts {
            let own = part.columns(&names)?;
            if self.keys.index.find(&own)?.len() < own.first().map_or(0, |values| values.len()) {
                return Ok(None);
            }
        }
        let search_file = |(file, (positions, batches)): (&FileHits<F>, &ReadRows)| {
            let (mut hits, mut rows_before) = (Vec::new(), 0);
            for rows in batches {
                let found = keys.index.find(rows.project(&key)?.columns())?;
                hits.extend(found.into_iter().map(|(row, key)| (positions[rows_before + row], key)));
                rows_before += rows.num_rows();
            }
            Ok(FileHits { open: file.open.clone(), hidden: file.hidden.clone(), hits })
        };
        let files = self.found.par_iter().filter_map(|file| Some((file, kept.get(file.open.file.path())?)));
        files.map(search_file).collect::<Result<_>>().map(Some)
    }

    /// The rows at sorted `positions`, if every one of them was read with all the columns of `schema`.
    pub(crate) fn rows_at(&self, file: &F, positions: &[u64], schema: &Schema) -> Option<Vec<RecordBatch>> {
        let ((known, batches), columns) = (self.files.as_ref()?.get(file.path())?, positions_of(schema, &self.schema)?);
        let (mut known, mut wanted, mut found) = (known.as_slice(), positions, Vec::new());
        for rows in batches {
            let own = known.split_off(..rows.num_rows())?;
            let within = wanted.split_off(..wanted.partition_point(|position| Some(position) <= own.last()))?;
            let picks: Option<Vec<u32>> =
                within.iter().map(|position| own.binary_search(position).ok().map(|row| row as u32)).collect();
            found.push(take_record_batch(&rows.project(&columns).ok()?, &UInt32Array::from(picks?)).ok()?);
        }
        found.retain(|rows| rows.num_rows() > 0);
        wanted.is_empty().then_some(found)
    }
}

/// The rows that were `found`, about so many `bytes` at a time.
fn read_in_windows<F: DataFile>(
    storage: Arc<dyn Storage>,
    found: &[FileHits<F>],
    schema: SchemaRef,
    bytes: usize,
) -> Batches {
    let items = found.iter().flat_map(|file| {
        let (open, row_bytes) = (Arc::new(file.open.for_slices()), file.open.row_bytes(&schema));
        file.hits.chunks(rows_per_item(row_bytes, bytes)).map(move |hits| {
            ((Arc::clone(&open), hits.iter().map(|hit| hit.0).collect::<Vec<u64>>()), hits.len() * row_bytes)
        })
    });
    one_after_another(in_windows(items, bytes).into_iter().map(move |window| {
        let pieces = window.into_par_iter().map(|(open, positions)| open.read_at(&positions, &schema));
        Ok(concurrently(storage.as_ref(), || pieces.collect::<Result<Vec<_>>>())?.into_iter().flatten().map(Ok))
    }))
}

/// Where the `wanted` columns are among `all`, if they all are.
fn positions_of(wanted: &Schema, all: &Schema) -> Option<Vec<usize>> {
    wanted.fields().iter().map(|field| all.index_of(field.name()).ok()).collect()
}
