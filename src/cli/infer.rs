//! `mergesink infer`: prints the table that a write of some files would create.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use clap::Args;
use merge_core::kit::{Declaration, Declared};
use merge_core::{Mode, Result, Write};

use super::flags::{Flags, Selection};
use super::output::{self, print};
use super::progress::Bar;
use crate::files::{Format, ReadOptions};
use crate::job::{JobOptions, TableJob};
use serde_json::json;

#[derive(Args)]
pub(super) struct Arguments {
    /// Files, folders, patterns, cloud URLs, or - for standard input
    #[arg(required = true)]
    input: Vec<PathBuf>,
    #[command(flatten)]
    flags: Flags<Self>,
}

impl Selection for Arguments {
    fn options() -> impl Iterator<Item = &'static Declaration> {
        let others = JobOptions::OPTIONS.iter().chain(Write::OPTIONS);
        let is_kept = |option: &&Declaration| {
            ["Reading", "Spelling"].contains(&option.group) || ["names", "derive", "filter"].contains(&option.name)
        };
        ReadOptions::OPTIONS.iter().chain(others.filter(is_kept))
    }
}

pub(super) async fn run(arguments: Arguments, shows_progress: bool) -> Result<()> {
    let mut entry = arguments.flags.entry()?;
    let is_of_events =
        entry.get("format").and_then(|format| format.as_str()?.parse().ok()).is_some_and(Format::is_feed);
    entry.insert("mode".to_owned(), json!(if is_of_events { Mode::Cdc } else { Mode::Append }));
    entry.shift_remove("skip_other_sources");
    let table = TableJob::of_entry(arguments.input, entry, Path::new(""))?;
    let definition = table.infer(Some(Arc::new(Bar::new(shows_progress)))).await?;
    let fields: Vec<String> =
        definition["fields"].as_array().into_iter().flatten().map(|field| format!("  {field}")).collect();
    print(output::escaped_json(&format!("{{\"type\": \"struct\", \"fields\": [\n{}\n]}}\n", fields.join(",\n")))).await
}
