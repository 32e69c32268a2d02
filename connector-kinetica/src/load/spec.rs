//! What a load is to read, and with which options.

use std::collections::BTreeMap;
use std::path::PathBuf;

use merge_core::{Result, TableDef};

use super::options::LoadOption;

/// An external table to create, or data to load into an ordinary table, which is created if it is missing.
///
/// Its source is [`paths`](Self::paths), [`upload`](Self::upload) or the option `remote_query`.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Load {
    pub(super) table: String,
    pub(super) is_external: bool,
    pub(super) paths: Vec<String>,
    pub(super) uploads: Vec<PathBuf>,
    pub(super) table_def: Option<TableDef>,
    pub(super) options: Options,
}

impl Load {
    /// A load into an ordinary table.
    pub fn into_table(table: impl Into<String>) -> Self {
        Self { table: table.into(), ..Self::default() }
    }

    /// A new external table.
    pub fn external_table(table: impl Into<String>) -> Self {
        Self { is_external: true, ..Self::into_table(table) }
    }

    /// Paths that the server sees: its own, on KiFS, or in the data source of `datasource_name`.
    pub fn paths(mut self, paths: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.paths.extend(paths.into_iter().map(Into::into));
        self
    }

    /// Local files, to upload to KiFS first.
    pub fn upload(mut self, files: impl IntoIterator<Item = impl Into<PathBuf>>) -> Self {
        self.uploads.extend(files.into_iter().map(Into::into));
        self
    }

    /// The new table's columns, which the server would otherwise infer.
    pub fn table_def(mut self, definition: TableDef) -> Self {
        self.table_def = Some(definition);
        self
    }

    /// Sets one of [`LoadOption::all`].
    ///
    /// # Errors
    /// There is no such option, or it does not take this value.
    pub fn option(mut self, name: &str, value: impl ToString) -> Result<Self> {
        let option = LoadOption::named(name)?;
        self.options.insert(option.name(), option.parse(&value.to_string())?);
        Ok(self)
    }

    /// Checks the source and the options against each other. Every load does this first.
    ///
    /// # Errors
    /// [`Usage`](merge_core::ErrorKind::Usage), for what the server would refuse or ignore.
    pub fn validate(&self) -> Result<()> {
        self.checked().map(drop).map_err(|error| error.in_table(&self.table))
    }
}

/// The options that are set, by their names.
pub(super) type Options = BTreeMap<&'static str, String>;
