//! Chooses how each column of a rewritten row group gets to its new file: copied, filtered by page, or decoded.

use std::cmp::Reverse;
use std::mem::discriminant;
use std::ops::Range;

use merge_core::Result;
use parquet::basic::Type;
use parquet::column::writer::ColumnCloseResult;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::schema::types::SchemaDescriptor;
use rayon::prelude::*;

use super::output::Output;
use super::parquet_file::{Chunk, Reused};
use crate::pages;
use crate::read::OpenFile;
use crate::table::DataFile;

/// The chunks of the columns that need no decoding. `leaves` are those of the new file.
pub(crate) fn columns<'a, F: DataFile>(
    open: &'a OpenFile<F>,
    row_group: usize,
    kept: &[Range<u64>],
    output: &Output<F>,
    leaves: &SchemaDescriptor,
) -> Result<Reused<'a, F>> {
    let (all, group) = (open.rows_of(row_group), open.footer().row_group(row_group));
    let is_whole = kept == [all];
    // All chunks of a file must have an offset index if one does, and the other two routes make one.
    let has_offsets = open.footer().offset_index().is_some();
    let kept = open.within_group(row_group, kept);
    let (old_leaves, new_leaves) = (by_root(group.schema_descr()), by_root(leaves));
    let candidates = output.columns.fields().iter().enumerate().filter_map(|(position, field)| {
        // The columns of row tracking get their defaults written out, and old dates have to be looked at.
        let is_plain = !open.calendar.is_old || !field.data_type().is_temporal() && !field.data_type().is_nested();
        let root = open.stored_position(field.name()).filter(|_| is_plain && !open.is_hidden(field.name()))?;
        Some((position, root, old_leaves.get(root)?.as_slice()))
    });
    // The largest start first, and the small ones keep the other cores busy to the end.
    let mut candidates: Vec<_> = candidates.collect();
    candidates.sort_by_key(|(.., old)| Reverse(old.first().map(|leaf| group.column(*leaf).uncompressed_size())));

    let reuse = |(position, root, old): (usize, usize, &[usize])| {
        let (new, data_type) = (&new_leaves[position], output.columns.field(position).data_type());
        let are_alike = old
            .iter()
            .map(|leaf| group.column(*leaf).column_descr_ptr())
            .eq(new.iter().map(|leaf| leaves.column(*leaf)));
        let may_copy = |chunk: &ColumnChunkMetaData| {
            let is_packed_so = |codec| discriminant(&codec) == discriminant(&chunk.compression());
            has_true_bounds(chunk) && output.wanted_codec.is_none_or(is_packed_so)
        };
        if is_whole && are_alike && has_offsets && old.iter().all(|leaf| may_copy(group.column(*leaf))) {
            return Ok(Some((position, old.iter().map(|leaf| copy(open, row_group, *leaf)).collect())));
        }
        let is_flat = !data_type.is_nested() && open.stored_schema().field(root).data_type() == data_type;
        let (&[old], &[new], true) = (old, new.as_slice(), is_flat) else { return Ok(None) };
        let filtered = pages::filter(
            open.source_of(group.column(old))?,
            (group.column(old), open.page_locations(row_group, old)),
            &kept,
            leaves.column(new),
            output.codec(),
        );
        Ok(filtered.map(|(bytes, close)| (position, vec![Chunk::Paged(bytes, close)])))
    };
    candidates.into_iter().par_bridge().map(reuse).filter_map(Result::transpose).collect()
}

fn by_root(schema: &SchemaDescriptor) -> Vec<Vec<usize>> {
    let mut roots = vec![Vec::new(); schema.root_schema().get_fields().len()];
    (0..schema.num_columns()).for_each(|leaf| roots[schema.get_column_root_idx(leaf)].push(leaf));
    roots
}

/// Old writers ordered values wrongly, and no writer's bounds tell whether there is a NaN.
fn has_true_bounds(chunk: &ColumnChunkMetaData) -> bool {
    !matches!(chunk.column_type(), Type::FLOAT | Type::DOUBLE)
        && chunk.statistics().is_some_and(|own| !own.is_min_max_deprecated() || own.min_bytes_opt().is_none())
}

fn copy<F: DataFile>(open: &OpenFile<F>, row_group: usize, leaf: usize) -> Chunk<'_, F> {
    let (footer, group) = (open.footer(), open.footer().row_group(row_group));
    let close = ColumnCloseResult {
        bytes_written: group.column(leaf).compressed_size().cast_unsigned(),
        rows_written: group.num_rows().cast_unsigned(),
        metadata: group.column(leaf).clone(),
        bloom_filter: None,
        column_index: footer
            .column_index()
            .and_then(|groups| groups.get(row_group)?.get(leaf).cloned())
            .filter(|_| group.column(leaf).column_index_offset().is_some()),
        offset_index: footer.offset_index().and_then(|groups| groups.get(row_group)?.get(leaf).cloned()),
    };
    Chunk::Copied(open, close)
}
