//! One table's stage: a table with the same columns and shards, which takes the keys to look up and the rows to write.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, Int32Array, Int64Array, RecordBatch};
use futures::TryStreamExt;
use merge_core::kit::own_bytes;
use merge_core::kit::sql::with_asked_keys;
use merge_core::{Action, Error, ErrorKind, Part, Result};
use tokio::task::JoinSet;
use tracing::Instrument;

use super::seal::{FOUND, PART, Seal, TO_DELETE, TO_LOOK_UP, list, part_is, same_key};
use crate::protocol::Client;
use crate::tables::{StoredColumn, StoredTable, quote, records};

/// The stage's column for the position of a key to look up.
const ROW: &str = "mergesink_row";
/// A stage that a killed writer leaves unsealed goes after this many idle minutes.
const UNSEALED_TTL: &str = "1440";
const LARGEST_REQUEST_BYTES: usize = 64 << 20;

/// A temporary table for one table's rows. Dropping it drops the table, unless that has been handed to the journal.
pub(crate) struct Stage {
    pub(crate) seal: Seal,
    pub(crate) target: StoredTable,
    client: Arc<Client>,
    /// Created with the first row.
    table: Option<StoredTable>,
    /// Whether the table may exist, and is still ours to drop.
    is_owned: bool,
    in_flight: JoinSet<Result<()>>,
}

impl Stage {
    pub(crate) fn new(client: Arc<Client>, target: StoredTable, seal: Seal) -> Self {
        Self { seal, target, client, table: None, is_owned: false, in_flight: JoinSet::new() }
    }

    async fn table(&mut self) -> Result<StoredTable> {
        if let Some(table) = &self.table {
            return Ok(table.clone());
        }
        let shard_key = Some(self.target.columns_with("shard_key")).filter(|own| !own.is_empty());
        let shard_key = shard_key.unwrap_or_else(|| self.target.columns_with("primary_key"));
        let mut columns: Vec<StoredColumn> = self.target.columns.iter().map(StoredColumn::for_stage).collect();
        for column in columns.iter_mut().filter(|column| shard_key.contains(&column.name)) {
            column.properties.push("shard_key".to_owned());
        }
        columns.extend([StoredColumn::new(PART, "int", &[]), StoredColumn::new(ROW, "long", &[]).nullable(true)]);
        self.is_owned = true;
        let table =
            self.seal.stage(&self.target.location).create(&self.client, columns, &[("ttl", UNSEALED_TTL)]).await?;
        Ok(self.table.insert(table).clone())
    }

    /// Sends rows to the stage. The rows are not sent again: after a doubtful answer, the whole write starts over with
    /// a new stage.
    async fn send(&mut self, rows: &RecordBatch, part: i32, more: Option<(&str, ArrayRef)>) -> Result<()> {
        let table = self.table().await?;
        let names = rows.schema_ref().fields().iter().map(|field| field.name().as_str());
        let parts: ArrayRef = Arc::new(Int32Array::from_value(part, rows.num_rows()));
        let rows =
            RecordBatch::try_from_iter(names.zip(rows.columns().iter().cloned()).chain([(PART, parts)]).chain(more))?;
        let fitting = LARGEST_REQUEST_BYTES / (own_bytes(&rows) / rows.num_rows().max(1)).max(1);
        let size = self.client.settings.batch_size.min(fitting).max(1);
        for start in (0..rows.num_rows()).step_by(size) {
            self.wait_until_in_flight(self.client.settings.parallelism - 1).await?;
            let batch = rows.slice(start, size.min(rows.num_rows() - start));
            self.in_flight.spawn(records::insert(Arc::clone(&self.client), table.clone(), batch).in_current_span());
        }
        Ok(())
    }

    async fn wait_until_in_flight(&mut self, at_most: usize) -> Result<()> {
        while self.in_flight.len() > at_most
            && let Some(ended) = self.in_flight.join_next().await
        {
            ended??;
        }
        Ok(())
    }

    fn quoted(&self) -> String {
        self.seal.stage(&self.target.location).quoted()
    }

    /// Copies the stored rows of the keys into the stage, from where they are read as exactly as they were written.
    pub(crate) async fn look_up(
        &mut self,
        keys: &RecordBatch,
        columns: &[String],
        round: i64,
    ) -> Result<Vec<RecordBatch>> {
        let first = round << 32;
        self.send(
            keys,
            TO_LOOK_UP,
            Some((ROW, Arc::new(Int64Array::from_iter_values((first..).take(keys.num_rows()))))),
        )
        .await?;
        self.wait_until_in_flight(0).await?;
        let key: Vec<String> = keys.schema_ref().fields().iter().map(|field| field.name().clone()).collect();
        let asked = format!("{} AND s.{} >= {first}", part_is("=", TO_LOOK_UP), quote(ROW));
        if self.target.columns_with("uuid").iter().any(|name| key.contains(name)) {
            self.refuse_repeats(&key, &asked, "spell its UUIDs alike").await?;
        }
        let (stage, own) = (self.quoted(), list(&[PART.to_owned(), ROW.to_owned()], ""));
        let copy = format!(
            "INSERT INTO {stage} ({}, {own}) SELECT {}, {FOUND}, s.{} FROM {} t, {stage} s WHERE {asked} AND {}",
            list(columns, ""),
            list(columns, "t."),
            quote(ROW),
            self.target.location.quoted(),
            same_key(&key)
        );
        let copied = self.client.execute(&copy).await?;
        let found = records::scan(
            Arc::clone(&self.client),
            self.table().await?,
            format!("{PART} = {FOUND} and {ROW} >= {first}"),
        );
        let found: Vec<RecordBatch> = found.try_collect().await?;
        if found.iter().map(|rows| rows.num_rows() as u64).sum::<u64>() != copied {
            return Err(crate::protocol::unexpected("the stored rows that were read are not as many as were found"));
        }
        // The keys come back as they were asked for, however the server spells a UUID.
        let as_asked = |rows: &RecordBatch| {
            let numbers = rows.column(rows.schema_ref().index_of(ROW)?);
            let positions = arrow::compute::kernels::numeric::sub(numbers, &Int64Array::new_scalar(first))?;
            let names = rows.schema_ref().fields().iter().map(|field| field.name().as_str());
            let found = names.zip(rows.columns().iter().cloned()).chain([("", positions)]);
            with_asked_keys(&RecordBatch::try_from_iter(found)?, keys, columns)
        };
        found.iter().map(as_asked).collect()
    }

    pub(crate) async fn add(&mut self, part: &Part) -> Result<()> {
        let rows = part.rows();
        if part.action() == Action::Delete {
            self.seal.deletes += rows.num_rows() as u64;
            return self.send(rows, TO_DELETE, None).await;
        }
        self.check_required(rows)?;
        let names = self.target.columns.iter().map(|column| column.name.clone());
        let names: Vec<String> = names.filter(|name| rows.column_by_name(name).is_some()).collect();
        let known = self.seal.parts.iter().position(|(own, _)| *own == names);
        let position = known.unwrap_or(self.seal.parts.len());
        if known.is_none() {
            self.seal.parts.push((names, 0));
        }
        self.seal.parts[position].1 += rows.num_rows() as u64;
        self.send(rows, position as i32 + 1, None).await
    }

    /// Refuses rows that lack a required value. The server would fill a required column with 0 or empty text.
    fn check_required(&self, rows: &RecordBatch) -> Result<()> {
        let is_missing = |column: &&StoredColumn| match rows.column_by_name(&column.name) {
            Some(values) => values.null_count() > 0,
            None => !column.has_default(),
        };
        match self.target.columns.iter().filter(|column| column.null_branch.is_none()).find(is_missing) {
            None => Ok(()),
            Some(column) => Err(Error::bad_row(
                "a row has no value, but the column is required",
                "fill it in, or let the column allow NULL",
            )
            .in_column(&column.name)),
        }
    }

    /// Checks that the stage is whole, and that applying it would not have one row silently replace another.
    pub(crate) async fn check(&mut self) -> Result<()> {
        self.wait_until_in_flight(0).await?;
        if !self.seal.has_rows() {
            return Ok(());
        }
        let (stage, sent) = (self.quoted(), self.seal.deletes + self.seal.rows_to_write());
        let staged = self.client.count(&format!("{stage} s WHERE {}", part_is(">=", TO_DELETE))).await?;
        if staged != sent {
            return Err(Error::new(
                ErrorKind::Destination,
                format!("{sent} rows were sent, but the stage holds {staged}"),
            )
            .transient());
        }
        let primary_key = self.target.columns_with("primary_key");
        // A key that the server makes up is new by nature.
        let is_brought =
            primary_key.iter().all(|name| self.seal.parts.iter().all(|(columns, _)| columns.contains(name)));
        self.seal.has_primary_key = !primary_key.is_empty() && is_brought;
        if !self.seal.has_primary_key || self.seal.rows_to_write() == 0 {
            return Ok(());
        }
        let written = part_is(">", TO_DELETE);
        self.refuse_repeats(
            &primary_key,
            &written,
            "send each primary key once, or use --mode upsert with --duplicates allow",
        )
        .await?;
        if self.seal.key.is_empty() && !self.seal.clears {
            let (target, same) = (self.target.location.quoted(), same_key(&primary_key));
            let sql = format!(
                "SELECT {} FROM {target} t, {stage} s WHERE {written} AND {same} LIMIT 1",
                list(&primary_key, "s.")
            );
            self.refuse_key(&sql, "the table already has the primary key", "use a mode that matches rows by that key")
                .await?;
        }
        Ok(())
    }

    async fn refuse_repeats(&self, key: &[String], condition: &str, remedy: &str) -> Result<()> {
        let key = list(key, "s.");
        let sql = format!(
            "SELECT {key} FROM {} s WHERE {condition} GROUP BY {key} HAVING COUNT(*) > 1 LIMIT 1",
            self.quoted()
        );
        self.refuse_key(&sql, "the batch repeats the key", remedy).await
    }

    async fn refuse_key(&self, select: &str, cause: &str, remedy: &str) -> Result<()> {
        let Some(key) = self.client.select(select).await? else { return Ok(()) };
        let key: Vec<String> = key.iter().map(ToString::to_string).collect();
        Err(Error::new(ErrorKind::DuplicateKey, format!("{cause} ({})", key.join(", "))).with_remedy(remedy))
    }

    /// Makes the table last, for as long as its batch may need it.
    pub(crate) async fn keep(&self) -> Result<()> {
        let Some(table) = self.table.as_ref().filter(|_| self.seal.has_rows()) else { return Ok(()) };
        self.client.ask("/alter/table", table.location.request().text("ttl").text("-1").nothing()).await.map(drop)
    }

    /// Says whether the journal may have the stage, and so is the one to drop it.
    pub(crate) fn set_sealed(&mut self, is_sealed: bool) {
        self.is_owned = !is_sealed;
    }

    pub(crate) async fn discard(&mut self) -> Result<()> {
        self.in_flight.shutdown().await;
        if std::mem::take(&mut self.is_owned) {
            self.seal.stage(&self.target.location).drop(&self.client).await
        } else {
            Ok(())
        }
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        let (client, stage) = (Arc::clone(&self.client), self.seal.stage(&self.target.location));
        if self.is_owned
            && let Some(runtime) = tokio::runtime::Handle::try_current().ok()
        {
            runtime.spawn(async move { stage.drop(&client).await });
        }
    }
}
