//! The rows of a ledger as a write finds and changes them, and what they show of a commit whose answer was lost.

use std::collections::HashMap;
use std::num::ParseIntError;
use std::time::Duration;

use tracing::warn;

use crate::contract::{BatchId, Error, ErrorKind, Result};
use crate::destinations::backoff;

/// A batch's row in a ledger, as it was read. `L` is where its table is.
#[derive(Debug, Clone)]
pub struct LedgerRow<L> {
    /// The table that took the batch.
    pub table: L,
    /// The batch's name.
    pub batch_name: String,
    /// The number and the id of the write that stored it, if there is such a row.
    pub stored: Option<(i64, String)>,
}

impl<L> LedgerRow<L> {
    /// The row of which [`Ledger::select`](super::Ledger::select) has `found` these two cells.
    ///
    /// # Errors
    /// The first is no number.
    pub fn new(table: L, batch_name: &str, found: Option<(&str, &str)>) -> Result<Self> {
        let stored = found.map(|(number, write_id)| number.parse().map(|number| (number, write_id.to_owned())));
        let stored = stored.transpose().map_err(|error: ParseIntError| {
            Error::new(ErrorKind::Destination, format!("the ledger holds a number that cannot be read: {error}"))
                .with_source(error)
        })?;
        Ok(Self { table, batch_name: batch_name.to_owned(), stored })
    }

    /// The stored number.
    pub fn number(&self) -> Option<i64> {
        self.stored.as_ref().map(|(number, _)| *number)
    }

    /// Whether the write of this id stored it.
    pub fn is_of(&self, write_id: &str) -> bool {
        self.stored.as_ref().is_some_and(|(_, id)| id == write_id)
    }

    /// Whether a write that had read the row as `before` has landed. `None` if another write has changed it since.
    pub fn has_landed(&self, before: &Self, write_id: &str) -> Option<bool> {
        (self.is_of(write_id) || self.stored == before.stored).then(|| self.is_of(write_id))
    }
}

/// The batch ids of one table in a session: the rows that were read, and the new numbers of some of them.
#[derive(Debug)]
pub struct BatchRows<L> {
    read: HashMap<String, LedgerRow<L>>,
    /// What the commit has to store.
    pub recorded: Vec<(LedgerRow<L>, BatchId)>,
}

impl<L> BatchRows<L> {
    /// Keeps a row that was read, and returns its number.
    pub fn position(&mut self, row: LedgerRow<L>) -> Option<i64> {
        self.read.entry(row.batch_name.clone()).or_insert(row).number()
    }

    /// Gives the row of a batch its new number.
    pub fn record(&mut self, batch: Option<&BatchId>) {
        self.recorded.extend(batch.and_then(|batch| Some((self.read.remove(&batch.name)?, batch.clone()))));
    }
}

impl<L> Default for BatchRows<L> {
    fn default() -> Self {
        Self { read: HashMap::new(), recorded: Vec::new() }
    }
}

/// Finds out whether a commit landed that went unanswered for this `cause`. `has_landed` asks the ledger, and gives
/// `None` where that can never tell. After an error it is asked again, up to so many `attempts` in all.
///
/// # Errors
/// A transient one if the commit did not land, and [`ErrorKind::CommitUnknown`] if that stays open.
pub async fn find_out_commit<F: Future<Output = Result<Option<bool>>>>(
    cause: &Error,
    has_batch_id: bool,
    attempts: u32,
    has_landed: impl Fn() -> F,
) -> Result<()> {
    let waits = backoff(Duration::from_millis(500), Duration::from_secs(30));
    for wait in [Duration::ZERO].into_iter().chain(waits).take(attempts as usize) {
        tokio::time::sleep(wait).await;
        match has_landed().await {
            Ok(Some(true)) => return Ok(()),
            Ok(Some(false)) => {
                return Err(
                    Error::destination(format!("the commit did not land ({cause})"), "run the write again").transient()
                );
            }
            Ok(None) => break,
            Err(error) => warn!(%error, "could not find out whether the commit landed"),
        }
    }
    let remedy = match has_batch_id {
        true => "repeat the write with the same batch id, which applies it only if it is missing",
        false => "check the table; with --batch-id, repeating a write is always safe",
    };
    Err(Error::new(ErrorKind::CommitUnknown, format!("the commit went unanswered, and may have landed ({cause})"))
        .with_remedy(remedy))
}
