//! The tables that stand in for transactions, in the schema of the tables that they serve.
//!
//! `mergesink_batches` has the highest number of each batch name, and `mergesink_record` each table's record.
//! `mergesink_journal` has each table's latest steps,
//! numbered in a row. Its primary key lets only one writer add the next, which is how writers take turns.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, StringArray};
use arrow::datatypes::Int64Type;
use merge_core::{Error, Result};
use serde::{Deserialize, Serialize};

use super::record::{self, RecordChange};
use super::seal::Seal;
use crate::protocol::{Client, new_id};
use crate::tables::{Location, StoredColumn, StoredTable, records};

/// The version of an entry's JSON. One of format 1 has no record, and otherwise means the same.
const FORMAT: u32 = 2;
/// Older entries are deleted. A writer that was this far behind could add one again, and must not take it for the next.
const KEPT_ENTRIES: i64 = 200;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Progress {
    Sealed,
    /// A statement is about to be submitted, with this entry's id as its tag.
    Starting,
    /// That statement is this job.
    Running(i64),
    Done,
}

/// One step of a write, as the journal keeps it. Each entry repeats the seal, so that the last one alone says how to go
/// on.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Entry {
    format: u32,
    pub(crate) number: i64,
    pub(crate) id: String,
    pub(crate) progress: Progress,
    /// Whether any statement may have run.
    pub(crate) has_started: bool,
    pub(crate) seal: Seal,
}

impl Entry {
    pub(crate) fn sealed(number: i64, seal: Seal) -> Self {
        Self { format: FORMAT, number, id: new_id(), progress: Progress::Sealed, has_started: false, seal }
    }

    pub(crate) fn then(&self, progress: Progress) -> Self {
        let has_started = self.has_started || progress == Progress::Starting;
        Self { progress, has_started, ..Self::sealed(self.number + 1, self.seal.clone()) }
    }
}

/// One table's rows in all three.
pub(crate) struct Ledger {
    pub(crate) client: Arc<Client>,
    pub(crate) table: Location,
    journal: StoredTable,
    batches: StoredTable,
    pub(crate) record: StoredTable,
}

impl Ledger {
    /// Whether the table's schema has a table of batches, which is created last.
    pub(crate) async fn exists(client: &Client, table: &Location) -> Result<bool> {
        Ok(table.own_table("batches").show(client).await?.is_some())
    }

    /// Creates the tables that are missing.
    pub(crate) async fn open(client: &Arc<Client>, table: &Location) -> Result<Self> {
        let ensure = async |suffix: &str, columns: &[(&str, &str, &str)]| {
            let location = table.own_table(suffix);
            let columns = columns.iter().map(|(name, avro, properties)| {
                StoredColumn::new(name, avro, &properties.split(' ').collect::<Vec<_>>())
            });
            let name = StoredColumn::new("table_name", "string", &["char256", "primary_key"]);
            let columns: Vec<StoredColumn> = [name].into_iter().chain(columns).collect();
            match location.show(client).await? {
                Some(stored) => Ok(stored),
                None => location.create(client, columns, &[]).await,
            }
        };
        let journal = ensure("journal", &[("entry", "long", "primary_key"), ("details", "string", "")]).await?;
        // The key is the name in hexadecimal, so that no name of a user's has to be quoted in an expression.
        let of_batches = [
            ("batch_key", "string", "primary_key"),
            ("batch_id", "string", ""),
            ("batch_number", "long", ""),
            ("entry", "long", ""),
        ];
        let of_record =
            [("entry_key", "string", "char64 primary_key"), ("contents", "string", ""), ("entry", "long", "")];
        Ok(Self {
            record: ensure("record", &of_record).await?,
            client: Arc::clone(client),
            table: table.clone(),
            journal,
            batches: ensure("batches", &of_batches).await?,
        })
    }

    fn of_table(&self, more: &str) -> String {
        format!("table_name = '{}' and {more}", self.table.name())
    }

    async fn entries(&self, condition: &str, order: &[(&str, &str)], limit: usize) -> Result<(Option<Entry>, usize)> {
        let expression = self.of_table(condition);
        let options = [&[("expression", expression.as_str()), ("sort_by", "entry")], order].concat();
        let (rows, total) = records::page(&self.client, &self.journal, 0, limit, &options).await?;
        let details =
            rows.column_by_name("details").and_then(|details| details.as_string_opt::<i32>()?.iter().next()?);
        let parse = |details: &str| {
            serde_json::from_str(details).ok().filter(|entry: &Entry| entry.format <= FORMAT).ok_or_else(|| {
                Error::unsupported(
                    format!("{} has an entry of an unknown format", self.journal.location.plain()),
                    "use the version of mergesink that wrote it",
                )
            })
        };
        Ok((details.map(parse).transpose()?, total))
    }

    pub(crate) async fn last(&self) -> Result<Option<Entry>> {
        Ok(self.entries("entry > 0", &[("sort_order", "descending")], 1).await?.0)
    }

    /// Adds the entry unless another writer has taken its number. Returns `None` if one has, and otherwise how
    /// many entries others have added since.
    pub(crate) async fn add(&self, entry: &Entry) -> Result<Option<usize>> {
        let details = serde_json::to_string(entry).map_err(crate::protocol::unexpected)?;
        self.insert(
            &self.journal,
            vec![("entry", number(entry.number)), ("details", text(&details))],
            &[("ignore_existing_pk", "true")],
        )
        .await?;
        // The reply's count would be 0 also for our own first try, whose answer was lost.
        let (first, total) = self.entries(&format!("entry >= {}", entry.number), &[], 1).await?;
        Ok((first.as_ref() == Some(entry) && total <= KEPT_ENTRIES as usize).then(|| total.saturating_sub(1)))
    }

    /// Deletes old entries about once in every [`KEPT_ENTRIES`]. `since` is the first entry of the write that ends with `last`.
    pub(crate) async fn prune(&self, since: i64, last: i64) -> Result<()> {
        if (since - 1) / KEPT_ENTRIES == last / KEPT_ENTRIES {
            return Ok(());
        }
        self.delete(&self.journal, last - KEPT_ENTRIES).await
    }

    pub(crate) async fn position(&self, batch_name: &str) -> Result<Option<i64>> {
        let expression = self.of_table(&format!("batch_key = '{}'", hex::encode(batch_name)));
        let (rows, _) = records::page(&self.client, &self.batches, 0, 1, &[("expression", &expression)]).await?;
        Ok(rows
            .column_by_name("batch_number")
            .and_then(|numbers| numbers.as_primitive_opt::<Int64Type>()?.iter().next()?))
    }

    /// Stores the batches and the record of the entry's seal.
    pub(crate) async fn record(&self, entry: &Entry) -> Result<()> {
        if let Some(RecordChange { entries, expired }) = &entry.seal.record {
            let rows = vec![
                ("entry_key", Arc::new(StringArray::from_iter_values(entries.keys())) as ArrayRef),
                ("contents", Arc::new(StringArray::from_iter_values(entries.values()))),
                ("entry", Arc::new(Int64Array::from_value(entry.number, entries.len()))),
            ];
            self.insert(&self.record, rows, &[("update_on_existing_pk", "true")]).await?;
            for range in expired {
                self.delete_where(&self.record, &record::within(range)).await?;
            }
        }
        for (name, batch_number) in entry.seal.more_batches.iter().chain(&entry.seal.batch) {
            let row = vec![
                ("batch_key", text(&hex::encode(name))),
                ("batch_id", text(name)),
                ("batch_number", number(*batch_number)),
                ("entry", number(entry.number)),
            ];
            self.insert(&self.batches, row, &[("update_on_existing_pk", "true")]).await?;
        }
        Ok(())
    }

    /// Forgets the batches and the record up to an entry, and so not those of a table that another writer has created since.
    pub(crate) async fn forget(&self, last_entry: i64) -> Result<()> {
        self.delete(&self.batches, last_entry).await?;
        self.delete(&self.record, last_entry).await
    }

    async fn insert(
        &self,
        table: &StoredTable,
        mut row: Vec<(&str, ArrayRef)>,
        options: &'static [(&str, &str)],
    ) -> Result<()> {
        row.push(("table_name", Arc::new(StringArray::from(vec![self.table.name(); row[0].1.len()]))));
        let request = records::insert_request(table, RecordBatch::try_from_iter(row)?, options).await?;
        self.client.ask("/insert/records", request).await.map(drop)
    }

    async fn delete(&self, table: &StoredTable, last_entry: i64) -> Result<()> {
        self.delete_where(table, &format!("entry <= {last_entry}")).await
    }

    async fn delete_where(&self, table: &StoredTable, condition: &str) -> Result<()> {
        let request = table.location.request().texts(&[self.of_table(condition)]).nothing();
        self.client.ask("/delete/records", request).await.map(drop)
    }
}

fn text(value: &str) -> ArrayRef {
    Arc::new(StringArray::from(vec![value]))
}

fn number(value: i64) -> ArrayRef {
    Arc::new(Int64Array::from(vec![value]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_of_format_1_keeps_its_meaning() {
        let stored = r#"{"format":1,"number":4,"id":"e","progress":{"running":9},"has_started":true,"seal":{"id":"s",
            "batch":["nightly",7],"clears":false,"key":["id"],"has_primary_key":true,"deletes":1,"parts":[[["id","v"],2]],
            "rows_before":null}}"#;
        let entry: Entry = serde_json::from_str(stored).unwrap();
        assert_eq!((entry.format, entry.progress, entry.seal.rows_to_write()), (1, Progress::Running(9), 2));
        assert_eq!(entry.seal.batch, Some(("nightly".to_owned(), 7)));
    }
}
