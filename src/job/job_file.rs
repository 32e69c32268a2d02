//! Reads a job file: TOML with `to`, `[options]`, `[defaults]` and one `[[tables]]` entry per table.

use std::path::{Path, PathBuf};

use merge_core::kit::{Declared, Entry, Reach};
use merge_core::{Error, Mode, Result, Write};
use serde_json::Value;
use toml::de::DeTable;

use super::definition::{Job, TableJob};
use super::entry::{as_list, as_text, check_keys, is_true, line_at, take_text, to_entry};
use super::from_entry::{follow_changes_by_default, imply_mode_of_format, table_options};
use super::lines::Lines;
use super::options::JobOptions;
use super::places::{resolve_destination, resolve_location, resolve_warehouse, sqlite_file};
use super::sources::table_for;
use super::spellings::{jdbc_sink, load_options, other_tools_keys, translate_entry};
use crate::connectors::{Connectors, Options, is_database, is_delta, is_iceberg};
use crate::files::{ReadOptions, Rows, is_in_cloud, read_text};

/// The options that name a file, whose path counts from the job file's folder.
const FILE_OPTIONS: [&str; 5] =
    ["password_file", "private_key_file", "private_key_path", "token_file", "token_file_path"];

/// What one run of a job has in place of its own.
#[derive(Default, derive_more::Debug, serde::Deserialize)]
#[debug("Overrides")]
#[serde(default)]
pub struct Overrides {
    /// Options of the job, or of all its tables.
    pub flags: Entry,
    /// The destination, which counts from the current folder.
    pub to: Option<String>,
    /// Options of the destination.
    pub options: Options,
    /// The only tables to write. None means all.
    pub tables: Vec<String>,
}

impl Job {
    /// The job of a TOML file. It blocks.
    ///
    /// # Errors
    /// The file cannot be read, or a key or a value is wrong.
    pub fn from_file(path: impl AsRef<Path>, connectors: &Connectors) -> Result<Self> {
        Self::from_file_with(path.as_ref(), Overrides::default(), connectors)
    }

    /// The same for one run, whose flags win over the file.
    #[doc(hidden)]
    pub fn from_file_with(path: &Path, overrides: Overrides, connectors: &Connectors) -> Result<Self> {
        let (top, lines) = parse(path)?;
        Self::of_keys(top, Some((path, lines)), Vec::new(), overrides, connectors)
    }

    /// The job of a program that gives a job file's keys. A table that has `rows` at its position needs no `input`.
    #[doc(hidden)]
    pub fn from_keys(
        top: Entry,
        rows: Vec<Option<Rows>>,
        overrides: Overrides,
        connectors: &Connectors,
    ) -> Result<Self> {
        Self::of_keys(top, None, rows, overrides, connectors)
    }

    fn of_keys(
        top: Entry,
        origin: Option<(&Path, Lines)>,
        rows: Vec<Option<Rows>>,
        overrides: Overrides,
        connectors: &Connectors,
    ) -> Result<Self> {
        let Overrides { flags, to, options, tables: wanted } = overrides;
        let ((path, lines), mut rows) = (origin.unzip(), rows.into_iter());
        let folder = path.and_then(Path::parent).unwrap_or(Path::new(""));
        let explain = |error: Error, entry: Option<usize>| match &lines {
            Some(lines) => lines.explain(error, entry),
            None => error,
        };
        let mut file =
            JobFile::read(top, path.unwrap_or(Path::new("the job"))).map_err(|error| explain(error, None))?;
        file.to = to.clone().or(file.to);
        let (mut of_job, of_writes): (Entry, Entry) = flags.into_iter().partition(|(key, _)| is_job_option(key));
        if !file.loads.is_empty() && (of_writes.contains_key("dry_run") || file.top.contains_key("dry_run")) {
            let remedy = "give each of them `ingestion_mode = \"dry_run\"` instead";
            return Err(Error::usage("a dry run cannot try [[loads]]", remedy));
        }
        for (key, value) in std::mem::take(&mut file.top) {
            if is_job_option(&key) { &mut of_job } else { &mut file.top }.entry(key).or_insert(value);
        }
        if of_job.get("replicate").is_some_and(is_true) {
            file.name_replicated_tables();
        }
        let own_options = table_options(connectors, file.to.as_deref().unwrap_or_default());
        flatten_options("", std::mem::take(&mut file.connection).into(), own_options, &mut file.options)?;
        file.top.extend(jdbc_sink::take_write_options(&mut file.options, own_options));

        let mut tables = Vec::new();
        for (position, entry) in std::mem::take(&mut file.tables).into_iter().enumerate() {
            let table = file.table(position, (entry, rows.next().flatten()), &of_writes, own_options, folder);
            tables.push(TableJob { entry: Some(position), ..table.map_err(|error| explain(error, Some(position)))? });
        }
        if !wanted.is_empty() {
            (tables, file.loads) = (only(tables, &wanted)?, Vec::new());
        }
        for (_, path) in file
            .options
            .iter_mut()
            .filter(|(name, path)| FILE_OPTIONS.contains(&name.as_str()) && !path.starts_with("~/"))
        {
            *path = folder.join(&path).display().to_string();
        }
        if let Some(warehouse) = file.options.get_mut("warehouse")
            && to.as_deref().or(file.to.as_deref()).is_some_and(|url| is_iceberg(url) && sqlite_file(url).is_some())
        {
            *warehouse = resolve_warehouse(warehouse, folder);
        }
        file.options.extend(options);
        let to = to.map_or_else(|| resolve_destination(file.to.as_deref().unwrap_or("."), folder), Ok)?;
        let loads = file.loads.into_iter().map(|entry| match connectors.find(&to)?.read_load {
            Some(read) => read(entry, folder),
            None => Err(Error::usage("the destination runs no [[loads]]", "write its files with [[tables]]")),
        });
        let loads = loads.collect::<Result<_>>()?;
        let job = Self::of_entry(&to, file.options, &mut of_job).map_err(|error| explain(error, None))?;
        let mut job = Self { tables, loads, lines, ..job };
        job.options.rejects = job.options.rejects.map(|path| folder.join(path).display().to_string());
        Ok(job)
    }
}

/// The tables of these names, in the file's order.
fn only(mut tables: Vec<TableJob>, wanted: &[String]) -> Result<Vec<TableJob>> {
    let is_it = |table: &TableJob, name: &String| table.write.table.eq_ignore_ascii_case(name);
    if let Some(name) = wanted.iter().find(|name| !tables.iter().any(|table| is_it(table, name))) {
        return Err(Error::unknown_name("table of the job", name, tables.iter().map(|table| table.write.table())));
    }
    tables.retain(|table| wanted.iter().any(|name| is_it(table, name)));
    Ok(tables)
}

/// Gives an entry those of the `defaults` that it lacks, and that its mode has a use for.
fn add_defaults(entry: &mut Entry, defaults: &Entry) {
    let mode = entry.get("mode").or(defaults.get("mode")).and_then(|mode| mode.as_str()?.parse::<Mode>().ok());
    for (key, value) in defaults {
        let option = Write::OPTIONS.iter().find(|option| option.name == key);
        if option.zip(mode).is_none_or(|(option, mode)| option.is_for(mode.name())) {
            entry.entry(key).or_insert_with(|| value.clone());
        }
    }
}

fn is_job_option(key: &str) -> bool {
    JobOptions::OPTIONS.iter().any(|option| option.name == key)
}

/// A job file, taken apart.
struct JobFile {
    to: Option<String>,
    /// Whether that was spelt `url`, which makes the entries those of a JDBC sink.
    has_url: bool,
    /// The destination's options as the file nests them, and by their full names.
    connection: Entry,
    options: Options,
    /// The options of the job, and those that hold for every table.
    top: Entry,
    defaults: Entry,
    tables: Vec<Entry>,
    loads: Vec<Entry>,
}

impl JobFile {
    fn read(mut top: Entry, path: &Path) -> Result<Self> {
        let shared_input = top.get("defaults").and_then(|defaults| defaults.get("input")).or(top.get("input")).cloned();
        let mut connection = take_connection(&mut top, shared_input.as_ref());
        let of_writes = Write::OPTIONS.iter().filter(|option| option.reach >= Reach::Job);
        let declared = of_writes.chain(ReadOptions::OPTIONS).chain(JobOptions::OPTIONS).map(|option| option.name);
        check_keys(
            &top,
            "key at the top of the job file",
            declared.chain(["to", "options", "defaults", "tables", "loads", "input"]),
        )?;
        let mut tables: Vec<Entry> =
            top.remove("tables").and_then(|tables| serde_json::from_value(tables).ok()).unwrap_or_default();
        let loads = top.remove("loads").map_or(Ok(Vec::new()), serde_json::from_value::<Vec<Entry>>);
        let loads =
            loads.map_err(|_| Error::usage("`loads` is no list of tables", "start each entry with [[loads]]"))?;
        if tables.is_empty() && loads.is_empty() {
            return Err(Error::usage(
                format!("{} lists no tables", path.display()),
                "start each table's entry with [[tables]]",
            ));
        }
        let defaults = top.remove("defaults").map_or(Ok(Entry::new()), serde_json::from_value::<Entry>);
        let defaults = defaults.map_err(|_| Error::usage("`defaults` is not a table", "put them under [defaults]"))?;
        // Other tools' keys are translated together with the entry's own.
        let is_early = |key: &String| key == "rejects" || other_tools_keys().any(|other| other == key);
        let (early, defaults): (Entry, Entry) = defaults.into_iter().partition(|(key, _)| is_early(key));
        tables.iter_mut().for_each(|entry| add_defaults(entry, &early));
        for own in tables.iter_mut().filter_map(|entry| entry.shift_remove("rejects")) {
            if *top.entry("rejects").or_insert(own.clone()) != own {
                return Err(Error::usage("the job names two reject files", "give `rejects` once, at its top"));
            }
        }
        join_options(&mut connection, &mut top, &mut tables, shared_input.as_ref())?;
        let (url, to) = (take_text(&mut connection, "url")?, take_text(&mut top, "to")?);
        if url.is_some() && to.is_some() {
            return Err(Error::usage("`url` and `to` mean the same, and the job has both", "keep one of them"));
        }
        top.extend(connection.shift_remove_entry("primary_keys"));
        Ok(Self {
            has_url: url.is_some(),
            to: to.or(url),
            connection,
            options: Options::new(),
            top,
            defaults,
            tables,
            loads,
        })
    }

    /// Gives a replication's tables their usual mode, and the names of their sources.
    fn name_replicated_tables(&mut self) {
        follow_changes_by_default(&mut self.defaults);
        for entry in &mut self.tables {
            if let Some(source) = entry.get("source").and_then(as_text) {
                entry.entry("table").or_insert(table_for(&source, self.to.as_deref().unwrap_or_default()).into());
            }
        }
    }

    /// The table of an entry. What it says of the destination joins the options.
    fn table(
        &mut self,
        position: usize,
        (mut entry, rows): (Entry, Option<Rows>),
        flags: &Entry,
        own_options: &[&str],
        folder: &Path,
    ) -> Result<TableJob> {
        let names_database = entry.contains_key("delta_db");
        let own_folder = translate_entry(&mut entry)?;
        if entry.contains_key("format") || entry.contains_key("changes") {
            imply_mode_of_format(&mut entry);
        }
        add_defaults(&mut entry, &self.defaults);
        for (key, value) in &self.top {
            entry.entry(key).or_insert_with(|| value.clone());
        }
        imply_mode_of_format(&mut entry);
        take_table_options(&mut entry, own_options, &mut self.options)?;
        let is_load = load_options::translate(&mut entry)?;
        if self.has_url || jdbc_sink::implies_mode(&entry, &self.options) {
            jdbc_sink::translate(&mut entry, self.options.contains_key("query"))?;
        }
        entry.extend(flags.clone());
        let name = entry.get("table").and_then(as_text).unwrap_or_else(|| format!("entry {}", position + 1));
        let input = take_input(&mut entry, folder);
        let table =
            TableJob::of_entry(input, entry, folder).and_then(|table| match table.input.is_empty() && rows.is_none() {
                true => Err(Error::usage("`input` is missing", "give a path, or a list of them")),
                false => Ok(TableJob { rows, ..table }),
            });
        let mut table = table.map_err(|error| error.in_table(&name))?;
        for (_, path) in table.read.input_options.iter_mut().filter(|(name, _)| FILE_OPTIONS.contains(&name.as_str())) {
            *path = folder.join(&path).display().to_string();
        }
        table.read.usual_null_string = is_load.then_some("\\N");
        if names_database && self.to.as_deref().is_none_or(is_delta) {
            self.options.entry(format!("register.{}", table.write.table)).or_insert_with(|| "true".to_owned());
        }
        if let Some(own) = own_folder {
            let location = resolve_location(own, folder).map_err(|error| error.in_table(&name))?;
            self.options.insert(format!("location.{}", table.write.table), location);
        } else if self.to.is_none() {
            return Err(Error::usage("the job file does not say where to write", "add `to = \"URL\"` at its top"));
        }
        Ok(table)
    }
}

fn take_input(entry: &mut Entry, folder: &Path) -> Vec<PathBuf> {
    let paths: Option<Vec<PathBuf>> =
        entry.remove("input").and_then(|input| serde_json::from_value(as_list(input)).ok());
    let from_folder = |path: PathBuf| match path.to_str().filter(|url| is_database(url)) {
        Some(url) => resolve_destination(url, folder).map_or(path, PathBuf::from),
        None if path == Path::new("-") || is_in_cloud(&path) => path,
        None => folder.join(path),
    };
    paths.into_iter().flatten().map(from_folder).collect()
}

/// Moves the connector's `own` options out of a table's entry, and into the destination's as `NAME.TABLE`.
/// With no key and no mode, `primary_keys` stays too, and means what it does to a JDBC sink.
fn take_table_options(entry: &mut Entry, own: &[&str], options: &mut Options) -> Result<()> {
    let table = entry.get("table").and_then(as_text).unwrap_or_default();
    for &key in own {
        let stays = key == "primary_keys" && !entry.contains_key("mode") && !entry.contains_key("key");
        if let Some(value) = if stays { entry.get(key).cloned() } else { entry.shift_remove(key) } {
            flatten_options(&format!("{key}.{table}"), value, own, options)?;
        }
    }
    Ok(())
}

/// Takes out the destination's options. Where the input is a database, `query` is what to read from that, and stays.
fn take_connection(entry: &mut Entry, shared_input: Option<&Value>) -> Entry {
    let input = entry.get("input").or(shared_input).map(|input| as_list(input.clone()));
    let reads_database = input.is_some_and(|list| list[0].as_str().is_some_and(is_database));
    let mut connection = jdbc_sink::take_connection(entry);
    if reads_database {
        entry.extend(connection.shift_remove_entry("query"));
    }
    connection
}

/// Adds the options under `[options]` and in the entries to those of the `connection`.
fn join_options(connection: &mut Entry, top: &mut Entry, entries: &mut [Entry], input: Option<&Value>) -> Result<()> {
    let listed = top.remove("options").map(serde_json::from_value::<Entry>).transpose();
    let listed = listed.map_err(|_| Error::usage("`options` is not a table", "put the options under [options]"))?;
    for (key, value) in
        entries.iter_mut().flat_map(|entry| take_connection(entry, input)).chain(listed.unwrap_or_default())
    {
        if connection.insert(key.clone(), value.clone()).is_some_and(|other| other != value) {
            return Err(Error::usage(
                format!("the job gives `{key}` two values, but a write has one connection"),
                "make two jobs of it",
            ));
        }
    }
    Ok(())
}

/// Adds an option by its full name, since TOML reads `delta.appendOnly = true` as a nested table. The connector's `own`
/// options of a table may be lists.
fn flatten_options(name: &str, value: Value, own: &[&str], options: &mut Options) -> Result<()> {
    let text = match value {
        Value::Object(members) => {
            let dot = if name.is_empty() { "" } else { "." };
            return members
                .into_iter()
                .try_for_each(|(key, value)| flatten_options(&format!("{name}{dot}{key}"), value, own, options));
        }
        Value::Array(items) if own.iter().any(|key| name.starts_with(key)) => {
            items.iter().map(as_text).collect::<Option<Vec<_>>>().map(|items| items.join(","))
        }
        value => as_text(&value),
    };
    let text = text.ok_or_else(|| Error::usage(format!("the option `{name}` is a list"), "give it one value"))?;
    options.insert(name.to_owned(), text);
    Ok(())
}

/// A job file's entries, and the lines that they are on.
fn parse(path: &Path) -> Result<(Entry, Lines)> {
    let text = read_text(path)?;
    // The parser's own message quotes the line, which may hold a password.
    let table = DeTable::parse(&text).map_err(|error| {
        let line = line_at(&text, error.span().map_or(0, |span| span.start));
        let cause = format!("{} line {line} is not TOML: {}", path.display(), error.message());
        Error::usage(cause, "save it as UTF-8 with straight quotes, and put a path with backslashes in 'single quotes'")
    })?;
    let locate = |offset: usize| format!("{} line {}", path.display(), line_at(&text, offset));
    Ok((to_entry(table.get_ref(), &locate)?, Lines::new(path, &text, table.get_ref())))
}
