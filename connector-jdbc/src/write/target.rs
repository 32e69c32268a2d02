//! One table's stage: its definition, and the statements that fill it.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int32Array, Int64Array, RecordBatch, UInt32Array};
use arrow::datatypes::{DataType, Field};
use merge_core::kit::sql::Statements;
use merge_core::sql::JoinSyntax;
use merge_core::{Column, Error, Result, Table, TablePlan};

use crate::dialects::{Location, StoredColumn, Vendor};
use crate::odbc::encode;
use crate::tables::{Connection, catalog};

/// A table under its write's lock, with its stage created. It does not change during the write.
pub(crate) struct Target {
    pub(crate) vendor: &'static dyn Vendor,
    pub(crate) plan: TablePlan,
    pub(crate) location: Location,
    /// What the ledger and the record call it, if the write keeps a record.
    pub(crate) filed: Option<Location>,
    pub(crate) table: Table,
    pub(crate) quoted: String,
    pub(crate) stage: String,
    pub(crate) parents: Vec<Location>,
    columns: Vec<StoredColumn>,
    is_temporary: bool,
    syntax: JoinSyntax,
}

/// The name that all shared stages of a table start with.
pub(crate) fn shared_prefix(table: &Location) -> String {
    format!("mergesink_stage_{:016x}_", table.fingerprint())
}

impl Target {
    /// Describes the table as it is after the write's DDL. A stage that other connections fill cannot be temporary.
    pub(crate) fn new(
        connection: &Connection,
        plan: TablePlan,
        location: Location,
        filed: Option<Location>,
        is_shared: bool,
    ) -> Result<Self> {
        let vendor = connection.vendor;
        let name = format!("{}{:.12}", shared_prefix(&location), uuid::Uuid::new_v4().simple().to_string());
        let temporary = if is_shared { None } else { vendor.temporary_name(&name) };
        let columns = vendor.columns(connection, &location)?;
        Ok(Self {
            vendor,
            table: catalog::table_of(&columns),
            quoted: location.quoted(vendor),
            is_temporary: temporary.is_some(),
            stage: temporary.unwrap_or_else(|| location.beside(&name).quoted(vendor)),
            parents: if plan.key().is_empty() && plan.creates() {
                Vec::new()
            } else {
                vendor.parents(connection, &location)?
            },
            syntax: if connection.settings.options.portable_statements {
                JoinSyntax::Subqueries
            } else {
                vendor.join_syntax()
            },
            plan,
            location,
            filed,
            columns,
        })
    }

    pub(crate) fn statements(&self) -> Statements<'_> {
        Statements::new(self.vendor, &self.table, &self.quoted, &self.stage).with_syntax(self.syntax)
    }

    /// The statement that creates the stage. `connection` must see the table.
    pub(crate) fn stage_definition(&self, connection: &Connection) -> Result<String> {
        let statements = self.statements();
        // Statements that take a range of rows each must find it without a scan.
        let order = if connection.settings.options.auto_commit { "n BIGINT NOT NULL PRIMARY KEY" } else { "n BIGINT" };
        let mut items = vec![format!("shape INTEGER, {order}, k BIGINT")];
        let written = self.columns.iter().filter(|stored| !stored.column.is_computed());
        items.extend(
            written.map(|stored| format!("{} {}", statements.stage_column(stored.column.name()), stored.stage_type)),
        );
        let key =
            self.plan.key().iter().filter_map(|name| Some((statements.stage_column(name), self.table.column(name)?)));
        items.extend(self.vendor.stage_index(connection, &self.location, &key.collect::<Vec<_>>())?);
        Ok(self.vendor.create_stage(&self.stage, &items.join(", "), self.is_temporary))
    }

    pub(crate) fn drop_stage(&self) -> String {
        self.vendor.drop_stage(&self.stage, self.is_temporary)
    }

    /// Whether the database may take two of the batch's keys for one.
    pub(crate) fn may_equate_keys(&self) -> bool {
        self.columns
            .iter()
            .any(|stored| !stored.compares_exactly && self.plan.key().iter().any(|name| name == stored.column.name()))
    }

    fn unless_changed(&self, encoded: ArrayRef, stored: &StoredColumn) -> Result<ArrayRef> {
        let test = self.vendor.would_change(stored).zip(encoded.as_string_opt::<i32>());
        match test.and_then(|(would_change, texts)| texts.iter().flatten().find(|text| would_change(text))) {
            Some(text) => Err(Error::bad_row(
                format!("the column's type would store {text:?} as another value"),
                "correct the value, or give the column another type",
            )),
            None => Ok(encoded),
        }
    }

    /// Encodes rows as statements that put them in the stage. It takes a while, so it runs off the runtime.
    pub(crate) fn loads(&self, piece: &Piece) -> Result<Vec<Load>> {
        let rows = piece.rows.num_rows();
        let own = |name: &str, data_type: DataType, stage_type: &str| {
            let column = Column::new(Field::new(name, data_type, true));
            StoredColumn { column, stage_type: stage_type.to_owned(), compares_exactly: true }
        };
        let own = [
            own("shape", DataType::Int32, "integer"),
            own("n", DataType::Int64, "bigint"),
            own("k", DataType::Int64, "bigint"),
        ];
        let mut values: Vec<ArrayRef> = vec![
            Arc::new(Int32Array::from_value(piece.shape as i32, rows)),
            Arc::new(Int64Array::from_iter_values((piece.first_row..).take(rows).map(u64::cast_signed))),
        ];
        values.extend(piece.key_numbers.clone().map(|numbers| Arc::new(numbers) as ArrayRef));
        let mut columns: Vec<(String, &StoredColumn)> =
            own.iter().take(values.len()).map(|own| (own.column.name().to_owned(), own)).collect();
        for (field, column) in piece.rows.schema_ref().fields().iter().zip(piece.rows.columns()) {
            let stored = &self.columns[self.table.schema().index_of(field.name())?];
            columns.push((self.statements().stage_column(field.name()), stored));
            values.push(Arc::clone(column));
        }

        // SQLite and MariaDB miss the last bit of some floats that they parse, so those are bound as doubles.
        let in_bulk = self.vendor.bulk_insert(&self.stage, &columns);
        let encoded = values.iter().zip(&columns).map(|(values, (_, stored))| {
            let encoded = if in_bulk.is_some() {
                encode::text(values).map(|texts| Arc::new(texts) as ArrayRef)
            } else {
                encode::parameter(values, true)
            };
            encoded
                .and_then(|encoded| self.unless_changed(encoded, stored))
                .map_err(|error| error.in_column(stored.column.name()))
        });
        let encoded: Vec<ArrayRef> = encoded.collect::<Result<_>>()?;
        let ranges = encode::statement_ranges(&encoded, 0..rows).into_iter();
        let Some((sql, packing)) = in_bulk else {
            let names: Vec<&str> = columns.iter().map(|(name, _)| name.as_str()).collect();
            let sql = format!(
                "INSERT INTO {} ({}) VALUES ({})",
                self.stage,
                names.join(", "),
                vec!["?"; names.len()].join(", ")
            );
            return Ok(ranges.map(|range| Load::for_each_row(&sql, &encoded, range)).collect());
        };
        Ok(ranges
            .map(|range| Load::Bulk { sql: sql.clone(), parameters: packing.parameters(&encoded, range) })
            .collect())
    }
}

/// One statement with its parameters.
pub(crate) enum Load {
    Bulk { sql: String, parameters: Vec<String> },
    Rows { sql: String, columns: Vec<ArrayRef>, rows: usize },
}

impl Load {
    pub(crate) fn for_each_row(sql: &str, columns: &[ArrayRef], rows: Range<usize>) -> Self {
        Self::Rows {
            sql: sql.to_owned(),
            columns: columns.iter().map(|column| column.slice(rows.start, rows.len())).collect(),
            rows: rows.len(),
        }
    }

    pub(crate) fn send(&self, connection: &Connection) -> Result<()> {
        match self {
            Self::Bulk { sql, parameters } => {
                connection.execute(sql, &parameters.iter().map(String::as_str).collect::<Vec<_>>()).map(drop)
            }
            Self::Rows { sql, columns, rows } => connection.execute_for_each(sql, columns, *rows),
        }
    }
}

/// Rows of one shape, with their place in the stage.
pub(crate) struct Piece {
    pub(crate) rows: RecordBatch,
    pub(crate) shape: usize,
    pub(crate) first_row: u64,
    pub(crate) key_numbers: Option<UInt32Array>,
}
