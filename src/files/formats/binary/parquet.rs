//! Reads Parquet files.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Schema, TimeUnit};
use arrow::error::ArrowError;
use merge_core::kit::{Hint, marks_old_calendar};
use merge_core::{Chunk, Result};
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder,
};
use parquet::arrow::{ARROW_SCHEMA_META_KEY, ProjectionMask};
use parquet::basic::{ConvertedType, LogicalType, Type};
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData, RowGroupMetaData};
use parquet::schema::types::ColumnDescriptor;
use rayon::prelude::*;

use super::checks::{check_dates, check_not_joined, damaged, fields};
use super::int96::with_nanoseconds;
use crate::files::bytes::Source;
use crate::files::formats::chunks::{CHUNK_BYTES, CHUNK_ROWS, Emit};
use crate::files::progress::Meter;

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

pub(crate) fn columns(source: &Source) -> Result<Vec<Field>> {
    Ok(fields(as_meant(source, &read_footer(source)?, TimeUnit::Microsecond)?.schema()))
}

fn read_footer(source: &Source) -> Result<ArrowReaderMetadata> {
    let contents = source.open()?;
    if contents.before(contents.size(), 4).is_ok_and(|magic| magic == b"PARE") {
        return Err(source.error("it is encrypted", "export it without Parquet's own encryption"));
    }
    let footer =
        ArrowReaderMetadata::load(&contents, ArrowReaderOptions::new()).map_err(|error| damaged(source, error))?;
    check_single(source, footer.metadata()).map(|()| footer)
}

/// The footer with the types that the format's documents give, where the reader's differ. INT96 instants are read in
/// this `unit`.
fn as_meant(source: &Source, footer: &ArrowReaderMetadata, unit: TimeUnit) -> Result<ArrowReaderMetadata> {
    let leaves = footer.parquet_schema();
    let mut entries = footer.metadata().file_metadata().key_value_metadata().into_iter().flatten();
    let is_from_arrow = entries.any(|entry| entry.key == ARROW_SCHEMA_META_KEY);
    if let Some(leaf) =
        leaves.columns().iter().find(|leaf| leaf.converted_type() == ConvertedType::INTERVAL && !is_from_arrow)
    {
        let cause =
            format!("the column `{}` is an INTERVAL, whose months the Parquet reader would drop", leaf.path().string());
        return Err(source.error(cause, "export it as text"));
    }
    let mut rest = leaves.columns().iter().map(AsRef::as_ref);
    let columns: Vec<Field> =
        footer.schema().fields().iter().map(|field| with_leaves(field, &mut rest, unit)).collect();
    if columns == fields(footer.schema()) {
        return Ok(footer.clone());
    }
    let options = ArrowReaderOptions::new().with_schema(Arc::new(Schema::new(columns)));
    ArrowReaderMetadata::try_new(Arc::clone(footer.metadata()), options).map_err(|error| damaged(source, error))
}

/// The field with the types of its own, which are the next `leaves`.
fn with_leaves<'a>(field: &Field, leaves: &mut impl Iterator<Item = &'a ColumnDescriptor>, unit: TimeUnit) -> Field {
    let mut inner = |field: &Field| Arc::new(with_leaves(field, leaves, unit));
    let data_type = match field.data_type() {
        DataType::List(item) => DataType::List(inner(item)),
        DataType::LargeList(item) => DataType::LargeList(inner(item)),
        DataType::FixedSizeList(item, size) => DataType::FixedSizeList(inner(item), *size),
        DataType::Struct(members) => DataType::Struct(members.iter().map(|member| inner(member)).collect()),
        DataType::Map(entries, sorted) => DataType::Map(inner(entries), *sorted),
        own => match leaves.next() {
            Some(leaf) if leaf.physical_type() == Type::INT96 => DataType::Timestamp(unit, Some("UTC".into())),
            Some(leaf) if leaf.converted_type() == ConvertedType::ENUM && *own == DataType::Binary => DataType::Utf8,
            Some(leaf) if leaf.logical_type_ref() == Some(&LogicalType::Uuid) => return Hint::Uuid.on(field.clone()),
            _ => own.clone(),
        },
    };
    field.clone().with_data_type(data_type)
}

/// Decodes a chunk at a time, each core some of its columns, so that no row group has to fit in memory.
pub(crate) fn read(source: &Source, progress: &Meter, emit: &mut Emit) -> Result<()> {
    if source.is_live() {
        return Err(
            source.error("Parquet can be read only once it has ended", "stream CSV, JSON or Arrow, or a folder")
        );
    }
    // Nanoseconds wrap outside the years 1677 to 2262, so INT96 instants are read in both units.
    let stored = read_footer(source)?;
    let (footer, finer) =
        (as_meant(source, &stored, TimeUnit::Microsecond)?, as_meant(source, &stored, TimeUnit::Nanosecond)?);
    let (all, groups) = (Vec::from_iter(0..footer.schema().fields().len()), footer.metadata().row_groups());
    let with_int96: Vec<usize> =
        all.iter().copied().filter(|&own| footer.schema().field(own) != finer.schema().field(own)).collect();
    let mut entries = footer.metadata().file_metadata().key_value_metadata().into_iter().flatten();
    let has_old_calendar = entries.any(|entry| {
        marks_old_calendar(&entry.key, entry.value.as_deref().unwrap_or_default(), !with_int96.is_empty())
    });
    let listed = groups.iter().map(|group| group.num_rows().cast_unsigned()).fold(0, u64::saturating_add);
    let mut rows_before = 0;
    for (nth, group) in groups.iter().enumerate() {
        let open = |footer: &ArrowReaderMetadata, columns: &[usize]| {
            ParquetRecordBatchReaderBuilder::new_with_metadata(source.open()?, footer.clone())
                .with_projection(ProjectionMask::roots(footer.parquet_schema(), columns.iter().copied()))
                .with_row_groups(vec![nth])
                .with_batch_size(chunk_rows(group))
                .build()
                .map_err(|error| damaged(source, error))
        };
        // Each reader has the file open, which a few rows are not worth.
        let count = if group.num_rows() < 1024 { 1 } else { 32 };
        let mut readers: Vec<_> = all
            .chunks(all.len().div_ceil(count).max(1))
            .map(|columns| open(&footer, columns))
            .collect::<Result<_>>()?;
        let mut nanoseconds = (!with_int96.is_empty()).then(|| open(&finer, &with_int96)).transpose()?;
        while let Some(mut batch) = next_chunk(&mut readers, &footer).map_err(|error| damaged(source, error))? {
            if has_old_calendar {
                check_dates(source, &batch)?;
            }
            if let Some(finer) = nanoseconds.as_mut().and_then(Iterator::next) {
                batch = with_nanoseconds(source, batch, &with_int96, &finer.map_err(|error| damaged(source, error))?)?;
            }
            let rows = batch.num_rows() as u64;
            emit(Chunk::of_file(batch, &source.found.name, rows_before))?;
            rows_before += rows;
            progress.tell(|progress| progress.read(source.size() * rows / listed.max(1)));
        }
    }
    match rows_before == listed {
        true => Ok(()),
        false => Err(damaged(source, format!("it lists {listed} rows and holds {rows_before}"))),
    }
}

/// Fewer if the rows are wide, as far as the footer shows that.
fn chunk_rows(group: &RowGroupMetaData) -> usize {
    let bytes = group.columns().iter().map(|column| {
        let texts = column.unencoded_byte_array_data_bytes().unwrap_or(0);
        usize::try_from(column.uncompressed_size().max(texts)).unwrap_or(0)
    });
    let row_bytes = bytes.fold(0, usize::saturating_add) / usize::try_from(group.num_rows()).unwrap_or(1).max(1);
    (CHUNK_BYTES / row_bytes.max(1)).clamp(1, CHUNK_ROWS)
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
