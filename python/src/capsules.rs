//! Takes and gives streams of rows by Arrow's PyCapsule interface, which copies no buffer.

use std::ffi::CStr;

use arrow::array::RecordBatchReader;
use arrow::error::ArrowError;
use arrow::ffi_stream::{ArrowArrayStreamReader, FFI_ArrowArrayStream};
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

const STREAM: &CStr = c"arrow_array_stream";

/// The stream in a capsule that `__arrow_c_stream__` has returned.
#[expect(unsafe_code, reason = "the stream is a C struct")]
pub(crate) fn import(capsule: &Bound<'_, PyCapsule>) -> PyResult<Result<ArrowArrayStreamReader, ArrowError>> {
    let stream = capsule.pointer_checked(Some(STREAM))?.cast::<FFI_ArrowArrayStream>();
    // SAFETY: by the interface, a capsule of this name holds such a struct. It is moved out, and marked as released.
    let stream = unsafe { FFI_ArrowArrayStream::from_raw(stream.as_ptr()) };
    // The producer may wait for threads that need the interpreter.
    Ok(capsule.py().detach(|| ArrowArrayStreamReader::try_new(stream)))
}

pub(crate) fn export(py: Python<'_>, rows: impl RecordBatchReader + Send + 'static) -> PyResult<Bound<'_, PyCapsule>> {
    PyCapsule::new_with_value(py, FFI_ArrowArrayStream::new(Box::new(rows)), STREAM)
}
