//! The options that say how an input is read, as flags and as keys of a job file's entry.

use std::collections::BTreeMap;

use clap::Args;
use encoding_rs::Encoding;
use merge_core::{Error, Result};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Format {
    Parquet,
    #[serde(alias = "delimited_text")]
    Csv,
    #[value(alias = "ndjson", alias = "json")]
    #[serde(alias = "ndjson", alias = "json")]
    Jsonl,
    #[value(alias = "ipc")]
    #[serde(alias = "ipc")]
    Arrow,
    Avro,
    Debezium,
}

#[derive(Args, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[command(next_help_heading = "Reading")]
pub(crate) struct ReadOptions {
    /// The input's format, where its name does not tell
    #[arg(long)]
    pub(crate) format: Option<Format>,
    /// The encoding of text without a byte-order mark, such as windows-1252 [default: utf-8]
    #[arg(long, value_name = "NAME")]
    encoding: Option<String>,
    /// The columns to load, by name, position from 1 or range, as in id,4,7..9
    #[arg(long, value_name = "COLUMNS", conflicts_with = "skip_columns")]
    pub(crate) columns: Vec<String>,
    /// The columns to leave out
    #[arg(long, value_name = "COLUMNS")]
    pub(crate) skip_columns: Vec<String>,
    /// Match the input's columns to the table's by position, whatever their names
    #[arg(long)]
    pub(super) by_position: bool,
    #[arg(skip)]
    pub(crate) rename: BTreeMap<String, String>,
    /// Make a column PARENT_MEMBER of each member of a struct or a JSON object
    #[arg(long)]
    pub(super) flatten: bool,
    /// Read at most this many rows
    #[arg(long, value_name = "ROWS")]
    pub(crate) limit: Option<u64>,
    #[arg(skip)]
    pub(crate) input_options: BTreeMap<String, String>,

    /// The character between cells, or `tab` [default: the one that the file uses, of , ; tab and |]
    #[arg(long, value_name = "CHARACTER", help_heading = "CSV")]
    delimiter: Option<String>,
    /// The character around a cell, or '' for none [default: "]
    #[arg(long, value_name = "CHARACTER", help_heading = "CSV")]
    quote: Option<String>,
    /// The character that makes the next one plain, or with n, r or t a control character
    #[arg(long, value_name = "CHARACTER", help_heading = "CSV")]
    escape: Option<String>,
    /// Pass over lines that start with this
    #[arg(long, value_name = "PREFIX", allow_hyphen_values = true, help_heading = "CSV")]
    pub(super) comment: Option<String>,
    /// The text of NULL; an empty cell is then empty text
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, help_heading = "CSV")]
    null_string: Option<String>,
    /// The null string of a CSV file in another tool's spelling. Other formats do not mind it.
    #[arg(skip)]
    #[serde(skip)]
    pub(crate) usual_null_string: Option<&'static str>,
    /// The first row is data; without --column-names, columns match by position
    #[arg(long, help_heading = "CSV")]
    no_header: bool,
    /// Names for the file's columns, in place of its header's
    #[arg(long, value_name = "NAMES", help_heading = "CSV")]
    pub(crate) column_names: Vec<String>,
    /// Pass over this many lines first, instead of looking for a title
    #[arg(long, value_name = "N", help_heading = "CSV")]
    pub(super) skip_lines: Option<u64>,
    /// Remove the spaces around cells that are not in quotes
    #[arg(long, help_heading = "CSV")]
    pub(super) trim: bool,
}

impl ReadOptions {
    pub(super) fn csv() -> Self {
        Self { format: Some(Format::Csv), skip_lines: Some(0), ..Self::default() }
    }

    pub(crate) fn validate(&self) -> Result<()> {
        let (delimiter, quote, escape) = (self.delimiter()?, self.quote()?, self.escape()?);
        if delimiter.is_some() && [quote, escape].contains(&delimiter) || self.comment.as_deref() == Some("") {
            return Err(Error::usage(
                "the delimiter is also the quote or the escape, or the comment prefix is empty",
                "change one",
            ));
        }
        if !self.columns.is_empty() && !self.skip_columns.is_empty() {
            return Err(Error::usage("--columns and --skip-columns both choose columns", "keep one of them"));
        }
        self.encoding().map(drop)
    }

    /// Refuses the options that the format cannot honour.
    pub(super) fn check_for(&self, format: Format, input: &str) -> Result<()> {
        let of_csv = [
            ("--delimiter", self.delimiter.is_some()),
            ("--quote", self.quote.is_some()),
            ("--escape", self.escape.is_some()),
            ("--comment", self.comment.is_some()),
            ("--null-string", self.null_string.is_some()),
            ("--no-header", self.no_header),
            ("--column-names", !self.column_names.is_empty()),
            ("--skip-lines", self.skip_lines.is_some()),
            ("--trim", self.trim),
        ];
        let of_rows = [
            ("--columns", !self.columns.is_empty()),
            ("--skip-columns", !self.skip_columns.is_empty()),
            ("--by-position", self.by_position),
            ("--rename", !self.rename.is_empty()),
            ("--flatten", self.flatten),
            ("--limit", self.limit.is_some()),
        ];
        let is_binary = matches!(format, Format::Parquet | Format::Arrow | Format::Avro);
        let mut unusable = (of_csv.into_iter().filter(|_| format != Format::Csv))
            .chain(of_rows.into_iter().filter(|_| format == Format::Debezium))
            .chain([("--encoding", is_binary && self.encoding.is_some())]);
        unusable.find(|(_, is_given)| *is_given).map_or(Ok(()), |(flag, _)| {
            Err(Error::usage(format!("{flag} has no use in {input}, whose format is {format:?}"), "leave it out"))
        })
    }

    pub(super) fn encoding(&self) -> Result<Option<&'static Encoding>> {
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

    pub(super) fn delimiter(&self) -> Result<Option<u8>> {
        character("--delimiter", self.delimiter.as_deref())
    }

    pub(super) fn quote(&self) -> Result<Option<u8>> {
        character("--quote", self.quote.as_deref().or(Some("\"")).filter(|quote| !quote.is_empty()))
    }

    /// A quote that is doubled needs no escape.
    pub(super) fn escape(&self) -> Result<Option<u8>> {
        let quote = self.quote()?;
        Ok(character("--escape", self.escape.as_deref().filter(|escape| !escape.is_empty()))?
            .filter(|escape| Some(*escape) != quote))
    }

    pub(super) fn null_string(&self) -> Option<&str> {
        self.null_string.as_deref().or(self.usual_null_string)
    }

    pub(super) fn has_header(&self) -> bool {
        !self.no_header
    }

    pub(crate) fn leaves_columns_out(&self) -> bool {
        !self.columns.is_empty() || !self.skip_columns.is_empty()
    }

    pub(crate) fn needs_table_columns(&self) -> bool {
        self.flatten || self.matches_by_position()
    }

    pub(crate) fn matches_by_position(&self) -> bool {
        self.by_position || self.no_header && self.column_names.is_empty()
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
