//! The handle that callers write through.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use serde::Serialize;
use tracing::{Instrument, info_span};

use super::driver::Driver;
use super::report::Report;
use super::stream::StreamWriter;
use super::table_run::Request;
use crate::contract::{BatchStream, Capabilities, Destination, Error, ErrorKind, Name, Result, Table};
use crate::events::Reject;
use crate::input::Input;
use crate::spec::Write;

/// A destination, ready for writes. It is cheap to clone, and clones share their connections.
///
/// Every method needs a Tokio runtime with its timer enabled. A write that fails changes no row,
/// within the destination's [`Atomicity`](crate::Atomicity). Dropping a write's future cancels it;
/// if its commit was under way it may still land, which a batch id makes safe to retry.
#[derive(Clone, derive_more::Debug)]
#[debug("Sink")]
pub struct Sink {
    driver: Driver,
}

impl Sink {
    /// A sink for any connector's destination.
    pub fn new(destination: impl Destination) -> Self {
        Self::shared(Arc::new(destination))
    }

    pub(crate) fn shared(destination: Arc<dyn Destination>) -> Self {
        Self { driver: Driver { destination, keep_rejects: None, memory_limit: None } }
    }

    /// About how much memory each write may use: by default, half of the machine's or the container's. A batch that
    /// needs more waits in temporary files, and is still applied in order and in one commit.
    #[must_use]
    pub fn with_memory_limit(self, bytes: usize) -> Self {
        Self { driver: Driver { memory_limit: Some(bytes), ..self.driver } }
    }

    /// Has `keep` save the rejects of each table just before they are committed without, so that no crash can lose
    /// them. It may block, and it is also called with none. If it fails, so does the write.
    #[must_use]
    pub fn keeping_rejects(self, keep: impl Fn(&[Reject]) -> Result<()> + Send + Sync + 'static) -> Self {
        Self { driver: Driver { keep_rejects: Some(Arc::new(keep)), ..self.driver } }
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
        self.driver.run(writes.into_iter().map(Request::from).collect()).instrument(span).await
    }

    /// A writer for input without end, with one write for each table.
    ///
    /// # Errors
    /// A write is invalid, or takes a batch as a whole, as an overwrite or a snapshot does.
    pub fn stream(&self, writes: Vec<Write>) -> Result<StreamWriter> {
        StreamWriter::new(self.driver.clone(), writes)
    }

    /// The batch number or stream offset that the table has stored under each of these batch ids.
    pub async fn positions(&self, table: &str, batch_ids: &[String]) -> Result<Vec<Option<u64>>> {
        self.driver.positions(table, batch_ids).await
    }

    /// The columns that a write would meet: its table's, or else those of its definition, or else none.
    pub async fn columns(&self, write: &Write) -> Result<SchemaRef> {
        let existing = self.driver.destination.describe(&write.table).await;
        let existing = existing.map_err(|error| error.in_table(&self.driver.destination.display_name(&write.table)))?;
        Ok(Table::new(write.columns_of(existing.as_ref()).to_vec()).schema())
    }

    /// The names of those [columns](Self::columns) that an input can bring, since the write does not fill them itself.
    pub async fn input_columns(&self, write: &Write) -> Result<Vec<String>> {
        let mut names: Vec<String> =
            self.columns(write).await?.fields().iter().map(|field| field.name().clone()).collect();
        let named = write.set.keys().chain(&write.watermark_column).chain(&write.soft_delete).map(String::as_str);
        for name in write.validity_names().into_iter().flatten().chain(named) {
            Name::parse(name).find(&names)?.map(|position| names.remove(position));
        }
        Ok(names)
    }

    /// A table's columns and all of its rows, in no particular order.
    pub async fn read(&self, table: &str) -> Result<(SchemaRef, BatchStream)> {
        let name = self.driver.destination.display_name(table);
        let read = async {
            let missing = || {
                Error::new(ErrorKind::NotFound, "there is no such table")
                    .with_remedy("check the URL and the table's name")
            };
            let schema = self.driver.destination.describe(table).await?.ok_or_else(missing)?.schema();
            Ok((schema, self.driver.destination.scan(table).await?))
        };
        read.await.map_err(|error: Error| error.in_table(&name))
    }

    /// What the destination can do.
    pub fn capabilities(&self) -> Capabilities {
        self.driver.destination.capabilities()
    }
}
