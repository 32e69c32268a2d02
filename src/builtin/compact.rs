//! `mergesink compact`: the upkeep of a Delta table.

use std::time::Duration;

use clap::Args;
use connector_delta::{Compaction, Vacuum, Vacuumed};
use indicatif::HumanBytes;
use merge_core::{Error, Result};
use serde_json::json;

use super::delta::delta_lake;
use crate::cli::DestinationOptions;
use crate::connectors::{Answer, is_delta};

const EXAMPLES: &str = "\
Examples:
  mergesink compact --to lake/orders
  mergesink compact --to s3://lake --table crm.customers --vacuum --dry-run";

/// Join a Delta table's small files, fold its deletion vectors in, and vacuum it
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Arguments {
    /// The Delta table's folder or URL, or the one above it
    #[arg(long, value_name = "URL")]
    to: String,
    /// The table's name
    #[arg(long, value_name = "NAME", default_value = "", hide_default_value = true)]
    table: String,
    /// Also delete the files that have been out of the table for its retention time
    #[arg(long)]
    vacuum: bool,
    /// That time [default: the table's delta.deletedFileRetentionDuration, or 168]
    #[arg(long, value_name = "HOURS", requires = "vacuum")]
    retain_hours: Option<u32>,
    /// Allow a shorter time than the default, though readers and writers that have run for longer may lose files
    #[arg(long, requires = "retain_hours")]
    force: bool,
    /// Say what would be done, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    destination: DestinationOptions,
}

pub(super) async fn run(arguments: Arguments) -> Result<Answer> {
    let Arguments { to, table, dry_run, .. } = &arguments;
    let options = arguments.destination.parse()?;
    if !is_delta(to) {
        return Err(Error::usage("only Delta tables are compacted", "give a folder or a cloud URL"));
    }
    if let Some(name) = options.keys().find(|name| name.to_lowercase().starts_with("delta.")) {
        return Err(Error::usage(format!("compact does not set {name}"), "set it in a write"));
    }
    let lake = delta_lake(to, &options)?;
    let mut how = Vacuum::default();
    how.retention = arguments.retain_hours.map(|hours| Duration::from_secs(u64::from(hours) * 3600));
    (how.force, how.dry_run) = (arguments.force, *dry_run);
    // The vacuum goes first, so that a refused one changes nothing, and again if it may take what was just replaced.
    let mut vacuumed = match arguments.vacuum {
        true => Some(lake.vacuum(table, &how).await?),
        false => None,
    };
    let compaction = lake.compact(table, *dry_run).await?;
    if let Some(first) = vacuumed.as_mut().filter(|first| first.retention_seconds == 0 && !dry_run) {
        let second = lake.vacuum(table, &how).await?;
        first.files.extend(second.files);
        first.bytes += second.bytes;
    }
    let text = describe(&compaction, vacuumed.as_ref(), *dry_run);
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
