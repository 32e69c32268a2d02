//! Encodes staged rows as Parquet and uploads it, with a few row groups in memory and the files on disk.

use std::collections::VecDeque;
use std::fs::File;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use merge_core::kit::blocking;
use merge_core::{Error, ErrorKind, Result};
use parquet::arrow::arrow_writer::{ArrowColumnChunk, ArrowWriter, ArrowWriterOptions, compute_leaves};
use parquet::basic::Compression;
use parquet::errors::ParquetError;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::SerializedFileWriter;
use tokio::task::{JoinHandle, JoinSet, spawn_blocking};
use tracing::{Instrument, debug_span};

use super::put::{temporary_file_failed, upload};
use crate::protocol::Connection;

const ROW_GROUP_BYTES: usize = 8 << 20;
const UPLOADS_AT_ONCE: usize = 4;

/// Rows that take their staged form on the thread that encodes them.
pub(crate) type Piece = Box<dyn FnOnce() -> Result<RecordBatch> + Send + Sync>;

/// The files of one folder of the stage. Row groups are encoded in parallel and joined in order, so that
/// a file reaches its size however many threads there are. Dropping it stops the uploads.
pub(crate) struct Files {
    connection: Arc<Connection>,
    schema: SchemaRef,
    folder: String,
    waiting: Vec<Piece>,
    waiting_bytes: usize,
    encoding: VecDeque<JoinHandle<Result<Vec<ArrowColumnChunk>>>>,
    open: Option<SerializedFileWriter<File>>,
    count: usize,
    uploads: JoinSet<Result<()>>,
}

impl Files {
    pub(crate) fn new(connection: Arc<Connection>, schema: SchemaRef, folder: String) -> Self {
        Self {
            connection,
            schema,
            folder,
            waiting: Vec::new(),
            waiting_bytes: 0,
            encoding: VecDeque::new(),
            open: None,
            count: 0,
            uploads: JoinSet::new(),
        }
    }

    /// How many bytes of rows one piece should have at most.
    pub(crate) fn piece_bytes(&self) -> usize {
        ROW_GROUP_BYTES.min(self.connection.account.settings.file_bytes)
    }

    pub(crate) async fn add(&mut self, piece: Piece, bytes: usize) -> Result<()> {
        self.waiting.push(piece);
        self.waiting_bytes += bytes;
        if self.waiting_bytes >= self.piece_bytes() {
            self.start_row_group();
            let cores = || rayon::current_num_threads().min(8);
            self.write_row_groups(self.connection.account.settings.options.parallelism.unwrap_or_else(cores)).await?;
        }
        Ok(())
    }

    /// Waits until every row is on the stage.
    pub(crate) async fn finish(mut self) -> Result<()> {
        self.start_row_group();
        self.write_row_groups(0).await?;
        self.start_upload().await?;
        self.wait_for_uploads(0).await
    }

    fn start_row_group(&mut self) {
        let (pieces, schema) = (std::mem::take(&mut self.waiting), Arc::clone(&self.schema));
        self.waiting_bytes = 0;
        // An allocator keeps memory for each thread that has used it, and rayon has the fewest.
        let encode = |pieces| spawn_blocking(move || rayon::scope(|_| encode(pieces, &schema)));
        if !pieces.is_empty() {
            self.encoding.push_back(encode(pieces));
        }
    }

    async fn write_row_groups(&mut self, still_encoding: usize) -> Result<()> {
        while self.encoding.len() > still_encoding
            && let Some(oldest) = self.encoding.pop_front()
        {
            let (chunks, open, schema) = (oldest.await??, self.open.take(), Arc::clone(&self.schema));
            let file = blocking(move || append(open, chunks, &schema).map_err(temporary_file_failed)).await?;
            if self.open.insert(file).bytes_written() >= self.connection.account.settings.file_bytes {
                self.start_upload().await?;
            }
        }
        Ok(())
    }

    async fn start_upload(&mut self) -> Result<()> {
        let Some(open) = self.open.take() else { return Ok(()) };
        let file = blocking(move || open.into_inner().map_err(temporary_file_failed)).await?;
        self.wait_for_uploads(UPLOADS_AT_ONCE - 1).await?;
        let name = format!("{}.parquet", self.count);
        self.count += 1;
        let span = debug_span!("upload", name);
        self.uploads.spawn(upload(Arc::clone(&self.connection), file, self.folder.clone(), name).instrument(span));
        Ok(())
    }

    async fn wait_for_uploads(&mut self, still_running: usize) -> Result<()> {
        while self.uploads.len() > still_running
            && let Some(ended) = self.uploads.join_next().await
        {
            ended??;
        }
        Ok(())
    }
}

/// A writer of staged files. COPY reads every row, so statistics would serve nobody.
fn writer<W: std::io::Write + Send>(sink: W, schema: &SchemaRef) -> Result<ArrowWriter<W>, ParquetError> {
    let properties = WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
        .set_statistics_enabled(EnabledStatistics::None);
    let options = ArrowWriterOptions::new().with_properties(properties.build()).with_skip_arrow_metadata(true);
    ArrowWriter::try_new_with_options(sink, Arc::clone(schema), options)
}

fn encode(pieces: Vec<Piece>, schema: &SchemaRef) -> Result<Vec<ArrowColumnChunk>> {
    let failed = |error| Error::new(ErrorKind::Destination, format!("rows could not be encoded as Parquet: {error}"));
    let (_, factory) = writer(std::io::sink(), schema).and_then(ArrowWriter::into_serialized_writer).map_err(failed)?;
    let mut columns = factory.create_column_writers(0).map_err(failed)?;
    for piece in pieces {
        // No staged column is nested, so each has one writer.
        for ((column, field), values) in columns.iter_mut().zip(schema.fields()).zip(piece()?.columns()) {
            compute_leaves(field, values)
                .and_then(|leaves| leaves.iter().try_for_each(|leaf| column.write(leaf)))
                .map_err(failed)?;
        }
    }
    columns.into_iter().map(|column| column.close().map_err(failed)).collect()
}

fn append(
    open: Option<SerializedFileWriter<File>>,
    chunks: Vec<ArrowColumnChunk>,
    schema: &SchemaRef,
) -> Result<SerializedFileWriter<File>, ParquetError> {
    let mut file = match open {
        Some(file) => file,
        None => writer(tempfile::tempfile()?, schema)?.into_serialized_writer()?.0,
    };
    let mut row_group = file.next_row_group()?;
    chunks.into_iter().try_for_each(|chunk| chunk.append_to_row_group(&mut row_group))?;
    row_group.close()?;
    Ok(file)
}
