//! Gives rows to Python as Arrow streams: a table's, and a write's rejects.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, RecordBatchIterator, RecordBatchOptions, StringArray};
use arrow::datatypes::{SchemaRef, Time64MicrosecondType};
use arrow::error::ArrowError;
use futures::TryStreamExt;
use merge_core::kit::{cast_exactly, clock_text};
use merge_core::{Error, ErrorKind, Result};
use parking_lot::Mutex;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::call::TICK;
use crate::tasks::{Place, parse};
use crate::warnings::Warnings;
use crate::wording::describe;
use crate::{capsules, threads};

/// A batch, or `None` at the end. A channel that closes without that has failed.
type Next = Result<Option<RecordBatch>>;
type Opened = Result<(SchemaRef, Receiver<Next>)>;

/// One reading of a table. Its thread is at most a batch ahead of the consumer, and ends when that drops the stream.
#[pyclass(frozen, module = "mergesink._native")]
pub(crate) struct Reader {
    opened: Mutex<Option<Opened>>,
}

#[pymethods]
impl Reader {
    /// Opens the table, and waits for its columns.
    #[new]
    fn new(py: Python<'_>, place: String, limit: Option<usize>) -> PyResult<Self> {
        let ((sender, mut batches), warnings) = (sync_channel(1), Warnings::default());
        let own = warnings.clone();
        let started = threads::spawn(&warnings, move || {
            let read = async || send_rows(&parse(&place)?, limit.unwrap_or(usize::MAX), &sender).await;
            let _ = sender.send(threads::run_to_end(&own, read).map(|()| None));
        });
        let first = loop {
            let waiting = &mut batches;
            match py.detach(move || waiting.recv_timeout(TICK)) {
                Err(RecvTimeoutError::Timeout) => py.check_signals()?,
                first => break started.and(first.unwrap_or(Ok(None))),
            }
        };
        let schema = first.and_then(|rows| rows.map(|rows| rows.schema()).ok_or_else(stopped));
        Ok(Self { opened: Mutex::new(Some(schema.map(|schema| (schema, batches)))) })
    }

    /// The JSON of the error with which the opening has failed, if it has.
    fn take_error(&self) -> Option<String> {
        let error = self.opened.lock().take_if(|opened| opened.is_err())?.err()?;
        Some(describe(error, true, false).to_string())
    }

    /// The capsule of its stream, which it gives once.
    fn take_stream<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyCapsule>> {
        let Some(Ok((schema, batches))) = self.opened.lock().take() else {
            return Err(PyValueError::new_err("the rows have been read"));
        };
        // A C string carries the message.
        let for_consumer = |error: Error| ArrowError::ExternalError(error.to_string().replace('\0', " ").into());
        let next = move || batches.recv().unwrap_or_else(|_| Err(stopped())).map_err(for_consumer).transpose();
        capsules::export(py, RecordBatchIterator::new(std::iter::from_fn(next).fuse(), schema))
    }
}

/// Sends a batch without rows, and then the table's.
async fn send_rows(place: &Place, mut wanted: usize, sender: &SyncSender<Next>) -> Result<()> {
    let sink = place.open().await?;
    let (schema, mut batches) = sink.read(&place.table).await?;
    let mut next = Some(RecordBatch::new_empty(Arc::clone(&schema)));
    // This future has a thread to itself, and so may block.
    while let Some(rows) = next {
        let count = rows.num_rows().min(wanted);
        // The consumer reads each buffer by the stream's schema, and checks nothing.
        let columns = rows.columns().iter().zip(schema.fields());
        let columns = columns.map(|(values, field)| cast_exactly(&values.slice(0, count), field.data_type()));
        let options = RecordBatchOptions::new().with_row_count(Some(count));
        let rows = RecordBatch::try_new_with_options(Arc::clone(&schema), columns.collect::<Result<_>>()?, &options)?;
        check_times(&rows)?;
        wanted -= count;
        next = if sender.send(Ok(Some(rows))).is_ok() && wanted > 0 { batches.try_next().await? } else { None };
    }
    Ok(())
}

/// Refuses a time outside a day, which some databases store. A consumer would take it for another time, or for NULL.
fn check_times(rows: &RecordBatch) -> Result<()> {
    const DAY: std::ops::Range<i64> = 0..86_400_000_000;
    for (field, values) in rows.schema_ref().fields().iter().zip(rows.columns()) {
        let mut times = values.as_primitive_opt::<Time64MicrosecondType>().into_iter().flatten().flatten();
        if let Some(time) = times.find(|time| !DAY.contains(time)) {
            let cause = format!("Arrow has no time of day {}", clock_text(time));
            return Err(Error::unsupported(cause, "read a view that gives it as text").in_column(field.name()));
        }
    }
    Ok(())
}

fn stopped() -> Error {
    Error::new(ErrorKind::Internal, "the reading has stopped")
}

/// The capsule of a stream with these rejects.
#[pyfunction]
pub(crate) fn export_rejects(
    py: Python<'_>,
    rejects: Vec<(String, Option<String>, i64, String, String)>,
) -> PyResult<Bound<'_, PyCapsule>> {
    let texts = |cells: Vec<Option<&String>>| Arc::new(StringArray::from_iter(cells)) as ArrayRef;
    let rows = RecordBatch::try_from_iter_with_nullable([
        ("table", texts(rejects.iter().map(|own| Some(&own.0)).collect()), false),
        ("file_name", texts(rejects.iter().map(|own| own.1.as_ref()).collect()), true),
        ("line_number", Arc::new(Int64Array::from_iter_values(rejects.iter().map(|own| own.2))), false),
        ("line_rejected", texts(rejects.iter().map(|own| Some(&own.3)).collect()), false),
        ("error_message", texts(rejects.iter().map(|own| Some(&own.4)).collect()), false),
    ]);
    let rows = rows.map_err(|error| PyValueError::new_err(error.to_string()))?;
    let schema = rows.schema();
    capsules::export(py, RecordBatchIterator::new([Ok(rows)], schema))
}
