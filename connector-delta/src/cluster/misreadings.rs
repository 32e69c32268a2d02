//! Finds the stored values that an engine would misread, and so change when it rewrites their files. Everything here blocks.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use merge_core::{Error, Result};
use merge_lake::files::holds_nan;
use merge_lake::read::{OpenFile, concurrently};
use parquet::basic::Type;
use rayon::prelude::*;
use roaring::RoaringTreemap;

use crate::format::{DataFile, Statistics};
use crate::log::Version;

const REMEDY: &str = "write without the option `engine`";

/// The engine's session is in UTC, and it reads a partition value without a zone so.
pub(super) fn check_partition_zone(version: &Version) -> Result<()> {
    let layout = &version.layout;
    let columns = layout.table.partition_by().iter().filter_map(|name| layout.table.column(name));
    for column in columns.filter(|column| matches!(column.data_type(), DataType::Timestamp(_, Some(_)))) {
        if layout.partition_zone.as_deref().is_some_and(|zone| zone != "UTC") {
            return Err(Error::unsupported("a cluster cannot honour a `partition_time_zone` other than UTC", REMEDY));
        }
        version.files()?.iter().try_for_each(|file| layout.partition_value(file, column.field()).map(drop))?;
    }
    Ok(())
}

/// Sail takes a column whose bounds are equal for that constant, and bounds leave NaN out.
pub(super) fn check_no_lone_nan(version: &Version) -> Result<()> {
    let columns = version.layout.table.columns().iter().filter(|column| !version.layout.is_partition(column.name()));
    let floats: Vec<&Field> =
        columns.map(|column| column.field()).filter(|own| own.data_type().is_floating()).collect();
    if floats.is_empty() {
        return Ok(());
    }
    let files = version.files()?;
    concurrently(version.storage.as_ref(), || files.par_iter().try_for_each(|file| check_file(version, file, &floats)))
}

fn check_file(version: &Version, file: &DataFile, floats: &[&Field]) -> Result<()> {
    let statistics = Statistics::of(file);
    let logged = |field: &Field| statistics.has_equal_bounds(version.layout.mapping.stored_name(field));
    if floats.iter().all(|field| logged(field) == Some(false)) {
        return Ok(());
    }
    let open = OpenFile::new(version, file)?;
    let mut chunks = open.footer().row_groups().iter().flat_map(|group| group.columns());
    let footer_has_constant = chunks.any(|chunk| {
        let bounds = chunk.statistics().and_then(|own| own.min_bytes_opt().zip(own.max_bytes_opt()));
        // A lower bound of zero is stored as -0, and so differs in the last byte's sign.
        let is_zero = |bytes: &[u8]| bytes.iter().all(|byte| byte & 0x7f == 0);
        matches!(chunk.column_type(), Type::FLOAT | Type::DOUBLE)
            && bounds.is_some_and(|(lower, upper)| lower == upper || is_zero(lower) && is_zero(upper))
    });
    for field in floats.iter().filter(|field| logged(field).unwrap_or(footer_has_constant)) {
        for rows in open.read_except(&RoaringTreemap::new(), &Arc::new(Schema::new(vec![(*field).clone()]))) {
            if holds_nan(rows?.column(0)) {
                let cause = "Sail would replace a stored NaN by the only other value in its file";
                return Err(Error::unsupported(cause, REMEDY).in_column(field.name()));
            }
        }
    }
    Ok(())
}
