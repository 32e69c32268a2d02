//! `mergesink verify`: compares files with a table.

use std::path::PathBuf;

use clap::Args;
use merge_core::kit::{Declaration, Declared};
use merge_core::{CellDifference, KeyDifferences, Result, Verification, Write};
use serde_json::json;

use crate::cli::flags::{Flags, OneTable, Selection};
use crate::cli::output;
use crate::connectors::{Answer, Connectors};
use crate::files::ReadOptions;
use crate::job::{Job, count, grouped};

const EXAMPLE: &str =
    "It exits with 3 on a difference. Example:\n  mergesink verify export.csv --to lake/orders --key id";

#[derive(Args)]
#[command(after_help = EXAMPLE)]
pub(in crate::cli) struct Arguments {
    /// Files, folders, patterns, cloud URLs, - for standard input, or one Delta table or database's URL
    #[arg(required = true)]
    input: Vec<PathBuf>,
    #[command(flatten)]
    table: OneTable,
    #[command(flatten)]
    flags: Flags<Self>,
}

impl Selection for Arguments {
    fn options() -> impl Iterator<Item = &'static Declaration> {
        Write::OPTIONS.iter().filter(|option| option.is_for_verify()).chain(ReadOptions::OPTIONS)
    }
}

impl Arguments {
    pub(in crate::cli) fn into_job(self, connectors: &Connectors) -> Result<Job> {
        self.table.into_job(self.input, self.flags.entry()?, connectors)
    }
}

/// Also returns whether all tables equal their inputs.
pub(in crate::cli) async fn run(job: Job, connectors: &Connectors) -> Result<(Answer, bool)> {
    let tables = job.verify(connectors).await?;
    let text = tables.iter().flat_map(lines).map(|line| output::line(&line)).collect();
    let is_equal = tables.iter().all(Verification::is_equal);
    Ok((Answer { json: json!({"equal": is_equal, "tables": tables}), text }, is_equal))
}

fn lines(found: &Verification) -> Vec<String> {
    let Verification { table, equal, missing, extra, different, columns, rejected, .. } = found;
    let [lacking, more, other] = [missing, extra, different].map(|keys| grouped(keys.count));
    let mut lines =
        vec![format!("{table}: {} equal, {lacking} missing, {more} extra, {other} different", count(*equal, "key"))];
    let sampled = |keys: &KeyDifferences| {
        format!("{}{}", keys.samples.join("; "), if keys.count > keys.samples.len() as u64 { "; ..." } else { "" })
    };
    for (keys, what) in [(missing, "missing from the table"), (extra, "only in the table")] {
        lines.extend((keys.count > 0).then(|| format!("  {what}: {}", sampled(keys))));
    }
    for column in columns {
        lines.push(format!("  {} differs in {}", column.column, count(column.count, "row")));
        lines.extend(column.samples.iter().map(|CellDifference { key, input, table, .. }| {
            format!("    {key}: the input has {input}, and the table {table}")
        }));
    }
    lines.extend((*rejected > 0).then(|| format!("  {} of the input left out", count(*rejected, "bad row"))));
    lines
}
