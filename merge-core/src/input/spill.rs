//! The unnamed temporary file that holds the rows which a write has no memory for. The system removes it, even after a kill.

use std::fs::File;
use std::io::{BufReader, BufWriter, Read, Seek, SeekFrom, Write as _};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StringArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::error::ArrowError;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use parking_lot::Mutex;

use crate::contract::{Error, Result};

/// A temporary file of batches and columns, which is made on first use. Its methods block.
#[derive(Default)]
pub(crate) struct SpillFile(Mutex<Option<File>>);

/// A column in the file. Each is read into buffers of its own, so that keeping one does not keep the others.
pub(crate) struct Spilled {
    offset: u64,
    layout: Layout,
}

enum Layout {
    Ipc,
    /// A byte for each text's length, then the texts. Arrow's four would be over a quarter of a CSV file's spill.
    ShortTexts {
        rows: usize,
        bytes: usize,
        nulls: Option<NullBuffer>,
    },
}

impl SpillFile {
    /// Adds a batch to the file. Returns the offset to read it at.
    pub(crate) fn write_batch(&self, rows: &RecordBatch) -> Result<u64> {
        self.with_file(|file| {
            let offset = file.seek(SeekFrom::End(0))?;
            let mut writer = StreamWriter::try_new(BufWriter::new(file), rows.schema_ref())?;
            writer.write(rows)?;
            writer.finish()?;
            writer.flush().map(|()| offset)
        })
    }

    pub(crate) fn read_batch(&self, offset: u64) -> Result<RecordBatch> {
        self.with_file(|file| {
            file.seek(SeekFrom::Start(offset))?;
            let first = StreamReader::try_new(BufReader::new(file), None)?.next();
            first.ok_or_else(|| ArrowError::IpcError("a batch is missing".into()))?
        })
    }

    pub(crate) fn write(&self, values: &ArrayRef) -> Result<Spilled> {
        let are_short = |texts: &&StringArray| texts.offsets().lengths().fold(0, |all, length| all | length) <= 255;
        let Some(texts) = values.as_string_opt::<i32>().filter(are_short) else {
            let offset = self.write_batch(&RecordBatch::try_from_iter([("", without_spare_texts(values))])?)?;
            return Ok(Spilled { offset, layout: Layout::Ipc });
        };
        let (offsets, rows) = (texts.value_offsets(), texts.len());
        let bytes = &texts.value_data()[offsets[0] as usize..offsets[rows] as usize];
        self.with_file(|file| {
            let offset = file.seek(SeekFrom::End(0))?;
            file.write_all(&texts.offsets().lengths().map(|length| length as u8).collect::<Vec<_>>())?;
            file.write_all(bytes)?;
            let nulls = texts.nulls().map(|nulls| nulls.iter().collect());
            Ok(Spilled { offset, layout: Layout::ShortTexts { rows, bytes: bytes.len(), nulls } })
        })
    }

    pub(crate) fn read(&self, Spilled { offset, layout }: &Spilled) -> Result<ArrayRef> {
        let Layout::ShortTexts { rows, bytes, nulls } = layout else {
            return Ok(self.read_batch(*offset)?.remove_column(0));
        };
        let (mut lengths, mut texts) = (Vec::with_capacity(*rows), Vec::with_capacity(*bytes));
        self.with_file(|file| {
            file.seek(SeekFrom::Start(*offset))?;
            file.take(*rows as u64).read_to_end(&mut lengths)?;
            Ok(file.take(*bytes as u64).read_to_end(&mut texts)?)
        })?;
        let offsets = OffsetBuffer::from_lengths(lengths.into_iter().map(usize::from));
        Ok(Arc::new(StringArray::try_new(offsets, texts.into(), nulls.clone())?))
    }

    fn with_file<T>(&self, work: impl FnOnce(&mut File) -> Result<T, ArrowError>) -> Result<T> {
        let done = match &mut *self.0.lock() {
            Some(file) => work(file),
            none => tempfile::tempfile().map_err(Into::into).and_then(|file| work(none.insert(file))),
        };
        done.map_err(|error| {
            Error::input(
                format!("the input could not be kept in a temporary file: {error}"),
                "free some space, or point TMPDIR at a larger disk",
            )
        })
    }
}

/// The values without the texts that they do not use. A slice of views keeps all texts of the whole, and each slice
/// would write them again.
fn without_spare_texts(values: &ArrayRef) -> ArrayRef {
    let texts = values.as_string_view_opt().map(|views| Arc::new(views.gc()) as ArrayRef);
    texts.or_else(|| Some(Arc::new(values.as_binary_view_opt()?.gc()))).unwrap_or_else(|| Arc::clone(values))
}
