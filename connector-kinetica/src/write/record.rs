//! The table that holds the records of all tables in a schema. It knows a table by its name.

use arrow::array::AsArray;
use futures::TryStreamExt;
use std::ops::Range;
use std::sync::Arc;

use merge_core::{Entries, RecordQuery, Result};
use serde::{Deserialize, Serialize};

use crate::protocol::Client;
use crate::tables::{Location, StoredTable, records};

/// Few enough for an expression of moderate length.
const KEYS_AT_ONCE: usize = 200;

/// What a write changes in its table's record.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct RecordChange {
    pub(crate) entries: Entries,
    pub(crate) expired: Vec<Range<String>>,
}

/// The record's table, beside this `table`.
pub(crate) fn place(table: &Location) -> Location {
    table.own_table("record")
}

/// A key from the journal may have been written by anybody, and must not end its quotes.
fn literal(key: &str) -> String {
    format!("'{}'", key.replace(|letter: char| !letter.is_ascii_alphanumeric(), ""))
}

pub(crate) fn within(range: &Range<String>) -> String {
    format!("entry_key >= {} and entry_key < {}", literal(&range.start), literal(&range.end))
}

/// What the `table`'s record has for the query.
pub(crate) async fn read(
    client: &Arc<Client>,
    record: &StoredTable,
    table: &Location,
    query: &RecordQuery,
) -> Result<Entries> {
    let conditions = match query {
        RecordQuery::Range(range) => vec![within(range)],
        RecordQuery::Keys(keys) => {
            let list = |keys: &[String]| keys.iter().map(|key| literal(key)).collect::<Vec<_>>().join(", ");
            keys.chunks(KEYS_AT_ONCE).map(|keys| format!("entry_key in ({})", list(keys))).collect()
        }
    };
    let mut entries = Entries::new();
    for condition in conditions {
        let mut pages = records::scan(
            Arc::clone(client),
            record.clone(),
            format!("table_name = '{}' and {condition}", table.name()),
        );
        while let Some(rows) = pages.try_next().await? {
            let texts = |name| {
                rows.column_by_name(name).and_then(|texts| texts.as_string_opt::<i32>()).into_iter().flatten().flatten()
            };
            entries.extend(
                texts("entry_key").zip(texts("contents")).map(|(key, value)| (key.to_owned(), value.to_owned())),
            );
        }
    }
    Ok(entries)
}
