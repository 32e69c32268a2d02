//! Inserts and reads rows as Avro records.

use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::stream::{self, StreamExt};
use merge_core::kit::blocking;
use merge_core::{BatchStream, Error, ErrorKind, Result};
use tokio::task::spawn_blocking;
use tracing::debug_span;

use super::catalog::StoredTable;
use super::{decode, encode, types};
use crate::protocol::{Client, Reader, Request, unexpected};

/// The server may allow fewer.
const PAGE_ROWS: usize = 50_000;

/// The request of `/insert/records`.
pub(crate) async fn insert_request(
    table: &StoredTable,
    rows: RecordBatch,
    options: &'static [(&str, &str)],
) -> Result<Request> {
    let (table, span) = (table.clone(), debug_span!("encode", rows = rows.num_rows()));
    let request =
        spawn_blocking(move || span.in_scope(|| encode::records(table.location.request(), &rows, &table.columns)));
    Ok(request.await??.nothing().text("binary").map(options))
}

/// Sends the rows once, and checks that the server took them all.
pub(crate) async fn insert(client: Arc<Client>, table: StoredTable, rows: RecordBatch) -> Result<()> {
    let sent = rows.num_rows() as u64;
    let reply = client.send_once("/insert/records", insert_request(&table, rows, &[]).await?).await.map_err(
        |error| match error.kind() {
            ErrorKind::Destination => Error::new(ErrorKind::BadRow, format!("a record was rejected: {error}")),
            _ => error,
        },
    )?;
    let mut fields = Reader(&reply);
    match (fields.texts()?, fields.count()?) {
        (_, taken) if taken == sent => Ok(()),
        (_, taken) => Err(Error::bad_row(
            format!("Kinetica took {taken} of {sent} records, and did not say why"),
            "look into the server's log",
        )),
    }
}

/// Up to `limit` rows from `offset` on, and the number of all that the `options` select.
pub(crate) async fn page(
    client: &Client,
    table: &StoredTable,
    offset: usize,
    limit: usize,
    options: &[(&str, &str)],
) -> Result<(RecordBatch, usize)> {
    let request = table.location.request().long(offset as i64).long(limit as i64).text("binary").map(options);
    let (reply, columns) = (client.ask("/get/records", request).await?, Arc::clone(&table.columns));
    blocking(move || {
        let mut fields = Reader(&reply);
        let (_table, _type, schema, records) =
            (fields.text()?, fields.text()?, fields.text()?, fields.items(Reader::bytes)?);
        // Records say nothing of their own fields, so those of another type would be misread.
        let names = types::parse(&schema, Default::default())?.into_iter().map(|column| (column.name, column.avro));
        if !names.eq(columns.iter().map(|column| (column.name.clone(), column.avro.clone()))) {
            return Err(Error::new(ErrorKind::Destination, "a table's columns are not those that were expected"));
        }
        let (_as_json, total) = (fields.texts()?, fields.count()?);
        Ok((decode::rows(&records, &columns)?, total as usize))
    })
    .await
}

/// All rows that the expression selects, or all rows if it is empty.
pub(crate) fn scan(client: Arc<Client>, table: StoredTable, expression: String) -> BatchStream {
    let next = move |(offset, total): (usize, usize)| {
        let (client, table, expression) = (Arc::clone(&client), table.clone(), expression.clone());
        async move {
            if offset >= total {
                return Ok(None);
            }
            let filter = [("expression", expression.as_str())];
            let (rows, total) =
                page(&client, &table, offset, PAGE_ROWS, if expression.is_empty() { &[] } else { &filter }).await?;
            if rows.num_rows() == 0 && offset < total {
                return Err(unexpected("a page of rows is empty"));
            }
            let end = offset + rows.num_rows();
            Ok(Some((rows, (end, total))))
        }
    };
    stream::try_unfold((0, usize::MAX), next).boxed()
}
