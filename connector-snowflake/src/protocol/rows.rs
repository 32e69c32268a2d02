//! A statement's result as text, whether it comes as JSON or as Arrow, inline or in chunks.

use std::io::Read;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::{Array, AsArray, StringArray};
use arrow::datatypes::DataType;
use arrow::ipc::reader::StreamReader;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use flate2::read::MultiGzDecoder;
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use merge_core::kit::blocking;
use merge_core::{Counts, Result};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::account::{ATTEMPTS, Account};
use super::failure::{self, unexpected};
use super::http::{self, Reply};

const CHUNKS_AT_ONCE: usize = 4;
const CHUNK_TIMEOUT: Duration = Duration::from_secs(300);

/// Some rows of a result, by column.
pub(crate) type Page = Vec<StringArray>;

/// The result of a statement. It holds the key to its chunks, so it has no `Debug`.
pub(crate) struct Rows {
    account: Arc<Account>,
    result: ResultSet,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ResultSet {
    rowtype: Vec<Named>,
    total: Option<usize>,
    rowset: Option<Vec<Vec<Option<String>>>>,
    rowset_base64: Option<String>,
    query_result_format: Option<String>,
    chunks: Option<Vec<Chunk>>,
    chunk_headers: Option<Map<String, Value>>,
    /// The chunks' key, where no headers are given.
    qrmk: Option<String>,
}

#[derive(Deserialize)]
struct Named {
    name: String,
}

#[derive(Deserialize)]
struct Chunk {
    url: String,
}

/// A small result, whose cells are found by their column's name.
pub(crate) struct Records {
    names: Vec<String>,
    pages: Vec<Page>,
}

impl Rows {
    pub(crate) fn of(account: &Arc<Account>, reply: Reply) -> Result<Self> {
        if !reply.success {
            return Err(failure::of_statement(&reply));
        }
        let result = serde_json::from_value(reply.data).map_err(|_| unexpected("a result cannot be read"))?;
        Ok(Self { account: Arc::clone(account), result })
    }

    /// All rows. The stream fails unless they are as many as the server said.
    pub(crate) fn pages(self) -> BoxStream<'static, Result<Page>> {
        let Self { account, result } = self;
        let (width, is_arrow) = (result.rowtype.len(), result.query_result_format.as_deref() == Some("arrow"));
        let headers: Vec<(String, String)> = match (result.chunk_headers, result.qrmk) {
            (Some(headers), _) => {
                headers.into_iter().filter_map(|(name, value)| Some((name, value.as_str()?.to_owned()))).collect()
            }
            (None, Some(key)) => [("algorithm", "AES256".to_owned()), ("key", key)]
                .map(|(name, value)| (format!("x-amz-server-side-encryption-customer-{name}"), value))
                .into(),
            (None, None) => Vec::new(),
        };
        let inline = stream::once(async move {
            blocking(move || match result.rowset_base64 {
                Some(text) if is_arrow => from_arrow(&STANDARD.decode(text).map_err(unexpected)?, width),
                _ => from_json(&result.rowset.unwrap_or_default(), width),
            })
            .await
        });
        let headers = Arc::new(headers);
        let chunks = stream::iter(result.chunks.unwrap_or_default())
            .map(move |chunk| fetch(Arc::clone(&account), chunk.url, Arc::clone(&headers), is_arrow, width))
            .buffered(CHUNKS_AT_ONCE);
        let pages =
            inline.chain(chunks).map_ok(|pages| stream::iter(pages).map(Result::<Page>::Ok)).try_flatten().boxed();
        let counted = stream::try_unfold((pages, 0), move |(mut pages, seen)| async move {
            match (pages.try_next().await?, result.total) {
                (None, Some(total)) if total != seen => {
                    Err(unexpected(format!("{seen} of a result's {total} rows came")))
                }
                (None, _) => Ok(None),
                (Some(page), _) => {
                    let seen = seen + height(&page);
                    Ok(Some((page, (pages, seen))))
                }
            }
        });
        counted.boxed()
    }

    pub(crate) async fn records(self) -> Result<Records> {
        let names = self.result.rowtype.iter().map(|column| column.name.to_lowercase()).collect();
        Ok(Records { names, pages: self.pages().try_collect().await? })
    }

    /// What a DML statement did. Only the counts of the clauses that it has are there.
    pub(crate) async fn counts(self) -> Result<Counts> {
        let records = self.records().await?;
        let [inserted, updated, deleted] =
            ["inserted", "updated", "deleted"].map(|verb| records.sum(&format!("number of rows {verb}")));
        Ok(Counts::new(inserted?, updated?, deleted?))
    }
}

impl Records {
    /// Each row's cell in the column of this name, in lower case. Empty if there is no such column.
    pub(crate) fn column(&self, name: &str) -> Vec<Option<&str>> {
        let position = self.names.iter().position(|own| own == name);
        self.pages.iter().filter_map(|page| page.get(position?)).flatten().collect()
    }

    /// The first `N` cells of each row. NULL is the empty text.
    pub(crate) fn texts<const N: usize>(&self) -> Vec<[String; N]> {
        let cell =
            |page: &Page, row: usize, column: usize| page.get(column).map_or("", |cells| cells.value(row)).to_owned();
        let rows = self.pages.iter().flat_map(|page| (0..height(page)).map(move |row| (page, row)));
        rows.map(|(page, row)| std::array::from_fn(|column| cell(page, row, column))).collect()
    }

    /// The first row's cell at this position.
    pub(crate) fn first(&self, column: usize) -> Option<&str> {
        self.pages.iter().filter_map(|page| page.get(column)).flatten().next()?
    }

    pub(crate) fn sum(&self, name: &str) -> Result<u64> {
        self.column(name).into_iter().flatten().map(|count| count.parse::<u64>().map_err(unexpected)).sum()
    }
}

fn height(page: &Page) -> usize {
    page.first().map_or(0, Array::len)
}

async fn fetch(
    account: Arc<Account>,
    url: String,
    headers: Arc<Vec<(String, String)>>,
    is_arrow: bool,
    width: usize,
) -> Result<Vec<Page>> {
    let get = |_| {
        headers.iter().fold(account.http.get(&url).timeout(CHUNK_TIMEOUT), |get, (name, value)| get.header(name, value))
    };
    let response = http::send(ATTEMPTS, get).await?;
    if !response.status.is_success() {
        return Err(unexpected(format!("a chunk of a result could not be fetched: {}", response.status)));
    }
    blocking(move || {
        let (mut body, mut bytes) = (&*response.body, Vec::new());
        // Google's storage may leave the header out.
        let read = if body.starts_with(&[0x1f, 0x8b]) {
            MultiGzDecoder::new(body).read_to_end(&mut bytes)
        } else {
            body.read_to_end(&mut bytes)
        };
        read.map_err(unexpected)?;
        if is_arrow {
            return from_arrow(&bytes, width);
        }
        // A chunk is a list of rows without its brackets.
        let rows: Vec<_> = serde_json::from_slice(&[b"[", bytes.as_slice(), b"]"].concat()).map_err(unexpected)?;
        from_json(&rows, width)
    })
    .await
}

fn from_json(rows: &[Vec<Option<String>>], width: usize) -> Result<Vec<Page>> {
    if rows.iter().any(|row| row.len() != width) {
        return Err(unexpected("a row does not fit its result"));
    }
    Ok(vec![(0..width).map(|column| rows.iter().map(|row| row[column].as_deref()).collect()).collect()])
}

/// The pages of a result in Arrow's form. Every SELECT of ours casts to text, so only that and counts arrive.
fn from_arrow(bytes: &[u8], width: usize) -> Result<Vec<Page>> {
    if bytes.is_empty() {
        return Ok(Vec::new());
    }
    let pages = StreamReader::try_new(bytes, None)?.map(|batch| match batch? {
        batch if batch.num_columns() != width => Err(unexpected("a row does not fit its result")),
        batch => batch
            .columns()
            .iter()
            .map(|column| Ok(arrow::compute::cast(column, &DataType::Utf8)?.as_string().clone()))
            .collect(),
    });
    pages.collect()
}
