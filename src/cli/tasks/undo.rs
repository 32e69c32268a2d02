//! `mergesink undo`: takes one batch back.

use clap::Args;
use merge_core::{Result, Status};
use serde_json::json;

use crate::cli::flags::OneTable;
use crate::cli::output;
use crate::cli::trace::Warnings;
use crate::connectors::{Answer, Connectors};
use crate::job::grouped;

#[derive(Args)]
#[command(after_help = "Example:\n  mergesink undo --to lake --table orders --batch-id 2026-01-31 --dry-run")]
pub(in crate::cli) struct Arguments {
    #[command(flatten)]
    table: OneTable,
    /// The batch to take back
    #[arg(long, value_name = "NAME")]
    batch_id: String,
    /// The batch's number under that name [default: 0]
    #[arg(long, value_name = "N")]
    batch_number: Option<u64>,
    /// Report what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
}

pub(in crate::cli) async fn run(arguments: Arguments, connectors: &Connectors, warnings: &Warnings) -> Result<Answer> {
    let (sink, table) = arguments.table.open(connectors).await?;
    let report = sink.undo(table, &arguments.batch_id, arguments.batch_number, arguments.dry_run).await?;
    let lines = report.tables.iter().map(|own| {
        let [inserted, updated, deleted] = [own.inserted, own.updated, own.deleted].map(grouped);
        let what = if own.status == Status::DryRun { " (dry run, nothing changed): would undo" } else { ": undid" };
        let id = &arguments.batch_id;
        output::line(&format!(
            "{}{what} batch {id}: {inserted} inserted, {updated} updated, {deleted} deleted",
            own.table
        ))
    });
    Ok(Answer { text: lines.collect(), json: json!({"tables": report.tables, "warnings": warnings.all()}) })
}
