//! The options that say how an input is read. Flags and the keys of job files are derived from this declaration.

use std::collections::BTreeMap;
use std::fmt;

use encoding_rs::Encoding;
use merge_core::kit::{Declaration, Declared};
use merge_core::{Error, Result};

merge_core::declare_choice! {
    /// The format of an input.
    pub enum Format as "format" {
        /// Parquet.
        Parquet = "parquet",
        /// Delimited text.
        Csv = "csv" | "delimited-text",
        /// JSON objects: one on each line, or an array of them.
        Jsonl = "jsonl" | "ndjson" | "json",
        /// An Arrow IPC file or stream.
        Arrow = "arrow" | "ipc",
        /// An Avro container file.
        Avro = "avro",
        /// An Excel workbook.
        Xlsx = "xlsx",
        /// Debezium's change events, as JSON.
        Debezium = "debezium",
        /// Maxwell's change events.
        Maxwell = "maxwell",
        /// Canal's flat messages.
        Canal = "canal",
        /// The output of PostgreSQL's plugin wal2json, in either of its formats.
        Wal2json = "wal2json",
        /// The CSV or Parquet files that AWS DMS writes for one table.
        Dms = "dms",
        /// A Delta table.
        Delta = "delta",
    }
}

merge_core::declare_choice! {
    /// What decides the order of a folder's files.
    #[derive(Default)]
    pub enum FileOrder as "order of files" {
        /// Their names, with the numbers in them taken as numbers.
        #[default]
        Name = "name",
        /// The times at which they came. Their names mean nothing.
        Arrival = "arrival",
    }
}

impl Format {
    /// Whether it is a log of JSON events, which may be those of several tables.
    pub(crate) fn has_events(self) -> bool {
        EVENTS.contains(&self.name())
    }

    /// Whether it is a change feed with markers of its own.
    pub(crate) fn is_feed(self) -> bool {
        self.has_events() || self == Self::Dms
    }
}

const CSV: &[&str] = &["csv"];
const SHEETS: &[&str] = &["csv", "xlsx"];
const EVENTS: &[&str] = &["debezium", "maxwell", "canal", "wal2json"];
const TEXT: &[&str] = &["csv", "jsonl", "debezium", "maxwell", "canal", "wal2json"];
const ROWS: &[&str] = &["parquet", "csv", "jsonl", "arrow", "avro", "xlsx"];
/// What stands for the format of a database's rows.
pub(crate) const DATABASE: &str = "database";
const ROWS_OR_TABLES: &[&str] = &["parquet", "csv", "jsonl", "arrow", "avro", "xlsx", "delta", DATABASE];
const OF_SEVERAL_TABLES: &[&str] = &["debezium", "maxwell", "canal", "wal2json", "delta", DATABASE];

merge_core::declare_options! {
    /// How an input is read. Each option is a field to read, and a method to set.
    pub struct ReadOptions {
        /// The null string of a CSV file in another tool's spelling. Other formats do not mind it.
        #[serde(skip)]
        pub(crate) usual_null_string: Option<&'static str>,
    }

    "Reading" {
        /// The input's format, where its name does not tell: parquet, csv, jsonl, arrow, avro, xlsx, debezium, maxwell, canal, wal2json, dms or delta.
        format: Option<Format> = value("FORMAT"),
        /// The encoding of text without a byte-order mark, such as windows-1252.
        encoding: Option<String> = value("NAME").default("utf-8").only_for(TEXT),
        /// The columns to load, by name, position from 1 or range, as in id,4,7..9.
        columns: Vec<String> = value("COLUMNS").comma_separated().only_for(ROWS_OR_TABLES),
        /// The columns to leave out.
        skip_columns: Vec<String> = value("COLUMNS").comma_separated().only_for(ROWS_OR_TABLES),
        /// Match the input's columns to the table's by position, whatever their names.
        by_position: bool = only_for(ROWS),
        /// Give a column, by name or position, another name.
        rename: BTreeMap<String, String> = value("OLD=NEW").only_for(ROWS_OR_TABLES),
        /// Make a column PARENT_MEMBER of each member of a struct or a JSON object.
        flatten: bool = only_for(ROWS),
        /// Take a member that a JSON object leaves out for NULL, if other objects of the write have it.
        omitted_is_null: bool = only_for(&["jsonl"]),
        /// What orders a folder's files: name, or arrival if their names mean nothing.
        file_order: FileOrder = value("ORDER").default("name"),
        /// Read at most this many rows.
        limit: Option<u64> = value("ROWS").only_for(ROWS_OR_TABLES),
        /// An option of the input's cloud store, database or Delta table.
        input_options as input_option: BTreeMap<String, String> = long("input-option").value("NAME=VALUE"),
        /// The table to read from a database, or whose events to take from a feed, as TABLE or SCHEMA.TABLE.
        source: Option<String> = value("NAME").only_for(OF_SEVERAL_TABLES),
        /// The types of events that lack their schema: one event that has it, or a table definition.
        source_schema: Option<String> = value("FILE").only_for(&["debezium", "maxwell"]),
    }

    "Databases and Delta tables" {
        /// Read the rows of this query.
        query: Option<String> = value("SQL").with_dashes().only_for(&[DATABASE]),
        /// Read on from last time by this column, such as updated_at or a serial number.
        cursor: Option<String> = value("COLUMN").only_for(&[DATABASE]),
        /// How far back a cursor looks for rows that were committed late, as a time or a number.
        cursor_lag: Option<String> = value("LAG").default("1h or 10000; on PostgreSQL, by its open transactions").only_for(&[DATABASE]),
        /// The name under which the table stores its cursor.
        source_name: Option<String> = value("NAME").default("the source's table and address").only_for(&[DATABASE]),
        /// Read a Delta table's changes since the version that was last taken, and the first time its rows.
        changes: bool = only_for(&["delta"]),
    }

    "CSV" {
        /// The character between cells, or `tab`.
        delimiter: Option<String> = value("CHARACTER").default("the one that the file uses, of , ; tab and |").only_for(CSV),
        /// The character around a cell, or '' for none.
        quote: Option<String> = value("CHARACTER").default("\"").only_for(CSV),
        /// The character that makes the next one plain, or with n, r or t a control character.
        escape: Option<String> = value("CHARACTER").only_for(CSV),
        /// Pass over lines that start with this.
        comment: Option<String> = value("PREFIX").with_dashes().only_for(CSV),
        /// The text of NULL; an empty cell is then empty text.
        null_string: Option<String> = value("TEXT").with_dashes().only_for(CSV),
        /// Remove the spaces around cells that are not in quotes.
        trim: bool = only_for(CSV),
    }

    "CSV and workbooks" {
        /// The sheet of a workbook that has several with data.
        sheet: Option<String> = value("NAME").only_for(&["xlsx"]),
        /// The first row is data; without column names, columns match by position.
        no_header: bool = only_for(SHEETS),
        /// Names for the file's columns, in place of its header's.
        column_names: Vec<String> = value("NAMES").comma_separated().only_for(&["csv", "xlsx", "dms"]),
        /// Pass over this many lines first, instead of looking for a title; the next is the header.
        skip_lines: Option<u64> = value("N").only_for(SHEETS),
        /// Pass over this many rows at the end, instead of looking for totals.
        skip_footer: Option<u64> = value("N").only_for(SHEETS),
    }
}

impl Default for ReadOptions {
    fn default() -> Self {
        Self::with_defaults(None)
    }
}

/// The options of a cloud store may hold a key, so it shows only which options are given.
impl fmt::Debug for ReadOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.given().iter().map(|option| option.name)).finish()
    }
}

impl ReadOptions {
    pub(crate) fn validate(&self) -> Result<()> {
        let (delimiter, quote, escape) = (self.delimiter_byte()?, self.quote_byte()?, self.escape_byte()?);
        if delimiter.is_some() && [quote, escape].contains(&delimiter) || self.comment.as_deref() == Some("") {
            return Err(Error::usage(
                "the delimiter is also the quote or the escape, or the comment prefix is empty",
                "change one",
            ));
        }
        if !self.columns.is_empty() && !self.skip_columns.is_empty() {
            return Err(Error::usage("--columns and --skip-columns both choose columns", "keep one of them"));
        }
        if (self.source.is_some() || self.source_schema.is_some()) && !self.has_events() {
            return Err(Error::usage(
                "only a database or a feed's events have a source",
                "give a database's URL as the input, or --format debezium or the feed's own",
            ));
        }
        if self.query.is_some() || self.cursor.is_some() {
            return Err(Error::usage("--query and --cursor are for a database", "give its URL as the only input"));
        }
        if self.format == Some(Format::Delta) || self.changes {
            return Err(Error::usage("a Delta table is not read as files", "give it to a job as its only input"));
        }
        self.decoder().map(drop)
    }

    /// Refuses the options that the format cannot honour.
    pub(crate) fn check_for(&self, format: Format, input: &str) -> Result<()> {
        let has_use =
            |option: &Declaration| [Some(format), self.format].iter().flatten().any(|own| option.is_for(own.name()));
        self.given().into_iter().find(|option| !has_use(option)).map_or(Ok(()), |option| {
            Err(Error::usage(
                format!("{} has no use in {input}, whose format is {format:?}", option.flag()),
                "leave it out",
            ))
        })
    }

    pub(crate) fn decoder(&self) -> Result<Option<&'static Encoding>> {
        let named = |name: &String| {
            Encoding::for_label_no_replacement(name.replace("latin-", "latin").as_bytes()).ok_or_else(|| {
                Error::usage(
                    format!("unknown encoding `{name}`"),
                    "give one such as windows-1252, utf-16le or shift_jis",
                )
            })
        };
        // A decoder would turn bad UTF-8 into replacement characters.
        Ok(self.encoding.as_ref().map(named).transpose()?.filter(|encoding| *encoding != encoding_rs::UTF_8))
    }

    pub(crate) fn delimiter_byte(&self) -> Result<Option<u8>> {
        character("--delimiter", self.delimiter.as_deref())
    }

    pub(crate) fn quote_byte(&self) -> Result<Option<u8>> {
        character("--quote", self.quote.as_deref().or(Some("\"")).filter(|quote| !quote.is_empty()))
    }

    /// A quote that is doubled needs no escape.
    pub(crate) fn escape_byte(&self) -> Result<Option<u8>> {
        let quote = self.quote_byte()?;
        Ok(character("--escape", self.escape.as_deref().filter(|escape| !escape.is_empty()))?
            .filter(|escape| Some(*escape) != quote))
    }

    pub(crate) fn null_text(&self) -> Option<&str> {
        self.null_string.as_deref().or(self.usual_null_string)
    }

    pub(crate) fn has_header(&self) -> bool {
        !self.no_header
    }

    pub(crate) fn leaves_columns_out(&self) -> bool {
        !self.columns.is_empty() || !self.skip_columns.is_empty()
    }

    pub(crate) fn has_events(&self) -> bool {
        self.format.is_some_and(Format::has_events)
    }

    pub(crate) fn is_dms(&self) -> bool {
        self.format == Some(Format::Dms)
    }

    pub(crate) fn needs_table_columns(&self) -> bool {
        self.flatten || self.is_dms() || self.matches_by_position()
    }

    pub(crate) fn matches_by_position(&self) -> bool {
        self.by_position || self.no_header && self.column_names.is_empty() && !self.is_dms()
    }
}

fn character(flag: &str, text: Option<&str>) -> Result<Option<u8>> {
    match text.map(str::as_bytes) {
        None => Ok(None),
        Some(b"tab" | b"\\t") => Ok(Some(b'\t')),
        Some(&[only]) if !matches!(only, b'\r' | b'\n') => Ok(Some(only)),
        Some(_) => Err(Error::usage(format!("{flag} is not one ASCII character"), "give one that is no line break")),
    }
}
