//! Where a write's data files go, which columns they have, and what their format makes of them.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::SchemaRef;
use merge_core::Result;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::Compression;
use parquet::file::metadata::ParquetMetaData;
use parquet::file::properties::WriterPropertiesBuilder;

use crate::storage::UncommittedFiles;
use crate::table::DataFile;

/// What a format decides about its new files.
pub trait FileFormat<F: DataFile>: Send + Sync {
    /// Splits rows by partition, and keeps their order within each.
    fn split(&self, rows: &RecordBatch) -> Result<Vec<(F::Partition, RecordBatch)>>;

    /// What the names of a partition's files start with.
    fn folder(&self, partition: &F::Partition) -> String;

    /// The options of a file that is to have these `properties`.
    fn options(&self, properties: WriterPropertiesBuilder) -> Result<ArrowWriterOptions>;

    /// The values of the file's column at a `position`, in the type that it stores.
    fn encoded(&self, values: ArrayRef, _position: usize) -> Result<ArrayRef> {
        Ok(values)
    }

    /// The table's entry for a file.
    fn describe(&self, file: FinishedFile<F::Partition>) -> Result<F>;
}

/// A file that has been written.
pub struct FinishedFile<P> {
    /// Its name in its storage.
    pub name: String,
    /// Its bytes.
    pub size: u64,
    /// The partition of its rows.
    pub partition: P,
    /// Its footer.
    pub footer: ParquetMetaData,
    /// The columns with a NaN at any depth, by their stored names. The footer has no bounds for those chunks.
    pub with_nan: HashSet<String>,
}

/// One kind of file that a write adds.
pub struct Output<F> {
    /// All files of the write.
    pub uncommitted: Arc<UncommittedFiles>,
    pub(crate) format: Box<dyn FileFormat<F>>,
    /// The columns of the rows to write: the table's, and then those that only files have.
    pub(crate) rows: SchemaRef,
    /// Those of them that files have.
    pub(crate) columns: SchemaRef,
    /// The same, with the names and types of the files.
    pub(crate) stored: SchemaRef,
    /// The compression that the table asks for.
    pub(crate) wanted_codec: Option<Compression>,
    /// How many bytes of rows wait in memory before some are written.
    pub(crate) buffer_bytes: usize,
    /// How many stored bytes of a row group one thread rewrites at once.
    pub(crate) rewrite_bytes: u64,
}

impl<F: DataFile> Output<F> {
    /// Files for `rows` of these columns. They have the `columns` among those, as the `stored` fields.
    pub fn new(
        uncommitted: Arc<UncommittedFiles>,
        format: impl FileFormat<F> + 'static,
        [rows, columns, stored]: [SchemaRef; 3],
        wanted_codec: Option<Compression>,
    ) -> Self {
        let (format, buffer_bytes, rewrite_bytes) = (Box::new(format), 96 << 20, u64::MAX);
        Self { uncommitted, format, rows, columns, stored, wanted_codec, buffer_bytes, rewrite_bytes }
    }

    pub(crate) fn codec(&self) -> Compression {
        self.wanted_codec.unwrap_or(Compression::SNAPPY)
    }

    /// Row groups get smaller with the memory, down to a size that is still worth reading.
    pub fn within(self, memory: usize) -> Arc<Self> {
        let rewrite_bytes = (memory / rayon::current_num_threads()).max(3 << 20) as u64 * 2;
        Arc::new(Self { buffer_bytes: self.buffer_bytes.min(memory).max(12 << 20), rewrite_bytes, ..self })
    }
}

/// The compression that a table's property names, if it is a known one.
pub fn codec_named(name: &str) -> Option<Compression> {
    Some(match name.to_lowercase().as_str() {
        "snappy" => Compression::SNAPPY,
        "zstd" => Compression::ZSTD(Default::default()),
        "gzip" => Compression::GZIP(Default::default()),
        "lz4" => Compression::LZ4,
        "lz4_raw" => Compression::LZ4_RAW,
        "uncompressed" | "none" => Compression::UNCOMPRESSED,
        _ => return None,
    })
}

/// What the name of a file with that compression ends in.
pub fn extension(codec: Compression) -> &'static str {
    match codec {
        Compression::SNAPPY => "snappy.parquet",
        Compression::ZSTD(_) => "zstd.parquet",
        Compression::GZIP(_) => "gz.parquet",
        _ => "parquet",
    }
}
