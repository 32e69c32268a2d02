//! `mergesink write`: files to one table, with its options as flags.

use std::path::PathBuf;

use clap::Args;
use merge_core::kit::{Declaration, Declared, Kind, OptionType};
use merge_core::{Mode, Result, Write};

use super::flags::{DestinationOptions, Flags, Selection};
use crate::connectors::Connectors;
use crate::files::ReadOptions;
use crate::job::{Job, JobOptions};
use serde_json::json;

const EXAMPLES: &str = "\
Examples:
  Apply a change feed, once however often it is run:
    mergesink write changes.csv --to lake/orders --mode cdc --key id --op-column op --batch-id 2026-01-31
  Add or update rows, in a table that hides old rows instead of rewriting files:
    mergesink write new.parquet --to lake/orders --mode upsert --key id -o delta.enableDeletionVectors=true
  Keep the history of each customer's city:
    mergesink write customers.jsonl --to lake --table crm.customers --mode type-2 --key id --track city
  Follow Debezium's events as they come, and go on from the same place after a restart:
    mergesink write - --format debezium --stream --batch-id orders --to lake/orders --key id
  Take what is new in a database's table:
    mergesink write postgresql://app@db/shop --source public.orders --to lake/orders --mode upsert --key id --cursor updated_at
  Write to a database, with its password in MERGESINK_PASSWORD (needs the feature `jdbc`):
    mergesink write new.csv --to postgres://app@localhost/shop --table orders --mode upsert --key id";

#[derive(Args)]
#[command(after_help = EXAMPLES, mut_arg("skip_other_sources", |flag| flag.requires("source")))]
pub(super) struct Arguments {
    /// Files, folders, patterns, cloud URLs, - for standard input, or one Delta table or database's URL
    #[arg(required = true)]
    input: Vec<PathBuf>,
    /// The destination: a Delta table's folder or cloud URL, or a connector's URL
    #[arg(long, value_name = "URL")]
    to: String,
    #[command(flatten)]
    destination: DestinationOptions,
    /// The table, as NAME or SCHEMA.NAME; for Delta, db.name is the folder db/name below --to
    #[arg(long, value_name = "NAME")]
    table: Option<String>,
    #[arg(long, help = modes_help(), required_unless_present_any = ["options", "format", "changes"])]
    mode: Option<Mode>,
    #[command(flatten)]
    flags: Flags<Self>,
}

impl Selection for Arguments {
    fn options() -> impl Iterator<Item = &'static Declaration> {
        let all = Write::OPTIONS.iter().chain(JobOptions::OPTIONS).chain(ReadOptions::OPTIONS);
        all.filter(|option| !["replicate", "slot", "drop"].contains(&option.name))
    }
}

impl Arguments {
    pub(super) fn into_job(self, connectors: &Connectors) -> Result<Job> {
        let mut entry = self.flags.entry()?;
        entry.extend(self.table.map(|table| ("table".to_owned(), json!(table))));
        entry.extend(self.mode.map(|mode| ("mode".to_owned(), json!(mode))));
        Job::of_one_table(&self.to, self.destination.parse()?, self.input, entry, connectors)
    }
}

/// Each mode's name, with its description.
pub(super) fn modes() -> &'static [(&'static str, &'static str)] {
    if let Kind::Choice(modes) = Mode::KIND { modes } else { &[] }
}

fn modes_help() -> String {
    let lines = modes().iter().map(|(name, help)| format!("\n  {name:17}{}", help.trim_end_matches('.')));
    format!("How incoming rows meet the table's:{}", lines.collect::<String>())
}
