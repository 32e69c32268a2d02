//! A write's transaction: its lock, its ledger entries, and a commit whose outcome is found out even if it goes unanswered.
//!
//! Snowflake locks nothing for a SELECT or an INSERT. So a write first updates the ledger's row with no
//! table and no batch name, and writers in a schema take turns. That row counts the commits and names the last.

use std::collections::BTreeSet;
use std::sync::Arc;

use merge_core::kit::sql::{LedgerRow, find_out_commit};
use merge_core::{BatchId, Error, Result};

use crate::protocol::{Connection, conflict, failure, unexpected};
use crate::tables::{Location, for_ledger, ledger};

pub(crate) struct Transaction {
    pub(crate) connection: Arc<Connection>,
    /// The schemas whose ledgers are locked, each as a table with no name. The order is the same for all writers.
    locks: BTreeSet<Location>,
    write_id: String,
    is_open: bool,
    /// The batches that the open transaction has claimed.
    claimed: Vec<LedgerRow<Location>>,
}

impl Transaction {
    pub(crate) fn new(connection: Arc<Connection>) -> Self {
        let write_id = uuid::Uuid::new_v4().simple().to_string();
        Self { connection, locks: BTreeSet::new(), write_id, is_open: false, claimed: Vec::new() }
    }

    pub(crate) fn write_id(&self) -> &str {
        &self.write_id
    }

    /// Has the transaction lock the ledger of this table's schema, which must exist.
    pub(crate) fn lock_for(&mut self, table: &Location) {
        self.locks.insert(table.beside(""));
    }

    /// Begins and takes the locks, unless that has been done. No DDL may follow: it would commit.
    pub(crate) async fn begin(&mut self) -> Result<()> {
        let mut made = BTreeSet::new();
        while !self.is_open {
            self.connection.start_clock();
            self.connection.execute("BEGIN", &[]).await?;
            let Some(missing) = self.take_locks().await? else {
                self.is_open = true;
                break;
            };
            // Inside the transaction, two writers could each add the row and not wait for the other.
            self.connection.execute("ROLLBACK", &[]).await?;
            ledger::claim(&self.connection, &LedgerRow::new(missing.clone(), "", None)?, 0, "").await?;
            if !made.insert(missing) {
                return Err(unexpected("the ledger does not keep the row that writers lock"));
            }
        }
        Ok(())
    }

    /// Locks the ledgers. Returns the first schema whose ledger has no row to lock.
    async fn take_locks(&self) -> Result<Option<Location>> {
        for schema in &self.locks {
            let count_up = for_ledger(schema, |ledger| ledger.count_up());
            if self.connection.execute(&count_up, &[&self.write_id, "", ""]).await?.counts().await?.updated == 0 {
                return Ok(Some(schema.clone()));
            }
        }
        Ok(None)
    }

    /// Records a batch. A row that was read before the lock may have changed, and the write is then redone.
    pub(crate) async fn claim(&mut self, row: LedgerRow<Location>, batch: &BatchId) -> Result<()> {
        if !ledger::claim(&self.connection, &row, batch.number, &self.write_id).await? {
            return Err(conflict("another writer stored a batch of this name first"));
        }
        self.claimed.push(row);
        Ok(())
    }

    /// The count of commits with this one, if there is a lock. It fails if Snowflake has ended the transaction,
    /// as it does with one that is idle and in another's way: later statements would each commit by themselves.
    pub(crate) async fn turn(&self) -> Result<Option<i64>> {
        let Some(schema) = self.locks.first() else { return Ok(None) };
        match ledger::read(&self.connection, schema, "").await?.stored {
            Some((turn, write_id)) if write_id == self.write_id => Ok(Some(turn)),
            _ => Err(Error::destination(
                "Snowflake ended the transaction before its commit",
                "check the table, and write less at once",
            )),
        }
    }

    /// Commits. After an error the transaction is over, and has not landed unless the error says that it may have.
    pub(crate) async fn commit(&mut self) -> Result<()> {
        let turn = self.turn().await?;
        self.is_open = false;
        // A repeated COMMIT would succeed whether or not the first did, so it is sent once.
        let cause = match self.connection.submit("COMMIT", Vec::new(), 1).await {
            Ok(reply) if reply.success => return Ok(()),
            Ok(reply) if !reply.code().starts_with("390") => return Err(failure::of_statement(&reply)),
            // The session ended while its COMMIT ran, or before.
            Ok(reply) => failure::of_statement(&reply),
            Err(error) => error,
        };
        self.connection.close().await;
        let attempts = self.connection.account.settings.options.max_commit_attempts;
        find_out_commit(&cause, !self.claimed.is_empty(), attempts, || self.has_landed(turn)).await
    }

    /// Whether this write has committed, which would have made it the ledger's commit of the number `turn`.
    async fn has_landed(&self, turn: Option<i64>) -> Result<Option<bool>> {
        let Some(schema) = self.locks.first() else { return Ok(None) };
        // The lock is free only once the old transaction has ended.
        let waiter = Connection::open(&self.connection.account).await?;
        waiter.execute("BEGIN", &[]).await?;
        waiter.execute(&for_ledger(schema, |ledger| ledger.count_up()), &["", "", ""]).await?;
        waiter.close().await;
        // A session is sure to see only what was committed before its login.
        let connection = Connection::open(&self.connection.account).await?;
        let look = async {
            let last = ledger::read(&connection, schema, "").await?;
            if last.number() <= turn {
                return Ok(Some(last.number() == turn && last.is_of(&self.write_id)));
            }
            // Other writers have committed since, so only a batch's row can tell.
            let Some(before) = self.claimed.first() else { return Ok(None) };
            let now = ledger::read(&connection, &before.table, &before.batch_name).await?;
            Ok(now.has_landed(before, &self.write_id))
        };
        let landed = look.await;
        connection.close().await;
        landed
    }

    /// Begins the transaction that follows the commit of a batch, under `auto_commit`.
    pub(crate) async fn begin_next(&mut self) -> Result<()> {
        if self.connection.is_closed() {
            return Err(Error::connection("the session was lost after a commit", "check the table"));
        }
        self.begin().await
    }

    /// Ends the session, which rolls back what is open and drops the stage and the temporary tables.
    pub(crate) async fn end<T>(self, outcome: Result<T>) -> Result<T> {
        self.connection.close().await;
        outcome
    }
}
