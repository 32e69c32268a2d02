//! How long a table keeps the files that have left it, its batch ids and its log.

use std::time::Duration;

use delta_kernel::Snapshot;
use merge_core::{Error, Result};

use crate::format::Metadata;

const OF_FILES: &str = "delta.deletedFileRetentionDuration";
const OF_BATCH_IDS: &str = "delta.setTransactionRetentionDuration";
const OF_LOG: &str = "delta.logRetentionDuration";
const WEEK: Duration = Duration::from_hours(7 * 24);

/// How far the clocks of two writers and their store are taken to differ at most.
pub(super) const CLOCK_MARGIN: Duration = Duration::from_hours(1);

pub(crate) fn of_table(metadata: &Metadata) -> Result<Duration> {
    read(metadata, OF_FILES, WEEK)
}

pub(super) fn of_log(metadata: &Metadata) -> Result<Duration> {
    read(metadata, OF_LOG, Duration::from_hours(30 * 24))
}

/// Whether a file of the log may have expired at this age.
pub(super) fn may_have_expired(metadata: &Metadata, age: Duration) -> bool {
    of_log(metadata).is_ok_and(|kept| kept < age + CLOCK_MARGIN)
}

/// That of files as the kernel reads it, which knows only one spelling, and of that only the first unit.
pub(crate) fn of_checkpoints(snapshot: &Snapshot) -> Duration {
    snapshot.table_properties().deleted_file_retention_duration.unwrap_or(WEEK)
}

/// A checkpoint that forgot removed files too soon would let any engine's vacuum delete them too soon. One that forgot
/// batch ids would let their batches in again.
pub(super) fn check_checkpoints(snapshot: &Snapshot, metadata: &Metadata) -> Result<()> {
    let of_ids = snapshot.table_properties().set_transaction_retention_duration;
    if of_checkpoints(snapshot) < of_table(metadata)? {
        Err(unreadable(metadata, OF_FILES))
    } else if of_ids.is_some_and(|kept| read(metadata, OF_BATCH_IDS, kept).is_ok_and(|meant| kept < meant)) {
        Err(unreadable(metadata, OF_BATCH_IDS))
    } else {
        Ok(())
    }
}

fn read(metadata: &Metadata, property: &str, default: Duration) -> Result<Duration> {
    metadata.property(property).map_or(Some(default), interval).ok_or_else(|| unreadable(metadata, property))
}

fn unreadable(metadata: &Metadata, property: &str) -> Error {
    let text = metadata.property(property).unwrap_or_default();
    Error::unsupported(
        format!("the table's {property}, `{text}`, is not in the usual form"),
        "set it in lower case with one unit, as in `interval 30 days`",
    )
}

/// As Spark spells it, without months and years, which Delta forbids.
fn interval(text: &str) -> Option<Duration> {
    let text = text.to_lowercase();
    let words: Vec<&str> = text.split_whitespace().skip_while(|word| *word == "interval").collect();
    let (pairs @ [_, ..], []) = words.as_chunks::<2>() else { return None };
    pairs.iter().try_fold(Duration::ZERO, |sum, [number, unit]| {
        let seconds = match unit.trim_end_matches('s') {
            "nanosecond" => 1e-9,
            "microsecond" => 1e-6,
            "millisecond" => 1e-3,
            "second" => 1.0,
            "minute" => 60.0,
            "hour" => 3600.0,
            "day" => 86_400.0,
            "week" => 604_800.0,
            _ => return None,
        };
        sum.checked_add(Duration::try_from_secs_f64(number.parse::<f64>().ok()? * seconds).ok()?)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_unit_of_an_interval_counts() {
        let month = Some(Duration::from_hours(30 * 24));
        assert_eq!(["interval 30 days", "30 DAYS", "INTERVAL 1 week 23 days"].map(interval), [month; 3]);
        assert_eq!(["", "interval", "30", "1 month", "-1 day", "1 day 2"].map(interval), [None; 6]);
    }
}
