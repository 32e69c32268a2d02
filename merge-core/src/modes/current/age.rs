//! Tells the age of a snapshot that has no time of its own from the sequences of its rows.

use crate::bind::Binding;
use crate::contract::{Error, Result};
use crate::events::Summary;
use crate::modes::guards::check_missing_share;
use crate::modes::lowered::{Signs, Tally};
use crate::modes::lowering::{Lowering, SnapshotAge};
use crate::modes::table_events::latest_snapshot;
use crate::past::NewPast;

/// Judges a snapshot once all of it has been lowered. Returns false if it is older than it was taken for, and has to be
/// lowered again.
pub(crate) fn judge_snapshot(
    binding: &Binding,
    summary: &Summary,
    tally: Tally,
    lowering: &mut Lowering<'_>,
) -> Result<bool> {
    if !binding.write.delete_missing {
        return Ok(true);
    }
    if lowering.age == SnapshotAge::Latest {
        lowering.age = age(binding, summary, tally.signs, lowering)?;
        if lowering.age != SnapshotAge::Latest {
            (lowering.live_rows, lowering.missing_rows) = (0, 0);
            lowering.new_past = NewPast { added: std::mem::take(&mut lowering.new_past.added), ..NewPast::default() };
            return Ok(false);
        }
    }
    let is_empty = !summary.brings_values && summary.losses.rejects.is_empty();
    let missing = lowering.missing_rows.saturating_sub(tally.spared_keys as usize);
    check_missing_share(&binding.write, is_empty, missing, lowering.live_rows).map(|()| true)
}

fn age(binding: &Binding, summary: &Summary, signs: Signs, lowering: &Lowering<'_>) -> Result<SnapshotAge> {
    let (Some(recall), Some(latest)) = (&lowering.recall, &summary.latest) else { return Ok(SnapshotAge::Latest) };
    if signs.behind > 0 && signs.ahead == 0 && latest_snapshot(recall, summary, binding)?.as_ref() > Some(latest) {
        return Ok(SnapshotAge::BehindSnapshot);
    }
    // A snapshot with a number is refused unless that is the highest.
    let is_newer = signs.ahead > 0 && signs.unexplained == 0 || binding.write.batch_number.is_some();
    match (signs.newer_missing, signs.behind) {
        (0, _) => Ok(SnapshotAge::Latest),
        (_, 1..) => Ok(SnapshotAge::BehindEvents),
        _ if is_newer => Ok(SnapshotAge::Latest),
        (keys, 0) => Err(Error::input(
            format!(
                "the snapshot's last sequence is {}, and it lacks {keys} of the keys with a later one: either they have been deleted since, or it was taken before them",
                latest.show()
            ),
            "if it is the latest snapshot, add --in-order; otherwise leave --delete-missing out",
        )),
    }
}
