//! `mergesink alter`: renames, drops and retypes a table's columns.

use clap::Args;
use merge_core::{Alteration, Result};
use serde_json::json;

use crate::cli::flags::{OneTable, pairs};
use crate::cli::output;
use crate::connectors::{Answer, Connectors};
use crate::job::split_columns;

const EXAMPLE: &str =
    "Example:\n  mergesink alter --to lake/orders --rename town=city --drop fax --retype 'amount=decimal(12,2)'";

#[derive(Args)]
#[command(after_help = EXAMPLE)]
pub(in crate::cli) struct Arguments {
    #[command(flatten)]
    table: OneTable,
    /// Give a column another name; repeatable
    #[arg(long, value_name = "COLUMN=NAME")]
    rename: Vec<String>,
    /// Take columns out of the table
    #[arg(long, value_name = "COLUMNS")]
    drop: Vec<String>,
    /// Give a column another type, such as long, string or decimal(12,2), if no value changes; repeatable
    #[arg(long, value_name = "COLUMN=TYPE")]
    retype: Vec<String>,
    /// Check the changes, and make none
    #[arg(long)]
    dry_run: bool,
}

pub(in crate::cli) async fn run(arguments: Arguments, connectors: &Connectors) -> Result<Answer> {
    let mut alteration = Alteration::new().dry_run(arguments.dry_run);
    alteration.rename.extend(pairs(&arguments.rename, "--rename")?);
    alteration.retype.extend(pairs(&arguments.retype, "--retype")?);
    alteration.drop.extend(arguments.drop.iter().flat_map(|list| split_columns(list)));
    let (sink, table) = arguments.table.open(connectors).await?;
    let altered = sink.alter(table, &alteration).await?;

    let renamed = altered.renamed.iter().map(|(old, new)| format!("renamed {old} to {new}"));
    let dropped = altered.dropped.iter().map(|name| format!("dropped {name}"));
    let changes: Vec<String> =
        renamed.chain(dropped).chain(altered.retyped.iter().map(|name| format!("retyped {name}"))).collect();
    let changes =
        if changes.is_empty() { "the columns have those types already".to_owned() } else { changes.join(", ") };
    let text =
        format!("{}{}: {changes}", altered.table, if arguments.dry_run { " (dry run, nothing changed)" } else { "" });
    Ok(Answer { text: output::line(&text), json: json!({"dry_run": arguments.dry_run, "tables": [altered]}) })
}
