//! `mergesink kinetica …` and a job file's `[[loads]]`: external tables, server-side loads and interrupted writes.

use std::path::{Path, PathBuf};

use clap::{Args, Subcommand};
use connector_kinetica::{Kinetica, Load, LoadOption, LoadReport};
use indicatif::HumanCount;
use merge_core::{Error, Result};
use serde_json::{Value, json};

use super::args::DestinationOptions;
use super::entry::{Entry, as_list, as_text, take_text};
use super::job::read_table_def;
use crate::Options;

pub(super) const EXAMPLES: &str = "\
Examples:
  mergesink kinetica load --to kinetica://app@db --table shop.prices --upload prices.csv -o error_handling=skip
  mergesink kinetica create --to kinetica://app@db --table shop.events events/ -o datasource_name=lake -o file_type=parquet";

#[derive(Args)]
pub(super) struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// Print the outcome as JSON
    #[arg(long, global = true, help_heading = "Output")]
    pub(super) json: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Create an external table
    Create(Source),
    /// Have the server load files or a remote query into a table
    Load(Source),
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
struct Source {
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

/// One thing for the server to do.
pub(super) enum Task {
    Load(Load),
    Refresh(String),
    Drop(String),
    Finish(String),
    Abandon(String),
}

/// What to print, as JSON and for people.
pub(super) type Outcome = (Value, String);

pub(super) async fn run(arguments: Arguments) -> Result<Outcome> {
    let on = |target: Target, task: fn(String) -> Task| {
        Ok::<_, Error>((target.to, target.options.parse()?, task(target.table)))
    };
    let (url, options, task) = match arguments.command {
        Command::Options => return Ok((json!(LoadOption::all()), LoadOption::reference())),
        Command::Create(source) => source.into_task(Load::external_table)?,
        Command::Load(source) => source.into_task(Load::into_table)?,
        Command::Refresh(target) => on(target, Task::Refresh)?,
        Command::Drop(target) => on(target, Task::Drop)?,
        Command::Finish(target) => on(target, Task::Finish)?,
        Command::Abandon(target) => on(target, Task::Abandon)?,
    };
    task.run(&open(&url, &options).await?).await
}

pub(super) async fn open(url: &str, options: &Options) -> Result<Kinetica> {
    let options: Vec<_> = options.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect();
    Kinetica::open(url, options).await
}

impl Source {
    /// `-o` takes the load's options and the connection's alike.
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

impl Task {
    /// An entry of `[[loads]]`, whose files count from `folder`.
    pub(super) fn of_entry(mut entry: Entry, folder: &Path) -> Result<Self> {
        let table = take_text(&mut entry, "table")?
            .ok_or_else(|| Error::usage("an entry of [[loads]] has no `table`", "add one"))?;
        let mut task = || match take_text(&mut entry, "action")?.as_deref().unwrap_or("load") {
            "load" => with_entry(Load::into_table(&table), &entry, folder).map(Self::Load),
            "create" => with_entry(Load::external_table(&table), &entry, folder).map(Self::Load),
            "refresh" | "drop" if !entry.is_empty() => {
                Err(Error::usage("this action takes no source and no options", "leave them out"))
            }
            "refresh" => Ok(Self::Refresh(table.clone())),
            "drop" => Ok(Self::Drop(table.clone())),
            other => Err(Error::unknown_name("action", other, ["load", "create", "refresh", "drop"])),
        };
        task().map_err(|error| error.in_table(&table))
    }

    pub(super) async fn run(&self, server: &Kinetica) -> Result<Outcome> {
        let interrupted = |was_found: bool, status| if was_found { status } else { "no write was interrupted" };
        let (table, status) = match self {
            Self::Load(load) => return server.load(load).await.map(|report| (json!(report), describe(&report))),
            Self::Refresh(table) => (table, server.refresh(table).await.map(|()| "refreshed")?),
            Self::Drop(table) => (table, server.drop_external_table(table).await.map(|()| "dropped")?),
            Self::Finish(table) => (table, interrupted(server.finish(table).await?, "finished")),
            Self::Abandon(table) => (table, interrupted(server.abandon(table).await?, "abandoned")),
        };
        Ok((json!({"table": table, "status": status}), format!("{table}: {status}\n")))
    }
}

fn with_entry(mut load: Load, entry: &Entry, folder: &Path) -> Result<Load> {
    for (key, value) in entry {
        let texts = || {
            let items = as_list(value.clone())
                .as_array()
                .and_then(|items| items.iter().map(as_text).collect::<Option<Vec<_>>>());
            items.ok_or_else(|| Error::usage(format!("`{key}` is not text, or a list of texts"), "correct it"))
        };
        load = match key.as_str() {
            "paths" => load.paths(texts()?),
            "upload" => load.upload(texts()?.iter().map(|path| folder.join(path))),
            "table_def" => load.table_def(read_table_def(&folder.join(texts()?.concat()))?),
            _ if value.is_object() => load.option(key, value)?,
            _ => load.option(key, texts()?.join(","))?,
        };
    }
    load.validate().map(|()| load)
}

fn describe(report: &LoadReport) -> String {
    const SHOWN: usize = 10;
    let [inserted, skipped, updated] = [report.inserted, report.skipped, report.updated].map(HumanCount);
    let mut lines = vec![match report.ingestion_mode.as_str() {
        "full" => format!("{}: {inserted} inserted, {updated} updated, {skipped} skipped", report.table),
        "dry_run" => format!("{}: a dry run, which would insert {inserted} and skip {skipped}", report.table),
        _ => format!("{}: nothing was loaded", report.table),
    }];
    lines.extend(
        report
            .columns
            .iter()
            .map(|column| format!("  {}: {} ({})", column.name, column.base_type, column.properties.join(", "))),
    );
    lines.extend(
        report
            .kept_upload
            .iter()
            .map(|path| format!("  the table reads the uploaded files again, so they stay in {path}")),
    );
    lines.extend(
        (report.bad_record_count > 0).then(|| format!("  bad records: {}", HumanCount(report.bad_record_count))),
    );
    for record in report.bad_records.iter().take(SHOWN) {
        let line = record.line_number.map_or("?".to_owned(), |number| number.to_string());
        lines.push(format!("    line {line}: {:?}: {}", record.line_rejected, record.error_message));
    }
    lines.iter().map(|line| line.replace(" ()", "") + "\n").collect()
}
