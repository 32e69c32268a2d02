//! `mergesink kinetica`: external tables, server-side loads and interrupted writes.

use std::path::PathBuf;

use clap::{Args, Subcommand};
use connector_kinetica::{Kinetica, Load, LoadOption};
use merge_core::{Error, Result};
use serde_json::json;

use super::kinetica::open;
use super::kinetica_loads::Task;
use crate::cli::DestinationOptions;
use crate::connectors::{Answer, Options};
use crate::job::read_table_def;

const EXAMPLES: &str = "\
Examples:
  mergesink kinetica load --to kinetica://app@db --table shop.prices --upload prices.csv -o error_handling=skip
  mergesink kinetica create --to kinetica://app@db --table shop.events events/ -o datasource_name=lake -o file_type=parquet";

/// Kinetica's external tables, server-side loads and interrupted writes
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Create an external table
    Create(LoadArguments),
    /// Have the server load files or a remote query into a table
    Load(LoadArguments),
    /// Reload an external table from its source
    Refresh(Target),
    /// Drop an external table
    Drop(Target),
    /// Finish an interrupted write
    Finish(Target),
    /// Give up an interrupted write, and leave the table as it is
    Abandon(Target),
    /// List the options of create and load
    Options,
}

#[derive(Args)]
struct Target {
    /// The server, as kinetica://HOST:PORT or kineticas://HOST
    #[arg(long, value_name = "URL")]
    to: String,
    /// The table, as NAME or SCHEMA.NAME
    #[arg(long, value_name = "NAME")]
    table: String,
    #[command(flatten)]
    options: DestinationOptions,
}

#[derive(Args)]
struct LoadArguments {
    #[command(flatten)]
    target: Target,
    /// Paths that the server sees: its own, on KiFS, or in the data source of -o datasource_name
    paths: Vec<String>,
    /// Local files to upload to KiFS first
    #[arg(long, value_name = "FILE", num_args = 1..)]
    upload: Vec<PathBuf>,
    /// The columns of a new table, as a Spark JSON schema
    #[arg(long, value_name = "FILE")]
    table_def: Option<PathBuf>,
    /// Check the records, and load none
    #[arg(long)]
    dry_run: bool,
}

pub(super) async fn run(arguments: Arguments) -> Result<Answer> {
    let on = |target: Target, task: fn(String) -> Task| {
        Ok::<_, Error>((target.to, target.options.parse()?, task(target.table)))
    };
    let (url, options, task) = match arguments.command {
        Command::Options => return Ok(Answer { json: json!(LoadOption::all()), text: LoadOption::reference() }),
        Command::Create(source) => source.into_task(Load::external_table)?,
        Command::Load(source) => source.into_task(Load::into_table)?,
        Command::Refresh(target) => on(target, Task::Refresh)?,
        Command::Drop(target) => on(target, Task::Drop)?,
        Command::Finish(target) => on(target, Task::Finish)?,
        Command::Abandon(target) => on(target, Task::Abandon)?,
    };
    task.run(&open(&url, &options).await?).await
}

impl LoadArguments {
    /// The URL, the connection's options and the load. `-o` takes the load's options and the connection's alike.
    fn into_task(self, new: fn(String) -> Load) -> Result<(String, Options, Task)> {
        let mut load = new(self.target.table).paths(self.paths).upload(self.upload);
        let mut of_connection = Options::new();
        for (name, value) in self.target.options.parse()? {
            if LoadOption::named(&name).is_ok() {
                load = load.option(&name, value)?;
            } else if Kinetica::OPTIONS.contains(&name.as_str()) {
                of_connection.insert(name, value);
            } else {
                let known = LoadOption::all().iter().map(LoadOption::name).chain(Kinetica::OPTIONS.iter().copied());
                return Err(Error::unknown_name("option", &name, known));
            }
        }
        if self.dry_run {
            load = load.option("ingestion_mode", "dry_run")?;
        }
        let definition = self.table_def.as_deref().map(read_table_def).transpose()?;
        Ok((self.target.to, of_connection, Task::Load(definition.into_iter().fold(load, Load::table_def))))
    }
}
