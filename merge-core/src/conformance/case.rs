//! The form of a case file: a table before, some writes, and what each must leave and report.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::grid::DefaultTypes;
use super::harness::HarnessResult;
use crate::contract::{ErrorKind, Feature};
use crate::spec::Write;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct CaseFile {
    #[serde(default, skip_serializing_if = "DefaultTypes::is_empty")]
    pub(super) types: DefaultTypes,
    pub(super) case: Vec<Case>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Case {
    pub(super) name: String,
    /// The table's literal name, where that is what the case is about.
    pub(super) table: Option<String>,
    /// Features that the case needs beyond those that its options and types show.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) needs: Vec<Feature>,
    /// Gives the writes no memory, so that they spill each key to a bucket of its own, or nearly.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) spills: bool,
    /// What the harness runs first, such as hand-written DDL.
    pub(super) script: Option<String>,
    /// The table to seed. Without one, there is no table yet.
    pub(super) before: Option<String>,
    pub(super) write: Vec<Step>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Step {
    /// The write's options, as in a job file.
    #[serde(flatten)]
    pub(super) options: toml::Table,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) drop_table_first: bool,
    /// Tries the write as a dry run, which must report the same and change nothing.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) dry_run_first: bool,
    /// Cuts the rows into record batches of this size.
    pub(super) rows_per_batch: Option<usize>,
    /// Undoes the batch of the options' id, and takes no rows.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) undo: bool,
    #[serde(default)]
    pub(super) rows: String,
    /// Leaves the report unchecked, for a feed whose model knows only the table.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) has_any_counts: bool,
    pub(super) after: Option<String>,
    /// The rows of other tables afterwards, by their names.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) others: BTreeMap<String, String>,
    /// The error's kind. The table must then be as it was.
    pub(super) error: Option<ErrorKind>,
    /// Text that the error's message must hold.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) message: Vec<String>,
    /// Fields of the table's report. Row counts that are left out must be 0.
    #[serde(default)]
    pub(super) report: toml::Table,
}

impl Step {
    pub(super) fn write_to(&self, table: &str) -> HarnessResult<Write> {
        let mut options = self.options.clone();
        options.insert("table".to_owned(), quoted_name(table).into());
        if self.undo {
            options.entry("mode").or_insert("append".into());
        }
        Ok(options.try_into()?)
    }
}

/// A literal name as a user must type it for an exact match.
pub(super) fn quoted_name(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}
