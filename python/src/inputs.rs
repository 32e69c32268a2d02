//! Draws rows from Python objects. That happens on the caller's thread, to which a generator or a cursor may be bound.

use std::sync::mpsc::{Sender, channel};

use arrow::array::{RecordBatch, RecordBatchReader};
use arrow::ffi_stream::ArrowArrayStreamReader;
use merge_core::{Chunk, Error, ErrorKind, Result};
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyDict, PyIterator};

use crate::threads::catching;
use crate::{capsules, records};

/// A reader's wish for the next chunk of the input at this position.
pub(crate) struct Demand {
    pub(crate) input: usize,
    pub(crate) reply: Sender<Result<Option<Chunk>>>,
}

/// The chunks of an input, for a thread of the library's. A demand that is dropped is an error, and never the input's end.
pub(crate) fn demanding(input: usize, send: impl Fn(Demand) + Send) -> impl Iterator<Item = Result<Chunk>> + Send {
    std::iter::from_fn(move || {
        let (reply, replies) = channel();
        send(Demand { input, reply });
        replies.recv().unwrap_or_else(|_| Err(Error::new(ErrorKind::Input, "the input has stopped"))).transpose()
    })
}

/// One table's input. Each of its pieces is a capsule with a stream, a list of records, or a dictionary of columns.
/// In between, a `None` lets the caller look for signals.
pub(crate) struct Supply<'py> {
    pieces: Bound<'py, PyIterator>,
    open: Option<ArrowArrayStreamReader>,
    /// Whether the caller has given one frame or reader, and no iterator of them.
    is_one_frame: bool,
    /// Whether its reader has been told of its end, or of a failure.
    pub(crate) has_ended: bool,
}

impl<'py> Supply<'py> {
    pub(crate) fn new(pieces: Bound<'py, PyIterator>, is_one_frame: bool) -> Self {
        Self { pieces, open: None, is_one_frame, has_ended: false }
    }

    /// The next chunk of a frame that an iterator has given up already, and that would be lost if a stream stopped now.
    pub(crate) fn rest_of_piece(&mut self) -> Option<Result<Option<Chunk>>> {
        if self.is_one_frame { None } else { self.next_of_piece() }
    }

    fn next_of_piece(&mut self) -> Option<Result<Option<Chunk>>> {
        let stream = self.open.as_mut()?;
        let unreadable = |error| Error::input(format!("the input cannot be read: {error}"), "check its source");
        let rows = self.pieces.py().detach(|| catching(|| stream.next().transpose().map_err(unreadable))).transpose();
        self.open.take_if(|_| rows.is_none());
        Some(rows?.map(|rows| Some(rows.into())))
    }

    /// The next chunk, unless that is not ready yet. The outer error is one that the caller's own code has raised.
    pub(crate) fn next_chunk(&mut self) -> PyResult<Option<Result<Option<Chunk>>>> {
        if let Some(chunk) = self.next_of_piece() {
            return Ok(Some(chunk));
        }
        match self.pieces.next().transpose()? {
            None => Ok(Some(Ok(None))),
            Some(piece) if piece.is_none() => Ok(None),
            Some(piece) => self.first_chunk(&piece).map(Some),
        }
    }

    fn first_chunk(&mut self, piece: &Bound<'py, PyAny>) -> PyResult<Result<Option<Chunk>>> {
        if let Ok(capsule) = piece.cast::<PyCapsule>() {
            let stream = match capsules::import(capsule)? {
                Ok(stream) => stream,
                Err(error) => {
                    return Ok(Err(Error::input(
                        format!("the input is no table of columns ({error})"),
                        "give a frame",
                    )));
                }
            };
            // A frame without rows still has its columns.
            return Ok(Ok(Some(RecordBatch::new_empty(self.open.insert(stream).schema()).into())));
        }
        let mut raised = None;
        let chunk = catching(|| {
            let chunk = match piece.cast::<PyDict>() {
                Ok(columns) => records::of_columns(columns),
                Err(_) => records::of_records(piece),
            };
            chunk.map_err(|failure| match failure {
                records::Failure::Refused(error) => error,
                records::Failure::Raised(error) => {
                    raised = Some(error);
                    Error::new(ErrorKind::Input, "the input has stopped")
                }
            })
        });
        raised.map_or(Ok(chunk.map(Some)), Err)
    }
}
