//! The command line.

use std::path::PathBuf;

use clap::{ArgAction, Args, Parser, Subcommand, ValueEnum};
use merge_core::{Duplicates, Error, ErrorKind, Mode, NullKeys, OnError, Prefer, Result, SchemaPolicy, Write};
use serde::Serialize;
use serde_json::json;

use super::input_flags::InputFlags;
use super::job::{Job, read_table_def, write_from_json};
use super::job_file::usage;
use super::resources::Resources;
use super::spellings;
use super::stream_flags::StreamFlags;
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

const MODES: &str = "\
How incoming rows meet the table's:
  append            add every row
  overwrite         make the table the batch (also: replace)
  overwrite-by-key  replace all rows of each incoming key
  insert-missing    add rows of new keys only
  type-1            update known keys and add new ones (also: upsert)
  type-1-identity   the same, numbering new rows in --identity
  type-2            keep a history of versions (also: scd2)
  cdc               follow each row's --op-column (also: merge)";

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
    Rejects {
        /// The reject file
        path: PathBuf,
        /// Only those of this input file
        #[arg(long, value_name = "NAME")]
        file: Option<String>,
    },
    /// Print a table's rows
    Read(ReadArguments),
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
            Self::Infer(_) | Self::Rejects { .. } | Self::Read(_) => false,
            #[cfg(feature = "delta")]
            Self::Compact(arguments) => arguments.json,
            #[cfg(feature = "kinetica")]
            Self::Kinetica(arguments) => arguments.json,
        }
    }
}

#[derive(Args)]
pub(super) struct WriteArguments {
    /// The destination: a Delta table's folder or cloud URL, or a connector's URL
    #[arg(long, value_name = "URL")]
    to: String,
    #[command(flatten)]
    destination: DestinationOptions,
    /// The columns of a new table, as a Spark JSON schema
    #[arg(long, value_name = "FILE", help_heading = "Columns")]
    table_def: Option<PathBuf>,
    /// Add a constant column to the batch; repeatable
    #[arg(long, value_name = "COLUMN=VALUE", help_heading = "Columns")]
    set: Vec<String>,
    /// Translate the feed's own markers into i, u, d or truncate, as in c=i,r=i,t=truncate
    #[arg(
        long,
        value_name = "MARKER=MEANING",
        value_delimiter = ',',
        allow_hyphen_values = true,
        help_heading = "Keys and markers"
    )]
    op_map: Vec<String>,
    /// Limit an overwrite or a snapshot to the rows with this value; repeatable
    #[arg(long = "where", value_name = "COLUMN=VALUE", help_heading = "Snapshots and slices")]
    slice: Vec<String>,
    #[command(flatten)]
    write: WriteFlags,
    /// The file that rejected rows go to [default: rejects-TIME.csv]
    #[arg(long, value_name = "FILE", help_heading = "Bad rows")]
    rejects: Option<PathBuf>,
    #[command(flatten)]
    stream: StreamFlags,
    #[command(flatten)]
    input: InputFlags,
    /// Print the report as JSON
    #[arg(long, help_heading = "Output")]
    json: bool,
}

/// The flags that are a job file's keys under the same names, and take the same route into a write.
#[derive(Args, Serialize)]
struct WriteFlags {
    /// The table, as NAME or SCHEMA.NAME; for Delta, db.name is the folder db/name below --to
    #[arg(long, value_name = "NAME", default_value = "", hide_default_value = true)]
    table: String,
    #[arg(long, help = MODES, required_unless_present_any = ["options", "format"])]
    mode: Option<Mode>,
    /// Empty the table first, in the same commit
    #[arg(long)]
    truncate: bool,

    /// The columns that rows are matched by
    #[arg(long, value_name = "COLUMNS", help_heading = "Keys and markers")]
    key: Vec<String>,
    /// The column of i, u and d markers
    #[arg(long, value_name = "COLUMN", help_heading = "Keys and markers")]
    op_column: Option<String>,
    /// Let both i and u add or update, for a feed that replays or starts mid-stream
    #[arg(long, help_heading = "Keys and markers")]
    upsert: bool,
    /// What a NULL in a key means: refuse, or match another NULL
    #[arg(long, value_name = "RULE", default_value_t, help_heading = "Keys and markers")]
    null_keys: NullKeys,
    /// What a repeated key without markers means: refuse, or allow and apply in order
    #[arg(long, value_name = "RULE", default_value_t, help_heading = "Keys and markers")]
    duplicates: Duplicates,
    /// The column that numbers new rows, or new versions in type 2
    #[arg(long, value_name = "COLUMN", help_heading = "Keys and markers")]
    identity: Option<String>,

    /// Columns that are inserted but never updated
    #[arg(long, value_name = "COLUMNS", help_heading = "Columns")]
    exclude: Vec<String>,
    /// For an incoming column that the table lacks: strict refuses it, ignore drops it, evolve adds it and widens types
    #[arg(long, value_name = "POLICY", default_value_t, help_heading = "Columns")]
    schema: SchemaPolicy,
    /// The partition columns of a new table
    #[arg(long, value_name = "COLUMNS", help_heading = "Columns")]
    partition_by: Vec<String>,

    /// The text of a cell that keeps the value it had
    #[arg(long, value_name = "TEXT", help_heading = "Columns")]
    unchanged_value: Option<String>,
    /// Let a NULL in an update keep the value that the cell had
    #[arg(long, help_heading = "Columns")]
    ignore_null_updates: bool,

    /// The columns that order the rows; one that is older than the stored row is stale
    #[arg(long, value_name = "COLUMNS", help_heading = "Order")]
    sequence: Vec<String>,
    /// Which end of the sequence wins: higher or lower
    #[arg(long, value_name = "END", default_value_t, help_heading = "Order")]
    prefer: Prefer,
    /// A boolean column that a delete sets, instead of removing the row
    #[arg(long, value_name = "COLUMN", help_heading = "Order")]
    soft_delete: Option<String>,

    /// Take the batch for a full snapshot: delete the keys that it lacks, or close their versions
    #[arg(long, help_heading = "Snapshots and slices")]
    delete_missing: bool,
    /// Limit that to the values that the batch has in these columns
    #[arg(long, value_name = "COLUMNS", help_heading = "Snapshots and slices")]
    scope: Vec<String>,
    /// Accept a snapshot with no rows
    #[arg(long, help_heading = "Snapshots and slices")]
    allow_empty: bool,
    /// Fail if the snapshot lacks more than this share of the stored rows
    #[arg(long, value_name = "N", value_parser = percentage, help_heading = "Snapshots and slices")]
    max_delete_percent: Option<f64>,

    /// What a bad row does: abort the write, skip into the rejects, or permissive, which makes a bad cell NULL if it can
    #[arg(long, value_name = "RULE", default_value_t, help_heading = "Bad rows")]
    on_error: OnError,
    /// A table of the same destination that rejected rows go to
    #[arg(long, value_name = "NAME", help_heading = "Bad rows")]
    rejects_table: Option<String>,
    /// Fail if more rows than this are rejected [default: 10000]
    #[arg(long, value_name = "N", help_heading = "Bad rows")]
    max_rejects: Option<u64>,
    /// Round numbers and cut times that have more digits than their column
    #[arg(long, help_heading = "Bad rows")]
    round: bool,
    /// Cut text that is longer than its column
    #[arg(long, help_heading = "Bad rows")]
    truncate_strings: bool,

    /// The columns whose change opens a version [default: all]
    #[arg(long, value_name = "COLUMNS", help_heading = "History (type-2)")]
    track: Vec<String>,
    /// The time of the changes [default: now]
    #[arg(long, value_name = "TIME", help_heading = "History (type-2)")]
    as_of: Option<String>,
    /// The end of a current version [default: NULL]
    #[arg(long, value_name = "TIME", help_heading = "History (type-2)")]
    open_end: Option<String>,
    /// Another name for the valid_from column
    #[arg(long, value_name = "COLUMN", help_heading = "History (type-2)")]
    valid_from: Option<String>,
    /// Another name for the valid_to column
    #[arg(long, value_name = "COLUMN", help_heading = "History (type-2)")]
    valid_to: Option<String>,
    /// Another name for the is_current column
    #[arg(long, value_name = "COLUMN", help_heading = "History (type-2)")]
    is_current: Option<String>,

    #[command(flatten)]
    #[serde(flatten)]
    batch: BatchFlags,
    /// A column that inserted and updated rows get the batch id in
    #[arg(long, value_name = "COLUMN")]
    watermark_column: Option<String>,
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

impl WriteArguments {
    pub(super) fn into_job(mut self) -> Result<Job> {
        let flags = &mut self.write;
        for columns in [
            &mut flags.key,
            &mut flags.exclude,
            &mut flags.partition_by,
            &mut flags.track,
            &mut flags.sequence,
            &mut flags.scope,
        ] {
            *columns = columns.iter().flat_map(|list| split_columns(list)).collect();
        }
        // Flags that were not given must not hide what a JDBC sink's options imply.
        let defaults = json!(Write::new("", Mode::Append));
        let mut entry = json!(self.write).as_object().cloned().unwrap_or_default();
        entry.retain(|key, value| !value.is_null() && (key == "mode" || *value != defaults[key]));
        for (key, flag, arguments) in [("op_map", "--op-map", &self.op_map), ("where", "--where", &self.slice)] {
            if !arguments.is_empty() {
                entry.insert(key.to_owned(), json!(pairs(arguments, flag)?));
            }
        }
        self.input.add_to(&mut entry)?;
        let mut options = self.destination.parse()?;
        for (key, value) in spellings::take_write_options(&mut options, &self.to) {
            if entry.insert(key.clone(), value).is_some() {
                return Err(usage(format!("`{key}` is given as a flag and as an option"), "keep one of them"));
            }
        }
        if spellings::is_jdbc_sink(&entry, &options) {
            spellings::jdbc_sink(&mut entry, options.contains_key("query"))?;
        }
        if !entry.contains_key("mode") {
            return Err(usage("the mode is missing", "give --mode; --help lists them"));
        }
        let mut write = write_from_json(entry.into())?;
        if let Some(path) = &self.table_def {
            write = write.table_def(read_table_def(path)?);
        }
        for (column, value) in pairs(&self.set, "--set")? {
            write = write.set(column, value);
        }
        Ok(Job {
            to: self.to,
            stream: self.stream.settings(&mut options)?,
            skips_other_sources: self.input.skip_other_sources,
            rejects: self.rejects,
            options,
            tables: vec![self.input.into_table(write)?],
            #[cfg(feature = "kinetica")]
            loads: Vec::new(),
        })
    }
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
        let refuse = |cause: String| {
            Error::new(ErrorKind::Usage, cause).with_remedy(format!("give each once, as {flag} NAME=VALUE"))
        };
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
