//! An input's bytes for random access: those of a file, or of a temporary copy.

use parking_lot::Mutex;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use merge_core::Result;
use parquet::errors::ParquetError;
use parquet::file::reader::{ChunkReader, Length};

/// A stretch of an open file. Each clone has a position of its own, so several threads can read at once.
#[derive(Clone)]
pub(crate) struct Contents {
    file: Arc<File>,
    stretch: Range<u64>,
    /// Counted from the start of the stretch.
    position: u64,
}

impl Contents {
    pub(crate) fn of(file: File) -> io::Result<Self> {
        Ok(Self { stretch: 0..file.metadata()?.len(), file: Arc::new(file), position: 0 })
    }

    pub(crate) fn size(&self) -> u64 {
        self.stretch.end - self.stretch.start
    }

    /// The last `length` bytes before `end`, or as many as there are.
    pub(crate) fn before(&self, end: u64, length: u64) -> io::Result<Vec<u8>> {
        let (start, mut bytes) = (end.saturating_sub(length), Vec::new());
        self.at(start).take(end - start).read_to_end(&mut bytes).map(|_| bytes)
    }

    fn at(&self, position: u64) -> Self {
        Self { position, ..self.clone() }
    }
}

impl Read for Contents {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let left = self.size().saturating_sub(self.position);
        let length = buffer.len().min(usize::try_from(left).unwrap_or(usize::MAX));
        let (buffer, offset) = (&mut buffer[..length], self.stretch.start + self.position.min(self.size()));
        #[cfg(unix)]
        let count = std::os::unix::fs::FileExt::read_at(&*self.file, buffer, offset)?;
        #[cfg(windows)]
        let count = std::os::windows::fs::FileExt::seek_read(&*self.file, buffer, offset)?;
        self.position += count as u64;
        Ok(count)
    }
}

impl Seek for Contents {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::End(step) => self.size().checked_add_signed(step),
            SeekFrom::Current(step) => self.position.checked_add_signed(step),
        };
        self.position = position.ok_or_else(|| io::Error::other("it is too short"))?;
        Ok(self.position)
    }
}

impl Length for Contents {
    fn len(&self) -> u64 {
        self.size()
    }
}

impl ChunkReader for Contents {
    type T = BufReader<Self>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        Ok(BufReader::new(self.at(start)))
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        if start.saturating_add(length as u64) > self.size() {
            return Err(ParquetError::EOF(format!("it lacks {length} bytes at {start}")));
        }
        let mut bytes = vec![0; length];
        self.at(start).read_exact(&mut bytes)?;
        Ok(bytes.into())
    }
}

/// The copies of one input's pipes, objects and packed files, one after another in a file under `TMPDIR`.
///
/// That file has no name, so no copy outlives the process, however that ends. One file serves all, since each would
/// have to stay open.
#[derive(Default)]
pub(crate) struct Copies(Mutex<Option<Arc<File>>>);

impl Copies {
    /// Adds what `fill` writes. The outer error is that of the temporary file.
    pub(crate) fn add<E>(&self, fill: impl FnOnce(&File) -> Result<(), E>) -> io::Result<Result<Contents, E>> {
        let mut slot = self.0.lock();
        let file = match &*slot {
            Some(file) => Arc::clone(file),
            None => Arc::clone(slot.insert(Arc::new(tempfile::Builder::new().append(true).tempfile()?.into_file()))),
        };
        let start = file.metadata()?.len();
        let filled = fill(&file);
        let stretch = start..file.metadata()?.len();
        Ok(filled.map(|()| Contents { file, stretch, position: 0 }))
    }
}
