//! The flags of `mergesink write`, and the job that they describe.

use std::path::PathBuf;

use clap::Args;
use merge_core::{Duplicates, Error, Mode, NullKeys, OnError, Prefer, Result, SchemaPolicy, Write};
use serde::Serialize;
use serde_json::json;

use super::args::{BatchFlags, DestinationOptions, pairs, percentage, split_columns};
use super::input_flags::InputFlags;
use super::job::{Job, read_table_def, write_from_json};
use super::spellings::jdbc_sink;
use super::stream_flags::StreamFlags;

pub(super) const MODE_NAMES: [&str; 10] = [
    "append",
    "overwrite",
    "overwrite-by-key",
    "insert",
    "insert-missing",
    "type-1",
    "type-1-identity",
    "type-2",
    "cdc",
    "merge",
];
const MODES: &str = "\
How incoming rows meet the table's:
  append            add every row
  overwrite         make the table the batch (also: replace)
  overwrite-by-key  replace all rows of each incoming key
  insert            add every row, and fail on a known key
  insert-missing    add rows of new keys only
  type-1            update known keys and add new ones (also: upsert)
  type-1-identity   the same, numbering new rows in --identity
  type-2            keep a history of versions (also: scd2)
  cdc               follow --op-column: i and u both add or update
  merge             the same, but i only adds and u only updates";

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
    /// Translate the feed's own markers into i, u, d, truncate or skip, as in c=i,t=truncate; =u maps an empty one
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
    /// The file that rejected rows are added to [default: rejects-TIME.csv]
    #[arg(long, value_name = "FILE", help_heading = "Bad rows")]
    rejects: Option<PathBuf>,
    #[command(flatten)]
    stream: StreamFlags,
    #[command(flatten)]
    input: InputFlags,
    /// Print the report as JSON
    #[arg(long, help_heading = "Output")]
    pub(super) json: bool,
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
    /// In mode merge, let both i and u add or update, as they do in cdc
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
    /// Accept a snapshot or an overwrite with no rows
    #[arg(long, help_heading = "Snapshots and slices")]
    allow_empty: bool,
    /// Fail if the snapshot lacks more than this share of the stored rows [default: 50, or any five rows]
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
    /// The input is the mended rejects of a write with these same flags: add its rows, and delete no others
    #[arg(long, help_heading = "Bad rows")]
    mended: bool,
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
        for (key, value) in jdbc_sink::take_write_options(&mut options, &self.to) {
            if entry.insert(key.clone(), value).is_some() {
                return Err(Error::usage(format!("`{key}` is given as a flag and as an option"), "keep one of them"));
            }
        }
        if jdbc_sink::implies_mode(&entry, &options) {
            jdbc_sink::translate(&mut entry, options.contains_key("query"))?;
        }
        if !entry.contains_key("mode") {
            return Err(Error::usage("the mode is missing", "give --mode; --help lists them"));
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
