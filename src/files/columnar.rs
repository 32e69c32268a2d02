//! Reads Parquet, Arrow IPC and Avro files.

use std::fmt::Display;
use std::io::{BufReader, Read, Seek, SeekFrom};
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchReader};
use arrow::datatypes::{DataType, Field, Schema, TimeUnit};
use arrow::error::ArrowError;
use arrow::ipc::reader::{FileReader, StreamReader};
use indicatif::ProgressBar;
use merge_core::{Chunk, Error, Result};
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder,
};
use parquet::arrow::{ARROW_SCHEMA_META_KEY, ProjectionMask};
use parquet::basic::{ConvertedType, Type};
use parquet::file::metadata::RowGroupMetaData;
use rayon::prelude::*;

use super::source::Source;
use super::{CHUNK_ROWS, Emit, Format};

fn damaged(source: &Source, format: &str, error: impl Display) -> Error {
    source.error(
        format!("it is cut off, damaged or not {format} ({error})"),
        "export or copy it again, or give its real --format",
    )
}

fn fields(schema: &Schema) -> Vec<Field> {
    schema.fields().iter().map(|field| field.as_ref().clone()).collect()
}

pub(super) fn parquet_columns(source: &Source) -> Result<Vec<Field>> {
    Ok(fields(parquet_footer(source)?.schema()))
}

fn parquet_footer(source: &Source) -> Result<ArrowReaderMetadata> {
    let failed = |error| damaged(source, "Parquet", error);
    let footer = ArrowReaderMetadata::load(&source.open()?, ArrowReaderOptions::new()).map_err(failed)?;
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
pub(super) fn read_parquet(source: &Source, progress: &ProgressBar, emit: &mut Emit) -> Result<()> {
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
            progress.inc(source.found.size * rows / listed.max(1));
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

/// Of Arrow or Avro.
pub(super) fn batch_columns(source: &Source) -> Result<Vec<Field>> {
    Ok(fields(&open_batches(source, &ProgressBar::hidden())?.schema()))
}

pub(super) fn read_batches(source: &Source, progress: &ProgressBar, emit: &mut Emit) -> Result<()> {
    let mut rows_before = 0;
    for batch in open_batches(source, progress)? {
        let batch = batch.map_err(|error| damaged(source, &format!("{:?}", source.format), error))?;
        for start in (0..batch.num_rows()).step_by(CHUNK_ROWS) {
            let rows = batch.slice(start, CHUNK_ROWS.min(batch.num_rows() - start));
            emit(Chunk::of_file(rows, &source.found.name, rows_before + start as u64))?;
        }
        rows_before += batch.num_rows() as u64;
    }
    Ok(())
}

fn open_batches(source: &Source, progress: &ProgressBar) -> Result<Box<dyn RecordBatchReader>> {
    if source.format != Format::Avro {
        return open_arrow(source, progress);
    }
    let builder =
        arrow_avro::reader::ReaderBuilder::new().with_batch_size(if source.is_live() { 1024 } else { CHUNK_ROWS });
    let reader =
        builder.build(BufReader::new(source.open_bytes(progress)?)).map_err(|error| damaged(source, "Avro", error))?;
    // The reader takes a file that breaks off inside a block for a whole one.
    if !source.is_live() {
        let (mut file, mut last) = (source.open()?, [0; 16]);
        if file.seek(SeekFrom::End(-16)).and_then(|_| file.read_exact(&mut last)).is_err()
            || last != reader.avro_header().sync()
        {
            return Err(damaged(source, "Avro", "its last block has no end"));
        }
    }
    Ok(Box::new(reader))
}

fn open_arrow(source: &Source, progress: &ProgressBar) -> Result<Box<dyn RecordBatchReader>> {
    const END_OF_STREAM: [u8; 8] = [0xff, 0xff, 0xff, 0xff, 0, 0, 0, 0];
    let failed = |error| damaged(source, "Arrow", error);
    if source.is_live() {
        return Ok(Box::new(StreamReader::try_new_buffered(source.open_bytes(progress)?, None).map_err(failed)?));
    }
    let mut file = source.open()?;
    let mut eight_bytes_at = |place| {
        let mut bytes = [0; 8];
        let read = file.seek(place).and_then(|_| file.read_exact(&mut bytes)).and_then(|()| file.rewind());
        read.map(|()| bytes).map_err(|_| damaged(source, "Arrow", "it is too short"))
    };
    let (first, last) = (eight_bytes_at(SeekFrom::Start(0))?, eight_bytes_at(SeekFrom::End(-8))?);
    let bytes = BufReader::new(progress.wrap_read(file));
    if first.starts_with(b"ARROW1") {
        return Ok(Box::new(FileReader::try_new(bytes, None).map_err(failed)?));
    }
    // Arrow's reader takes a stream that breaks off between two batches for a whole one.
    if last != END_OF_STREAM {
        return Err(damaged(source, "Arrow", "it lacks the end-of-stream marker"));
    }
    Ok(Box::new(StreamReader::try_new(bytes, None).map_err(failed)?))
}
