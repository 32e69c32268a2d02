//! A write's transaction: its lock, its ledger entries, and a commit that is settled even if unanswered.
//!
//! Snowflake locks nothing for a SELECT or an INSERT. So a write first updates the ledger's row with no
//! table and no batch name, and writers in a schema take turns. That row counts the commits and names the last.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use merge_core::sql::Ledger;
use merge_core::{BatchId, Error, ErrorKind, Result};
use tracing::warn;

use crate::catalog::Location;
use crate::connection::Connection;
use crate::failure::{self, conflict, unexpected};
use crate::types::SnowflakeSql;

/// A row of a ledger, as this write found it.
#[derive(Clone)]
pub(crate) struct LedgerRow {
    table: Location,
    batch_name: String,
    /// The number, and the id of the write that stored it.
    stored: Option<(i64, String)>,
}

/// Renders a statement for the ledger in the table's schema.
pub(crate) fn for_ledger<T>(table: &Location, render: impl FnOnce(Ledger) -> T) -> T {
    render(Ledger::new(&SnowflakeSql, &table.beside(Ledger::NAME).quoted()))
}

/// Whether the table's schema has a ledger. One of a later format is refused.
pub(crate) async fn has_ledger(connection: &Connection, table: &Location) -> Result<bool> {
    if table.beside(Ledger::NAME).describe(connection).await?.is_none() {
        return Ok(false);
    }
    let select = for_ledger(table, |ledger| ledger.select_later_format());
    match connection.execute(&select, &[]).await?.records().await?.first(0) {
        Some(format) => Err(for_ledger(table, |ledger| ledger.too_new(format))),
        None => Ok(true),
    }
}

impl LedgerRow {
    pub(crate) async fn read(connection: &Connection, table: &Location, batch_name: &str) -> Result<Self> {
        Ledger::check_batch_name(batch_name)?;
        if table.name.chars().count() > Ledger::LONGEST_TABLE_NAME {
            return Err(Error::usage(
                format!("the ledger takes no table name of over {} characters", Ledger::LONGEST_TABLE_NAME),
                "rename the table",
            ));
        }
        // Snowflake enforces no key, so two writers may each have added the row that they lock.
        let select = for_ledger(table, |ledger| ledger.select()) + " ORDER BY 1 DESC";
        let found = connection.execute(&select, &[&table.name, batch_name]).await?.records().await?;
        let number = found.first(0).map(str::parse).transpose().map_err(unexpected)?;
        let stored = number.zip(found.first(1).map(str::to_owned));
        Ok(Self { table: table.clone(), batch_name: batch_name.to_owned(), stored })
    }

    pub(crate) fn number(&self) -> Option<i64> {
        self.stored.as_ref().map(|(number, _)| *number)
    }

    /// Stores the number, and returns false instead if the row has changed since it was read.
    async fn claim(&self, connection: &Connection, number: i64, write_id: &str) -> Result<bool> {
        let number = number.to_string();
        let mut values = vec![number.as_str(), write_id, &self.table.name, &self.batch_name];
        match &self.stored {
            Some((_, earlier_write)) => values.push(earlier_write),
            None => values.extend([self.table.name.as_str(), &self.batch_name]),
        }
        let claim = for_ledger(&self.table, |ledger| ledger.claim(self.stored.is_some()));
        let counts = connection.execute(&claim, &values).await?.counts().await?;
        Ok(counts.inserted + counts.updated > 0)
    }
}

pub(crate) struct Transaction {
    pub(crate) connection: Arc<Connection>,
    /// The schemas whose ledgers are locked, each as a table with no name. The order is the same for all writers.
    locks: BTreeSet<Location>,
    write_id: String,
    is_open: bool,
    /// The batches that the open transaction has claimed.
    claimed: Vec<LedgerRow>,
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
            LedgerRow { table: missing.clone(), batch_name: String::new(), stored: None }
                .claim(&self.connection, 0, "")
                .await?;
            if !made.insert(missing) {
                return Err(unexpected("the ledger does not keep the row that writers lock"));
            }
        }
        Ok(())
    }

    /// Returns the first schema whose ledger has no row to lock.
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
    pub(crate) async fn claim(&mut self, row: LedgerRow, batch: &BatchId) -> Result<()> {
        if !row.claim(&self.connection, batch.number, &self.write_id).await? {
            return Err(conflict("another writer stored a batch of this name first"));
        }
        self.claimed.push(row);
        Ok(())
    }

    /// The count of commits with this one, if there is a lock. It fails if Snowflake has ended the transaction,
    /// as it does with one that is idle and in another's way: later statements would each commit by themselves.
    pub(crate) async fn turn(&self) -> Result<Option<i64>> {
        let Some(schema) = self.locks.first() else { return Ok(None) };
        match LedgerRow::read(&self.connection, schema, "").await?.stored {
            Some((turn, write_id)) if write_id == self.write_id => Ok(Some(turn)),
            _ => Err(Error::new(ErrorKind::Destination, "Snowflake ended the transaction before its commit")
                .with_remedy("check the table, and write less at once")),
        }
    }

    /// After an error the transaction is over, and has not landed unless the error says that it may have.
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
        self.settle(turn, &cause).await
    }

    /// Finds out from the ledger whether a commit landed. `turn` is the count of commits if it did.
    async fn settle(&self, turn: Option<i64>, cause: &Error) -> Result<()> {
        let attempts = self.connection.account.settings.options.max_commit_attempts;
        for attempt in (0..attempts).filter(|_| turn.is_some()) {
            tokio::time::sleep(Duration::from_millis(500) * attempt.min(10) * attempt.min(10)).await;
            match self.has_landed(turn).await {
                Ok(Some(true)) => return Ok(()),
                Ok(Some(false)) => {
                    return Err(Error::new(ErrorKind::Destination, format!("the commit did not land ({cause})"))
                        .with_remedy("run the write again")
                        .transient());
                }
                Ok(None) => break,
                Err(error) => warn!(%error, "could not find out whether the commit landed"),
            }
        }
        let remedy = match self.claimed.is_empty() {
            true => "check the table; with --batch-id, repeating a write is always safe",
            false => "repeat the write with the same batch id, which applies it only if it is missing",
        };
        Err(Error::new(ErrorKind::CommitUnknown, format!("the commit went unanswered, and may have landed ({cause})"))
            .with_remedy(remedy))
    }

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
            let last = LedgerRow::read(&connection, schema, "").await?;
            let is_ours = |row: &LedgerRow| row.stored.as_ref().is_some_and(|(_, id)| *id == self.write_id);
            if last.number() <= turn {
                return Ok(Some(last.number() == turn && is_ours(&last)));
            }
            // Other writers have committed since, so only a batch's row can tell.
            let Some(before) = self.claimed.first() else { return Ok(None) };
            let now = LedgerRow::read(&connection, &before.table, &before.batch_name).await?;
            Ok((is_ours(&now) || now.stored == before.stored).then(|| is_ours(&now)))
        };
        let landed = look.await;
        connection.close().await;
        landed
    }

    /// Commits one batch of a write with `auto_commit`, and begins the next.
    pub(crate) async fn commit_batch(&mut self, committed: impl FnOnce()) -> Result<()> {
        self.commit().await?;
        committed();
        if self.connection.is_closed() {
            return Err(
                Error::new(ErrorKind::Connection, "the session was lost after a commit").with_remedy("check the table")
            );
        }
        self.begin().await
    }

    /// Ends the session, which rolls back what is open and drops the stage and the temporary tables.
    pub(crate) async fn end<T>(self, outcome: Result<T>) -> Result<T> {
        self.connection.close().await;
        outcome
    }
}
