//! The subcommands, and the flags that they share.

use std::path::PathBuf;

use clap::{ArgAction, Args, Parser, Subcommand, ValueEnum};
use merge_core::{Error, Result};
use serde::Serialize;

use super::input_flags::InputFlags;
use super::resources::Resources;
use super::stream_flags::StreamFlags;
use super::write_flags::WriteArguments;
use crate::Options;

const EXAMPLES: &str = "\
Examples:
  mergesink write changes.csv --to lake/orders --mode cdc --key id --op-column op
  mergesink run nightly.toml --batch-id 2026-01-31
  mergesink read --from lake/orders --limit 10";

const WRITE_EXAMPLES: &str = "\
Examples:
  Apply a change feed, once however often it is run:
    mergesink write changes.csv --to lake/orders --mode cdc --key id --op-column op --batch-id 2026-01-31
  Add or update rows, in a table that hides old rows instead of rewriting files:
    mergesink write new.parquet --to lake/orders --mode upsert --key id -o delta.enableDeletionVectors=true
  Keep the history of each customer's city:
    mergesink write customers.jsonl --to lake --table crm.customers --mode type-2 --key id --track city
  Follow Debezium's events as they come, and go on from the same place after a restart:
    mergesink write - --format debezium --stream --batch-id orders --to lake/orders --key id
  Write to a database, with its password in MERGESINK_PASSWORD (needs the feature `jdbc`):
    mergesink write new.csv --to postgres://app@localhost/shop --table orders --mode upsert --key id";

const RUN_EXAMPLE: &str = "\
Example job file:
  to = \"lake\"

  [[tables]]
  table = \"orders\"
  input = \"feeds/${DAY}/orders.csv\"
  mode = \"cdc\"
  key = [\"id\"]
  op_column = \"op\"";

/// Merges batches and change feeds into tables, correctly and once.
#[derive(Parser)]
#[command(name = "mergesink", version, after_help = EXAMPLES)]
pub(super) struct Cli {
    #[command(subcommand)]
    pub(super) command: Command,
    /// Trace each step on standard error; twice for the libraries' steps too
    #[arg(short, long, global = true, action = ArgAction::Count, help_heading = "Output")]
    pub(super) verbose: u8,
    #[command(flatten)]
    pub(super) resources: Resources,
}

#[derive(Subcommand)]
pub(super) enum Command {
    /// Write files to one table
    #[command(after_help = WRITE_EXAMPLES)]
    Write(Box<WriteArguments>),
    /// Write to the tables of a job file, in one write
    #[command(after_help = RUN_EXAMPLE)]
    Run(RunArguments),
    /// Print the table that a write of these files would create, as a file for --table-def
    Infer(Box<InputFlags>),
    /// Print the lines of a reject file as they came, to mend and load them
    Rejects(super::rejects::Arguments),
    /// Print a table's rows
    Read(ReadArguments),
    /// Test the connection to a destination, and print what it supports
    Check(super::check::Arguments),
    /// Print a shell's completion script
    #[command(
        after_help = "Example:\n  mergesink completions bash > ~/.local/share/bash-completion/completions/mergesink"
    )]
    Completions { shell: clap_complete::Shell },
    /// Join a Delta table's small files, fold its deletion vectors in, and vacuum it
    #[cfg(feature = "delta")]
    #[command(after_help = super::compact::EXAMPLES)]
    Compact(super::compact::Arguments),
    /// Kinetica's external tables, server-side loads and interrupted writes
    #[cfg(feature = "kinetica")]
    #[command(after_help = super::kinetica::EXAMPLES)]
    Kinetica(Box<super::kinetica::Arguments>),
}

impl Command {
    pub(super) fn wants_json(&self) -> bool {
        match self {
            Self::Write(arguments) => arguments.json,
            Self::Run(arguments) => arguments.json,
            Self::Check(arguments) => arguments.json,
            Self::Infer(_) | Self::Rejects(_) | Self::Read(_) | Self::Completions { .. } => false,
            #[cfg(feature = "delta")]
            Self::Compact(arguments) => arguments.json,
            #[cfg(feature = "kinetica")]
            Self::Kinetica(arguments) => arguments.json,
        }
    }
}

#[derive(Args, Serialize)]
#[command(next_help_heading = "Applying a batch once")]
pub(super) struct BatchFlags {
    /// A name stored with the data, so that repeating the write changes nothing
    #[arg(long, value_name = "NAME")]
    batch_id: Option<String>,
    /// The batch's number under that name; it is applied only if above the stored one [default: 0]
    #[arg(long, value_name = "N")]
    batch_number: Option<u64>,
    /// Apply the batch even though its id is stored
    #[arg(long)]
    reapply: bool,
    /// Report what the write would do, and change nothing
    #[arg(long, help_heading = "Output")]
    pub(super) dry_run: bool,
}

#[derive(Args)]
pub(super) struct DestinationOptions {
    /// An option of the destination's own; repeatable
    #[arg(short = 'o', long = "option", value_name = "NAME=VALUE")]
    options: Vec<String>,
}

#[derive(Args)]
pub(super) struct RunArguments {
    /// The job file, in TOML
    pub(super) job: PathBuf,
    /// Print the report as JSON
    #[arg(long, help_heading = "Output")]
    json: bool,
    #[command(flatten)]
    pub(super) batch: BatchFlags,
    #[command(flatten)]
    pub(super) stream: StreamFlags,
}

#[derive(Args)]
pub(super) struct ReadArguments {
    /// The destination: a Delta table's folder or cloud URL, or a connector's URL
    #[arg(long, value_name = "URL")]
    pub(super) from: String,
    /// The table's name
    #[arg(long, value_name = "NAME", default_value = "", hide_default_value = true)]
    pub(super) table: String,
    /// Read a Delta table as it was at this version
    #[arg(long, value_name = "N")]
    pub(super) version: Option<u64>,
    /// How to print the rows
    #[arg(long, default_value = "table")]
    pub(super) format: OutputFormat,
    /// In CSV, print NULL as this instead of an empty cell
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    pub(super) null_string: Option<String>,
    /// Print at most this many rows
    #[arg(long, value_name = "N")]
    pub(super) limit: Option<usize>,
    #[command(flatten)]
    pub(super) destination: DestinationOptions,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(super) enum OutputFormat {
    Table,
    Csv,
    Jsonl,
    Parquet,
    Arrow,
}

impl DestinationOptions {
    pub(super) fn parse(&self) -> Result<Options> {
        pairs(&self.options, "-o")
    }
}

/// JSON has no NaN, and would make it no limit at all.
pub(super) fn percentage(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|number: &f64| number.is_finite()).ok_or("give a number from 0 to 100")
}

/// The error does not repeat the argument, which may be a password.
pub(super) fn pairs(arguments: &[String], flag: &str) -> Result<Options> {
    let mut pairs = Options::new();
    for argument in arguments {
        let refuse = |cause: String| Error::usage(cause, format!("give each once, as {flag} NAME=VALUE"));
        let (name, value) =
            argument.split_once('=').ok_or_else(|| refuse(format!("an argument of {flag} has no `=`")))?;
        if pairs.insert(name.to_owned(), value.to_owned()).is_some() {
            return Err(refuse(format!("{flag} sets `{name}` twice")));
        }
    }
    Ok(pairs)
}

/// Splits at commas outside a name in double quotes.
pub(super) fn split_columns(list: &str) -> Vec<String> {
    let mut names: Vec<String> = Vec::new();
    for piece in list.split(',') {
        match names.last_mut().filter(|name| name.trim_start().starts_with('"') && name.matches('"').count() % 2 == 1) {
            Some(unclosed) => unclosed.extend([",", piece]),
            None => names.push(piece.to_owned()),
        }
    }
    names.iter().map(|name| name.trim().to_owned()).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_comma_inside_quotes_is_part_of_the_name() {
        assert_eq!(super::split_columns(r#"id, "last, first",5" disks"#), ["id", r#""last, first""#, r#"5" disks"#]);
    }
}
