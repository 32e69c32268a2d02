//! Tells a front end how far the reading has got.

use std::io::{self, Read, Seek, SeekFrom};
use std::sync::Arc;

/// Hears how far a job has got. Any thread may call it.
pub trait Progress: Send + Sync {
    /// So many more bytes of input have been found.
    fn found(&self, _bytes: u64) {}

    /// So many more bytes of input have been read.
    fn read(&self, _bytes: u64) {}

    /// A step that runs before the tables are written is done. The text says what it did.
    fn step_done(&self, _text: &str) {}
}

/// The [`Progress`] of a reading, if anybody listens.
#[derive(Clone, Default)]
pub(crate) struct Meter(pub(crate) Option<Arc<dyn Progress>>);

impl Meter {
    pub(crate) fn tell(&self, news: impl FnOnce(&dyn Progress)) {
        if let Some(progress) = &self.0 {
            news(progress.as_ref());
        }
    }

    /// The reader, which now counts its bytes.
    pub(crate) fn counting<R>(&self, reader: R) -> Counting<R> {
        Counting(reader, self.clone())
    }
}

pub(crate) struct Counting<R>(R, Meter);

impl<R: Read> Read for Counting<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|bytes| self.1.tell(|progress| progress.read(*bytes as u64)))
    }
}

impl<R: Seek> Seek for Counting<R> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.0.seek(to)
    }
}
