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
    pub(crate) fn counting<R>(&self, reader: R) -> Counting<R, impl Fn(u64) + use<R>> {
        let meter = self.clone();
        Counting(reader, move |bytes| meter.tell(|progress| progress.read(bytes)))
    }
}

/// A reader that tells a function how many bytes each read has given.
pub(crate) struct Counting<R, F>(pub(crate) R, pub(crate) F);

impl<R: Read, F: Fn(u64)> Read for Counting<R, F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|bytes| self.1(*bytes as u64))
    }
}

impl<R: Seek, F> Seek for Counting<R, F> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.0.seek(to)
    }
}
