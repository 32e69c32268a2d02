//! What both kinds of catalog offer.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Instant;

use merge_core::{Error, Name, Result};
use merge_lake::storage::{Storage, UncommittedFiles};

use crate::format::{Metadata, Update};

/// A table's name, as the catalog spells it.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Identifier {
    pub(crate) namespace: Vec<String>,
    pub(crate) name: String,
}

/// A table at one moment.
pub(crate) struct Loaded {
    pub(crate) metadata: Metadata,
    /// The location of that. A table that its first commit is to create has none.
    pub(crate) metadata_file: Option<String>,
    pub(crate) storage: Arc<dyn Storage>,
    pub(super) loaded_at: Instant,
}

/// A commit.
pub(crate) struct Change<'a> {
    pub(crate) updates: Vec<Update>,
    pub(crate) uncommitted: &'a UncommittedFiles,
    /// The names of those files that the table then has.
    pub(crate) named: HashSet<String>,
}

pub(crate) trait Catalog: Send + Sync {
    /// `None` if there is no such table. One that has not changed may be the `known` one.
    fn load(&self, table: &Identifier, known: Option<&Arc<Loaded>>) -> Result<Option<Arc<Loaded>>>;

    /// A table like the `draft`, which its first commit creates. Its ids and its location are the catalog's choice.
    fn stage(&self, table: &Identifier, draft: Metadata) -> Result<Loaded>;

    /// Applies a change to the `base`, or returns false if another writer has been first.
    fn commit(&self, table: &Identifier, base: &Loaded, change: Change) -> Result<bool>;

    /// The names of the namespaces directly in one.
    fn namespaces(&self, parent: &[String]) -> Result<Vec<String>>;

    /// The same for its tables.
    fn tables(&self, namespace: &[String]) -> Result<Vec<String>>;

    /// Takes a table out, and leaves its files.
    fn drop_table(&self, table: &Identifier) -> Result<()>;

    /// Takes an empty namespace out.
    fn drop_namespace(&self, namespace: &[String]) -> Result<()>;
}

impl Loaded {
    pub(super) fn new(metadata: Metadata, metadata_file: Option<String>, storage: Arc<dyn Storage>) -> Self {
        Self { metadata, metadata_file, storage, loaded_at: Instant::now() }
    }
}

impl Change<'_> {
    /// Makes its files durable, and then has the catalog `swap` the table's metadata.
    pub(super) fn land(&self, base: &Loaded, swap: impl FnOnce() -> Result<bool>) -> Result<bool> {
        self.uncommitted.commit(&self.named, |names| {
            self.uncommitted.storage().sync_names(names, base.metadata_file.is_none())?;
            swap()
        })
    }
}

impl Identifier {
    /// The name's parts, after the `namespace` if it has only one.
    pub(crate) fn parts(table: &str, namespace: &[Name]) -> Result<Vec<Name>> {
        let parts = match Name::split(table)? {
            own if own.len() == 1 => [namespace, &own].concat(),
            own => own,
        };
        if parts.len() < 2 {
            let remedy = "name it as in --table sales.orders, or give the option `namespace`";
            return Err(Error::usage("an Iceberg table has a namespace and a name", remedy));
        }
        match parts.iter().find(|part| matches!(part.as_str(), "." | "..") || part.as_str().contains(char::is_control))
        {
            None => Ok(parts),
            Some(part) => {
                Err(Error::unsupported(format!("a catalog takes no name {:?}", part.as_str()), "choose another"))
            }
        }
    }

    /// The table of those parts as they are spelt.
    pub(crate) fn as_spelt(parts: &[Name]) -> Self {
        let mut namespace: Vec<String> = parts.iter().map(|part| part.as_str().to_owned()).collect();
        Self { name: namespace.pop().unwrap_or_default(), namespace }
    }

    /// The same with each part in the letter case that the catalog has for it.
    pub(crate) fn as_listed(parts: &[Name], catalog: &dyn Catalog) -> Result<Self> {
        let mut found: Vec<String> = Vec::new();
        for (nth, part) in parts.iter().enumerate() {
            let listed = match nth + 1 < parts.len() {
                _ if part.is_exact() => Vec::new(),
                true => catalog.namespaces(&found)?,
                false => catalog.tables(&found)?,
            };
            found.push(part.find(&listed)?.map_or(part.as_str(), |position| &listed[position]).to_owned());
        }
        Ok(Self { name: found.pop().unwrap_or_default(), namespace: found })
    }
}
