//! The databases and tables that can be a job's input, as far as they are compiled in.

use std::collections::BTreeMap;
use std::sync::Arc;

use merge_core::Result;
use merge_core::kit::{Checkpoint, Following, Halt, Source, Wanted};
use serde_json::Value;

use super::location::{scheme, schemes_of};

/// Where a source is, and how to log in to it. It holds a password, so it has no `Debug`.
#[derive(Clone)]
pub(crate) struct Opening {
    pub(crate) url: String,
    pub(crate) options: BTreeMap<String, String>,
    /// It counts if the URL and the options have none.
    pub(crate) password: Option<String>,
    pub(crate) halt: Arc<Halt>,
}

pub(crate) type OpenSource = fn(Opening, Wanted) -> Result<Box<dyn Source>>;
type OpenLog = fn(Opening, Following, Vec<Wanted>) -> Result<Box<dyn Source>>;

/// What follows a database's log. All but `open` block.
#[derive(Clone, Copy)]
pub(crate) struct Replication {
    /// The name of its checkpoints.
    pub(crate) name: &'static str,
    pub(crate) open: OpenLog,
    /// The identities of all tables that share rows with these of the source.
    pub(crate) identities: fn(&Opening, &[String]) -> Result<Vec<String>>,
    /// Removes the slot, and returns its name if there was one.
    pub(crate) drop: fn(&Opening, &Following, &[Checkpoint]) -> Result<Option<String>>,
    pub(crate) status: fn(&Opening, &Checkpoint) -> Result<Value>,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Sources {
    pub(crate) postgres: Option<OpenSource>,
    /// Any database, by its ODBC driver.
    pub(crate) odbc: Option<OpenSource>,
    pub(crate) delta: Option<OpenSource>,
    pub(crate) replication: Option<Replication>,
}

/// Whether it is the URL of a SQL database.
pub(crate) fn is_database(url: &str) -> bool {
    scheme(url).is_some_and(|own| schemes_of("jdbc").contains(&own.to_lowercase().as_str()))
}

/// The kind of such a database, in lower case: its scheme, after any `jdbc:`.
pub(crate) fn product_of(url: &str) -> String {
    let url = url.to_lowercase();
    scheme(url.strip_prefix("jdbc:").unwrap_or(&url)).unwrap_or_default().replace("postgresql", "postgres")
}
