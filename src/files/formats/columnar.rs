//! Reads Parquet files, and holds what the other binary formats share with them.

use std::fmt::Display;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Schema, TimeUnit};
use arrow::error::ArrowError;
use merge_core::{Chunk, Error, Result};
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder,
};
use parquet::arrow::{ARROW_SCHEMA_META_KEY, ProjectionMask};
use parquet::basic::{ConvertedType, Type};
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData, RowGroupMetaData};
use rayon::prelude::*;

use super::chunks::{CHUNK_ROWS, Emit};
use crate::files::bytes::Source;
use crate::files::progress::Meter;

pub(crate) fn damaged(source: &Source, format: &str, error: impl Display) -> Error {
    source.error(
        format!("it is cut off, damaged or not {format} ({error})"),
        "export or copy it again, or give its real --format",
    )
}

pub(crate) fn fields(schema: &Schema) -> Vec<Field> {
    schema.fields().iter().map(|field| field.as_ref().clone()).collect()
}

/// Refuses files that were joined end to end, as a loop into one pipe joins them. A reader would take the last one's
/// footer for that of the first one's bytes. `accounted` is the size that this footer accounts for.
pub(crate) fn check_not_joined(source: &Source, magic: &[u8], accounted: u64) -> Result<()> {
    /// Writers put things between the data and the footer that the footer does not mention.
    const MOST_UNACCOUNTED: u64 = 1 << 20;
    let (contents, joint) = (source.open()?, magic.repeat(2));
    let end = contents.size().saturating_sub(accounted) + magic.len() as u64;
    let before = contents.before(end, MOST_UNACCOUNTED).map_err(|error| source.unreadable(&error))?;
    if before.windows(joint.len()).any(|bytes| bytes == joint) {
        return Err(source
            .error("it is several files joined end to end", "give them as files of their own, or join Arrow streams"));
    }
    Ok(())
}

fn check_single(source: &Source, footer: &ParquetMetaData) -> Result<()> {
    let end_of = |chunk: &ColumnChunkMetaData| {
        let extras = [
            chunk.column_index_offset().zip(chunk.column_index_length()),
            chunk.offset_index_offset().zip(chunk.offset_index_length()),
            chunk.bloom_filter_offset().zip(chunk.bloom_filter_length()),
        ];
        let extras =
            extras.into_iter().flatten().map(|(start, length)| start.saturating_add(length.into()).cast_unsigned());
        let (start, length) = chunk.byte_range();
        extras.fold(start.saturating_add(length), u64::max)
    };
    let data_end = footer.row_groups().iter().flat_map(RowGroupMetaData::columns).map(end_of).max().unwrap_or(4);
    // The file ends with the footer's length, and the magic bytes.
    let contents = source.open()?;
    let tail = contents.before(contents.size(), 8).map_err(|error| source.unreadable(&error))?;
    let footer_length = tail.first_chunk().map_or(0, |length| u32::from_le_bytes(*length));
    check_not_joined(source, b"PAR1", data_end.saturating_add(u64::from(footer_length) + 8))
}

pub(crate) fn parquet_columns(source: &Source) -> Result<Vec<Field>> {
    Ok(fields(parquet_footer(source)?.schema()))
}

fn parquet_footer(source: &Source) -> Result<ArrowReaderMetadata> {
    let failed = |error| damaged(source, "Parquet", error);
    let footer = ArrowReaderMetadata::load(&source.open()?, ArrowReaderOptions::new()).map_err(failed)?;
    check_single(source, footer.metadata())?;
    // Spark's INT96 instants read as nanoseconds by default, which wrap outside the years 1677 to 2262.
    let mut columns = fields(footer.schema());
    let leaves = footer.parquet_schema();
    let is_from_arrow = footer
        .metadata()
        .file_metadata()
        .key_value_metadata()
        .into_iter()
        .flatten()
        .any(|entry| entry.key == ARROW_SCHEMA_META_KEY);
    for (leaf, stored) in leaves.columns().iter().enumerate() {
        let column = &mut columns[leaves.get_column_root_idx(leaf)];
        if stored.physical_type() == Type::INT96 {
            *column = in_microseconds(column);
        } else if stored.converted_type() == ConvertedType::INTERVAL && !is_from_arrow {
            let cause =
                format!("the column `{}` is an INTERVAL, whose months the Parquet reader would drop", column.name());
            return Err(source.error(cause, "export it as text"));
        }
    }
    if columns == fields(footer.schema()) {
        return Ok(footer);
    }
    let options = ArrowReaderOptions::new().with_schema(Arc::new(Schema::new(columns)));
    ArrowReaderMetadata::try_new(Arc::clone(footer.metadata()), options).map_err(failed)
}

fn in_microseconds(field: &Field) -> Field {
    field.clone().with_data_type(match field.data_type() {
        DataType::Timestamp(..) => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
        DataType::List(item) => DataType::List(in_microseconds(item).into()),
        DataType::LargeList(item) => DataType::LargeList(in_microseconds(item).into()),
        DataType::Struct(members) => DataType::Struct(members.iter().map(|member| in_microseconds(member)).collect()),
        DataType::Map(entries, sorted) => DataType::Map(in_microseconds(entries).into(), *sorted),
        other => other.clone(),
    })
}

/// Decodes a chunk at a time, each core some of its columns, so that no row group has to fit in memory.
pub(crate) fn read_parquet(source: &Source, progress: &Meter, emit: &mut Emit) -> Result<()> {
    if source.is_live() {
        return Err(
            source.error("Parquet can be read only once it has ended", "stream CSV, JSON or Arrow, or a folder")
        );
    }
    let footer = parquet_footer(source)?;
    let (all, groups) = (Vec::from_iter(0..footer.schema().fields().len()), footer.metadata().row_groups());
    let (listed, mut rows_before) = (groups.iter().map(|group| group.num_rows().cast_unsigned()).sum::<u64>(), 0);
    for (nth, group) in groups.iter().enumerate() {
        let open = |columns: &[usize]| {
            ParquetRecordBatchReaderBuilder::new_with_metadata(source.open()?, footer.clone())
                .with_projection(ProjectionMask::roots(footer.parquet_schema(), columns.iter().copied()))
                .with_row_groups(vec![nth])
                .with_batch_size(chunk_rows(group))
                .build()
                .map_err(|error| damaged(source, "Parquet", error))
        };
        // Each reader has the file open, which a few rows are not worth.
        let count = if group.num_rows() < 1024 { 1 } else { 32 };
        let mut readers: Vec<_> = all.chunks(all.len().div_ceil(count).max(1)).map(open).collect::<Result<_>>()?;
        while let Some(batch) = next_chunk(&mut readers, &footer).map_err(|error| damaged(source, "Parquet", error))? {
            let rows = batch.num_rows() as u64;
            emit(Chunk::of_file(batch, &source.found.name, rows_before))?;
            rows_before += rows;
            progress.tell(|progress| progress.read(source.size() * rows / listed.max(1)));
        }
    }
    match rows_before == listed {
        true => Ok(()),
        false => Err(damaged(source, "Parquet", format!("it lists {listed} rows and holds {rows_before}"))),
    }
}

/// Fewer if the rows are wide, as far as the footer shows that.
fn chunk_rows(group: &RowGroupMetaData) -> usize {
    const MOST_BYTES: usize = 32 << 20;
    let bytes = group.columns().iter().map(|column| {
        let texts = column.unencoded_byte_array_data_bytes().unwrap_or(0);
        usize::try_from(column.uncompressed_size().max(texts)).unwrap_or(0)
    });
    let row_bytes = bytes.fold(0, usize::saturating_add) / usize::try_from(group.num_rows()).unwrap_or(1).max(1);
    (MOST_BYTES / row_bytes.max(1)).clamp(1, CHUNK_ROWS)
}

fn next_chunk(
    readers: &mut [ParquetRecordBatchReader],
    footer: &ArrowReaderMetadata,
) -> Result<Option<RecordBatch>, ArrowError> {
    let decoded = readers.par_iter_mut().rev().with_max_len(1).filter_map(Iterator::next);
    let slices: Vec<RecordBatch> = decoded.collect::<Result<_, _>>()?;
    let columns = slices.iter().rev().flat_map(|slice| slice.columns().to_vec()).collect();
    (!slices.is_empty()).then(|| RecordBatch::try_new(Arc::clone(footer.schema()), columns)).transpose()
}
