//! The flags that name an input and say how it is read, for `write` and `infer`.

use std::path::PathBuf;

use clap::Args;
use merge_core::{DecimalMark, Error, Memory, Mode, Result, Sink, Write};
use serde::Serialize;
use serde_json::json;
use tokio::sync::watch;

use super::args::{pairs, split_columns};
use super::entry::Entry;
use super::job::{Job, TableJob, write_from_json};
use crate::files::debezium::{OP_COLUMN, OP_MAP};
use crate::files::{Format, ReadOptions};

#[derive(Args)]
pub(super) struct InputFlags {
    /// Files, folders, patterns, cloud URLs, or - for standard input
    #[arg(required = true)]
    input: Vec<PathBuf>,
    /// Of Debezium's events, take those of this table, as TABLE or DATABASE.TABLE
    #[arg(long, value_name = "NAME", help_heading = "Reading")]
    source: Option<String>,
    /// Pass over the events of other tables, instead of refusing them
    #[arg(long, requires = "source", help_heading = "Reading")]
    pub(super) skip_other_sources: bool,
    /// Give a column, by name or position, another name; repeatable
    #[arg(long, value_name = "OLD=NEW", help_heading = "Reading")]
    rename: Vec<String>,
    /// An option of the input's cloud store; repeatable
    #[arg(long, value_name = "NAME=VALUE", help_heading = "Reading")]
    input_option: Vec<String>,
    #[command(flatten)]
    read: ReadOptions,
    #[command(flatten)]
    spelling: SpellingFlags,
    /// The form of one column's dates or times; repeatable
    #[arg(long, value_name = "COLUMN=FORMAT")]
    column_format: Vec<String>,
}

#[derive(Args, Serialize)]
#[command(next_help_heading = "Spelling")]
struct SpellingFlags {
    /// What stands before a number's fraction, where the values leave it open: point or comma
    #[arg(long, value_name = "MARK")]
    decimal_mark: Option<DecimalMark>,
    /// The form of dates, in the codes of strptime, such as %d/%m/%Y
    #[arg(long, value_name = "FORMAT")]
    date_format: Option<String>,
    /// The form of times of day
    #[arg(long, value_name = "FORMAT")]
    time_format: Option<String>,
    /// The form of timestamps
    #[arg(long, value_name = "FORMAT")]
    timestamp_format: Option<String>,
}

impl InputFlags {
    /// Adds the options that are the write's to its entry.
    pub(super) fn add_to(&self, entry: &mut Entry) -> Result<()> {
        entry.extend(json!(self.spelling).as_object().cloned().into_iter().flatten());
        entry.insert("column_format".to_owned(), json!(pairs(&self.column_format, "--column-format")?));
        if self.read.format == Some(Format::Debezium) { add_debezium_markers(entry) } else { Ok(()) }
    }

    pub(super) fn into_table(mut self, write: Write) -> Result<TableJob> {
        let read = &mut self.read;
        for columns in [&mut read.columns, &mut read.skip_columns, &mut read.column_names] {
            *columns = columns.iter().flat_map(|list| split_columns(list)).collect();
        }
        (read.rename, read.input_options) =
            (pairs(&self.rename, "--rename")?, pairs(&self.input_option, "--input-option")?);
        Ok(TableJob { write, input: self.input, read: self.read, source: self.source, blank_rows: Default::default() })
    }

    /// The definition of the table that a write of this input would create.
    pub(super) async fn infer(self, shows_progress: bool) -> Result<String> {
        if self.read.format == Some(Format::Debezium) {
            return Err(Error::usage(
                "Debezium's events need a key to be read",
                "see their table with `mergesink write --dry-run`",
            ));
        }
        let mut entry = Entry::from_iter([("mode".to_owned(), json!("append")), ("dry_run".to_owned(), json!(true))]);
        self.add_to(&mut entry)?;
        let job = Job { tables: vec![self.into_table(write_from_json(entry.into())?)?], ..Job::default() };
        job.validate()?;
        let outcomes = job.run(Sink::new(Memory::new()), shows_progress, &watch::channel(false).1).await?;
        let fields = outcomes.iter().flat_map(|outcome| &outcome.report.new_types);
        let fields = fields.map(|(name, spelt)| {
            format!("  {}", json!({"name": name, "type": spelt, "nullable": true, "metadata": {}}))
        });
        Ok(format!("{{\"type\": \"struct\", \"fields\": [\n{}\n]}}\n", fields.collect::<Vec<_>>().join(",\n")))
    }
}

/// Debezium's events bring their own markers, and may be sent again.
pub(super) fn add_debezium_markers(entry: &mut Entry) -> Result<()> {
    if entry.contains_key("op_column") || entry.contains_key("op_map") {
        return Err(Error::usage("Debezium's events have markers of their own", "leave out --op-column and --op-map"));
    }
    let mode = entry.entry("mode").or_insert(json!("cdc")).as_str().and_then(|mode| mode.parse().ok());
    if let Some(other) = mode.filter(|mode| !matches!(mode, Mode::Cdc | Mode::Merge | Mode::Type2)) {
        return Err(Error::usage(format!("mode {other} cannot follow Debezium's events"), "use cdc or type-2"));
    }
    let op_map: Entry = OP_MAP.into_iter().map(|(marker, meaning)| (marker.to_owned(), json!(meaning))).collect();
    entry.extend(
        [("op_column", json!(OP_COLUMN)), ("op_map", op_map.into()), ("upsert", json!(true))]
            .map(|(key, value)| (key.to_owned(), value)),
    );
    Ok(())
}
