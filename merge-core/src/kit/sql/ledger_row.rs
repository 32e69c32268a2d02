//! The rows of a ledger, as a write has found them and as it will change them.

use std::collections::HashMap;
use std::num::ParseIntError;

use crate::contract::{BatchId, Error, ErrorKind, Result};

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
