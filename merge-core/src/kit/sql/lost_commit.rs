//! What to do about a commit whose answer was lost.

use std::time::Duration;

use tracing::warn;

use crate::contract::{Error, ErrorKind, Result};
use crate::destinations::backoff;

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
                return Err(Error::new(ErrorKind::Destination, format!("the commit did not land ({cause})"))
                    .with_remedy("run the write again")
                    .transient());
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
