//! `mergesink history`: the writes that a table has had.

use clap::Args;
use merge_core::{PastWrite, Repair, Result};
use serde_json::json;

use crate::cli::flags::OneTable;
use crate::cli::output;
use crate::connectors::{Answer, Connectors};
use crate::job::grouped;

#[derive(Args)]
#[command(after_help = "Example:\n  mergesink history --to lake --table orders --limit 5")]
pub(in crate::cli) struct Arguments {
    #[command(flatten)]
    table: OneTable,
    /// Print only so many of the latest writes
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
}

pub(in crate::cli) async fn run(arguments: Arguments, connectors: &Connectors) -> Result<Answer> {
    let (sink, table) = arguments.table.open(connectors).await?;
    let (name, writes) = (sink.table_name(table), sink.history(table, arguments.limit.unwrap_or(usize::MAX)).await?);
    let text = match writes.is_empty() {
        true => output::line(&format!("{name}: the record has no write")),
        false => writes.iter().map(|write| output::line(&describe(write))).collect(),
    };
    Ok(Answer { json: json!({"table": name, "writes": writes}), text })
}

/// A write in one line.
pub(super) fn describe(write: &PastWrite) -> String {
    let mut facts = vec![write.time.format(TIME_FORMAT).to_string()];
    facts.extend(write.version.map(|version| format!("version {version}")));
    facts.push(match write.repair {
        Some(Repair::Undo) => "undo".to_owned(),
        Some(_) => format!("redo in {}", write.operation()),
        None => write.operation(),
    });
    let number = write.batch_number.map(|number| format!(" number {number}")).unwrap_or_default();
    facts.extend(write.batch_id.as_ref().map(|id| format!("batch {id}{number}")));
    let counts = [
        (write.received, "received"),
        (write.inserted, "inserted"),
        (write.updated, "updated"),
        (write.deleted, "deleted"),
    ];
    let mut counts = counts.map(|(count, what)| format!("{} {what}", grouped(count))).to_vec();
    if write.rejected > 0 {
        counts.push(format!("{} rejected", grouped(write.rejected)));
    }
    facts.push(counts.join(", "));
    match write.input_count.saturating_sub(write.inputs.len()) {
        _ if write.inputs.is_empty() => {}
        0 => facts.push(format!("from {}", write.inputs.join(", "))),
        more => facts.push(format!("from {} and {more} more", write.inputs.join(", "))),
    }
    facts.join("  ")
}

pub(super) const TIME_FORMAT: &str = "%Y-%m-%d %H:%M:%S UTC";
