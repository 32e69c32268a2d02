//! `mergesink compact`: the upkeep of a Delta or an Iceberg table, and of any table's memory.

use clap::Args;
use futures::FutureExt;
use futures::future::BoxFuture;
use merge_core::{Error, Result};
use serde_json::json;

use crate::cli::DestinationOptions;
use crate::connectors::{Answer, Connectors, Options, is_delta, is_iceberg};
use crate::job::grouped;

const ABOUT: &str = "Join a Delta or Iceberg table's small files and vacuum it, or have any table forget old events";
const EXAMPLES: &str = "\
Examples:
  mergesink compact --to lake/orders
  mergesink compact --to s3://lake --table crm.customers --vacuum --dry-run
  mergesink compact --to postgresql://db/shop --table orders --forget-before 2026-01-01";

#[derive(Args)]
#[command(about = ABOUT, after_help = EXAMPLES)]
pub(super) struct Arguments {
    /// The destination: a Delta table's folder or cloud URL, or a connector's URL
    #[arg(long, value_name = "URL")]
    to: String,
    /// The table's name
    #[arg(long, value_name = "NAME", default_value = "", hide_default_value = true)]
    table: String,
    #[command(flatten)]
    upkeep: Upkeep,
    #[command(flatten)]
    destination: DestinationOptions,
}

/// What is done to a table beside joining its files.
#[derive(Debug, Default, Args, serde::Deserialize)]
#[serde(default)]
pub struct Upkeep {
    /// Forget the deletes, repeats and snapshots before this sequence or time; an older event is then a bad row
    #[arg(long, value_name = "VALUE", allow_hyphen_values = true)]
    forget_before: Option<String>,
    /// Also delete the files that have been out of the table for its retention time, and expire such snapshots
    #[arg(long)]
    vacuum: bool,
    /// That time [default: the table's own, or else 168 for Delta and 120 for Iceberg]
    #[arg(long, value_name = "HOURS", requires = "vacuum")]
    retain_hours: Option<u32>,
    /// Allow a shorter time than the default, though readers and writers that have run for longer may lose files
    #[arg(long, requires = "retain_hours")]
    force: bool,
    /// Say what would be done, and change nothing
    #[arg(long)]
    dry_run: bool,
}

pub(super) fn run(arguments: Arguments, connectors: &Connectors) -> BoxFuture<'_, Result<Answer>> {
    let Arguments { to, table, upkeep, destination } = arguments;
    async move { compact(&to, &table, destination.parse()?, &upkeep, connectors).await }.boxed()
}

/// Does what `mergesink compact` does.
pub async fn compact(
    to: &str,
    table: &str,
    options: Options,
    upkeep: &Upkeep,
    connectors: &Connectors,
) -> Result<Answer> {
    let Upkeep { dry_run, forget_before, vacuum, retain_hours, force } = upkeep;
    if !vacuum && retain_hours.is_some() || *force && retain_hours.is_none() {
        return Err(Error::usage("--force needs --retain-hours, which needs --vacuum", "give those too"));
    }
    let has_files = cfg!(any(feature = "delta", feature = "iceberg")) && (is_delta(to) || is_iceberg(to));
    if !has_files && (*vacuum || forget_before.is_none()) {
        return Err(Error::usage(
            "only Delta and Iceberg tables have files to compact",
            "give a folder, a cloud URL or a catalog, or only --forget-before",
        ));
    }
    let properties = ["delta.", "write.", "commit.", "history.", "property.", "mergesink.", "format-version"];
    let is_property = |name: &str| properties.iter().any(|start| name.to_lowercase().starts_with(start));
    if let Some(name) = options.keys().find(|name| is_property(name)) {
        return Err(Error::usage(format!("compact does not set {name}"), "set it in a write"));
    }
    let forget = async |dry_run: bool| match forget_before {
        Some(value) => connectors.open(to, options.clone()).await?.forget_before(table, value, dry_run).await.map(Some),
        None => Ok(None),
    };
    let mut answer = Answer { json: json!({"dry_run": dry_run}), text: String::new() };
    #[cfg(any(feature = "delta", feature = "iceberg"))]
    if has_files {
        // Either may be refused, and neither should then have changed anything.
        forget(true).await?;
        let vacuum = vacuum.then_some((*retain_hours, *force));
        answer = super::lake_upkeep::run((to, table, &options), vacuum, *dry_run).await?;
    }
    if let Some(forgotten) = forget(*dry_run).await? {
        let [gone, left] = [forgotten.forgotten_events, forgotten.remembered_events].map(grouped);
        answer.text += &format!(
            "{} {gone} of the remembered events, leaving {left}\n",
            if *dry_run { "would forget" } else { "forgot" }
        );
        answer.json["memory"] = json!(forgotten);
    }
    Ok(answer)
}
