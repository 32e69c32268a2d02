//! The handle that callers write through.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use serde::Serialize;
use tracing::{Instrument, info_span};

use crate::capabilities::Capabilities;
use crate::destination::{BatchStream, Destination};
use crate::driver;
use crate::error::{Error, ErrorKind, Result};
use crate::input::Input;
use crate::report::Report;
use crate::spec::Write;

/// A destination, ready for writes. It is cheap to clone, and clones share their connections.
///
/// Every method needs a Tokio runtime with its timer enabled. A write that fails changes no row,
/// within the destination's [`Atomicity`](crate::Atomicity). Dropping a write's future cancels it;
/// if its commit was under way it may still land, which a batch id makes safe to retry.
#[derive(Clone)]
pub struct Sink {
    destination: Arc<dyn Destination>,
}

impl Sink {
    /// A sink for any connector's destination.
    pub fn new(destination: impl Destination) -> Self {
        Self { destination: Arc::new(destination) }
    }

    #[cfg(feature = "conformance")]
    pub(crate) fn shared(destination: Arc<dyn Destination>) -> Self {
        Self { destination }
    }

    /// Writes a record batch, a `Vec` of them or an [`Input`] to one table.
    pub async fn write(&self, write: &Write, input: impl Into<Input>) -> Result<Report> {
        self.write_all(vec![(write.clone(), input.into())]).await
    }

    /// Writes rows of any type that serializes as a struct or a map.
    pub async fn write_rows<T: Serialize>(&self, write: &Write, rows: &[T]) -> Result<Report> {
        self.write(write, Input::from_rows(rows)?).await
    }

    /// Writes to several tables at once. None is committed until all are staged and checked.
    pub async fn write_all(&self, writes: Vec<(Write, Input)>) -> Result<Report> {
        let span = info_span!("write", tables = writes.len());
        driver::run(self.destination.as_ref(), writes).instrument(span).await
    }

    /// A table's columns and all of its rows, in no particular order.
    pub async fn read(&self, table: &str) -> Result<(SchemaRef, BatchStream)> {
        let name = self.destination.display_name(table);
        let read = async {
            let missing = || {
                Error::new(ErrorKind::NotFound, "there is no such table")
                    .with_remedy("check the URL and the table's name")
            };
            let schema = self.destination.describe(table).await?.ok_or_else(missing)?.schema();
            Ok((schema, self.destination.scan(table).await?))
        };
        read.await.map_err(|error: Error| error.in_table(&name))
    }

    /// What the destination can do.
    pub fn capabilities(&self) -> Capabilities {
        self.destination.capabilities()
    }
}

impl fmt::Debug for Sink {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sink").finish_non_exhaustive()
    }
}
