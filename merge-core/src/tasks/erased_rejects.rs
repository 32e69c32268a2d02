//! Finds the rows of a rejects table that are of some keys.
//!
//! A reject is a line of text. Where its header or its JSON says which field is the key, that decides. Otherwise a line
//! that has the key's values anywhere counts, since an erasure had better take one too many.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch, StringArray};
use arrow::compute::{concat_batches, filter_record_batch};
use arrow::datatypes::DataType;
use futures::TryStreamExt;
use heck::ToSnakeCase;
use serde_json::Value;

use crate::cast::{cast_exactly, comparable};
use crate::contract::{Column, Destination, Error, KeyIndex, Name, Result, Table, distinct_rows, plain_spelling};
use crate::destinations::{blocking, map_blocking, with_columns_of};
use crate::events::constant;

const DELIMITERS: [char; 4] = [',', ';', '\t', '|'];

/// The distinct places, lines and messages of the rejects that are of the keys. `None` if there is no such table.
/// The keys are of `table`, which reports call `shown`.
pub(super) async fn rejects_to_erase(
    destination: &dyn Destination,
    (name, headers): (&str, &BTreeSet<String>),
    shown: &str,
    table: &Table,
    all_keys: &[RecordBatch],
) -> Result<Option<RecordBatch>> {
    let Some(rejects) = destination.describe(name).await? else { return Ok(None) };
    let column = |wanted: &str| {
        let found = Name::parse(wanted).find(&rejects.names())?.map(|position| rejects.columns[position].clone());
        found.ok_or_else(|| Error::schema(format!("it has no column `{wanted}`"), "check that it is a rejects table"))
    };
    let columns = ["line_number", "line_rejected", "error_message", "table_name"].map(column);
    let schema = Table::new(columns.into_iter().collect::<Result<_>>()?).nullable_schema();
    let keys = all_keys.iter().map(|keys| Keys::new(keys, table)).collect::<Result<Vec<_>>>()?;
    let (own, headers, shown) = (Arc::clone(&schema), headers.clone(), last_name(shown));
    let found = map_blocking(destination.scan(name).await?, move |rows| {
        let rows = with_columns_of(&own, &rows)?;
        let [lines, messages, tables] = [1, 2, 3].map(|column| texts(rows.column(column)));
        let (lines, messages, tables) = (lines?, messages?, tables?);
        let is_erased = lines.iter().zip(&messages).zip(&tables).map(|((line, message), table)| {
            let (line, message) = (line.unwrap_or_default(), message.unwrap_or_default());
            let is_ours = table.is_none_or(|table| last_name(table) == shown);
            Some(is_ours && keys.iter().any(|keys| keys.are_in(line, message, &headers)))
        });
        Ok(filter_record_batch(&rows, &is_erased.collect::<BooleanArray>())?)
    });
    let found: Vec<RecordBatch> = found.try_collect().await?;
    blocking(move || distinct_rows(&concat_batches(&schema, &found)?.project(&[0, 1, 2])?).map(Some)).await
}

/// A table may have been written by another path, or with its schema.
fn last_name(table: &str) -> String {
    plain_spelling(table.trim_end_matches('/').rsplit(['/', '.']).next().unwrap_or_default())
}

fn texts(values: &ArrayRef) -> Result<StringArray> {
    Ok(cast_exactly(values, &DataType::Utf8)?.as_string().clone())
}

struct Keys {
    columns: Vec<Column>,
    index: KeyIndex,
    /// Each key's values as texts.
    spelt: Vec<Vec<String>>,
}

impl Keys {
    fn new(keys: &RecordBatch, table: &Table) -> Result<Self> {
        let columns = keys.schema_ref().fields().iter().filter_map(|field| table.column(field.name()).cloned());
        let (columns, spelt): (Vec<Column>, _) = (columns.collect(), keys.columns().iter().map(texts));
        let values: Vec<ArrayRef> =
            keys.columns().iter().zip(&columns).map(|(own, column)| comparable(own, column)).collect();
        let spelt = spelt.collect::<Result<Vec<_>>>()?;
        let spelt =
            (0..keys.num_rows()).map(|row| spelt.iter().map(|own| own.value(row).to_owned()).collect()).collect();
        Ok(Self { index: KeyIndex::of(&values)?.0, columns, spelt })
    }

    fn are_in(&self, line: &str, message: &str, headers: &BTreeSet<String>) -> bool {
        let readings = headers.iter().filter_map(|header| by_header(line, header)).chain(as_json(line));
        let verdicts: Vec<bool> = readings.filter_map(|fields| self.have(&fields)).collect();
        if !verdicts.is_empty() {
            return verdicts.contains(&true);
        }
        let text = if line.is_empty() { message } else { line };
        let is_border =
            |letter: char| letter.is_whitespace() || "\"':={}[]()".contains(letter) || DELIMITERS.contains(&letter);
        let words: HashSet<&str> = text.split(is_border).collect();
        let is_there =
            |value: &String| if value.contains(is_border) { text.contains(value) } else { words.contains(&**value) };
        self.spelt.iter().any(|key| key.iter().all(is_there))
    }

    /// Whether some named fields have one of the keys. `None` if they do not say.
    fn have(&self, fields: &[(String, String)]) -> Option<bool> {
        let value = |column: &Column| {
            let (_, text) = fields.iter().find(|(name, _)| name.to_snake_case() == column.name().to_snake_case())?;
            Some(comparable(&constant(text, column, "").ok()?, column))
        };
        let key: Vec<ArrayRef> = self.columns.iter().map(value).collect::<Option<_>>()?;
        Some(!self.index.find(&key).ok()?.is_empty())
    }
}

/// The line's fields by the header's names, if there are as many.
fn by_header(line: &str, header: &str) -> Option<Vec<(String, String)>> {
    let delimiter = DELIMITERS.into_iter().max_by_key(|delimiter| split(header, *delimiter).len())?;
    let (names, values) = (split(header, delimiter), split(line, delimiter));
    (names.len() == values.len()).then(|| names.into_iter().zip(values).collect())
}

fn split(line: &str, delimiter: char) -> Vec<String> {
    let mut is_quoted = false;
    let fields = line.split(|letter| {
        is_quoted ^= letter == '"';
        letter == delimiter && !is_quoted
    });
    fields.map(|field| field.trim().trim_matches('"').replace("\"\"", "\"")).collect()
}

fn as_json(line: &str) -> Option<Vec<(String, String)>> {
    let Value::Object(members) = serde_json::from_str(line).ok()? else { return None };
    let text = |value: Value| if let Value::String(text) = value { text } else { value.to_string() };
    Some(members.into_iter().map(|(name, value)| (name, text(value))).collect())
}
