//! What a job did, for programs and for people.

use merge_core::{Mode, Status, TableReport, Write};
use serde::Serialize;
use serde_json::Value;

/// What a job did. Its serde form is what `--json` prints.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct JobReport {
    /// What each entry of a job file's `[[loads]]` did.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub loads: Vec<Value>,
    /// What each table got.
    pub tables: Vec<TableOutcome>,
    /// The slot and publication that `drop` has removed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub removed_slot: Option<String>,
}

/// What a job did to one of its tables.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct TableOutcome {
    /// The report of its write, or the totals of a stream.
    #[serde(flatten)]
    pub report: TableReport,
    /// The blank rows of its input, which were passed over.
    pub blank_rows: u64,
    /// The file that its rejects went to.
    pub reject_file: Option<String>,
    #[serde(skip)]
    pub(crate) write: Write,
    #[serde(skip)]
    pub(crate) is_stream: bool,
}

impl JobReport {
    /// The tables' outcomes in words. Names and values are in them as they came, control codes and all.
    pub fn lines(&self) -> Vec<String> {
        let removed = self.removed_slot.iter().map(|name| format!("removed the slot and the publication {name}"));
        self.tables.iter().flat_map(table_lines).chain(removed).collect()
    }
}

fn table_lines(TableOutcome { write, report, blank_rows, reject_file, is_stream }: &TableOutcome) -> Vec<String> {
    if report.status == Status::AlreadyApplied && !is_stream {
        return vec![format!(
            "{}: this batch was already applied, so nothing changed; --reapply applies it again",
            report.table
        )];
    }
    let is_dry_run = report.status == Status::DryRun;
    let mut lines = vec![format!(
        "{}{}: {} received, {} inserted, {} updated, {} deleted",
        report.table,
        if is_dry_run {
            " (dry run, nothing changed)"
        } else if report.created {
            " (created)"
        } else {
            ""
        },
        count(report.received, "row"),
        grouped(report.inserted),
        grouped(report.updated),
        grouped(report.deleted),
    )];
    if is_dry_run && !report.new_types.is_empty() {
        let columns = report
            .new_types
            .iter()
            .map(|(name, spelt)| format!("{name} {}", spelt.as_str().map_or(spelt.to_string(), str::to_owned)));
        let what = if report.created { "the table would be created with" } else { "the table would get" };
        lines.push(format!("  {what}: {}", columns.collect::<Vec<_>>().join(", ")));
    }
    if report.unchanged_keys > 0 {
        let is_strict = write.mode() == Mode::Merge && !write.upsert;
        let hint = if is_strict { "; if the feed replays or starts mid-stream, add --upsert" } else { "" };
        lines.push(format!("  {} changed nothing{hint}", count(report.unchanged_keys, "key")));
    }
    let table = if is_dry_run { None } else { write.rejects_table.as_ref().map(|name| format!("the table {name}")) };
    let place = table.into_iter().chain(reject_file.clone()).reduce(|table, file| format!("{table} and {file}"));
    let first = report.rejects.first().map(|reject| reject.error_message.as_str()).unwrap_or_default();
    let rejected =
        format!("rejected{}; the first: {first}", place.map(|place| format!(" into {place}")).unwrap_or_default());
    let for_marker = match write.mode() {
        Mode::Merge => "passed over: the marker is not i, u or d",
        _ => "passed over: --op-map skips the marker",
    };
    let counted = [
        (report.filtered, "row", "filtered out"),
        (report.unmet_updates, "update", "passed over: the condition is not true"),
        (report.placeholders, "placeholder", "added for keys that a look-up did not find"),
        (report.unknown_marker, "row", for_marker),
        (report.stale, "row", "passed over: older than the stored row"),
        (report.replayed, "row", "passed over: the table has had this part of the stream"),
        (*blank_rows, "blank row", "passed over"),
        (report.rejected, "row", &rejected),
        (report.nulled, "bad cell", "made NULL"),
        (report.rounded, "value", "rounded"),
        (report.truncated, "text", "cut"),
    ];
    let counted = counted.into_iter().filter(|(number, ..)| *number > 0);
    lines.extend(counted.map(|(number, noun, what)| format!("  {} {what}", count(number, noun))));
    let columns = [
        (&report.dropped_columns, "columns dropped, since the table lacks them"),
        (&report.removed_columns, "columns removed"),
        (&report.added_columns, "columns added"),
        (&report.widened_columns, "columns widened"),
        (&report.unstored_sequence, "sequence columns that the table does not store"),
    ];
    let columns = columns.into_iter().filter(|(names, _)| !names.is_empty());
    lines.extend(columns.map(|(names, what)| format!("  {what}: {}", names.join(", "))));
    lines
}

pub(crate) fn count(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", grouped(number), if number == 1 { "" } else { "s" })
}

/// The number with a comma before each three digits.
pub(crate) fn grouped(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", grouped(number / 1000), number % 1000),
    }
}
