//! The handle that callers write through.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use serde::Serialize;
use tracing::{Instrument, info_span};

use super::alter::{Alteration, Altered, alter};
use super::erase::{Erased, costs, erase};
use super::forget::{Forgotten, forget_before};
use super::upkeep::{change_record, no_such_table, with_redo};
use super::verification::Verification;
use super::verify::verify;
use crate::contract::{
    BatchStream, Capabilities, Destination, Entries, Error, Name, RecordQuery, Result, Table, TablePlan, no_record,
};
use crate::events::Reject;
use crate::input::{Budget, Input, WaitingChunks};
use crate::record::{PastWrite, Recalled, RecordChange, TableStatus, read_history};
use crate::shape::Language;
use crate::spec::Write;
use crate::write::{Driver, Report, Request, StreamWriter, undoing_write};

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
        Self { driver: Driver { destination, keep_rejects: None, memory_limit: None, language: None } }
    }

    pub(crate) fn destination(&self) -> Arc<dyn Destination> {
        Arc::clone(&self.driver.destination)
    }

    /// Lets its writes have expressions, in a language such as `merge_expr::Sql`.
    #[must_use]
    pub fn with_language(self, language: impl Language) -> Self {
        Self { driver: Driver { language: Some(Arc::new(language)), ..self.driver } }
    }

    /// About how much memory each write may use: by default, half of the machine's or the container's. A batch that
    /// needs more waits in temporary files, and is still applied in order and in one commit.
    #[must_use]
    pub fn with_memory_limit(self, bytes: usize) -> Self {
        Self { driver: Driver { memory_limit: Some(bytes), ..self.driver } }
    }

    /// A place for the chunks of one of so many `tables`, which keeps to the memory limit.
    #[doc(hidden)]
    pub fn waiting_chunks(&self, tables: usize) -> WaitingChunks {
        WaitingChunks::new(Budget::new(self.driver.memory_limit, tables).bucket())
    }

    /// Has `keep` save the rejects of each table just before they are committed without, so that no crash can lose
    /// them. It may block, gets many in several calls, and is also called with none. If it fails, so does the write.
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

    /// Takes the batch of this id and number back, and keeps the later batches. The id is then free again.
    ///
    /// # Errors
    /// The table's history has no such batch, or the result cannot be known: what that needs has not been kept, or
    /// another writer has changed the batch's rows. Nothing has changed then.
    pub async fn undo(&self, table: &str, batch_id: &str, batch_number: Option<u64>, dry_run: bool) -> Result<Report> {
        let asked = Write { batch_number, ..Write::append(table).batch_id(batch_id).dry_run(dry_run) };
        let write = async {
            let _ = self.with_record(table).await?;
            undoing_write(self.driver.destination.as_ref(), asked).await
        };
        let write = write.await.map_err(|error| error.in_table(&self.table_name(table)))?;
        let request = Request { undoes: true, ..(write, Input::from(Vec::new())).into() };
        self.driver.run(vec![request]).instrument(info_span!("undo")).await
    }

    /// Compares an input with its table, or with a history's current rows, and changes nothing. The write says how
    /// the input is shaped and cast, and its mode does not count. Without a key, it gets the table's.
    ///
    /// # Errors
    /// There is no such table, or the write would refuse the input.
    pub async fn verify(&self, write: &Write, input: impl Into<Input>) -> Result<Verification> {
        let verified = verify(&self.driver, write, input.into()).instrument(info_span!("verify")).await;
        verified.map_err(|error| error.in_table(&self.table_name(&write.table)))
    }

    /// Removes the input's keys for good: from the table, its versions, its record and its rejects tables. The write
    /// gives the key's columns and their spelling, and may ask for a dry run or name another rejects table.
    ///
    /// It ends time travel and the undo of earlier batches. If it fails or is cut short, repeat it.
    ///
    /// # Errors
    /// There is no such table, or a key does not fit its column.
    pub async fn erase(&self, write: &Write, keys: impl Into<Input>) -> Result<Erased> {
        let erased = erase(&self.driver, write, keys.into()).instrument(info_span!("erase")).await;
        erased.map_err(|error| error.in_table(&self.table_name(&write.table)))
    }

    /// What can no longer be done once keys have been [erased](Self::erase) from the table, each as a clause.
    ///
    /// # Errors
    /// There is no such table.
    pub async fn erasure_costs(&self, table: &str) -> Result<Vec<String>> {
        let read = async {
            let _ = self.existing(table).await?;
            costs(self.driver.destination.as_ref(), table).await
        };
        read.await.map_err(|error| error.in_table(&self.table_name(table)))
    }

    /// Renames, drops and retypes a table's columns. Its rows, its history and its record stay, but earlier batches
    /// can no longer be undone.
    ///
    /// # Errors
    /// A value would change, or the table needs a column that would go. Nothing has changed then.
    pub async fn alter(&self, table: &str, alteration: &Alteration) -> Result<Altered> {
        let destination = self.driver.destination.as_ref();
        let altered = with_redo(destination, || alter(destination, table, alteration)).instrument(info_span!("alter"));
        altered.await.map_err(|error| error.in_table(&self.table_name(table)))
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

    /// The table's latest writes, up to a `limit`, the last one first. It keeps those of 90 days.
    ///
    /// # Errors
    /// There is no such table, or the destination keeps no record.
    pub async fn history(&self, table: &str, limit: usize) -> Result<Vec<PastWrite>> {
        let read = async {
            let _ = self.with_record(table).await?;
            read_history(self.driver.destination.as_ref(), table, limit).await
        };
        read.await.map_err(|error| error.in_table(&self.table_name(table)))
    }

    /// The table's kind, its last write, its streams' positions, and the upkeep that is due.
    ///
    /// # Errors
    /// There is no such table, or the destination keeps no record.
    pub async fn status(&self, table: &str) -> Result<TableStatus> {
        let read =
            async { TableStatus::read(self.driver.destination.as_ref(), table, &self.with_record(table).await?).await };
        read.await.map_err(|error| error.in_table(&self.table_name(table)))
    }

    /// What reports and errors call the table.
    pub fn table_name(&self, table: &str) -> String {
        self.driver.destination.display_name(table)
    }

    /// See [`Destination::identity`].
    #[doc(hidden)]
    pub async fn table_identity(&self, table: &str) -> Result<Option<String>> {
        self.driver.destination.identity(table).await
    }

    async fn with_record(&self, table: &str) -> Result<Table> {
        if self.capabilities().keeps_record() { self.existing(table).await } else { Err(no_record()) }
    }

    async fn existing(&self, table: &str) -> Result<Table> {
        self.driver.destination.describe(table).await?.ok_or_else(no_such_table)
    }

    /// The write with the options that its table's record supplies, for an input whose columns are not known yet.
    #[doc(hidden)]
    pub async fn complete(&self, write: &Write) -> Result<Write> {
        let recalled = Recalled::read(self.driver.destination.as_ref(), write, Vec::new()).await;
        recalled
            .and_then(|recalled| recalled.complete(write, None))
            .map_err(|error| error.in_table(&self.table_name(&write.table)))
    }

    /// The entries that the table's record has for the keys. There are none without a table or a record.
    #[doc(hidden)]
    pub async fn recall(&self, write: &Write, keys: Vec<String>) -> Result<Entries> {
        let recalled = Recalled::read(self.driver.destination.as_ref(), write, keys).await;
        let recalled = recalled.map_err(|error| error.in_table(&self.table_name(&write.table)))?;
        Ok(recalled.answer.map(|(_, entries)| entries).unwrap_or_default())
    }

    /// Adds entries to an existing table's record, in a commit that changes no row.
    #[doc(hidden)]
    pub async fn remember(&self, table: &str, entries: Entries) -> Result<()> {
        let (destination, change) = (self.driver.destination.as_ref(), RecordChange { entries, expired: Vec::new() });
        let commit = async {
            let recalled = Some((RecordQuery::Keys(Vec::new()), Entries::new()));
            let plan = TablePlan { recalled, ..TablePlan::for_reading(table, Some(self.existing(table).await?)) };
            change_record(destination, plan, change, false).await
        };
        commit.await.map_err(|error| error.in_table(&self.table_name(table)))
    }

    /// Has the table forget the deletes, repeats and snapshots before this value of its sequence, or of a history's
    /// time. From then on, an older event is a bad row. No row changes.
    ///
    /// # Errors
    /// There is no such table, it remembers no order, or the value does not fit that.
    pub async fn forget_before(&self, table: &str, value: &str, dry_run: bool) -> Result<Forgotten> {
        let forget = async {
            let _ = self.with_record(table).await?;
            let destination = self.driver.destination.as_ref();
            with_redo(destination, || forget_before(destination, table, value, dry_run)).await
        };
        forget.await.map_err(|error| error.in_table(&self.table_name(table)))
    }

    /// The columns that a write would meet: its table's, or else those of its definition, or else none.
    pub async fn columns(&self, write: &Write) -> Result<SchemaRef> {
        let existing = self.driver.destination.describe(&write.table).await;
        let existing = existing.map_err(|error| error.in_table(&self.driver.destination.display_name(&write.table)))?;
        Ok(Table::new(write.columns_of(existing.as_ref()).to_vec()).schema())
    }

    /// The names of those [columns](Self::columns) that an input can bring, since the write does not fill them itself.
    pub async fn input_columns(&self, write: &Write) -> Result<Vec<String>> {
        let write = &self.complete(write).await?;
        let mut names: Vec<String> =
            self.columns(write).await?.fields().iter().map(|field| field.name().clone()).collect();
        let named = write.set.keys().chain(&write.watermark_column).chain(&write.soft_delete).map(String::as_str);
        for name in write.validity_names().into_iter().flatten().chain(named) {
            Name::parse(name).find(&names)?.map(|position| names.remove(position));
        }
        Ok(names)
    }

    /// The table's columns that earlier writes have brought with [`Hint::TopLevel`](crate::kit::Hint).
    #[doc(hidden)]
    pub async fn top_level_columns(&self, write: &Write) -> Result<Vec<String>> {
        let recalled = Recalled::read(self.driver.destination.as_ref(), write, Vec::new()).await;
        let guesses = recalled.map_err(|error| error.in_table(&self.table_name(&write.table)))?.profile.guesses;
        Ok(guesses.into_iter().filter(|(_, own)| own.is_top_level).map(|(name, _)| name).collect())
    }

    /// A table's columns and all of its rows, in no particular order.
    pub async fn read(&self, table: &str) -> Result<(SchemaRef, BatchStream)> {
        let name = self.driver.destination.display_name(table);
        let read = async {
            let schema = self.existing(table).await?.schema();
            Ok((schema, self.driver.destination.scan(table).await?))
        };
        read.await.map_err(|error: Error| error.in_table(&name))
    }

    /// What the destination can do.
    pub fn capabilities(&self) -> Capabilities {
        self.driver.destination.capabilities()
    }
}
