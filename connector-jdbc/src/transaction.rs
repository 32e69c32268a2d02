//! A write's transaction: its locks, its ledger entries, and a commit that is settled even if unanswered.

use std::sync::Arc;
use std::time::{Duration, Instant};

use merge_core::sql::Ledger;
use merge_core::{BatchId, Error, ErrorKind, Result};
use tracing::{debug, warn};

use crate::address::Product;
use crate::catalog::{self, Location};
use crate::connection::Connection;

use crate::worker::{Pool, Worker};

/// A batch's row in a ledger, as this write found it.
#[derive(Clone)]
pub(crate) struct LedgerRow {
    table: Location,
    batch_name: String,
    /// The number, and the id of the write that stored it.
    stored: Option<(i64, String)>,
}

impl LedgerRow {
    pub(crate) fn read(connection: &Connection, table: &Location, batch_name: &str) -> Result<Self> {
        Ledger::check_batch_name(batch_name)?;
        let ledger = table.beside(Ledger::NAME).quoted(connection.vendor);
        let rows = connection.texts(&Ledger::new(connection.vendor, &ledger).select(), &[&table.name, batch_name])?;
        let stored = rows
            .into_iter()
            .next()
            .map(|[number, write_id]| Ok::<_, std::num::ParseIntError>((number.parse()?, write_id)))
            .transpose();
        let stored = stored.map_err(|error| {
            Error::new(ErrorKind::Destination, format!("{ledger} holds a number that cannot be read: {error}"))
        })?;
        Ok(Self { table: table.clone(), batch_name: batch_name.to_owned(), stored })
    }

    pub(crate) fn number(&self) -> Option<i64> {
        self.stored.as_ref().map(|(number, _)| *number)
    }

    fn write(&self, connection: &Connection, batch: &BatchId, write_id: &str) -> Result<()> {
        let ledger = self.table.beside(Ledger::NAME).quoted(connection.vendor);
        let sql = Ledger::new(connection.vendor, &ledger).record(self.stored.is_some());
        connection.execute(&sql, &[&batch.number.to_string(), write_id, &self.table.name, &batch.name]).map(drop)
    }
}

/// Takes the tables' locks, in one order for all writers. Where DDL rolls back, the transaction begins first.
pub(crate) fn lock(connection: &Connection, tables: &[Location]) -> Result<()> {
    if connection.vendor.has_transactional_ddl() {
        connection.begin()?;
    }
    let mut tables: Vec<&Location> = tables.iter().collect();
    tables.sort_by_key(|table| table.fingerprint());
    tables.into_iter().try_for_each(|table| connection.vendor.lock(connection, table))
}

/// Ends the DDL that follows [`lock`]. From here on, everything rolls back.
pub(crate) fn start(connection: &Connection) -> Result<()> {
    if connection.vendor.has_transactional_ddl() { Ok(()) } else { connection.begin() }
}

pub(crate) fn start_clock(connection: &Connection) {
    connection.deadline.set(connection.settings.options.transaction_timeout.map(|timeout| Instant::now() + timeout));
}

/// Commits one batch of a write with `auto_commit`. No ledger row can tell whether an unanswered one landed.
pub(crate) fn commit_batch(connection: &Connection) -> Result<()> {
    connection.end(true).map_err(|error| match error.kind() {
        ErrorKind::Connection => {
            Error::new(ErrorKind::CommitUnknown, format!("a batch's commit went unanswered ({error})"))
                .with_remedy("check the table")
        }
        _ => error,
    })
}

/// Begins the transaction of the next batch, and takes the locks again that ended with the last.
pub(crate) fn go_on(connection: &Connection, tables: &[Location]) -> Result<()> {
    start_clock(connection);
    if connection.vendor.product() == Some(Product::SqlServer) { lock(connection, tables) } else { connection.begin() }
}

/// Makes sure of the ledger for a write with a batch id. For a table about to be created, it
/// forgets the batches of any earlier one of that name.
pub(crate) fn prepare_ledger(
    connection: &Connection,
    table: &Location,
    is_needed: bool,
    is_new_table: bool,
) -> Result<()> {
    if !is_needed && !is_new_table {
        return Ok(());
    }
    let vendor = connection.vendor;
    let (location, exists) = catalog::ledger(connection, table)?;
    let name = location.quoted(vendor);
    let ledger = Ledger::new(vendor, &name);
    if exists && is_new_table {
        connection.execute(&ledger.forget(), &[&table.name])?;
    } else if !exists && is_needed {
        // Writers of other tables may be creating it too.
        vendor.lock(connection, &location)?;
        let create = |(_, exists)| match exists {
            true => Ok(0),
            false => connection
                .execute(&ledger.create()?, &[])
                .and_then(|_| connection.execute(&ledger.record_format(), &[])),
        };
        let created = catalog::ledger(connection, table).and_then(create);
        created.and(vendor.unlock(connection, &location))?;
    }
    Ok(())
}

/// A connection with the locks of a write. Dropping it rolls back.
pub(crate) struct Transaction {
    pub(crate) pool: Arc<Pool>,
    pub(crate) worker: Worker,
    pub(crate) tables: Vec<Location>,
    /// Statements to run once the transaction has ended, however it did.
    pub(crate) cleanup: Vec<String>,
}

impl Transaction {
    pub(crate) async fn new(pool: Arc<Pool>) -> Result<Self> {
        Ok(Self { worker: pool.take().await?, pool, tables: Vec::new(), cleanup: Vec::new() })
    }

    /// Records the batches and commits. It must not follow any error: PostgreSQL would roll back and report success.
    pub(crate) async fn commit(self, batches: Vec<(LedgerRow, BatchId)>) -> Result<()> {
        let write_id = uuid::Uuid::new_v4().simple().to_string();
        let (witness, id) = (batches.first().map(|(row, _)| row.clone()), write_id.clone());
        let recorded = self
            .worker
            .run(move |connection| batches.iter().try_for_each(|(row, batch)| row.write(connection, batch, &id)))
            .await;
        if let Err(error) = recorded {
            return self.fail(error).await;
        }
        match self.worker.run(|connection| connection.end(true)).await {
            Ok(()) => {
                self.release().await;
                Ok(())
            }
            // A refusal is an answer: a deferred constraint, a deadlock, or SQLite's readers in the way.
            Err(error)
                if matches!(error.kind(), ErrorKind::BadRow | ErrorKind::Conflict) || self.is_connected().await =>
            {
                self.fail(error).await
            }
            Err(error) => {
                let Self { pool, tables, worker, .. } = self;
                // Without a lock to wait for, the commit could still be running when the ledger is read.
                let witness = witness.filter(|_| worker.vendor.has_lock());
                drop(worker);
                settle(&pool, tables, witness, &write_id, &error).await
            }
        }
    }

    async fn is_connected(&self) -> bool {
        self.worker.vendor.product().is_some()
            && self.worker.run(|connection| Ok(connection.is_alive())).await.unwrap_or(false)
    }

    pub(crate) async fn fail<T>(self, error: Error) -> Result<T> {
        self.roll_back().await;
        Err(error)
    }

    /// If the rollback fails too, closing the connection does it.
    pub(crate) async fn roll_back(self) {
        if self.worker.run(|connection| connection.end(false)).await.is_ok() {
            self.release().await;
        }
    }

    async fn release(self) {
        let Self { pool, worker, tables, cleanup } = self;
        let released = worker.run(move |connection| {
            connection.deadline.set(None);
            cleanup.iter().try_for_each(|sql| connection.execute(sql, &[]).map(drop))?;
            tables.iter().try_for_each(|table| connection.vendor.unlock(connection, table))
        });
        match released.await {
            // PostgreSQL's locks for `auto_commit` last until the connection closes.
            Ok(()) if pool.settings.options.auto_commit => {}
            Ok(()) => pool.give_back(worker),
            Err(error) => debug!(%error, "closed a connection that could not be cleaned up"),
        }
    }
}

/// Finds out from the ledger whether a commit landed whose answer was lost.
async fn settle(
    pool: &Pool,
    tables: Vec<Location>,
    witness: Option<LedgerRow>,
    write_id: &str,
    cause: &Error,
) -> Result<()> {
    let unknown = |remedy: &str| {
        Error::new(ErrorKind::CommitUnknown, format!("the commit went unanswered, and may have landed ({cause})"))
            .with_remedy(remedy)
    };
    let Some(before) = witness else {
        return Err(unknown("check the table; with --batch-id, repeating a write is always safe"));
    };
    for attempt in 0..pool.settings.options.max_commit_attempts {
        tokio::time::sleep(Duration::from_millis(500) * attempt.min(10) * attempt.min(10)).await;
        let (tables, row) = (tables.clone(), before.clone());
        // The locks are free only once the old transaction has ended. This connection is not kept, which frees them again.
        let look = move |connection: &Connection| {
            lock(connection, &tables)?;
            let has_ledger = catalog::ledger(connection, &row.table)?.1;
            Ok(has_ledger
                .then(|| LedgerRow::read(connection, &row.table, &row.batch_name))
                .transpose()?
                .and_then(|now| now.stored))
        };
        match async { pool.take().await?.run(look).await }.await {
            Ok(Some((_, id))) if id == write_id => return Ok(()),
            Ok(now) if now == before.stored => {
                return Err(Error::new(ErrorKind::Destination, format!("the commit did not land ({cause})"))
                    .with_remedy("run the write again")
                    .transient());
            }
            // Another writer has since used the same name.
            Ok(_) => break,
            Err(error) => warn!(%error, "could not find out whether the commit landed"),
        }
    }
    Err(unknown("repeat the write with the same batch id, which applies it only if it is missing"))
}
