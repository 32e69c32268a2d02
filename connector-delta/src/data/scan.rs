//! Reads all live rows of a table.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType, Int64Type, SchemaRef};
use merge_core::kit::cast_exactly;
use merge_core::{Batches, Result, Table};
use rayon::prelude::*;
use roaring::RoaringTreemap;

use super::reader::{OpenFile, one_after_another, rows_except};
use super::search::project;
use super::threads::concurrently;
use super::windows::{in_windows, rows_per_item};
use crate::format::{DataFile, Side, Statistics};
use crate::log::Version;

/// How many files have their footers read together.
const FILES_AT_ONCE: usize = 64;

/// A file with its hidden rows, one of its row groups, and some positions in that.
type Piece = (Arc<(OpenFile, RoaringTreemap)>, usize, Range<u64>);

/// Every column of every live row, a batch at a time.
pub(crate) fn scan(version: Arc<Version>) -> Result<Batches> {
    let schema = version.layout.table.schema();
    scan_columns(version, schema)
}

/// The same for the columns of `schema`.
pub(crate) fn scan_columns(version: Arc<Version>, schema: SchemaRef) -> Result<Batches> {
    let files = version.files()?.to_vec();
    let read = move |file| Ok(OpenFile::new(&version, &file)?.read_except(&version.hidden_rows(&file)?, &schema));
    Ok(one_after_another(files.into_iter().map(read)))
}

/// The `columns` of all live rows. They are read on all cores, about so many `bytes` at a time.
pub(crate) fn read_all(version: Arc<Version>, table: &Table, columns: &[String], bytes: usize) -> Result<Batches> {
    let (schema, files) = (project(table, columns), version.files()?.chunks(FILES_AT_ONCE));
    let files: Vec<Vec<DataFile>> = files.map(<[DataFile]>::to_vec).collect();
    let read_files = move |files: Vec<DataFile>| {
        let open = |file: &DataFile| Ok(Arc::new((OpenFile::new(&version, file)?, version.hidden_rows(file)?)));
        let mut items = Vec::new();
        for file in concurrently(&version, || files.par_iter().map(open).collect::<Result<Vec<_>>>())? {
            let row_bytes = file.0.row_bytes(&schema);
            let step = rows_per_item(row_bytes, bytes);
            for row_group in 0..file.0.row_group_count() {
                let all = file.0.rows_of(row_group);
                let ranges = all.clone().step_by(step).map(|start| start..all.end.min(start + step as u64));
                let with_bytes = |rows: Range<u64>| {
                    let bytes = (rows.end - rows.start) as usize * row_bytes;
                    ((Arc::clone(&file), row_group, rows), bytes)
                };
                items.extend(ranges.map(with_bytes));
            }
        }
        let (version, schema) = (Arc::clone(&version), Arc::clone(&schema));
        let read_window = move |window: Vec<Piece>| {
            let pieces = window
                .into_par_iter()
                .map(|(file, row_group, rows)| file.0.read_whole(row_group, &rows_except(rows, &file.1), &schema));
            Ok(concurrently(&version, || pieces.collect::<Result<Vec<_>>>())?.into_iter().flatten().map(Ok))
        };
        Ok(one_after_another(in_windows(items, bytes).into_iter().map(read_window)))
    };
    Ok(one_after_another(files.into_iter().map(read_files)))
}

/// The largest live value of an integer column. Statistics only say where to look, since they also
/// cover hidden rows.
pub(crate) fn maximum(version: &Version, table: &Table, column: &str) -> Result<Option<i64>> {
    let schema = project(table, &[column.to_owned()]);
    let largest = |values: &ArrayRef| {
        Ok::<_, merge_core::Error>(arrow::compute::max(
            cast_exactly(values, &DataType::Int64)?.as_primitive::<Int64Type>(),
        ))
    };
    let upper_bound = |file: &DataFile| {
        let (name, field) = (version.layout.stored_name(column)?, schema.fields().first()?);
        largest(&Statistics::of(file).bound(name, field, Side::Upper)?).ok()?
    };
    let mut files: Vec<(i64, &DataFile)> =
        version.files()?.iter().map(|file| (upper_bound(file).unwrap_or(i64::MAX), file)).collect();
    files.sort_by_key(|(bound, _)| std::cmp::Reverse(*bound));

    let mut maximum = None;
    for (bound, file) in files {
        if maximum >= Some(bound) {
            break;
        }
        let (open, hidden) = (OpenFile::new(version, file)?, version.hidden_rows(file)?);
        for batch in open.read_except(&hidden, &schema) {
            maximum = maximum.max(largest(batch?.column(0))?);
        }
    }
    Ok(maximum)
}
