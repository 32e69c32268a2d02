//! Any other database: standard SQL, the driver's own catalog and transactions, and no lock.

use arrow::datatypes::DataType;
use merge_core::sql::{Dialect, JoinSyntax};
use merge_core::{Column, Error, ErrorKind, Result};
use odbc_api::sys::SqlDataType;

use super::location::{Location, StoredColumn, lossy};
use super::types::{is_exact_type, no_type, of_odbc, sized_column, with_signed_type};
use super::vendor::{Facts, Vendor};
use crate::odbc::Odbc;

pub(crate) struct Portable;

/// Standard SQL has no text without a length, and this one is within every database's limit.
const TEXT_LENGTH: usize = 4000;

impl Dialect for Portable {
    fn type_name(&self, column: &Column) -> Result<String> {
        Ok(match column.data_type() {
            DataType::Boolean => "BOOLEAN".to_owned(),
            DataType::Int16 => "SMALLINT".to_owned(),
            DataType::Int32 => "INTEGER".to_owned(),
            DataType::Int64 => "BIGINT".to_owned(),
            DataType::Float32 => "REAL".to_owned(),
            DataType::Float64 => "DOUBLE PRECISION".to_owned(),
            DataType::Decimal128(precision, scale @ 0..) => format!("DECIMAL({precision},{scale})"),
            DataType::Utf8 => format!("VARCHAR({})", column.max_length().unwrap_or(TEXT_LENGTH)),
            DataType::Date32 => "DATE".to_owned(),
            DataType::Time64(_) => "TIME(6)".to_owned(),
            DataType::Timestamp(_, None) => "TIMESTAMP(6)".to_owned(),
            _ => return Err(no_type(column)),
        })
    }

    fn join_syntax(&self) -> JoinSyntax {
        JoinSyntax::Subqueries
    }
}

impl Vendor for Portable {
    fn facts(&self) -> Facts {
        Facts { has_lock: false, ..Facts::STANDARD }
    }

    /// No query is known that every database takes.
    fn is_alive(&self, connection: &Odbc) -> bool {
        connection.call(|odbc| odbc.is_dead()).is_ok_and(|is_dead| !is_dead)
    }

    fn new_column(&self, wanted: Column, _: usize) -> Column {
        let is_unbounded = wanted.data_type() == &DataType::Utf8 && wanted.max_length().is_none();
        if is_unbounded { wanted.with_max_length(TEXT_LENGTH) } else { with_signed_type(wanted) }
    }

    /// ODBC cannot tell, so a name without a schema is left to the database.
    fn default_schema(&self, _: &Odbc) -> Result<String> {
        Ok(String::new())
    }

    fn find_tables(&self, connection: &Odbc, schema: Option<&str>, name: &str) -> Result<Vec<Location>> {
        let mut found = Vec::new();
        for spelling in [name.to_owned(), name.to_uppercase(), name.to_lowercase()] {
            let location = Location { schema: schema.unwrap_or_default().to_owned(), name: spelling };
            // The catalog takes names as patterns, and does not say which schema is the default.
            let is_listed = !self.columns(connection, &location)?.is_empty();
            if is_listed && !found.contains(&location) {
                found.push(location);
            }
        }
        Ok(found)
    }

    fn columns(&self, connection: &Odbc, table: &Location) -> Result<Vec<StoredColumn>> {
        let schema = if table.schema.is_empty() { "%" } else { &table.schema };
        let mut rows = connection.call(|odbc| {
            odbc.columns(&odbc.current_catalog()?, schema, &table.name, "%")?.collect::<Result<Vec<_>, _>>()
        })?;
        rows.retain(|row| lossy(row.table.as_bytes()) == table.name);
        if table.schema.is_empty() && !rows.is_empty() {
            // The catalog also lists the tables of schemas that a bare name does not reach.
            if attempt(connection, &format!("SELECT 1 FROM {} WHERE 1 = 0", self.quote(&table.name)))?.is_none() {
                rows.clear();
            }
            if rows.iter().any(|row| row.schema.as_bytes() != rows[0].schema.as_bytes()) {
                let current = current_schema(connection)?;
                rows.retain(|row| Some(lossy(row.schema.as_bytes())) == current);
                if rows.is_empty() {
                    let cause = format!("several schemas have a table `{}`", table.name);
                    return Err(Error::usage(cause, "name it as SCHEMA.TABLE"));
                }
            }
        }
        let columns = rows.iter().map(|row| {
            let (size, digits) = (row.column_size.into_opt(), i32::from(row.decimal_digits.into_opt().unwrap_or(0)));
            let own_name = lossy(row.type_name.as_bytes());
            let (data_type, size) = of_odbc(SqlDataType(row.data_type), &own_name.to_lowercase(), size, digits);
            let column = sized_column(&lossy(row.column_name.as_bytes()), data_type, size, row.nullable != 0);
            let default = lossy(row.column_default.as_bytes());
            let column = column.with_default(!default.is_empty() && !default.eq_ignore_ascii_case("NULL"));
            let is_sized = column.max_length().is_some() || column.data_type().is_decimal();
            let stage_type = if is_sized { self.type_name(&column)? } else { own_name };
            Ok(StoredColumn { compares_exactly: is_exact_type(&column), stage_type, column, declared: String::new() })
        });
        columns.collect()
    }

    fn temporary_name(&self, _: &str) -> Option<String> {
        None
    }

    fn drop_stage(&self, name: &str, _: bool) -> String {
        format!("DROP TABLE {name}")
    }
}

/// The connection's own schema, if the database knows one of the usual ways to ask for it.
fn current_schema(connection: &Odbc) -> Result<Option<String>> {
    for query in ["SELECT CURRENT_SCHEMA", "VALUES CURRENT_SCHEMA", "SELECT SCHEMA_NAME()", "SELECT USER FROM DUAL"] {
        if let Some(rows) = attempt(connection, query)? {
            return Ok(rows.into_iter().flatten().flatten().next());
        }
    }
    Ok(None)
}

/// The rows of a query, unless the database refuses it. A savepoint keeps the refusal from ending a transaction.
fn attempt(connection: &Odbc, query: &str) -> Result<Option<Vec<Vec<Option<String>>>>> {
    let has_savepoint = connection.execute("SAVEPOINT mergesink_attempt", &[]).is_ok();
    let rows = match connection.rows(query, &[]) {
        Err(error) if matches!(error.kind(), ErrorKind::Connection | ErrorKind::Conflict) => return Err(error),
        rows => rows.ok(),
    };
    // Outside a transaction, some databases forget a savepoint at once, and SQLite begins one that lasts until its release.
    if has_savepoint {
        if rows.is_none() {
            let _ = connection.execute("ROLLBACK TO SAVEPOINT mergesink_attempt", &[]);
        }
        let _ = connection.execute("RELEASE SAVEPOINT mergesink_attempt", &[]);
    }
    Ok(rows)
}
