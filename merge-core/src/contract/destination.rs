//! The traits of a connector that commits several tables at once, or whose client is asynchronous.

use arrow::array::RecordBatch;
use async_trait::async_trait;
use futures::stream::BoxStream;

use super::capabilities::Capabilities;
use super::change_set::{BatchId, Part, TablePlan};
use super::counts::Counts;
use super::error::{Error, ErrorKind, Result};
use super::record::{Entries, PastRows, RecordQuery, RecordUpdate, no_record, no_versions};
use super::steps::Violation;
use super::table::{Column, Table};

/// Record batches that arrive one by one.
pub type BatchStream = BoxStream<'static, Result<RecordBatch>>;

pub(super) const NOT_PURGED: &str = "whatever the destination keeps of deleted rows, in its logs or its free space";

/// A place that holds tables. It is shared between writes, which may run at the same time.
///
/// Where each table commits on its own, implement the smaller [`TableStore`](crate::TableStore) instead.
///
/// No method may block the async runtime, panic on its input, or put a secret in an error.
#[async_trait]
pub trait Destination: Send + Sync + 'static {
    /// What this destination can do. The driver refuses whatever is not declared.
    fn capabilities(&self) -> Capabilities;

    /// The table as it is now, or `None` if there is none of that name.
    async fn describe(&self, table: &str) -> Result<Option<Table>>;

    /// Starts a write to the tables of `plans`, which the session's methods refer to by position.
    ///
    /// This is the place for all DDL, since some databases commit on it. The session then takes its
    /// lock or snapshot, and calls [`TablePlan::check_against`] for each table.
    async fn begin(&self, plans: &[TablePlan]) -> Result<Box<dyn Session>>;

    /// Every row of an existing table, with the columns that [`describe`](Self::describe) gives.
    async fn scan(&self, table: &str) -> Result<BatchStream>;

    /// The same for a reader of only the named `columns`. The others may be left out.
    async fn scan_columns(&self, table: &str, columns: &[String]) -> Result<BatchStream> {
        let _ = columns;
        self.scan(table).await
    }

    /// The number that an existing table has stored for each batch name. Dry runs ask it, so it should change
    /// nothing at all. The default asks a session, which will not do if beginning one creates a ledger.
    async fn positions(&self, table: &str, batch_names: &[String]) -> Result<Vec<Option<i64>>> {
        let plan = TablePlan { has_batch_id: true, ..TablePlan::for_reading(table, self.describe(table).await?) };
        let (mut session, mut positions) = (self.begin(&[plan]).await?, Vec::new());
        for name in batch_names {
            positions.push(session.position(0, name).await?);
        }
        session.abort().await.map(|()| positions)
    }

    /// The entries that an existing table's record has for the query. It changes nothing.
    ///
    /// A record belongs to the table, and not to its name. A destination that keeps them declares
    /// [`with_record`](Capabilities::with_record), and its sessions call [`TablePlan::check_record`].
    ///
    /// # Errors
    /// [`ErrorKind::Unsupported`] if the user may not read it. A write without a batch id then goes on without.
    async fn read_record(&self, table: &str, query: &RecordQuery) -> Result<Entries> {
        let _ = (table, query);
        Err(no_record())
    }

    /// Rows of an earlier version, with the columns that the table had then. A destination that has them declares
    /// [`with_versions`](Capabilities::with_versions), and its batches can then be undone without `keep_undo`.
    async fn read_past(&self, table: &str, rows: PastRows) -> Result<BatchStream> {
        let _ = (table, rows);
        Err(no_versions())
    }

    /// The columns that an existing table has under another name than when its record was written, each by its old
    /// name and its new one. Only a destination that knows its columns by more than their names can tell.
    async fn renamed_columns(&self, table: &str) -> Result<Vec<(String, String)>> {
        let _ = table;
        Ok(Vec::new())
    }

    /// The upkeep that an existing table is due for, each as a clause with its remedy.
    async fn upkeep_due(&self, table: &str) -> Result<Vec<String>> {
        let _ = table;
        Ok(Vec::new())
    }

    /// Has an existing table give up what it still holds of deleted rows, such as old files and versions. It must be
    /// safe to repeat. Returns the places beyond its reach that may still have them. A `dry_run` changes nothing.
    async fn purge(&self, table: &str, dry_run: bool) -> Result<Vec<String>> {
        let _ = (table, dry_run);
        Ok(vec![NOT_PURGED.to_owned()])
    }

    /// What an existing table of PostgreSQL is known by, under any name and URL, so that it is not replicated into itself.
    #[doc(hidden)]
    async fn identity(&self, table: &str) -> Result<Option<String>> {
        let _ = table;
        Ok(None)
    }

    /// How a new column is stored, where that differs from what is wanted: a wider integer, or a
    /// limit on length. `describe` must later give the same type. Only declared types are asked for.
    fn new_column(&self, wanted: Column) -> Result<Column> {
        Ok(wanted)
    }

    /// For each of the `texts`, how a [parsed](Column::parsed) column of the table would spell it, or why it would not
    /// keep it. A reason follows the value in a message, as in "is no UUID". It may stop after `most_misfits` of those.
    async fn parse(
        &self,
        table: &str,
        column: &str,
        texts: Vec<String>,
        most_misfits: usize,
    ) -> Result<Vec<Result<String, String>>> {
        let _ = (table, column, most_misfits);
        Ok(texts.into_iter().map(Ok).collect())
    }

    /// False for a destination that only passes rows on. It describes no table, is not reported to
    /// create one, and gets untyped text as text.
    fn has_tables(&self) -> bool {
        true
    }

    /// What reports and errors call the table.
    fn display_name(&self, table: &str) -> String {
        table.to_owned()
    }

    /// Whether to redo a write that has now failed `failures` times, last with `error`. Allow it
    /// only where the failed attempt is known to have changed nothing.
    fn should_redo(&self, error: &Error, failures: u32) -> bool {
        error.kind() == ErrorKind::Conflict && failures < 100
    }
}

/// One attempt at a write. Dropping it before [`commit`](Self::commit) must change no row.
///
/// For each table the driver calls `position`, then the reads and `record`, then `stage` any number of times,
/// then `apply` once. It takes a stream of rows to its end, or drops it, before its next call. A table that has the batch already gets `position` alone, and must be left as it is.
#[async_trait]
pub trait Session: Send {
    /// The number stored for the batch name in this table. Needs [`Feature::BatchIds`](crate::Feature).
    async fn position(&mut self, table: usize, batch_name: &str) -> Result<Option<i64>> {
        let _ = (table, batch_name);
        Err(Error::new(ErrorKind::Unsupported, "the destination does not store batch ids"))
    }

    /// The `columns` of all stored rows that have one of the `keys`, as they were before this write.
    /// The keys are distinct, and of any of the table's columns, by name. A column that this write
    /// adds reads as NULL. Needs [`Feature::StoredRows`](crate::Feature).
    async fn read(&mut self, table: usize, keys: &RecordBatch, columns: &[String]) -> Result<BatchStream> {
        let _ = (table, keys, columns);
        Err(Error::new(ErrorKind::Unsupported, "the destination does not read stored rows"))
    }

    /// The `columns` of all stored rows, as they were before this write. Needs [`Feature::Snapshots`](crate::Feature).
    async fn read_all(&mut self, table: usize, columns: &[String]) -> Result<BatchStream> {
        let _ = (table, columns);
        Err(Error::new(ErrorKind::Unsupported, "the destination does not list stored rows"))
    }

    /// Whether one [`read_all`](Self::read_all) would cost less than so many more `reads` like the last one.
    async fn prefers_scan(&mut self, table: usize, reads: usize) -> Result<bool> {
        let _ = (table, reads);
        Ok(false)
    }

    /// Adds a batch id to the one that `apply` will get. Its [`position`](Self::position) has been asked for.
    /// Needs [`Feature::Snapshots`](crate::Feature).
    async fn record(&mut self, table: usize, batch: &BatchId) -> Result<()> {
        let _ = (table, batch);
        Err(Error::new(ErrorKind::Unsupported, "the destination stores one batch id in a write"))
    }

    /// The largest value of an integer column before this write. Needs [`Feature::StoredRows`](crate::Feature).
    async fn maximum(&mut self, table: usize, column: &str) -> Result<Option<i64>> {
        let _ = (table, column);
        Err(Error::new(ErrorKind::Unsupported, "the destination does not read stored rows"))
    }

    /// Takes one part of the table's change set. Parts come in no particular order, except that those which leave
    /// the write's identity to the destination follow those which bring it.
    async fn stage(&mut self, table: usize, part: Part) -> Result<()>;

    /// Asks it to leave out each update and upsert of the table whose key's rows have its values in all of these `columns`
    /// already. Returns whether it will, which it may only if it compares them exactly. Otherwise core reads the rows.
    fn spare_equal_rows(&mut self, table: usize, columns: &[String]) -> bool {
        let _ = (table, columns);
        false
    }

    /// Whether it heeds a part's [`Selection`](crate::Selection). That pays if it keeps parts to gather their rows itself.
    fn takes_selections(&self, table: usize) -> bool {
        let _ = table;
        false
    }

    /// Takes the change to the table's record, to be stored in the same commit as the rows. It comes just before
    /// `apply`, if the plan has a [`record_query`](TablePlan::record_query).
    async fn write_record(&mut self, table: usize, update: RecordUpdate) -> Result<()> {
        let _ = (table, update);
        Err(no_record())
    }

    /// Ends the table's change set, which may be empty, and prepares it for the commit together with
    /// the batch id. Whatever can refuse a row should do so by now. No reader sees anything yet.
    async fn apply(&mut self, table: usize, batch: Option<&BatchId>) -> Result<()>;

    /// Follows the last `apply`, for what depends on all tables. Returns the rows of a
    /// [stepwise](TablePlan::is_stepwise) write that the destination refuses. If there are any, the session is aborted.
    async fn check(&mut self) -> Result<Vec<Violation>> {
        Ok(Vec::new())
    }

    /// Makes the applied tables visible and durable. Returns the counts of every table, by position.
    ///
    /// # Errors
    /// [`ErrorKind::Conflict`] if another writer changed what this session read or matched, and
    /// [`ErrorKind::CommitUnknown`] if the outcome cannot be found out. A destination that commits
    /// table by table adds the tables that it did commit, with [`Error::with_committed`].
    async fn commit(self: Box<Self>) -> Result<Vec<Counts>>;

    /// Gives up, and removes what was staged.
    async fn abort(self: Box<Self>) -> Result<()> {
        Ok(())
    }
}
