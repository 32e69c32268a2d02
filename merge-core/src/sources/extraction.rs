//! One reading of a database's table or query, on any number of threads.

use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::SchemaRef;
use parking_lot::Mutex;

use super::cursor::Cursor;
use super::seam::{Chunks, Portion};
use super::text_rows::typed;
use crate::contract::{Error, ErrorKind, Result};
use crate::spec::Contents;

/// Hands rows on. It fails once they are not wanted any more.
pub type SendRows = dyn Fn(RecordBatch) -> Result<()>;

/// What the threads of a reading share.
#[derive(derive_more::Debug)]
#[debug("Extraction({schema:?})")]
pub struct Extraction {
    schema: SchemaRef,
    cursor: Option<Mutex<Cursor>>,
}

impl Extraction {
    /// A reading of the columns of `schema`.
    pub fn new(schema: SchemaRef, cursor: Option<Cursor>) -> Arc<Self> {
        Arc::new(Self { schema, cursor: cursor.map(Mutex::new) })
    }

    /// The rows of these columns of text that the table has not had, in their types.
    ///
    /// # Errors
    /// The cursor cannot remember them.
    pub fn convert(&self, mut texts: Vec<ArrayRef>) -> Result<RecordBatch> {
        if let Some(cursor) = &self.cursor {
            texts = cursor.lock().sift(texts)?;
        }
        typed(&self.schema, texts)
    }

    /// The only portion of a source, whose `chunks` have been [converted](Self::convert).
    pub fn portion(self: Arc<Self>, origin: &str, chunks: Chunks) -> Portion {
        let schema = Arc::clone(&self.schema);
        let reached = self.cursor.is_some().then(|| {
            let lost = || Error::new(ErrorKind::Internal, "the reading has no cursor");
            Box::new(move || self.cursor.as_ref().ok_or_else(lost)?.lock().reached()) as _
        });
        Portion {
            table: 0,
            origin: origin.to_owned(),
            contents: Contents::Rows,
            key: Vec::new(),
            schema,
            chunks,
            reached,
        }
    }
}

/// The rows that the `readers` send, each from a thread that starts when the first are asked for. A failure never passes
/// for the end.
pub fn on_threads<R>(readers: Vec<R>) -> Chunks
where
    R: FnOnce(&SendRows) -> Result<()> + Send + 'static,
{
    let started = std::iter::once_with(|| start_threads(readers));
    Box::new(started.flat_map(|chunks| chunks.unwrap_or_else(|error| Box::new(std::iter::once(Err(error))))))
}

fn start_threads<R>(readers: Vec<R>) -> Result<Chunks>
where
    R: FnOnce(&SendRows) -> Result<()> + Send + 'static,
{
    let (sender, receiver) = mpsc::sync_channel(2);
    let start = |reader: R| {
        let (rows, failure, span) = (sender.clone(), sender.clone(), tracing::Span::current());
        let unwanted = |_| Error::new(ErrorKind::Input, "no more rows are wanted");
        let read = move || {
            if let Err(error) = span.in_scope(|| reader(&move |batch| rows.send(Ok(batch.into())).map_err(unwanted))) {
                let _ = failure.send(Err(error));
            }
        };
        let thread = thread::Builder::new().name("source".to_owned()).spawn(read);
        thread.map_err(|error| Error::new(ErrorKind::Internal, format!("cannot start a thread: {error}")))
    };
    let threads: Vec<JoinHandle<()>> = readers.into_iter().map(start).collect::<Result<_>>()?;
    let panics = threads.into_iter().filter_map(|thread| thread.join().err());
    let panics = panics.map(|_| Err(Error::new(ErrorKind::Internal, "a thread that read the source has panicked")));
    Ok(Box::new(receiver.into_iter().chain(panics)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[allow(clippy::panic, reason = "it stands for a bug in a reader")]
    fn a_reader_that_panics_does_not_end_the_rows_quietly() {
        let mut chunks = on_threads(vec![|_: &SendRows| -> Result<()> { panic!("on purpose") }]);
        assert!(chunks.next().unwrap().is_err());
    }
}
