//! The table that holds the records of all tables in a schema, and the statements that read and change one.

use arrow::datatypes::{DataType, Field};

use super::dialect::Dialect;
use super::ledger::Ledger;
use super::statements::Statements;
use crate::contract::{Column, Counts, Entries, Error, RecordQuery, RecordUpdate, Result, Table};

/// The entries of all records, by the id that their table is filed under.
pub const RECORD_TABLE: &str = "mergesink_record";
/// The tables that have a record: each one's id, its name, and its identity.
pub const FILING_TABLE: &str = "mergesink_tables";

/// A longer value takes several rows, since not every database has text without a limit.
const PIECE_LENGTH: usize = 4000;
/// Few enough for every database's limits on lists and parameters.
const ROWS_AT_ONCE: usize = 400;

/// A connection, and the schema on it that has a table and its record.
#[allow(async_fn_in_trait, reason = "a blocking connection cannot be sent, and an asynchronous one can")]
pub trait Namespace {
    /// The database's dialect.
    fn dialect(&self) -> &dyn Dialect;

    /// The quoted name of a table in the schema.
    fn quoted(&self, table: &str) -> String;

    /// The rows of a query that selects three columns, as text.
    async fn select(&self, sql: &str, values: &[&str]) -> Result<Vec<[String; 3]>>;

    /// Runs a statement.
    async fn execute(&self, sql: &str, values: &[&str]) -> Result<()>;

    /// The name of each table in the schema that has a [known](super::Identity::Known) identity, with that.
    async fn identities(&self) -> Result<Vec<(String, String)>>;

    /// Whether the schema has a ledger.
    async fn has_ledger(&self) -> Result<bool>;
}

/// The statements that create [`RECORD_TABLE`] and [`FILING_TABLE`], in that order.
///
/// # Errors
/// The dialect has no type for text or integers.
pub fn create_record_tables(schema: &impl Namespace) -> Result<[String; 2]> {
    let text = |name: &str, length| Column::new(Field::new(name, DataType::Utf8, false)).with_max_length(length);
    let create = |name: &str, columns: Vec<Column>, key_size: usize| {
        let key: Vec<String> = columns[..key_size].iter().map(|column| column.name().to_owned()).collect();
        Statements::new(schema.dialect(), &Table::new(columns), &schema.quoted(name), "").create_table(&key)
    };
    let (id, piece) =
        (text("table_id", Ledger::LONGEST_TABLE_NAME), Column::new(Field::new("piece", DataType::Int64, false)));
    Ok([
        create(RECORD_TABLE, vec![id.clone(), text("entry", 40), piece, text("contents", PIECE_LENGTH)], 3)?,
        create(FILING_TABLE, vec![id, text("table_name", 255), text("table_identity", 100)], 1)?,
    ])
}

/// The error for a user who may not use the record's tables. `grants` is what would let them.
pub fn lacks_grant(schema: &impl Namespace, cause: &Error, grants: &str) -> Error {
    let [record, filing] = [RECORD_TABLE, FILING_TABLE].map(|table| schema.quoted(table));
    Error::unsupported(
        format!("the record needs the tables {record} and {filing}, but {cause}"),
        format!("the missing grant is {grants}"),
    )
}

fn columns(schema: &impl Namespace) -> [String; 4] {
    ["table_id", "entry", "piece", "contents"].map(|name| schema.dialect().quote(name))
}

fn parameters(count: usize) -> String {
    vec!["?"; count].join(", ")
}

/// What the record that is filed under `id` has for the query.
///
/// # Errors
/// Those of the database.
pub(super) async fn read_entries(schema: &impl Namespace, id: &str, query: &RecordQuery) -> Result<Entries> {
    let ([table_id, entry, piece, contents], record) = (columns(schema), schema.quoted(RECORD_TABLE));
    let mut conditions: Vec<(String, Vec<&str>)> = Vec::new();
    match query {
        RecordQuery::Range(range) => conditions.push((format!(">= ? AND {entry} < ?"), vec![&range.start, &range.end])),
        RecordQuery::Keys(keys) => {
            for keys in keys.chunks(ROWS_AT_ONCE) {
                conditions
                    .push((format!("IN ({})", parameters(keys.len())), keys.iter().map(String::as_str).collect()));
            }
        }
    }
    let mut entries = Entries::new();
    for (condition, mut values) in conditions {
        let sql = format!(
            "SELECT {entry}, {piece}, {contents} FROM {record} WHERE {table_id} = ? AND {entry} {condition} ORDER BY 2"
        );
        values.insert(0, id);
        for [key, piece, text] in schema.select(&sql, &values).await? {
            let value = entries.entry(key).or_default();
            // A key may be asked for twice.
            if piece == "0" {
                value.clear();
            }
            value.push_str(&text);
        }
    }
    Ok(entries)
}

/// Changes the record that is filed under `id`, for a commit with these `counts`.
///
/// # Errors
/// Those of the database.
pub async fn write_entries(schema: &impl Namespace, id: &str, update: &RecordUpdate, counts: Counts) -> Result<()> {
    let ([table_id, entry, piece, contents], record) = (columns(schema), schema.quoted(RECORD_TABLE));
    let (entries, mut expired) = (update.entries(counts, None)?, update.expired());
    let keys: Vec<&str> = entries.keys().map(String::as_str).collect();
    for keys in keys.chunks(ROWS_AT_ONCE) {
        let mut delete =
            format!("DELETE FROM {record} WHERE ({table_id} = ? AND {entry} IN ({}))", parameters(keys.len()));
        let mut values = [&[id], keys].concat();
        for range in std::mem::take(&mut expired) {
            delete += &format!(" OR ({table_id} = ? AND {entry} >= ? AND {entry} < ?)");
            values.extend([id, &range.start, &range.end]);
        }
        schema.execute(&delete, &values).await?;
    }
    let mut rows = Vec::new();
    for (key, value) in &entries {
        // A value is ASCII, so it can be cut anywhere.
        for (number, start) in (0..value.len()).step_by(PIECE_LENGTH).enumerate() {
            rows.push((
                format!("(?, ?, {number}, ?)"),
                [id, key, &value[start..value.len().min(start + PIECE_LENGTH)]],
            ));
        }
    }
    for rows in rows.chunks(ROWS_AT_ONCE) {
        let (tuples, values): (Vec<String>, Vec<[&str; 3]>) = rows.iter().cloned().unzip();
        let insert =
            format!("INSERT INTO {record} ({table_id}, {entry}, {piece}, {contents}) VALUES {}", tuples.join(", "));
        schema.execute(&insert, &values.concat()).await?;
    }
    Ok(())
}

/// Removes the record and the batch ids that are filed under `id`.
pub(super) async fn forget(schema: &impl Namespace, id: &str) -> Result<()> {
    if schema.has_ledger().await? {
        let sql = Ledger::new(schema.dialect(), &schema.quoted(Ledger::NAME)).forget();
        schema.execute(&sql, &[id]).await?;
    }
    let sql = format!("DELETE FROM {} WHERE {} = ?", schema.quoted(RECORD_TABLE), columns(schema)[0]);
    schema.execute(&sql, &[id]).await
}
