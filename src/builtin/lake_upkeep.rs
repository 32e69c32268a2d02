//! The part of `mergesink compact` that only Delta and Iceberg tables have: joining files, and the vacuum.

use std::time::Duration;

use indicatif::HumanBytes;
use merge_core::{Error, Result};
use merge_lake::compact::Compaction;
use merge_lake::vacuum::{Vacuum, Vacuumed};
use serde_json::json;

use crate::connectors::{Answer, Options, is_iceberg};

enum Lake {
    #[cfg(feature = "delta")]
    Delta(Box<connector_delta::DeltaLake>),
    #[cfg(feature = "iceberg")]
    Iceberg(connector_iceberg::Iceberg),
}

impl Lake {
    fn open(to: &str, options: &Options) -> Result<Self> {
        match if is_iceberg(to) { "iceberg" } else { "delta" } {
            #[cfg(feature = "delta")]
            "delta" => Ok(Self::Delta(super::delta::delta_lake(to, options)?.into())),
            #[cfg(feature = "iceberg")]
            "iceberg" => connector_iceberg::Iceberg::new(to, options).map(Self::Iceberg),
            feature => Err(Error::usage(
                "this build has no connector for that table",
                format!("build mergesink with the feature `{feature}`"),
            )),
        }
    }

    async fn compact(&self, table: &str, dry_run: bool) -> Result<Compaction> {
        match self {
            #[cfg(feature = "delta")]
            Self::Delta(lake) => lake.compact(table, dry_run).await,
            #[cfg(feature = "iceberg")]
            Self::Iceberg(catalog) => catalog.compact(table, dry_run).await,
        }
    }

    async fn vacuum(&self, table: &str, how: &Vacuum) -> Result<Vacuumed> {
        match self {
            #[cfg(feature = "delta")]
            Self::Delta(lake) => lake.vacuum(table, how).await,
            #[cfg(feature = "iceberg")]
            Self::Iceberg(catalog) => catalog.vacuum(table, how).await,
        }
    }
}

/// `vacuum` has the hours to retain, if they are given, and whether a short time is forced.
pub(super) async fn run(
    (to, table, options): (&str, &str, &Options),
    vacuum: Option<(Option<u32>, bool)>,
    dry_run: bool,
) -> Result<Answer> {
    let (lake, mut how) = (Lake::open(to, options)?, Vacuum::default());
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
        first.expired_snapshots = first.expired_snapshots.zip(second.expired_snapshots).map(|(one, other)| one + other);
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
    if let Some(Vacuumed { files: names, bytes, retention_seconds, expired_snapshots, .. }) = vacuumed {
        let expired = if is_dry_run { "would expire" } else { "expired" };
        lines.extend(expired_snapshots.map(|count| format!("{expired} {count} of its snapshots")));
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
