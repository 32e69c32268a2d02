//! Writes one data file, encoding its columns on all cores.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{Float32Type, Float64Type};
use chrono::Utc;
use merge_core::{Error, ErrorKind, Result};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::{
    ArrowColumnChunk, ArrowColumnWriter, ArrowRowGroupWriterFactory, ArrowWriterOptions, compute_leaves,
};
use parquet::basic::Compression;
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::ParquetError;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use rayon::prelude::*;
use uuid::Uuid;

use crate::actions::{Constants, DataFile, PartitionValues};
use crate::output::Output;
use crate::partition;
use crate::reader::OpenFile;
use crate::statistics::Statistics;
use crate::storage::NewFile;

pub(crate) struct ParquetFile {
    output: Arc<Output>,
    name: String,
    partition_values: PartitionValues,
    writer: SerializedFileWriter<Box<dyn NewFile>>,
    encoders: ArrowRowGroupWriterFactory,
    /// By their stored names.
    may_hold_nan: HashSet<String>,
}

/// Whether a logged path is of the kind that this writer gives its data files.
pub(crate) fn is_ours(path: &str) -> bool {
    let name = path.rsplit('/').next().and_then(|name| name.strip_prefix("part-")?.strip_suffix(".snappy.parquet"));
    name.is_some_and(|id| Uuid::try_parse(id).is_ok())
}

impl ParquetFile {
    pub(crate) fn create(output: &Arc<Output>, partition_values: PartitionValues) -> Result<Self> {
        let folders = partition::folders(&partition_values, &output.partition_by);
        let name = format!("{}{folders}part-{}.snappy.parquet", output.folder, Uuid::new_v4());
        let file = output.additions.create(&name)?;
        let properties = WriterProperties::builder()
            .set_compression(Compression::SNAPPY)
            // A dictionary that outgrows the processor's cache costs much time and saves little space.
            .set_dictionary_page_size_limit(256 << 10)
            // Gives list and map levels the names that the Parquet standard asks for.
            .set_coerce_types(true)
            .set_write_batch_size(8192)
            .build();
        let options = ArrowWriterOptions::new().with_properties(properties).with_skip_arrow_metadata(true);
        let (writer, encoders) = ArrowWriter::try_new_with_options(file, Arc::clone(&output.stored), options)
            .and_then(ArrowWriter::into_serialized_writer)
            .map_err(write_error)?;
        Ok(Self { output: Arc::clone(output), name, partition_values, writer, encoders, may_hold_nan: HashSet::new() })
    }

    pub(crate) fn bytes_written(&self) -> usize {
        self.writer.bytes_written()
    }

    /// Adds a row group. `values` gives the pieces of the column at each position, and is drawn on
    /// while encoding, so that only compressed pages pile up.
    pub(crate) fn encode_row_group<I>(&mut self, values: impl Fn(usize) -> Result<I> + Sync) -> Result<()>
    where
        I: Iterator<Item = Result<ArrayRef>>,
    {
        let (schema, failed) = (&self.output.columns, write_error);
        let leaves = self.encoders.create_column_writers(self.writer.flushed_row_groups().len()).map_err(failed)?;
        let mut columns: Vec<Vec<ArrowColumnWriter>> = schema.fields().iter().map(|_| Vec::new()).collect();
        for (leaf, encoder) in leaves.into_iter().enumerate() {
            columns[self.writer.schema_descr().get_column_root_idx(leaf)].push(encoder);
        }
        let encode = |(position, mut encoders): (usize, Vec<ArrowColumnWriter>)| {
            let mut any_nan = false;
            for piece in values(position)? {
                let piece = piece?;
                any_nan |= holds_nan(&piece);
                for (leaf, encoder) in
                    compute_leaves(schema.field(position), &piece).map_err(failed)?.iter().zip(&mut encoders)
                {
                    encoder.write(leaf).map_err(failed)?;
                }
            }
            let chunks =
                encoders.into_iter().map(ArrowColumnWriter::close).collect::<Result<Vec<ArrowColumnChunk>, _>>();
            Ok((position, chunks.map_err(failed)?, any_nan))
        };
        // Text takes longest, so it starts first, and the numbers keep the other cores busy to the end.
        let mut columns: Vec<_> = columns.into_iter().enumerate().collect();
        columns.sort_by_key(|(position, _)| schema.field(*position).data_type().is_primitive());
        let mut encoded: Vec<_> = columns.into_iter().par_bridge().map(encode).collect::<Result<_>>()?;
        encoded.sort_by_key(|(position, ..)| *position);

        let mut row_group = self.writer.next_row_group().map_err(failed)?;
        for ((_, chunks, any_nan), field) in encoded.into_iter().zip(self.output.stored.fields()) {
            chunks.into_iter().try_for_each(|chunk| chunk.append_to_row_group(&mut row_group)).map_err(failed)?;
            self.may_hold_nan.extend(any_nan.then(|| field.name().clone()));
        }
        row_group.close().map(drop).map_err(failed)
    }

    /// Whether row groups of `source` can be copied as bytes: it has our columns, stored our way. Rows that are
    /// tracked need their ids written out, and the bounds of old writers cannot be trusted.
    pub(crate) fn can_copy_from(&self, source: &OpenFile) -> bool {
        let mut chunks = source.footer().row_groups().iter().flat_map(|group| group.columns());
        source.footer().file_metadata().schema_descr().columns() == self.writer.schema_descr().columns()
            && !source.conversion.has_old_calendar
            && source.row_id_field().is_none()
            && !chunks.any(|chunk| {
                chunk.statistics().is_some_and(|own| own.is_min_max_deprecated() && own.min_bytes_opt().is_some())
            })
    }

    pub(crate) fn copy_row_group(&mut self, source: &OpenFile, index: usize) -> Result<()> {
        let (failed, footer) = (write_error, source.footer());
        let ranges = footer.row_group(index).columns().iter().map(|chunk| chunk.byte_range());
        let handle = source.source(&ranges.map(|(start, length)| start..start + length).collect::<Vec<_>>())?;
        let mut row_group = self.writer.next_row_group().map_err(failed)?;
        for (leaf, column) in footer.row_group(index).columns().iter().enumerate() {
            let chunk = ColumnCloseResult {
                bytes_written: column.compressed_size().cast_unsigned(),
                rows_written: footer.row_group(index).num_rows().cast_unsigned(),
                metadata: column.clone(),
                bloom_filter: None,
                column_index: footer
                    .column_index()
                    .and_then(|groups| groups.get(index)?.get(leaf).cloned())
                    .filter(|_| column.column_index_offset().is_some()),
                offset_index: footer.offset_index().and_then(|groups| groups.get(index)?.get(leaf).cloned()),
            };
            row_group.append_column(&handle, chunk).map_err(failed)?;
        }
        self.may_hold_nan.extend(self.output.stored.fields().iter().map(|field| field.name().clone()));
        row_group.close().map(drop).map_err(failed)
    }

    /// Closes the file, makes it durable, and describes it for the log.
    pub(crate) fn finish(mut self) -> Result<DataFile> {
        let footer = self.writer.finish().map_err(write_error)?;
        self.writer.inner_mut().finish()?;
        Ok(DataFile {
            // The log holds URLs, and `%` is the only character of our names that one must escape.
            path: self.name.replace('%', "%25"),
            size: self.writer.bytes_written() as u64,
            modification_time: Utc::now().timestamp_millis(),
            stats: Statistics::from_footer(&footer, &self.output.indexed, &self.may_hold_nan).to_json(),
            deletion_vector: None,
            constants: Constants { partition_values: self.partition_values, ..Constants::default() },
        })
    }
}

fn holds_nan(values: &ArrayRef) -> bool {
    values.as_primitive_opt::<Float64Type>().is_some_and(|floats| floats.values().iter().any(|value| value.is_nan()))
        || values
            .as_primitive_opt::<Float32Type>()
            .is_some_and(|floats| floats.values().iter().any(|value| value.is_nan()))
        || values.as_struct_opt().is_some_and(|structs| structs.columns().iter().any(holds_nan))
}

/// Storage's own error is inside, if it was storage that failed.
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
