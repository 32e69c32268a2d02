//! Finds the stored rows of a set of keys, decoding only key columns, on all cores.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{Field, Schema, SchemaRef};
use merge_core::{KeyIndex, Result, Table};
use rayon::prelude::*;
use roaring::RoaringTreemap;
use tracing::debug;

use super::prune::Pruner;
use super::reader::OpenFile;
use super::threads::concurrently;
use crate::log::Version;

/// The keys to look for.
pub(crate) struct Keys {
    pub(crate) schema: SchemaRef,
    pub(crate) index: KeyIndex,
    pruner: Pruner,
    /// The number of each given row's key, batch by batch.
    pub(crate) numbers: Vec<Vec<u32>>,
    /// What each file that was opened holds, by its path. No file changes, so none is searched twice.
    searched: HashMap<String, Option<Searched>>,
}

/// The rows of a file that have one of the keys. Hidden rows are among the hits, since another version may hide others.
struct Searched {
    open: OpenFile,
    hits: Vec<(u64, u32)>,
}

/// The live rows of one file that have one of the keys.
pub(crate) struct FileHits {
    pub(crate) open: OpenFile,
    pub(crate) hidden: RoaringTreemap,
    /// Each row's position in the file and its key's number, in file order.
    pub(crate) hits: Vec<(u64, u32)>,
}

/// Whether two searches found the very same stored rows.
pub(crate) fn are_same_rows(left: &[FileHits], right: &[FileHits]) -> bool {
    left.len() == right.len()
        && left
            .iter()
            .zip(right)
            .all(|(left, right)| left.open.file.path == right.open.file.path && left.hits == right.hits)
}

/// The named columns of a table, all allowing NULL.
pub(crate) fn project(table: &Table, names: &[String]) -> SchemaRef {
    let columns = names.iter().filter_map(|name| table.column(name));
    Arc::new(Schema::new(
        columns.map(|column| Field::new(column.name(), column.data_type().clone(), true)).collect::<Vec<_>>(),
    ))
}

impl Keys {
    /// `batches` hold the columns of `schema`.
    pub(crate) fn new(schema: SchemaRef, batches: &[Vec<ArrayRef>]) -> Result<Self> {
        let number_keys = || {
            let capacity = batches.iter().filter_map(|columns| columns.first()).map(|column| column.len()).sum();
            let mut index = KeyIndex::new(schema.fields().iter().map(|field| field.data_type().clone()), capacity)?;
            let numbers = batches.iter().map(|columns| index.insert(columns)).collect::<Result<_>>()?;
            Ok::<_, merge_core::Error>((index, numbers))
        };
        let (numbered, pruner) = rayon::join(number_keys, || Pruner::new(&schema, batches));
        let (index, numbers) = numbered?;
        Ok(Self { schema, index, pruner, numbers, searched: HashMap::new() })
    }

    pub(crate) fn len(&self) -> usize {
        self.index.len()
    }

    /// The files that hold any of the keys.
    pub(crate) fn search(&mut self, version: &Version) -> Result<Vec<FileHits>> {
        let files = version.files()?;
        let unseen = files.par_iter().filter(|file| !self.searched.contains_key(&file.path));
        let searched = unseen.map(|file| match self.pruner.may_match_file(file, &version.layout)? {
            true => Ok(Some((file.path.clone(), self.search_file(OpenFile::new(version, file)?)?))),
            false => Ok(None),
        });
        let searched: Vec<_> = concurrently(version, || searched.filter_map(Result::transpose).collect::<Result<_>>())?;
        let opened = searched.len();
        self.searched.extend(searched);

        let with_hits = files.par_iter().filter_map(|file| Some((file, self.searched.get(&file.path)?.as_ref()?)));
        let live = with_hits.map(|(file, searched)| {
            let (mut open, hidden) = (searched.open.clone(), version.hidden_rows(file)?);
            open.file.clone_from(file);
            let hits = searched.hits.iter().copied().filter(|(position, _)| !hidden.contains(*position)).collect();
            Ok(FileHits { open, hidden, hits })
        });
        let mut found: Vec<FileHits> = concurrently(version, || live.collect::<Result<_>>())?;
        found.retain(|file| !file.hits.is_empty());
        debug!(keys = self.len(), files = files.len(), opened, hit = found.len(), "searched the table");
        Ok(found)
    }

    fn search_file(&self, open: OpenFile) -> Result<Option<Searched>> {
        // Small enough pieces for one large file to keep every core busy.
        const PIECE_ROWS: u64 = 1 << 18;
        let mut pieces = Vec::new();
        for row_group in 0..open.row_group_count() {
            let rows = self.pruner.rows_in_question(&open, row_group);
            let together = rows.chunk_by(|left, right| left.start / PIECE_ROWS == right.start / PIECE_ROWS);
            pieces.extend(together.map(|piece| (row_group, piece.to_vec())));
        }
        let search_piece = |(row_group, rows): &(usize, Vec<std::ops::Range<u64>>)| {
            // Matches come in order, so one pass over the ranges gives their positions.
            let (mut ranges, mut range, mut rows_before_range) = (rows.iter(), &(0..0), 0);
            let (mut hits, mut rows_before_batch) = (Vec::new(), 0);
            for batch in open.read(*row_group, rows, &self.schema)? {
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
        };
        let hits = pieces.par_iter().map(search_piece).collect::<Result<Vec<Vec<_>>>>()?.concat();
        Ok((!hits.is_empty()).then_some(Searched { open, hits }))
    }
}
