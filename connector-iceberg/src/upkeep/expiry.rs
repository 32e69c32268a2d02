//! Chooses the snapshots, tags and branches that have outlived a table's retention.

use std::collections::HashSet;
use std::time::Duration;

use crate::format::{MAIN, Metadata, Update, properties};

/// How long a table keeps snapshots unless it says otherwise.
const USUAL_RETENTION: Duration = Duration::from_hours(5 * 24);

#[derive(Clone, Copy)]
pub(super) struct Retention {
    /// The time that a user has asked for, in place of the table's own.
    pub(super) given: Option<Duration>,
    /// Whether the main branch keeps its latest snapshot alone.
    pub(super) is_purge: bool,
}

/// The time for which the table keeps the snapshots of its main branch.
pub(super) fn own_retention(metadata: &Metadata) -> Duration {
    let of_main = metadata.refs.get(MAIN).and_then(|main| main.max_snapshot_age_ms);
    let millis = of_main.or(metadata.number(properties::SNAPSHOT_AGE));
    millis.map_or(USUAL_RETENTION, |millis| Duration::from_millis(millis.max(0).cast_unsigned()))
}

/// The updates that remove what has expired by `now`, in milliseconds.
pub(super) fn expire(metadata: &Metadata, retention: Retention, now: i64) -> Vec<Update> {
    let millis = |time: Duration| i64::try_from(time.as_millis()).unwrap_or(i64::MAX);
    let given = if retention.is_purge { Some(i64::MIN) } else { retention.given.map(millis) };
    let usual_age = given.or(metadata.number(properties::SNAPSHOT_AGE)).unwrap_or(millis(USUAL_RETENTION));
    let usual_count = metadata.number(properties::SNAPSHOTS_TO_KEEP).unwrap_or(1);
    let (mut updates, mut kept, mut referenced) = (Vec::new(), HashSet::new(), HashSet::new());
    for (name, reference) in &metadata.refs {
        let ancestors = metadata.ancestors(Some(reference.snapshot_id));
        let life = reference.max_ref_age_ms.or(metadata.number(properties::REFERENCE_AGE)).filter(|_| name != MAIN);
        if ancestors.first().zip(life).is_some_and(|(own, life)| now.saturating_sub(own.timestamp_ms) > life) {
            updates.push(Update::RemoveSnapshotRef { ref_name: name.clone() });
            continue;
        }
        let (age, count) = match name.as_str() {
            _ if reference.kind != "branch" => (i64::MIN, 1),
            MAIN if retention.is_purge => (i64::MIN, 1),
            MAIN => (
                given.or(reference.max_snapshot_age_ms).unwrap_or(usual_age),
                reference.min_snapshots_to_keep.unwrap_or(usual_count),
            ),
            _ => (
                reference.max_snapshot_age_ms.unwrap_or(usual_age),
                reference.min_snapshots_to_keep.unwrap_or(usual_count),
            ),
        };
        let recent = (0..)
            .zip(&ancestors)
            .take_while(|(nth, own)| *nth < count.max(1) || now.saturating_sub(own.timestamp_ms) < age);
        kept.extend(recent.map(|(_, own)| own.snapshot_id));
        if reference.kind == "branch" {
            referenced.extend(ancestors.iter().map(|own| own.snapshot_id));
        }
    }
    // One that is on no branch was staged or rolled back, and may yet be picked.
    let is_needed =
        |id, time: i64| kept.contains(&id) || !referenced.contains(&id) && now.saturating_sub(time) < usual_age;
    let expired = metadata.snapshots.iter().filter(|own| !is_needed(own.snapshot_id, own.timestamp_ms));
    // Some catalogs take one id at a time.
    updates.extend(expired.map(|own| Update::RemoveSnapshots { snapshot_ids: vec![own.snapshot_id] }));
    updates
}
