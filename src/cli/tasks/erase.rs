//! `mergesink erase`: removes some keys from a table for good.

use std::path::PathBuf;

use clap::Args;
use merge_core::kit::{Declaration, Declared};
use merge_core::{Erased, Result, Write};
use serde_json::json;

use crate::cli::flags::{Flags, OneTable, Selection};
use crate::cli::output::{self, print};
use crate::connectors::{Answer, Connectors};
use crate::files::ReadOptions;
use crate::job::count;

#[derive(Args)]
#[command(after_help = "Example:\n  mergesink erase forget.csv --to lake/customers --key id --dry-run")]
pub(in crate::cli) struct Arguments {
    /// Files with the keys, or - for standard input
    #[arg(required = true)]
    keys: Vec<PathBuf>,
    #[command(flatten)]
    table: OneTable,
    #[command(flatten)]
    flags: Flags<Self>,
}

impl Selection for Arguments {
    fn options() -> impl Iterator<Item = &'static Declaration> {
        Write::OPTIONS.iter().filter(|option| option.is_for_erase()).chain(ReadOptions::OPTIONS)
    }
}

/// It prints the costs before it changes anything, if it `speaks`.
pub(in crate::cli) async fn run(arguments: Arguments, connectors: &Connectors, speaks: bool) -> Result<Answer> {
    let (sink, table) = arguments.table.open(connectors).await?;
    let costs = sink.erasure_costs(table).await?;
    let job = arguments.table.into_job(arguments.keys, arguments.flags.entry()?, connectors)?;
    if speaks {
        print(costs.iter().map(|cost| output::line(&format!("An erasure ends {cost}"))).collect()).await?;
    }
    let (tables, is_dry_run) = (job.erase(connectors).await?, job.writes().any(|write| write.dry_run));
    let lines = tables.iter().flat_map(|Erased { table, keys, rows, events, rejects, out_of_reach, .. }| {
        let what = if is_dry_run { " (dry run, nothing changed): would erase" } else { ": erased" };
        let counts = [(rows, "row"), (events, "remembered event"), (rejects, "reject")];
        let counts = counts.map(|(number, noun)| count(*number, noun)).join(", ");
        let places = out_of_reach.iter().map(|place| format!("  out of reach: {place}"));
        let summary = match keys {
            0 => format!("{table}: the input has no keys, so nothing changed"),
            _ => format!("{table}{what} {}: {counts}", count(*keys, "key")),
        };
        [summary].into_iter().chain(places)
    });
    Ok(Answer {
        text: lines.map(|line| output::line(&line)).collect(),
        json: json!({"dry_run": is_dry_run, "tables": tables}),
    })
}
