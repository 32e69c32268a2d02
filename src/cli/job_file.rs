//! Reads a job file: TOML with `to`, `[options]` and one `[[tables]]` entry per table.

use std::path::{Path, PathBuf};

use merge_core::{Error, ErrorKind, Mode, Result, Write};
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde_json::{Value, json};

use super::args::{RunArguments, percentage, split_columns};
use super::entry::{Entry, as_list, as_text, parse, take_flag, take_text};
use super::input_flags::add_debezium_markers;
use super::job::{Job, TableJob, read_table_def, write_from_json};
use super::spellings::{self, jdbc_sink, kinetica_load, kinetica_table};
use super::stream_flags;
use crate::Options;
use crate::connectors::scheme;
use crate::files::{self, ReadOptions};
use crate::paths::check_is_path;

/// At the top of the file, these and the options of reading hold for every table.
const SHARED_KEYS: [&str; 13] = [
    "batch_id",
    "batch_number",
    "reapply",
    "watermark_column",
    "input",
    "dry_run",
    "on_error",
    "max_rejects",
    "rejects_table",
    "decimal_mark",
    "date_format",
    "time_format",
    "timestamp_format",
];

/// The options that name a file, whose path counts from the job file's folder.
const FILE_OPTIONS: [&str; 5] =
    ["password_file", "private_key_file", "private_key_path", "token_file", "token_file_path"];

/// Flags win over the file.
pub(super) fn load(arguments: &RunArguments) -> Result<Job> {
    let path = arguments.job.as_path();
    let folder = path.parent().unwrap_or(Path::new(""));
    let mut top = parse(path)?;
    let mut connection = jdbc_sink::take_connection(&mut top);
    let of_reading = defaults_of(&ReadOptions::default());
    check_keys(
        &top,
        "key at the top of the job file",
        ["to", "options", "tables", "loads", "skip_other_sources", "rejects"]
            .into_iter()
            .chain(SHARED_KEYS)
            .chain(of_reading.keys().map(String::as_str))
            .chain(stream_flags::KEYS),
    )?;
    let stream = arguments.stream.clone().or_from(&mut top)?;
    let skips_other_sources = take_flag(&mut top, "skip_other_sources")?.unwrap_or_default();
    let mut entries: Vec<Entry> =
        top.remove("tables").and_then(|tables| serde_json::from_value(tables).ok()).unwrap_or_default();
    let loads = top.remove("loads").map(serde_json::from_value::<Vec<Entry>>).transpose();
    let loads = loads
        .map_err(|_| Error::usage("`loads` is no list of tables", "start each entry with [[loads]]"))?
        .unwrap_or_default();
    if cfg!(not(feature = "kinetica")) && !loads.is_empty() {
        return Err(Error::usage("[[loads]] are Kinetica's", "build mergesink with the feature `kinetica`"));
    }
    if entries.is_empty() && loads.is_empty() {
        return Err(Error::usage(
            format!("{} lists no tables", path.display()),
            "start each table's entry with [[tables]]",
        ));
    }
    if !loads.is_empty() && (arguments.batch.dry_run || top.contains_key("dry_run")) {
        return Err(Error::usage(
            "a dry run cannot try [[loads]]",
            "give each of them `ingestion_mode = \"dry_run\"` instead",
        ));
    }
    let mut rejects = take_text(&mut top, "rejects")?;
    for entry in &mut entries {
        if take_text(entry, "rejects")?.is_some_and(|own| *rejects.get_or_insert(own.clone()) != own) {
            return Err(Error::usage("the job names two reject files", "give `rejects` once, at its top"));
        }
    }
    join_options(&mut connection, &mut top, &mut entries)?;
    let (url, to) = (take_text(&mut connection, "url")?, take_text(&mut top, "to")?);
    if url.is_some() && to.is_some() {
        return Err(Error::usage("`url` and `to` mean the same, and the job has both", "keep one of them"));
    }
    top.extend(connection.shift_remove_entry("primary_keys"));
    let mut options = Options::new();
    flatten_options("", connection.into(), &mut options)?;
    let destination = to.clone().or(url.clone()).unwrap_or_default();
    top.extend(jdbc_sink::take_write_options(&mut options, &destination));

    let (has_url, mut to) = (url.is_some(), to.or(url));
    let mut tables = Vec::new();
    for (position, mut entry) in entries.into_iter().enumerate() {
        let own_folder = spellings::translate(&mut entry)?;
        for (key, value) in &top {
            entry.entry(key).or_insert_with(|| value.clone());
        }
        if entry.get("format").is_some_and(|format| format == "debezium") {
            add_debezium_markers(&mut entry)?;
        }
        kinetica_table::take_options(&mut entry, &mut options, &destination)?;
        let is_load = kinetica_load::translate(&mut entry)?;
        if has_url || jdbc_sink::implies_mode(&entry, &options) {
            jdbc_sink::translate(&mut entry, options.contains_key("query"))?;
        }
        let given = json!(arguments.batch).as_object().cloned().unwrap_or_default();
        entry.extend(given.into_iter().filter(|(_, value)| !value.is_null() && *value != json!(false)));
        let name =
            entry.get("table").and_then(Value::as_str).map_or_else(|| format!("entry {}", position + 1), str::to_owned);
        let mut table = table_job(entry, folder).map_err(|error| error.in_table(&name))?;
        table.read.usual_null_string = is_load.then_some("\\N");
        match own_folder {
            Some(own) => {
                let location = resolve_location(own, folder).map_err(|error| error.in_table(&name))?;
                options.insert(format!("location.{}", table.write.table()), location);
            }
            None if to.is_none() => {
                return Err(Error::usage("the job file does not say where to write", "add `to = \"URL\"` at its top"));
            }
            None => {}
        }
        tables.push(table);
    }

    for (_, path) in
        options.iter_mut().filter(|(name, path)| FILE_OPTIONS.contains(&name.as_str()) && !path.starts_with("~/"))
    {
        *path = folder.join(&path).display().to_string();
    }
    Ok(Job {
        to: resolve(to.get_or_insert_with(|| ".".to_owned()), folder)?,
        stream: stream.settings(&mut options)?,
        skips_other_sources,
        rejects: rejects.map(|path| folder.join(path)),
        options,
        tables,
        #[cfg(feature = "kinetica")]
        loads: loads.into_iter().map(|entry| super::kinetica::Task::of_entry(entry, folder)).collect::<Result<_>>()?,
    })
}

/// Adds those under `[options]` and in the entries to the options of the `connection`.
fn join_options(connection: &mut Entry, top: &mut Entry, entries: &mut [Entry]) -> Result<()> {
    let listed = top.remove("options").map(serde_json::from_value::<Entry>).transpose();
    let listed = listed.map_err(|_| Error::usage("`options` is not a table", "put the options under [options]"))?;
    for (key, value) in entries.iter_mut().flat_map(jdbc_sink::take_connection).chain(listed.unwrap_or_default()) {
        if connection.insert(key.clone(), value.clone()).is_some_and(|other| other != value) {
            return Err(Error::usage(
                format!("the job gives `{key}` two values, but a write has one connection"),
                "make two jobs of it",
            ));
        }
    }
    Ok(())
}

/// The path in a SQLite URL, and its parameters.
pub(super) fn sqlite_file(url: &str) -> Option<(PathBuf, &str)> {
    let has = |prefix: &&str| url.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix));
    let rest = &url[["jdbc:sqlite:", "sqlite:"].into_iter().find(has)?.len()..];
    let (file, parameters) = rest.split_at(rest.find('?').unwrap_or(rest.len()));
    let file =
        file.strip_prefix("file:").map_or(file.into(), |encoded| percent_decode_str(encoded).decode_utf8_lossy());
    let file = file.strip_prefix("//").unwrap_or(&file);
    (!file.is_empty() && !file.starts_with(':')).then(|| (file.into(), parameters))
}

/// A destination that is a path counts from the job file's folder, and so does a SQLite file.
fn resolve(to: &str, folder: &Path) -> Result<String> {
    if let Some((file, parameters)) = sqlite_file(to) {
        let path = folder.join(file).display().to_string();
        return Ok(format!("sqlite:file:{}{parameters}", utf8_percent_encode(&path, NON_ALPHANUMERIC)));
    }
    if scheme(to).is_some() || to.is_empty() { Ok(to.to_owned()) } else { resolve_path(to, folder) }
}

/// With `./` before it, the job's own folder is taken for a path whatever its name.
fn resolve_path(path: &str, folder: &Path) -> Result<String> {
    check_is_path(path).map(|()| Path::new(".").join(folder).join(path).display().to_string())
}

fn resolve_location(own: String, folder: &Path) -> Result<String> {
    match (merge_cloud::split(&own), scheme(&own)) {
        (Some(_), _) => Ok(own),
        (None, None) => resolve_path(&own, folder),
        (None, Some(_)) => {
            Err(Error::usage("`delta_file_path` is a URL of no cloud store", "give a path, or s3://, az:// or gs://"))
        }
    }
}

/// TOML reads `delta.appendOnly = true` as a nested table.
fn flatten_options(name: &str, value: Value, options: &mut Options) -> Result<()> {
    let Value::Object(members) = value else {
        options.insert(
            name.to_owned(),
            as_text(&value)
                .or_else(|| kinetica_table::column_list(name, &value))
                .ok_or_else(|| Error::usage(format!("the option `{name}` is a list"), "give it one value"))?,
        );
        return Ok(());
    };
    let dot = if name.is_empty() { "" } else { "." };
    members.into_iter().try_for_each(|(key, value)| flatten_options(&format!("{name}{dot}{key}"), value, options))
}

fn defaults_of(options: &impl serde::Serialize) -> Entry {
    json!(options).as_object().cloned().unwrap_or_default()
}

fn table_job(mut entry: Entry, folder: &Path) -> Result<TableJob> {
    let (of_write, of_reading) = (defaults_of(&Write::new("", Mode::Append)), defaults_of(&ReadOptions::default()));
    let known = of_write.keys().chain(of_reading.keys()).map(String::as_str).chain(["input", "source", "rejects"]);
    check_keys(&entry, "key", known.chain(spellings::keys()))?;

    let input: Option<Vec<String>> =
        entry.remove("input").and_then(|input| serde_json::from_value(as_list(input)).ok());
    let input = input
        .filter(|paths| !paths.is_empty())
        .ok_or_else(|| Error::usage("`input` is missing", "give a path, or a list of them"))?;
    let input = input
        .iter()
        .map(PathBuf::from)
        .map(|path| if path == Path::new("-") || files::is_in_cloud(&path) { path } else { folder.join(path) });
    let source = take_text(&mut entry, "source")?;

    let (mut write, mut read) = (Entry::new(), Entry::new());
    for (key, value) in entry {
        let is_of_reading = of_reading.contains_key(&key);
        let value = in_its_type(&key, value, of_reading.get(&key).or(of_write.get(&key)), folder)?;
        // One key at a time, because serde's errors do not say which key they are about.
        let mut alone = json!({"mode": "append"});
        alone[&key] = value.clone();
        let checked = if is_of_reading {
            serde_json::from_value::<ReadOptions>(alone).map(drop)
        } else {
            serde_json::from_value::<Write>(alone).map(drop)
        };
        checked.map_err(|error| Error::new(ErrorKind::Usage, format!("`{key}`: {error}")))?;
        if is_of_reading { &mut read } else { &mut write }.insert(key, value);
    }
    if !write.contains_key("mode") {
        return Err(Error::usage("`mode` is missing", "add one, such as `mode = \"upsert\"`"));
    }
    let read = serde_json::from_value(read.into()).map_err(|error| Error::new(ErrorKind::Usage, error.to_string()))?;
    Ok(TableJob {
        write: write_from_json(write.into())?,
        input: input.collect(),
        read,
        source,
        blank_rows: Default::default(),
    })
}

/// A value as people and variables give it, in the type of its key, which the `default` shows.
fn in_its_type(key: &str, value: Value, default: Option<&Value>, folder: &Path) -> Result<Value> {
    Ok(match (key, value, default) {
        ("table_def", Value::String(json), _) if json.trim_start().starts_with('{') => {
            json!(json.parse::<merge_core::TableDef>()?)
        }
        ("table_def", Value::String(path), _) => json!(read_table_def(&folder.join(path))?),
        ("batch_number" | "max_rejects" | "limit" | "skip_lines", Value::String(digits), _) => {
            digits.parse::<u64>().map_or_else(|_| json!(digits), Value::from)
        }
        ("max_delete_percent", Value::String(digits), _) => {
            percentage(&digits).map_or_else(|_| json!(digits), Value::from)
        }
        ("batch_id" | "as_of" | "open_end" | "unchanged_value" | "null_string", Value::Number(number), _) => {
            number.to_string().into()
        }
        ("columns" | "skip_columns" | "column_names", Value::String(list), _) => json!(split_columns(&list)),
        (_, Value::String(flag), Some(Value::Bool(_))) => {
            flag.to_lowercase().parse::<bool>().map_or_else(|_| json!(flag), Value::from)
        }
        (_, Value::Object(members), Some(Value::Object(_))) => {
            members.iter().map(|(name, value)| (name.clone(), json!(as_text(value)))).collect()
        }
        (_, value, Some(Value::Array(_))) => {
            as_list(value).as_array().into_iter().flatten().map(|item| json!(as_text(item))).collect()
        }
        (_, value, _) => value,
    })
}

fn check_keys<'a>(entry: &Entry, what: &str, known: impl Iterator<Item = &'a str>) -> Result<()> {
    let known: Vec<&str> = known.collect();
    entry
        .keys()
        .find(|key| !known.contains(&key.as_str()))
        .map_or(Ok(()), |key| Err(Error::unknown_name(what, key, known)))
}
