//! Writes one data file, encoding its columns on all cores.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{Float32Type, Float64Type};
use bytes::Bytes;
use merge_core::{Error, ErrorKind, KeyIndex, Result};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::{ArrowColumnChunk, ArrowColumnWriter, ArrowRowGroupWriterFactory, compute_leaves};
use parquet::basic::Type;
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::ParquetError;
use parquet::file::properties::WriterProperties;
use parquet::file::statistics::Statistics as ChunkStatistics;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::{ColumnPath, SchemaDescriptor};
use uuid::Uuid;

use super::output::{FinishedFile, Output, extension};
use crate::pages::{DICTIONARY_BYTES, Encoder};
use crate::read::{OpenFile, slowest_first};
use crate::storage::NewFile;
use crate::table::DataFile;

pub(crate) struct ParquetFile<F: DataFile> {
    output: Arc<Output<F>>,
    name: String,
    partition: F::Partition,
    writer: SerializedFileWriter<Box<dyn NewFile>>,
    encoders: ArrowRowGroupWriterFactory,
    /// By their stored names.
    with_nan: HashSet<String>,
}

/// One leaf column of a row group, ready to be written.
pub(crate) enum Chunk<'a, F> {
    Encoded(ArrowColumnChunk),
    Paged(Bytes, ColumnCloseResult),
    Copied(&'a OpenFile<F>, ColumnCloseResult),
}

/// A column's own encoder, if it is flat, and Arrow's for each of its leaves.
type Encoders = (Option<Encoder>, Vec<ArrowColumnWriter>);

/// By their positions, the columns that have their chunks already. None of those holds a NaN.
pub(crate) type Reused<'a, F> = BTreeMap<usize, Vec<Chunk<'a, F>>>;

/// Whether a path is of the kind that this writer gives its data files.
pub fn is_ours(path: &str) -> bool {
    let name = path.rsplit('/').next().and_then(|name| name.strip_prefix("part-")?.strip_suffix(".parquet"));
    name.and_then(|name| name.split('.').next()).is_some_and(|id| Uuid::try_parse(id).is_ok())
}

impl<F: DataFile> ParquetFile<F> {
    /// A `sample` of its rows shows which columns are not worth a dictionary.
    pub(crate) fn create(
        output: &Arc<Output<F>>,
        partition: F::Partition,
        sample: Option<&RecordBatch>,
    ) -> Result<Self> {
        let name = format!("{}part-{}.{}", output.format.folder(&partition), Uuid::new_v4(), extension(output.codec()));
        let file = output.uncommitted.create(&name)?;
        let mut properties = WriterProperties::builder()
            .set_compression(output.codec())
            .set_dictionary_page_size_limit(DICTIONARY_BYTES)
            // Gives list and map levels the names that the Parquet standard asks for.
            .set_coerce_types(true)
            .set_write_batch_size(8192);
        for (field, stored) in output.columns.fields().iter().zip(output.stored.fields()) {
            if sample.and_then(|rows| rows.column_by_name(field.name())).is_some_and(hardly_repeats) {
                properties =
                    properties.set_column_dictionary_enabled(ColumnPath::new(vec![stored.name().clone()]), false);
            }
        }
        let options = output.format.options(properties)?.with_skip_arrow_metadata(true);
        let (writer, encoders) = ArrowWriter::try_new_with_options(file, Arc::clone(&output.stored), options)
            .and_then(ArrowWriter::into_serialized_writer)
            .map_err(write_error)?;
        Ok(Self { output: Arc::clone(output), name, partition, writer, encoders, with_nan: HashSet::new() })
    }

    pub(crate) fn bytes_written(&self) -> usize {
        self.writer.bytes_written()
    }

    pub(crate) fn leaves(&self) -> &SchemaDescriptor {
        self.writer.schema_descr()
    }

    /// Adds a row group to the file. `values` gives the pieces of each column that is not among the `chunks`, by its
    /// position. It is drawn on while encoding, so that only compressed pages pile up.
    pub(crate) fn add_row_group<I>(
        &mut self,
        mut chunks: Reused<F>,
        values: impl Fn(usize) -> Result<I> + Sync,
    ) -> Result<()>
    where
        I: Iterator<Item = Result<ArrayRef>>,
    {
        let (schema, format, failed) = (&self.output.columns, &self.output.format, write_error);
        let mut columns: BTreeMap<usize, Encoders> = BTreeMap::new();
        if chunks.len() < schema.fields().len() {
            let leaves = self.encoders.create_column_writers(self.writer.flushed_row_groups().len()).map_err(failed)?;
            for (leaf, encoder) in leaves.into_iter().enumerate() {
                let position = self.leaves().get_column_root_idx(leaf);
                columns
                    .entry(position)
                    .or_insert_with(|| (self.flat_encoder(position, leaf), Vec::new()))
                    .1
                    .push(encoder);
            }
            columns.retain(|position, _| !chunks.contains_key(position));
        }
        let encode = |position, (flat, mut encoders): Encoders| {
            if let Some(flat) = flat
                && let Some(chunk) = encode_flat(flat, values(position)?)?
            {
                return Ok((vec![chunk], false));
            }
            let mut any_nan = false;
            for piece in values(position)? {
                let piece = format.encoded(piece?, position)?;
                let field = schema.field(position).clone().with_data_type(piece.data_type().clone());
                any_nan |= holds_nan(&piece);
                for (leaf, encoder) in compute_leaves(&field, &piece).map_err(failed)?.iter().zip(&mut encoders) {
                    encoder.write(leaf).map_err(failed)?;
                }
            }
            let encoded = encoders.into_iter().map(|encoder| {
                let mut chunk = encoder.close()?;
                if any_nan {
                    drop_float_bounds(chunk.close_mut())?;
                }
                Ok(Chunk::Encoded(chunk))
            });
            Ok((encoded.collect::<Result<Vec<_>, _>>().map_err(failed)?, any_nan))
        };
        // Text takes longer than numbers.
        let cost = |position| usize::from(!schema.field(position).data_type().is_primitive());
        for (position, (encoded, any_nan)) in slowest_first(columns, cost, encode)? {
            chunks.insert(position, encoded);
            if any_nan {
                self.with_nan.insert(self.output.stored.field(position).name().clone());
            }
        }

        let mut row_group = self.writer.next_row_group().map_err(failed)?;
        for chunk in chunks.into_values().flatten() {
            let appended = match chunk {
                Chunk::Encoded(chunk) => chunk.append_to_row_group(&mut row_group),
                Chunk::Paged(bytes, close) => row_group.append_column(&bytes, close),
                Chunk::Copied(open, close) => row_group.append_column(&open.source_of(&close.metadata)?, close),
            };
            appended.map_err(failed)?;
        }
        row_group.close().map(drop).map_err(failed)
    }

    /// Our own encoder for the column at a position, unless that is left to Arrow's, which takes any but is slower.
    fn flat_encoder(&self, position: usize, leaf: usize) -> Option<Encoder> {
        let (column, data_type) = (self.leaves().column(leaf), self.output.columns.field(position).data_type());
        let with_dictionary = self.writer.properties().dictionary_enabled(column.path());
        Encoder::new(column, data_type, self.output.codec(), with_dictionary)
    }

    /// Starts to make the row groups so far durable, so that less is left to wait for at the end.
    pub(crate) fn sync_ahead(&mut self) -> Result<()> {
        self.writer.inner_mut().sync_ahead().map_or(Ok(()), |work| self.output.uncommitted.start(work))
    }

    /// Closes the file, starts to make it durable, and describes it for its table.
    pub(crate) fn finish(mut self) -> Result<F> {
        let footer = self.writer.finish().map_err(write_error)?;
        self.output.uncommitted.finish(self.writer.inner_mut().as_mut())?;
        let (name, size) = (self.name, self.writer.bytes_written() as u64);
        self.output.format.describe(FinishedFile {
            name,
            size,
            partition: self.partition,
            footer,
            with_nan: self.with_nan,
        })
    }
}

/// The chunk of a flat column, unless its values turn out to need Arrow's encoder.
fn encode_flat<F>(
    mut encoder: Encoder,
    pieces: impl Iterator<Item = Result<ArrayRef>>,
) -> Result<Option<Chunk<'static, F>>> {
    for piece in pieces {
        let piece = piece?;
        if holds_nan(&piece) || encoder.write(&piece).is_none() {
            return Ok(None);
        }
    }
    Ok(encoder.finish().map(|(bytes, close)| Chunk::Paged(bytes, close)))
}

/// So few repeats in a thousand values point to more distinct ones than a dictionary has room for.
fn hardly_repeats(values: &ArrayRef) -> bool {
    let sample = values.slice(0, values.len().min(1024));
    let distinct = KeyIndex::new([sample.data_type().clone()], sample.len())
        .and_then(|mut index| index.insert(std::slice::from_ref(&sample)).map(|_| index.len()));
    sample.len() >= 256 && distinct.is_ok_and(|distinct| (sample.len() - distinct) * 50_000 < sample.len().pow(2))
}

/// Whether there is a NaN among the values, at any depth.
pub fn holds_nan(values: &ArrayRef) -> bool {
    values.as_primitive_opt::<Float64Type>().is_some_and(|floats| floats.values().iter().any(|value| value.is_nan()))
        || values
            .as_primitive_opt::<Float32Type>()
            .is_some_and(|floats| floats.values().iter().any(|value| value.is_nan()))
        || values.as_struct_opt().is_some_and(|structs| structs.columns().iter().any(holds_nan))
        || values.as_list_opt::<i32>().is_some_and(|lists| holds_nan(lists.values()))
        || values.as_map_opt().is_some_and(|maps| maps.entries().columns().iter().any(holds_nan))
}

/// Parquet's bounds leave NaN out, and Spark sorts it last. With them, it would pass over the NaNs of `x > 5`.
fn drop_float_bounds(chunk: &mut ColumnCloseResult) -> Result<(), ParquetError> {
    let nulls = chunk.metadata.statistics().and_then(ChunkStatistics::null_count_opt);
    let unbounded = match chunk.metadata.column_type() {
        Type::FLOAT => ChunkStatistics::float(None, None, None, nulls, false),
        Type::DOUBLE => ChunkStatistics::double(None, None, None, nulls, false),
        _ => return Ok(()),
    };
    chunk.metadata = chunk.metadata.clone().into_builder().set_statistics(unbounded).build()?;
    chunk.column_index = None;
    Ok(())
}

/// The error for a failure of Parquet's writer. Storage's own error is inside, if it was storage that failed.
fn write_error(error: ParquetError) -> Error {
    let cause = error.to_string();
    let own = match error {
        ParquetError::External(inner) => {
            inner.downcast::<std::io::Error>().ok().and_then(|inner| inner.downcast().ok())
        }
        _ => None,
    };
    own.unwrap_or_else(|| Error::new(ErrorKind::Destination, format!("cannot write a data file: {cause}")))
}
