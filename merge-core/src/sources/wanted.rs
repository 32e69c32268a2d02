//! What a job asks of a source.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::contract::{Error, Name, Result};
use crate::shape::snake_case;
use crate::spec::{Names, Write};

/// One table's share of a source. The members after `write` are the reader's options of their names.
#[derive(Debug, Clone)]
#[allow(missing_docs, reason = "the options have their own")]
pub struct Wanted {
    /// The write, with what its table's record supplies.
    pub write: Write,
    pub source: Option<String>,
    pub query: Option<String>,
    pub columns: Vec<String>,
    pub skip_columns: Vec<String>,
    pub rename: BTreeMap<String, String>,
    pub limit: Option<u64>,
    pub cursor: Option<String>,
    pub cursor_lag: Option<String>,
    pub source_name: Option<String>,
    pub changes: bool,
    pub copies_again: bool,
}

/// How a source's log is followed.
#[derive(Debug, Clone)]
pub struct Following {
    /// The name of what the source keeps for us, if the user has chosen one.
    pub slot: Option<String>,
    /// The destination, in one spelling and without secrets. The usual name is made from it.
    pub destination: String,
    /// A portion ends with the first transaction that takes it to so many rows.
    pub batch_size: u64,
    /// While the last portion is still being written, it grows up to so many.
    pub most_rows: u64,
    /// It also ends once its first row has waited this long.
    pub flush_interval: Duration,
    /// Whether it ends with the changes that were committed when it began.
    pub until_idle: bool,
}

impl Wanted {
    /// The positions of the columns to read, among the source's `names`.
    ///
    /// # Errors
    /// An option names a column that is not there, or none is left.
    pub fn choose(&self, names: &[&str]) -> Result<Vec<usize>> {
        let all_of = |given: &[String]| given.iter().map(|name| find(name, names)).collect::<Result<Vec<_>>>();
        let (taken, skipped) = (all_of(&self.columns)?, all_of(&self.skip_columns)?);
        let chosen = match taken.is_empty() {
            true => (0..names.len()).filter(|position| !skipped.contains(position)).collect(),
            false => taken,
        };
        match chosen.is_empty() {
            true => Err(Error::input("the source has no column to read", "choose one")),
            false => Ok(chosen),
        }
    }

    /// The query, without the semicolon that people end one with.
    pub fn bare_query(&self) -> Option<&str> {
        self.query.as_deref().map(|query| query.trim_end_matches(|end: char| end == ';' || end.is_whitespace()))
    }

    /// What messages call the rows' origin. A query may hold values that are secret.
    pub fn origin(&self) -> &str {
        self.source.as_deref().unwrap_or("the query")
    }

    /// The name of its cursor's checkpoint, in the `database` of this address.
    pub fn cursor_name(&self, database: &str) -> String {
        let words = self.bare_query().map(|query| query.split_whitespace().collect::<Vec<_>>().join(" "));
        let of_query =
            words.map(|query| format!("query {:08x}", twox_hash::XxHash64::oneshot(0, query.as_bytes()) >> 32));
        format!("{} in {database}", of_query.as_deref().unwrap_or(self.origin()))
    }

    /// Whether the order of the rows can change the table.
    pub fn needs_order(&self) -> bool {
        !self.write.ignores_order() && self.write.sequence.is_empty()
    }

    /// Whether the table keeps versions.
    pub fn keeps_history(&self) -> bool {
        self.write.keeps_history()
    }

    /// Whether a row that changes its key takes along the cells that the change does not bring.
    pub fn moves_rows(&self) -> bool {
        !self.write.keeps_history() && self.write.soft_delete.is_none()
    }

    /// Whether the table may miss a change, so that the next one cannot count on the cells that it does not bring.
    pub fn may_miss_changes(&self) -> bool {
        let write = &self.write;
        !write.filter.is_empty()
            || write.delete_when.is_some()
            || write.update_when.is_some()
            || write.sets_rows_aside()
    }

    /// The source's columns for the write's key, if it has one.
    ///
    /// # Errors
    /// The source lacks one of them.
    pub fn key_among(&self, names: &[&str]) -> Result<Vec<usize>> {
        let stored = self.stored_names(names)?;
        let stored: Vec<&str> = stored.iter().map(String::as_str).collect();
        self.write.key.iter().map(|name| find(name, &stored)).collect()
    }

    /// The `names` as the table gets them.
    pub(super) fn stored_names(&self, names: &[&str]) -> Result<Vec<String>> {
        let written = self.written_names(names)?;
        if self.write.names == Names::Snake {
            written.iter().map(|name| snake_case(name)).collect()
        } else {
            Ok(written)
        }
    }

    /// The `names` after `rename`.
    pub(super) fn written_names(&self, names: &[&str]) -> Result<Vec<String>> {
        let mut written: Vec<String> = names.iter().map(|name| (*name).to_owned()).collect();
        for (old, new) in &self.rename {
            written[find(old, names)?].clone_from(new);
        }
        Ok(written)
    }
}

pub(super) fn find(name: &str, names: &[&str]) -> Result<usize> {
    let unknown = || Error::unknown_name("column of the source", name, names.iter().copied());
    Name::parse(name).find(names)?.ok_or_else(unknown)
}
