//! `mergesink replicate`: PostgreSQL's tables, and then their changes.

use clap::Args;
use merge_core::kit::{Declaration, Declared};
use merge_core::{Mode, Result, Write};
use serde_json::json;

use super::flags::{DestinationOptions, Flags, Selection};
use crate::files::ReadOptions;
use crate::job::{Job, JobOptions, split_columns};

const EXAMPLES: &str = "\
Examples:
  Follow two tables, with the source's password in MERGESINK_SOURCE_PASSWORD:
    mergesink replicate postgresql://app@db/shop --to lake --tables public.orders,public.customers
  Keep their history, from a scheduler:
    mergesink replicate postgresql://app@db/shop --to lake --tables public.orders --mode type-2 --until-idle
  Let the source forget this destination:
    mergesink replicate postgresql://app@db/shop --to lake --drop";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Arguments {
    /// The source's URL
    source: String,
    /// The destination: a folder or cloud URL for Delta tables, or a connector's URL
    #[arg(long, value_name = "URL")]
    to: String,
    #[command(flatten)]
    destination: DestinationOptions,
    /// The source's tables, each as SCHEMA.TABLE, or as SCHEMA.TABLE=NAME to call it otherwise
    #[arg(long, value_name = "NAMES", required_unless_present = "drop")]
    tables: Vec<String>,
    /// cdc keeps the source's rows, and type-2 their history by commit time [default: cdc]
    #[arg(long)]
    mode: Option<Mode>,
    #[command(flatten)]
    flags: Flags<Self>,
}

impl Selection for Arguments {
    fn options() -> impl Iterator<Item = &'static Declaration> {
        let all = Write::OPTIONS.iter().chain(JobOptions::OPTIONS).chain(ReadOptions::OPTIONS);
        all.filter(|option| JobOptions::OF_REPLICATION.contains(&option.name))
    }
}

impl Arguments {
    pub(super) fn into_job(self) -> Result<Job> {
        let mut entry = self.flags.entry()?;
        entry.extend(self.mode.map(|mode| ("mode".to_owned(), json!(mode))));
        let tables: Vec<String> = self.tables.iter().flat_map(|list| split_columns(list)).collect();
        Job::of_replication(&self.source, &self.to, self.destination.parse()?, &tables, entry)
    }
}
