//! Builds the parts of a job from options by name, as flags and job files give them.

use std::path::{Path, PathBuf};

use merge_core::kit::{Declaration, Declared, Entry, Kind};
use merge_core::{Error, Mode, Result, TableDef, Write};
use serde_json::{Value, json};

use super::definition::{Job, TableJob};
use super::entry::{as_list, as_text, check_keys, is_true, parse_value, split_columns, take_text};
use super::options::JobOptions;
use super::sources::table_for;
use super::spellings::{jdbc_sink, other_tools_keys};
use crate::connectors::{Connectors, Options};
use crate::files::{Format, ReadOptions, read_text};

impl Job {
    /// A job for one table, from the keys of a job file's entry and of its top. It blocks.
    ///
    /// # Errors
    /// An option is unknown, or its value has another type.
    pub fn of_one_table(
        to: &str,
        mut options: Options,
        input: Vec<PathBuf>,
        mut entry: Entry,
        connectors: &Connectors,
    ) -> Result<Self> {
        for (key, value) in jdbc_sink::take_write_options(&mut options, table_options(connectors, to)) {
            if entry.insert(key.clone(), value).is_some() {
                return Err(Error::usage(format!("`{key}` is given as a flag and as an option"), "keep one of them"));
            }
        }
        imply_mode_of_format(&mut entry);
        if jdbc_sink::implies_mode(&entry, &options) {
            jdbc_sink::translate(&mut entry, options.contains_key("query"))?;
        }
        if !entry.contains_key("mode") {
            return Err(Error::usage("the mode is missing", "give --mode; --help lists them"));
        }
        let job = Self::of_entry(to, options, &mut entry)?;
        Ok(Self { tables: vec![TableJob::of_entry(input, entry, Path::new(""))?], ..job })
    }

    /// A replication from the database at the URL `from`. Each of the `tables` is a source's name, or `SOURCE=TABLE`.
    /// The entry has the options of the job and of all tables. It blocks.
    ///
    /// # Errors
    /// An option is unknown, or its value has another type.
    #[doc(hidden)]
    pub fn of_replication(from: &str, to: &str, options: Options, tables: &[String], mut entry: Entry) -> Result<Self> {
        entry.insert("replicate".to_owned(), true.into());
        let job = Self::of_entry(to, options, &mut entry)?;
        follow_changes_by_default(&mut entry);
        let of_table = |named: Option<&String>| {
            let mut entry = entry.clone();
            if let Some(named) = named {
                let is_outside_quotes = |(at, _): &(usize, &str)| named[..*at].matches('"').count() % 2 == 0;
                let (source, table) = match named.match_indices('=').find(is_outside_quotes) {
                    Some((at, _)) => (&named[..at], named[at + 1..].to_owned()),
                    None => (named.as_str(), table_for(named, to)),
                };
                entry.extend([("source".to_owned(), json!(source)), ("table".to_owned(), json!(table))]);
            }
            TableJob::of_entry(vec![from.into()], entry, Path::new(""))
        };
        let tables = match (tables, job.options.drop) {
            ([], true) => vec![of_table(None)?],
            ([], false) => return Err(Error::usage("no table is named", "list the source's tables")),
            _ => tables.iter().map(Some).map(of_table).collect::<Result<_>>()?,
        };
        Ok(Self { tables, ..job })
    }

    /// A job with no table yet, and with the options that it takes out of the entry.
    pub(crate) fn of_entry(to: &str, mut destination_options: Options, entry: &mut Entry) -> Result<Self> {
        let mut options = take_declared(JobOptions::default(), entry, Path::new(""))?;
        // In a stream, the option `batch_size` is the stream's and not the destination's.
        if options.is_stream()
            && let Some(rows) = destination_options.remove("batch_size")
        {
            options.batch_size.get_or_insert(rows.parse().unwrap_or(0));
        }
        Ok(Self { destination_options, options, ..Self::new(to, Vec::new()) })
    }
}

impl TableJob {
    /// A table from its entry, whose files count from `folder`.
    pub(crate) fn of_entry(input: Vec<PathBuf>, mut entry: Entry, folder: &Path) -> Result<Self> {
        let declared = Write::OPTIONS.iter().chain(ReadOptions::OPTIONS).map(|option| option.name);
        check_keys(&entry, "key", declared.chain(["table", "mode", "input", "rejects"]).chain(other_tools_keys()))?;
        let mode = take_text(&mut entry, "mode")?;
        let mode = mode.ok_or_else(|| Error::usage("`mode` is missing", "add one, such as `mode = \"upsert\"`"))?;
        let write = Write::new(take_text(&mut entry, "table")?.unwrap_or_default(), mode.parse()?);
        let (write, mut read) =
            (take_declared(write, &mut entry, folder)?, take_declared(ReadOptions::default(), &mut entry, folder)?);
        read.source_schema = read.source_schema.map(|path| folder.join(path).display().to_string());
        // What is left is another tool's option, which means nothing without the rest of its kind.
        check_keys(&entry, "key", Write::OPTIONS.iter().map(|option| option.name))?;
        Self::new(write, input, read)
    }
}

/// Gives the entry the mode that its format implies. That of a feed is cdc, unless the entry says otherwise.
pub(crate) fn imply_mode_of_format(entry: &mut Entry) {
    let is_feed = entry.get("format").and_then(|format| format.as_str()?.parse().ok()).is_some_and(Format::is_feed);
    if ["changes", "replicate"].iter().any(|key| entry.get(*key).is_some_and(is_true)) {
        follow_changes_by_default(entry);
    } else if is_feed {
        entry.entry("mode").or_insert(Mode::Cdc.name().into());
    }
}

/// Has a table take its source's changes and new columns, unless the entry says otherwise.
pub(super) fn follow_changes_by_default(entry: &mut Entry) {
    entry.entry("mode").or_insert(Mode::Cdc.name().into());
    entry.entry("schema").or_insert("evolve".into());
}

/// The options that the connector for `url` takes in a table's entry.
pub(crate) fn table_options(connectors: &Connectors, url: &str) -> &'static [&'static str] {
    connectors.find(url).map_or(&[], |connector| connector.table_options)
}

/// Sets the `options` that the entry has, and takes them out of it.
fn take_declared<T: Declared>(mut options: T, entry: &mut Entry, folder: &Path) -> Result<T> {
    for option in T::OPTIONS {
        if let Some(value) = entry.get_mut(option.name) {
            *value = in_its_type(option, value.take(), folder)?;
        }
    }
    options.take_from(entry).map(|()| options)
}

/// A value as people and variables give it, in the type of its option. One that has no such reading stays as it is.
pub(crate) fn in_its_type(option: &Declaration, value: Value, folder: &Path) -> Result<Value> {
    Ok(match (option.kind, value) {
        (Kind::TableDef, Value::String(json)) if json.trim_start().starts_with('{') => json.parse::<TableDef>()?.into(),
        (Kind::TableDef, Value::String(path)) => read_table_def(&folder.join(path))?.into(),
        (Kind::Number, Value::String(text)) => {
            let fraction = || serde_json::Number::from_f64(text.parse().ok()?);
            text.parse::<u64>().ok().map(Into::into).or_else(fraction).map_or_else(|| json!(text), Value::Number)
        }
        (Kind::Flag, Value::String(text)) => {
            text.to_lowercase().parse::<bool>().map_or_else(|_| json!(text), Value::from)
        }
        (Kind::Text, Value::Number(number)) => number.to_string().into(),
        (Kind::Columns, Value::String(list)) if option.is_comma_separated => json!(split_columns(&list)),
        (Kind::Texts, Value::Object(members)) if option.value_name.contains('=') => {
            let pair = |(name, value): (&String, &Value)| {
                Some(format!("\"{}\"={}", name.replace('"', "\"\""), as_text(value)?))
            };
            members.iter().map(|member| json!(pair(member))).collect()
        }
        (Kind::Lookups, Value::Object(members)) => {
            let lookup = |(name, value): (String, Value)| match value {
                Value::String(text) => Ok((name, parse_value(&text, &option.flag())?)),
                value => Ok::<_, Error>((name, value)),
            };
            members.into_iter().map(lookup).collect::<Result<Entry>>()?.into()
        }
        (Kind::Columns | Kind::Texts, value) => {
            as_list(value).as_array().into_iter().flatten().map(|item| json!(as_text(item))).collect()
        }
        (Kind::Pairs, Value::Object(members)) => {
            members.iter().map(|(name, value)| (name.clone(), json!(as_text(value)))).collect()
        }
        (_, value) => value,
    })
}

pub(crate) fn read_table_def(path: &Path) -> Result<TableDef> {
    read_text(path)?.parse()
}
