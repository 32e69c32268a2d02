//! What the server says of a load.

use std::collections::BTreeMap;

use arrow::util::display::array_value_to_string;
use merge_core::Result;
use serde::Serialize;

use crate::protocol::{Client, Reader};
use crate::tables::{Location, records, types};

const SHOWN_BAD_RECORDS: usize = 100;

/// What a load did, or in a dry run would do.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Default)]
#[non_exhaustive]
pub struct LoadReport {
    /// The table's name.
    pub table: String,
    /// `full`, `dry_run` or `type_inference_only`.
    pub ingestion_mode: String,
    /// Records added.
    pub inserted: u64,
    /// Records passed over.
    pub skipped: u64,
    /// Records replaced. The server does not count them for files.
    pub updated: u64,
    /// The table's columns, as they were inferred or found.
    pub columns: Vec<LoadedColumn>,
    /// The files that were read, as the server names them.
    pub files: Vec<String>,
    /// Where uploaded files stay, because the table will read them again.
    pub kept_upload: Option<String>,
    /// How many rows the table of `bad_record_table_name` has.
    pub bad_record_count: u64,
    /// The first hundred of them.
    pub bad_records: Vec<BadRecord>,
    /// Whatever else the server says.
    pub info: BTreeMap<String, String>,
}

/// A column of a loaded table.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct LoadedColumn {
    /// Its name.
    pub name: String,
    /// Its base type, such as `long` or `string`.
    pub base_type: String,
    /// What refines that, such as `date` and `nullable`.
    pub properties: Vec<String>,
}

/// A record that the server rejected.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct BadRecord {
    /// Its line in its file, if the server knows.
    pub line_number: Option<u64>,
    /// Its text.
    pub line_rejected: String,
    /// Why.
    pub error_message: String,
}

impl LoadReport {
    pub(super) fn read(reply: &[u8], ingestion_mode: &str, has_files: bool) -> Result<Self> {
        let mut fields = Reader(reply);
        let (table, _type_id, schema, _label) = (fields.text()?, fields.text()?, fields.text()?, fields.text()?);
        let properties = fields.map(Reader::texts)?;
        let columns = if schema.is_empty() { Vec::new() } else { types::parse(&schema, properties)? };
        let columns = columns.into_iter().map(|column| LoadedColumn {
            name: column.name,
            base_type: column.avro,
            properties: column.properties,
        });
        Ok(Self {
            table,
            ingestion_mode: ingestion_mode.to_owned(),
            columns: columns.collect(),
            inserted: fields.count()?,
            skipped: fields.count()?,
            updated: fields.count()?,
            info: fields.map(Reader::text)?,
            files: if has_files { fields.texts()? } else { Vec::new() },
            ..Self::default()
        })
    }

    pub(super) async fn add_bad_records(&mut self, client: &Client, table: &Location) -> Result<()> {
        let Some(table) = table.show(client).await? else { return Ok(()) };
        let (rows, total) = records::page(client, &table, 0, SHOWN_BAD_RECORDS, &[("sort_by", "line_number")]).await?;
        let cell = |name: &str, row: usize| {
            rows.column_by_name(name).and_then(|cells| array_value_to_string(cells, row).ok()).unwrap_or_default()
        };
        let record = |row| BadRecord {
            line_number: cell("line_number", row).parse().ok(),
            line_rejected: cell("line_rejected", row),
            error_message: cell("error_message", row),
        };
        (self.bad_records, self.bad_record_count) = ((0..rows.num_rows()).map(record).collect(), total as u64);
        Ok(())
    }
}
