//! `mergesink status`: a table's kind, its last write, its streams and its upkeep.

use std::time::Duration;

use clap::Args;
use merge_core::{Result, StreamPosition, TableKind};
use serde_json::json;

use super::history::{self, TIME_FORMAT};
use crate::cli::flags::OneTable;
use crate::cli::output;
use crate::connectors::{Answer, Connectors};
use crate::job::{grouped, slot_status};

#[derive(Args)]
#[command(after_help = "Example:\n  mergesink status --to lake --table orders --max-age 26h")]
pub(in crate::cli) struct Arguments {
    #[command(flatten)]
    table: OneTable,
    /// Exit with 3 if the last write is older than this, such as 90m, 26h or 7d, or if there is none
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    max_age: Option<Duration>,
    /// For a replicated table: ask the source at this URL for the lag, and for the log that is held back
    #[arg(long, value_name = "URL")]
    from: Option<String>,
}

/// The answer, and whether the table is too old.
pub(in crate::cli) async fn run(arguments: Arguments, connectors: &Connectors) -> Result<(Answer, bool)> {
    let (sink, table) = arguments.table.open(connectors).await?;
    let status = sink.status(table).await?;
    let age = status.last_write.as_ref().map(|write| (chrono::Utc::now() - write.time).to_std().unwrap_or_default());
    let limit = arguments.max_age.filter(|limit| age.is_none_or(|age| age > *limit));
    let mut lines = vec![format!("table: {}", status.table), format!("kind: {}", describe_kind(&status.kind))];
    lines.push(format!(
        "last write: {}",
        status.last_write.as_ref().map_or("none in the record".to_owned(), history::describe)
    ));
    lines.extend(age.map(|age| format!("age: {}", humantime::format_duration(Duration::from_secs(age.as_secs())))));
    lines.extend(limit.map(|limit| format!("too old: no write in the last {}", humantime::format_duration(limit))));
    for StreamPosition { batch_id, position, time, place, .. } in &status.streams {
        let place = place.clone().unwrap_or_else(|| grouped(*position));
        lines.push(format!("stream {batch_id}: at {place} since {}", time.format(TIME_FORMAT)));
    }
    let mut json = json!(status);
    if let Some(from) = &arguments.from {
        let slot = slot_status(from, arguments.table.destination()?, table, connectors).await?;
        let [name, state] = ["slot", "state"].map(|key| slot[key].as_str().unwrap_or_default());
        let [lag, held] = ["lag_bytes", "held_bytes"].map(|key| grouped(slot[key].as_u64().unwrap_or_default()));
        lines.extend([
            format!("slot {name}: {state}"),
            format!("lag: {lag} bytes"),
            format!("log held back: {held} bytes"),
        ]);
        json["replication"] = slot;
    }
    if status.files_taken > 0 {
        lines.push(format!("watched files taken whole: {}", grouped(status.files_taken as u64)));
    }
    if status.remembered_events > 0 {
        lines.push(format!("remembered events: {}", grouped(status.remembered_events)));
    }
    lines.extend(status.forgotten_before.iter().map(|value| format!("events forgotten before: {value}")));
    lines.extend(status.upkeep.iter().map(|due| format!("upkeep: {due}")));
    (json["age_seconds"], json["too_old"]) = (json!(age.map(|age| age.as_secs())), json!(limit.is_some()));
    Ok((Answer { json, text: lines.iter().map(|line| output::line(line)).collect() }, limit.is_some()))
}

fn describe_kind(kind: &TableKind) -> String {
    let what = match (&kind.history, kind.key.is_empty() && kind.identity.is_none()) {
        (Some(columns), _) => format!("a history in {}", columns.join(", ")),
        (None, false) => "one row for a key".to_owned(),
        (None, true) => "rows without a key".to_owned(),
    };
    let roles = [
        ("key", kind.key.as_slice()),
        ("identity", kind.identity.as_slice()),
        ("sequence", &kind.sequence),
        ("soft delete", kind.soft_delete.as_slice()),
        ("tracks", &kind.track),
        ("open end", kind.open_end.as_slice()),
        ("end gap", kind.end_gap.as_slice()),
    ];
    let roles = roles
        .iter()
        .filter(|(_, names)| !names.is_empty())
        .map(|(role, names)| format!("; {role} {}", names.join(", ")));
    what + &roles.collect::<String>()
}
