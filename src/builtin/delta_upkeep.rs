//! The part of `mergesink compact` that only Delta tables have: joining files, and the vacuum.

use std::time::Duration;

use connector_delta::{Compaction, Vacuum, Vacuumed};
use indicatif::HumanBytes;
use merge_core::Result;
use serde_json::json;

use super::delta::delta_lake;
use crate::connectors::{Answer, Options};

/// `vacuum` has the hours to retain, if they are given, and whether a short time is forced.
pub(super) async fn run(
    (to, table, options): (&str, &str, &Options),
    vacuum: Option<(Option<u32>, bool)>,
    dry_run: bool,
) -> Result<Answer> {
    let (lake, mut how) = (delta_lake(to, options)?, Vacuum::default());
    how.retention = vacuum.and_then(|(hours, _)| hours).map(|hours| Duration::from_secs(u64::from(hours) * 3600));
    (how.force, how.dry_run) = (vacuum.is_some_and(|(_, force)| force), dry_run);
    // The vacuum goes first, so that a refused one changes nothing, and again if it may take what was just replaced.
    let mut vacuumed = match vacuum.is_some() {
        true => Some(lake.vacuum(table, &how).await?),
        false => None,
    };
    let compaction = lake.compact(table, dry_run).await?;
    if let Some(first) = vacuumed.as_mut().filter(|first| first.retention_seconds == 0 && !dry_run) {
        let second = lake.vacuum(table, &how).await?;
        first.files.extend(second.files);
        first.bytes += second.bytes;
    }
    let text = describe(&compaction, vacuumed.as_ref(), dry_run);
    Ok(Answer { json: json!({"dry_run": dry_run, "compaction": compaction, "vacuum": vacuumed}), text })
}

fn describe(compaction: &Compaction, vacuumed: Option<&Vacuumed>, is_dry_run: bool) -> String {
    let Compaction { removed_files, added_files, hidden_rows, contested_files, .. } = *compaction;
    let files = |count: u64| format!("{count} file{}", if count == 1 { "" } else { "s" });
    let (replaced, deleted) = if is_dry_run { ("would replace", "would delete") } else { ("replaced", "deleted") };
    let mut lines = vec![match (removed_files, hidden_rows) {
        (0, _) => "no files to compact".to_owned(),
        (_, 0) => format!("{replaced} {} with {added_files}", files(removed_files)),
        _ => format!("{replaced} {} with {added_files}, without their {hidden_rows} hidden rows", files(removed_files)),
    }];
    if contested_files > 0 {
        lines.push(format!("left {} that other writers were changing; run it again for those", files(contested_files)));
    }
    if let Some(Vacuumed { files: names, bytes, retention_seconds, .. }) = vacuumed {
        let (count, hours) = (files(names.len() as u64), *retention_seconds as f64 / 3600.0);
        lines.push(format!(
            "{deleted} {count} ({}) that no version of the last {hours} hours needs",
            HumanBytes(*bytes)
        ));
        if is_dry_run {
            lines.extend(names.iter().map(|name| format!("  {name}")));
        }
    }
    lines.join("\n") + "\n"
}
