//! Finds the stored rows of a set of keys, decoding only key columns, on all cores.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{Field, Schema, SchemaRef};
use merge_core::{KeyIndex, Result, Table};
use rayon::prelude::*;
use roaring::RoaringTreemap;
use tracing::debug;

use super::prune::Pruner;
use super::reader::OpenFile;
use super::threads::concurrently;
use crate::pages::{KeyChunk, Sieve, is_siftable};
use crate::table::{DataFile, Snapshot};

/// Rows of a file, each as its position and its key's number, in file order.
type Hits = Vec<(u64, u32)>;

/// The keys to look for.
pub(crate) struct Keys<F> {
    pub(crate) schema: SchemaRef,
    pub(crate) index: Arc<KeyIndex>,
    pruner: Pruner,
    /// The sieve of one key column, with that column's position.
    sieve: Option<(usize, Sieve)>,
    /// What each file that was opened holds, by its path. No file changes, so none is searched twice.
    searched: HashMap<String, Option<Searched<F>>>,
}

/// The rows of a file that have one of the keys. Hidden rows are among the hits, since another version may hide others.
struct Searched<F> {
    open: OpenFile<F>,
    hits: Hits,
}

/// The live rows of one file that have one of the keys.
pub(crate) struct FileHits<F> {
    pub(crate) open: OpenFile<F>,
    pub(crate) hidden: RoaringTreemap,
    pub(crate) hits: Hits,
}

/// Whether two searches found the very same stored rows.
pub(crate) fn are_same_rows<F: DataFile>(left: &[FileHits<F>], right: &[FileHits<F>]) -> bool {
    left.len() == right.len()
        && left
            .iter()
            .zip(right)
            .all(|(left, right)| left.open.file.path() == right.open.file.path() && left.hits == right.hits)
}

/// The named columns of a table, all allowing NULL.
pub(crate) fn project(table: &Table, names: &[String]) -> SchemaRef {
    let columns = names.iter().filter_map(|name| table.column(name));
    Arc::new(Schema::new(
        columns.map(|column| Field::new(column.name(), column.data_type().clone(), true)).collect::<Vec<_>>(),
    ))
}

impl<F: DataFile> Keys<F> {
    /// `batches` hold the columns of `schema`. Also returns the number of each of their rows' keys.
    pub(crate) fn new(schema: SchemaRef, batches: &[Vec<ArrayRef>]) -> Result<(Self, Vec<Vec<u32>>)> {
        let capacity = batches.iter().filter_map(|columns| columns.first()).map(|column| column.len()).sum();
        let mut index = KeyIndex::new(schema.fields().iter().map(|field| field.data_type().clone()), capacity)?;
        let numbers = batches.iter().map(|columns| index.insert(columns)).collect::<Result<_>>()?;
        Ok((Self::with_index(schema, batches, index.into()), numbers))
    }

    /// The same for keys that have an `index` already. Those that only the index has may not be found.
    pub(crate) fn with_index(schema: SchemaRef, batches: &[Vec<ArrayRef>], index: Arc<KeyIndex>) -> Self {
        let make_sieve = || {
            // The index's first search makes its filter, for which all other threads would have to wait.
            drop(index.find(RecordBatch::new_empty(Arc::clone(&schema)).columns()));
            best_sieve(&schema, batches)
        };
        let (pruner, sieve) = rayon::join(|| Pruner::new(&schema, batches), make_sieve);
        Self { schema, index, pruner, sieve, searched: HashMap::new() }
    }

    pub(crate) fn len(&self) -> usize {
        self.index.len()
    }

    /// The files that hold any of the keys.
    pub(crate) fn search(&mut self, snapshot: &impl Snapshot<File = F>) -> Result<Vec<FileHits<F>>> {
        let (files, layout, storage) = (snapshot.files()?, snapshot.layout(), snapshot.storage());
        let unseen = files.par_iter().filter(|file| !self.searched.contains_key(file.path()));
        let searched = unseen.map(|file| match self.pruner.may_match_file(file, layout.as_ref())? {
            true => Ok(Some((file.path().to_owned(), self.search_file(OpenFile::new(snapshot, file)?)?))),
            false => Ok(None),
        });
        let searched: Vec<_> =
            concurrently(storage.as_ref(), || searched.filter_map(Result::transpose).collect::<Result<_>>())?;
        let opened = searched.len();
        self.searched.extend(searched);

        let with_hits = files.par_iter().filter_map(|file| Some((file, self.searched.get(file.path())?.as_ref()?)));
        let live = with_hits.map(|(file, searched)| {
            let (mut open, hidden) = (searched.open.clone(), snapshot.hidden_rows(file)?);
            open.file.clone_from(file);
            let hits = searched.hits.iter().copied().filter(|(position, _)| !hidden.contains(*position)).collect();
            Ok(FileHits { open, hidden, hits })
        });
        let mut found: Vec<FileHits<F>> = concurrently(storage.as_ref(), || live.collect::<Result<_>>())?;
        found.retain(|file| !file.hits.is_empty());
        debug!(keys = self.len(), files = files.len(), opened, hit = found.len(), "searched the table");
        Ok(found)
    }

    fn search_file(&self, open: OpenFile<F>) -> Result<Option<Searched<F>>> {
        let row_groups = (0..open.row_group_count()).into_par_iter();
        let hits = row_groups.map(|row_group| self.search_row_group(&open, row_group)).collect::<Result<Vec<_>>>()?;
        let hits = hits.into_iter().flatten().collect::<Vec<_>>().concat();
        Ok((!hits.is_empty()).then_some(Searched { open, hits }))
    }

    /// The hits of each piece of a row group.
    fn search_row_group(&self, open: &OpenFile<F>, row_group: usize) -> Result<Vec<Hits>> {
        // Small enough pieces for one large file to keep every core busy.
        const PIECE_ROWS: u64 = 1 << 17;
        // Many row groups are fetched at once, so a large one comes a piece at a time.
        const FETCHED_BYTES: u64 = 8 << 20;
        let rows = self.pruner.rows_in_question(open, row_group);
        if rows.is_empty() {
            return Ok(Vec::new());
        }
        let open = &open.with_pages(row_group, &rows, &self.schema, FETCHED_BYTES)?;
        let chunks = self.key_chunks(open, row_group);
        let search_piece = |rows: &[Range<u64>]| {
            let open = &open.with_pages(row_group, &rows.to_vec(), &self.schema, u64::MAX)?;
            let sifted = chunks.as_ref().and_then(|chunks| self.sift(open, row_group, rows, chunks));
            let Some((rows, keys)) = sifted else { return self.decode_and_find(open, row_group, rows) };
            let start = open.rows_of(row_group).start;
            Ok(self.index.find(&keys)?.into_iter().map(|(nth, key)| (start + u64::from(rows[nth]), key)).collect())
        };
        rows.par_chunk_by(|left, right| left.start / PIECE_ROWS == right.start / PIECE_ROWS).map(search_piece).collect()
    }

    /// The key's columns with their leaves, if there is a sieve and the file has each just as the table means it.
    fn key_chunks<'a>(&'a self, open: &'a OpenFile<F>, row_group: usize) -> Option<Vec<(usize, KeyChunk<'a>)>> {
        let ((sifted, sieve), footer) = (self.sieve.as_ref()?, open.footer());
        let leaves = footer.file_metadata().schema_descr();
        let chunks = self.schema.fields().iter().enumerate().map(|(position, field)| {
            let (root, data_type) = (open.stored_position(field.name())?, field.data_type());
            let is_as_stored = open.stored_schema().field(root).data_type() == data_type
                && !(open.calendar.is_old && data_type.is_temporal())
                && open.layout.table().column(field.name())?.padded_length().is_none();
            let leaf = (0..leaves.num_columns()).find(|leaf| leaves.get_column_root_idx(*leaf) == root)?;
            let (chunk, sieve) = (footer.row_group(row_group).column(leaf), (position == *sifted).then_some(sieve));
            Some((
                leaf,
                KeyChunk::new(chunk, open.page_locations(row_group, leaf), data_type, sieve)
                    .filter(|_| is_as_stored)?,
            ))
        });
        chunks.collect()
    }

    /// Those of the `rows` that pass the sieve, counted from their row group's start, and their keys.
    fn sift(
        &self,
        open: &OpenFile<F>,
        row_group: usize,
        rows: &[Range<u64>],
        chunks: &[(usize, KeyChunk)],
    ) -> Option<(Vec<u32>, Vec<ArrayRef>)> {
        let source = |leaf: usize| open.source_of(open.footer().row_group(row_group).column(leaf)).ok();
        let sifted = self.sieve.as_ref()?.0;
        let (leaf, chunk) = &chunks[sifted];
        let (rows, values) = chunk.sift(source(*leaf)?, &open.within_group(row_group, rows))?;
        let keys = chunks.iter().enumerate().map(|(position, (leaf, chunk))| match position == sifted {
            true => Some(Arc::clone(&values)),
            false => chunk.pick(source(*leaf)?, &rows),
        });
        let keys = keys.collect::<Option<_>>()?;
        Some((rows, keys))
    }

    /// The way for any key and any file.
    fn decode_and_find(&self, open: &OpenFile<F>, row_group: usize, rows: &[Range<u64>]) -> Result<Hits> {
        // Matches come in order, so one pass over the ranges gives their positions.
        let (mut ranges, mut range, mut rows_before_range) = (rows.iter(), &(0..0), 0);
        let (mut hits, mut rows_before_batch) = (Vec::new(), 0);
        for batch in open.read(row_group, rows, &self.schema)? {
            let batch = batch?;
            for (row, key) in self.index.find(batch.columns())? {
                let nth = rows_before_batch + row as u64;
                while nth >= rows_before_range + (range.end - range.start) {
                    rows_before_range += range.end - range.start;
                    let Some(next) = ranges.next() else { break };
                    range = next;
                }
                hits.push((range.start + (nth - rows_before_range), key));
            }
            rows_before_batch += batch.num_rows() as u64;
        }
        Ok(hits)
    }
}

/// The key column with the most values, by its position, and their sieve. A NULL would have to be looked for too.
fn best_sieve(schema: &Schema, batches: &[Vec<ArrayRef>]) -> Option<(usize, Sieve)> {
    let has_null = batches.iter().flatten().any(|values| values.null_count() > 0);
    if has_null || !schema.fields().iter().all(|field| is_siftable(field.data_type())) {
        return None;
    }
    let sieves = (0..schema.fields().len()).filter_map(|position| {
        Some((position, Sieve::new(&batches.iter().map(|columns| &columns[position]).collect::<Vec<_>>())?))
    });
    sieves.max_by_key(|(_, sieve)| sieve.distinct_values())
}
