//! The report, for people.

use indicatif::HumanCount;
use merge_core::{Mode, Report, Status, TableReport, Write};

use super::job::Job;

pub(super) fn describe(report: &Report, job: &Job) -> String {
    let lines = report.tables.iter().zip(&job.tables).flat_map(|(report, table)| table_lines(report, &table.write));
    lines.map(|line| line + "\n").collect()
}

fn table_lines(report: &TableReport, write: &Write) -> Vec<String> {
    if report.status == Status::AlreadyApplied {
        return vec![format!(
            "{}: this batch was already applied, so nothing changed; --reapply applies a corrected one",
            report.table
        )];
    }
    let mut lines = vec![format!(
        "{}{}: {} received, {} inserted, {} updated, {} deleted",
        report.table,
        if report.created { " (created)" } else { "" },
        count(report.received, "row"),
        HumanCount(report.inserted),
        HumanCount(report.updated),
        HumanCount(report.deleted),
    )];
    if report.unchanged_keys > 0 {
        let is_strict = write.mode() == Mode::Cdc && write.clone().markers_upsert(false) == *write;
        let hint = "; if the feed replays or starts mid-stream, add --upsert";
        lines.push(format!(
            "  {} changed nothing{}",
            count(report.unchanged_keys, "key"),
            if is_strict { hint } else { "" }
        ));
    }
    if report.unknown_marker > 0 {
        lines.push(format!("  {} passed over: the marker is not i, u or d", count(report.unknown_marker, "row")));
    }
    if !report.dropped_columns.is_empty() {
        lines.push(format!("  columns dropped, since the table lacks them: {}", report.dropped_columns.join(", ")));
    }
    lines
}

fn count(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", HumanCount(number), if number == 1 { "" } else { "s" })
}
