//! The faults that the binary formats share.

use std::fmt::Display;

use arrow::array::RecordBatch;
use arrow::datatypes::{Field, Schema};
use merge_core::kit::has_old_dates;
use merge_core::{Error, Result};

use crate::files::bytes::Source;

pub(super) fn damaged(source: &Source, error: impl Display) -> Error {
    source.error(
        format!("it is cut off, damaged or not {:?} ({error})", source.format),
        "export or copy it again, or give its real --format",
    )
}

pub(super) fn fields(schema: &Schema) -> Vec<Field> {
    schema.fields().iter().map(|field| field.as_ref().clone()).collect()
}

/// Refuses the old dates of a file that is in Spark's legacy calendar.
pub(super) fn check_dates(source: &Source, rows: &RecordBatch) -> Result<()> {
    let Some((field, _)) =
        rows.schema_ref().fields().iter().zip(rows.columns()).find(|(_, values)| has_old_dates(values))
    else {
        return Ok(());
    };
    Err(source.error(
        format!(
            "the column `{}` has dates before 1582 or times before 1900 in Spark's legacy calendar, which would shift",
            field.name()
        ),
        "have Spark write it with datetimeRebaseModeInWrite and int96RebaseModeInWrite CORRECTED",
    ))
}

/// Refuses files that were joined end to end, as a loop into one pipe joins them. A reader would take the last one's
/// footer for that of the first one's bytes. `accounted` is the size that this footer accounts for.
pub(super) fn check_not_joined(source: &Source, magic: &[u8], accounted: u64) -> Result<()> {
    /// Writers put things between the data and the footer that the footer does not mention.
    const MOST_UNACCOUNTED: u64 = 1 << 20;
    let (contents, joint) = (source.open()?, magic.repeat(2));
    let end = contents.size().saturating_sub(accounted) + magic.len() as u64;
    let before = contents.before(end, MOST_UNACCOUNTED).map_err(|error| source.unreadable(&error))?;
    if before.windows(joint.len()).any(|bytes| bytes == joint) {
        return Err(source
            .error("it is several files joined end to end", "give them as files of their own, or join Arrow streams"));
    }
    Ok(())
}
