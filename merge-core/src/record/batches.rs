//! The batches that a table has taken, and whether one that comes under a used id is the same.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use super::digest::{Digest, order_matters};
use crate::contract::{Error, Result};
use crate::input::Spool;
use crate::spec::Write;

/// One batch that was applied.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct BatchEntry {
    pub(crate) time: DateTime<Utc>,
    pub(crate) rows: u64,
    pub(crate) digest: Digest,
    /// Whether it has been taken back, which frees its id.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_undone: bool,
}

/// The numbers of one batch name.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Series {
    /// The highest that has an entry.
    pub(crate) highest: i64,
    /// The numbers up to this one count as applied. They went in without an entry, as they do in format 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) applied_through: Option<i64>,
    /// The highest that has not been undone, or -1, once any has been.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) highest_standing: Option<i64>,
}

impl BatchEntry {
    /// Refuses rows with this `digest`, unless they are the ones that were applied. It blocks.
    pub(crate) fn check_same(&self, digest: Digest, spool: &Spool, write: &Write) -> Result<()> {
        let difference = if digest.unordered != self.digest.unordered {
            format!("other rows ({} then, {} now)", self.rows, spool.rows)
        } else if digest.ordered != self.digest.ordered && order_matters(spool, write)? {
            "the same rows in another order, which matters since a key repeats".to_owned()
        } else {
            return Ok(());
        };
        let (id, time) = (write.batch_name().unwrap_or_default(), self.time.format("%Y-%m-%d %H:%M:%S UTC"));
        let number = write.batch_number.map(|number| format!(" with the number {number}")).unwrap_or_default();
        Err(Error::input(
            format!("the batch id `{id}`{number} was used at {time}, for {difference}"),
            "give a new batch its own id or number, replace the first with --redo, apply this one too with --reapply, or take it for the same with --trust-batch-id",
        ))
    }
}
