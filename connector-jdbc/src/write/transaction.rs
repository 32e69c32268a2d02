//! A write's transaction: its locks, and a commit whose outcome is found out even if it goes unanswered.

use std::sync::Arc;
use std::time::Instant;

use merge_core::kit::sql::{LedgerRow, find_out_commit};
use merge_core::{BatchId, Counts, Error, ErrorKind, RecordUpdate, Result};
use tracing::debug;

use super::{ledger, record};
use crate::dialects::Location;
use crate::tables::{Connection, Pool, Worker};

/// Takes the tables' locks, in one order for all writers. Where DDL rolls back, the transaction begins first.
pub(crate) fn lock(connection: &Connection, tables: &[Location]) -> Result<()> {
    if connection.vendor.facts().has_transactional_ddl {
        connection.begin()?;
    }
    let mut tables: Vec<&Location> = tables.iter().collect();
    tables.sort_by_key(|table| table.fingerprint());
    tables.into_iter().try_for_each(|table| connection.vendor.lock(connection, table))
}

/// Ends the DDL that follows [`lock`]. From here on, everything rolls back.
pub(crate) fn start(connection: &Connection) -> Result<()> {
    if connection.vendor.facts().has_transactional_ddl { Ok(()) } else { connection.begin() }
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
    if connection.vendor.facts().commit_frees_locks { lock(connection, tables) } else { connection.begin() }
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

    /// Stores the batches and the records, and commits. It must not follow any error: PostgreSQL would roll back and report success.
    pub(crate) async fn commit(
        self,
        batches: Vec<(LedgerRow<Location>, BatchId)>,
        records: Vec<((Location, RecordUpdate), Counts)>,
    ) -> Result<()> {
        let write_id = uuid::Uuid::new_v4().simple().to_string();
        let (witness, id) = (batches.first().map(|(row, _)| row.clone()), write_id.clone());
        let recorded = self
            .worker
            .run(move |connection| {
                batches.iter().try_for_each(|(row, batch)| ledger::write(connection, row, batch, &id))?;
                records
                    .iter()
                    .try_for_each(|((filed, update), counts)| record::write(connection, filed, update, *counts))
            })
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
                let witness = if worker.vendor.facts().has_lock { witness } else { None };
                drop(worker);
                let look = || has_landed(&pool, &tables, witness.as_ref(), &write_id);
                find_out_commit(&error, witness.is_some(), pool.settings.options.max_commit_attempts, look).await
            }
        }
    }

    async fn is_connected(&self) -> bool {
        self.worker.vendor.facts().product.is_some()
            && self.worker.run(|connection| Ok(connection.vendor.is_alive(connection))).await.unwrap_or(false)
    }

    pub(crate) async fn fail<T>(self, error: Error) -> Result<T> {
        self.roll_back().await;
        Err(error)
    }

    /// Rolls back, and frees the locks. If the rollback fails too, closing the connection does it.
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
            tables.iter().try_for_each(|table| connection.vendor.unlock(connection, table))?;
            connection.end_chain()
        });
        match released.await {
            Ok(()) => pool.give_back(worker),
            Err(error) => debug!(%error, "closed a connection that could not be cleaned up"),
        }
    }
}

/// Whether the write has committed, by a `witness` row of its ledger. `None` without one, or if another writer has since used its name.
async fn has_landed(
    pool: &Pool,
    tables: &[Location],
    witness: Option<&LedgerRow<Location>>,
    write_id: &str,
) -> Result<Option<bool>> {
    let Some(witness) = witness.cloned() else { return Ok(None) };
    let (tables, write_id) = (tables.to_vec(), write_id.to_owned());
    // The locks are free only once the old transaction has ended. This connection is not kept, which frees them again.
    let look = move |connection: &Connection| {
        lock(connection, &tables)?;
        if !ledger::find(connection, &witness.table)?.1 {
            return Ok(witness.stored.is_none().then_some(false));
        }
        Ok(ledger::read(connection, &witness.table, &witness.batch_name)?.has_landed(&witness, &write_id))
    };
    pool.take().await?.run(look).await
}
