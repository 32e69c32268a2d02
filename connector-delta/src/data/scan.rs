//! Reads all live rows of a table.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType, Int64Type, SchemaRef};
use merge_core::kit::cast_exactly;
use merge_core::{Batches, Result, Table};
use rayon::prelude::*;

use super::reader::{OpenFile, one_after_another};
use super::search::project;
use super::threads::concurrently;
use crate::format::{DataFile, Side, Statistics};
use crate::log::Version;

/// How many bytes of files have some of their columns read at once.
const WINDOW_BYTES: u64 = 256 << 20;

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

/// The `columns` of all live rows. A few files at a time are read on all cores.
pub(crate) fn read_all(version: Arc<Version>, table: &Table, columns: &[String]) -> Result<Batches> {
    let (schema, mut bytes) = (project(table, columns), 0);
    let mut windows: BTreeMap<u64, Vec<DataFile>> = BTreeMap::new();
    for file in version.files()? {
        windows.entry(bytes / WINDOW_BYTES).or_default().push(file.clone());
        bytes += file.size;
    }
    let read_window = move |files: Vec<DataFile>| {
        let read = |file: &DataFile| {
            let (open, hidden) = (OpenFile::new(&version, file)?, version.hidden_rows(file)?);
            let groups = (0..open.row_group_count()).into_par_iter();
            let groups = groups.map(|group| open.read(group, &open.rows_except(group, &hidden), &schema)?.collect());
            Ok(groups.collect::<Result<Vec<Vec<_>>>>()?.concat())
        };
        let by_file = concurrently(&version, || files.par_iter().map(read).collect::<Result<Vec<_>>>())?;
        Ok(by_file.into_iter().flatten().map(Ok))
    };
    Ok(one_after_another(windows.into_values().map(read_window)))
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
