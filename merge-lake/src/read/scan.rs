//! Reads all live rows of a table.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{DataType, Int64Type, SchemaRef};
use merge_core::kit::{cast_exactly, in_windows};
use merge_core::{Batches, Result, Table};
use rayon::prelude::*;
use roaring::RoaringTreemap;

use super::reader::{OpenFile, Rows, one_after_another, rows_except};
use super::search::project;
use super::threads::concurrently;
use super::windows::{rows_per_item, window_bytes};
use crate::storage::Storage;
use crate::table::{Bounds, DataFile, Snapshot};

/// How many files have their footers read together.
const FILES_AT_ONCE: usize = 64;

/// An open file, and the rows that are hidden in it.
pub(crate) type LiveFile<F> = Arc<(OpenFile<F>, RoaringTreemap)>;

/// Some live rows of one of several files.
pub(crate) struct Slice {
    /// The file's position among them.
    pub(crate) file: usize,
    pub(crate) positions: Rows,
    pub(crate) rows: Vec<RecordBatch>,
}

/// Every column of every live row, a batch at a time.
pub fn scan(snapshot: Arc<impl Snapshot>) -> Result<Batches> {
    let schema = snapshot.layout().table().schema();
    scan_columns(snapshot, schema)
}

/// The same for the columns of `schema`.
pub fn scan_columns(snapshot: Arc<impl Snapshot>, schema: SchemaRef) -> Result<Batches> {
    let files = snapshot.files()?.to_vec();
    let read = move |file| Ok(OpenFile::new(&*snapshot, &file)?.read_except(&snapshot.hidden_rows(&file)?, &schema));
    Ok(one_after_another(files.into_iter().map(read)))
}

/// The `columns` of all live rows. They are read on all cores, within so much `memory`.
pub fn read_all<S: Snapshot>(snapshot: Arc<S>, table: &Table, columns: &[String], memory: usize) -> Result<Batches> {
    let (schema, files) = (project(table, columns), snapshot.files()?.chunks(FILES_AT_ONCE));
    let files: Vec<Vec<S::File>> = files.map(<[S::File]>::to_vec).collect();
    let read_files = move |files: Vec<S::File>| {
        let windows = in_slices(snapshot.storage(), &open_live(&*snapshot, &files)?, &schema, memory);
        Ok(one_after_another(windows.map(|slices| Ok(slices?.into_iter().flat_map(|slice| slice.rows).map(Ok)))))
    };
    Ok(one_after_another(files.into_iter().map(read_files)))
}

pub(crate) fn open_live<S: Snapshot>(snapshot: &S, files: &[S::File]) -> Result<Vec<LiveFile<S::File>>> {
    let open = |file: &S::File| Ok(Arc::new((OpenFile::new(snapshot, file)?, snapshot.hidden_rows(file)?)));
    concurrently(snapshot.storage().as_ref(), || files.par_iter().map(open).collect())
}

/// The live rows of the `files` in their order, as many at a time as suit so much `memory`.
pub(crate) fn in_slices<F: DataFile>(
    storage: Arc<dyn Storage>,
    files: &[LiveFile<F>],
    schema: &SchemaRef,
    memory: usize,
) -> impl Iterator<Item = Result<Vec<Slice>>> + use<F> {
    let (bytes, mut items) = (window_bytes(memory), Vec::new());
    for (nth, file) in files.iter().enumerate() {
        let row_bytes = file.0.row_bytes(schema);
        let step = rows_per_item(row_bytes, bytes);
        for row_group in 0..file.0.row_group_count() {
            let all = file.0.rows_of(row_group);
            let sliced = (all.end - all.start > step as u64).then(|| Arc::new(file.0.for_slices()));
            let ranges = all.clone().step_by(step).map(|start| start..all.end.min(start + step as u64));
            let with_bytes = |rows: Range<u64>| {
                let bytes = (rows.end - rows.start) as usize * row_bytes;
                ((nth, sliced.clone(), row_group, rows), bytes)
            };
            items.extend(ranges.map(with_bytes));
        }
    }
    let (files, schema) = (files.to_vec(), Arc::clone(schema));
    in_windows(items, bytes).into_iter().map(move |window| {
        let slices = window.into_par_iter().map(|(file, sliced, row_group, rows)| {
            let (open, positions) = (sliced.as_deref().unwrap_or(&files[file].0), rows_except(rows, &files[file].1));
            Ok(Slice { file, rows: open.read_whole(row_group, &positions, &schema)?, positions })
        });
        concurrently(storage.as_ref(), || slices.collect())
    })
}

/// The largest live value of an integer column. Bounds only say where to look, since they also cover hidden rows.
pub(crate) fn maximum<S: Snapshot>(snapshot: &S, table: &Table, column: &str) -> Result<Option<i64>> {
    let (schema, layout) = (project(table, &[column.to_owned()]), snapshot.layout());
    let largest = |values: &ArrayRef| {
        Ok::<_, merge_core::Error>(arrow::compute::max(
            cast_exactly(values, &DataType::Int64)?.as_primitive::<Int64Type>(),
        ))
    };
    let upper_bound = |file: &S::File| match layout.bounds(file, &[schema.fields().first()?]).ok()?.pop()? {
        Bounds::Between(_, upper) | Bounds::Exactly(upper) => largest(&upper).ok()?,
        Bounds::Unknown => None,
    };
    let mut files: Vec<(i64, &S::File)> =
        snapshot.files()?.iter().map(|file| (upper_bound(file).unwrap_or(i64::MAX), file)).collect();
    files.sort_by_key(|(bound, _)| std::cmp::Reverse(*bound));

    let mut maximum = None;
    for (bound, file) in files {
        if maximum >= Some(bound) {
            break;
        }
        let (open, hidden) = (OpenFile::new(snapshot, file)?, snapshot.hidden_rows(file)?);
        for batch in open.read_except(&hidden, &schema) {
            maximum = maximum.max(largest(batch?.column(0))?);
        }
    }
    Ok(maximum)
}
