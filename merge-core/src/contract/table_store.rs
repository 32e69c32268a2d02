//! The traits of a connector that commits each table on its own.

use arrow::array::RecordBatch;

use super::capabilities::Capabilities;
use super::change_set::{BatchId, Part, TablePlan};
use super::counts::Counts;
use super::error::Result;
use super::record::{Entries, PastRows, RecordQuery, RecordUpdate, no_record, no_versions};
use super::table::{Column, Table};

/// Record batches that are read one by one. Each step may block.
pub type Batches = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;

/// A place that holds tables, each of which commits on its own. Every store is also a [`Destination`](crate::Destination).
///
/// Core calls these methods, and a transaction's, on threads that may block. It keeps the list of a write's tables,
/// and reports which of them were committed if a later one fails. Clones of a store share its tables.
pub trait TableStore: Clone + Send + Sync + 'static {
    /// What this store can do. Its atomicity is [`PerTable`](crate::Atomicity::PerTable).
    fn capabilities(&self) -> Capabilities;

    /// The table as it is now, or `None` if there is none of that name.
    fn describe(&self, table: &str) -> Result<Option<Table>>;

    /// Every row of an existing table, with the columns that [`describe`](Self::describe) gives.
    fn scan(&self, table: &str) -> Result<Batches>;

    /// The same for a reader of only the named `columns`. The others may be left out.
    fn scan_columns(&self, table: &str, columns: &[String]) -> Result<Batches> {
        let _ = columns;
        self.scan(table)
    }

    /// Starts a write to one table: takes its lock or snapshot, and then calls [`TablePlan::check_against`].
    ///
    /// The tables of one write begin in the order of their names, so two writers never wait for each other's locks.
    fn begin(&self, plan: &TablePlan) -> Result<Box<dyn Transaction>>;

    /// See [`Destination::read_record`](crate::Destination::read_record). Core checks the record after `begin`. A store
    /// that takes no lock there must call [`TablePlan::check_record`] again if it commits on top of another write.
    fn read_record(&self, table: &str, query: &RecordQuery) -> Result<Entries> {
        let _ = (table, query);
        Err(no_record())
    }

    /// See [`Destination::read_past`](crate::Destination::read_past).
    fn read_past(&self, table: &str, rows: PastRows) -> Result<Batches> {
        let _ = (table, rows);
        Err(no_versions())
    }

    /// See [`Destination::renamed_columns`](crate::Destination::renamed_columns).
    fn renamed_columns(&self, table: &str) -> Result<Vec<(String, String)>> {
        let _ = table;
        Ok(Vec::new())
    }

    /// See [`Destination::upkeep_due`](crate::Destination::upkeep_due).
    fn upkeep_due(&self, table: &str) -> Result<Vec<String>> {
        let _ = table;
        Ok(Vec::new())
    }

    /// See [`Destination::purge`](crate::Destination::purge).
    fn purge(&self, table: &str, dry_run: bool) -> Result<Vec<String>> {
        let _ = (table, dry_run);
        Ok(vec![super::destination::NOT_PURGED.to_owned()])
    }

    /// See [`Destination::new_column`](crate::Destination::new_column).
    fn new_column(&self, wanted: Column) -> Result<Column> {
        Ok(wanted)
    }

    /// See [`Destination::parse`](crate::Destination::parse).
    fn parse(&self, table: &str, column: &str, texts: Vec<String>) -> Vec<Result<String, String>> {
        let _ = (table, column);
        texts.into_iter().map(Ok).collect()
    }

    /// What reports and errors call the table.
    fn display_name(&self, table: &str) -> String {
        table.to_owned()
    }

    /// Refuses tables that cannot be in one write, such as two names for one place.
    fn check_together(&self, plans: &[TablePlan]) -> Result<()> {
        let _ = plans;
        Ok(())
    }
}

/// One attempt at a write to one table. Dropping it before [`commit`](Self::commit) must change no row.
///
/// Core calls `position`, then `stage` any number of times, then `prepare`. Once every table of the write is prepared,
/// it calls `commit`. A table that has the batch already gets `position` alone.
pub trait Transaction: Send {
    /// The number that the table has stored for the batch name.
    fn position(&mut self, batch_name: &str) -> Result<Option<i64>>;

    /// Takes one part of the change set. See [`Session::stage`](crate::Session::stage) for their order.
    fn stage(&mut self, part: Part) -> Result<()>;

    /// See [`Session::takes_selections`](crate::Session::takes_selections).
    fn takes_selections(&self) -> bool {
        false
    }

    /// Takes the change to the table's record, to be stored in the same commit as the rows. It comes before `prepare`.
    fn write_record(&mut self, update: RecordUpdate) -> Result<()> {
        let _ = update;
        Err(no_record())
    }

    /// Ends the change set, which may be empty, and gets it ready to be committed together with the batch ids.
    /// Whatever can refuse a row should do so by now. No reader sees anything yet.
    fn prepare(&mut self, batches: Vec<BatchId>) -> Result<()>;

    /// Makes the prepared table visible and durable.
    ///
    /// # Errors
    /// [`Conflict`](crate::ErrorKind::Conflict) if another writer has changed rows that the write may have read or
    /// matched, and [`CommitUnknown`](crate::ErrorKind::CommitUnknown) if the outcome cannot be found out.
    fn commit(&mut self) -> Result<Counts>;

    /// The store's own way to find stored rows. Without one, core finds them in a [scan](TableStore::scan).
    fn lookups(&mut self) -> Option<&mut dyn Lookups> {
        None
    }

    /// Upkeep, once every table of the write is committed. Its failure is only a warning.
    fn after_commit(&mut self) -> Result<()> {
        Ok(())
    }

    /// A value that core drops as soon as the write is given up, even while another method runs. A transaction that
    /// waits for a server can watch for that, and cancel its work there.
    fn cancel_guard(&mut self) -> Box<dyn Send + Sync> {
        Box::new(())
    }
}

/// Finds stored rows faster than a scan would. Each method does what that of a [`Session`](crate::Session) does.
pub trait Lookups {
    /// The `columns` of all stored rows that have one of the `keys`.
    fn read(&mut self, keys: &RecordBatch, columns: &[String]) -> Result<Batches>;

    /// The `columns` of all stored rows.
    fn read_all(&mut self, columns: &[String]) -> Result<Batches>;

    /// Whether one reading of all rows would cost less than so many more `reads` like the last one.
    fn prefers_scan(&mut self, reads: usize) -> Result<bool> {
        let _ = reads;
        Ok(false)
    }

    /// The largest value of an integer column.
    fn maximum(&mut self, column: &str) -> Result<Option<i64>>;
}
