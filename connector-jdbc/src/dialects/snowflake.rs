//! Snowflake through its ODBC driver. Its statements are snapshot-tested, and have not been run on an account.

use arrow::datatypes::{DataType, TimeUnit};
use merge_core::kit::sql::SinkOptions;
use merge_core::sql::{Dialect, JoinSyntax};
use merge_core::{Column, Error, Name, Result, ValueType};

use super::location::{ForeignKey, Location, Side, StoredColumn};
use super::types::{decimal, is_exact_type, marked, no_type, sized_column, timestamp};
use super::vendor::{Facts, Vendor};
use crate::odbc::{Odbc, Product};

pub(super) struct Snowflake;

impl Dialect for Snowflake {
    fn type_name(&self, column: &Column) -> Result<String> {
        Ok(match column.data_type() {
            DataType::Boolean => "BOOLEAN".to_owned(),
            integer if integer.is_integer() => "NUMBER(38,0)".to_owned(),
            DataType::Float64 => "FLOAT".to_owned(),
            DataType::Decimal128(precision, scale @ 0..) => format!("NUMBER({precision},{scale})"),
            DataType::Utf8 => column.max_length().map_or("VARCHAR".to_owned(), |length| format!("VARCHAR({length})")),
            DataType::Binary => "BINARY".to_owned(),
            DataType::Date32 => "DATE".to_owned(),
            DataType::Time64(_) => "TIME(6)".to_owned(),
            DataType::Timestamp(_, Some(_)) => "TIMESTAMP_LTZ(6)".to_owned(),
            DataType::Timestamp(_, None) => "TIMESTAMP_NTZ(6)".to_owned(),
            _ => return Err(no_type(column)),
        })
    }

    fn join_syntax(&self) -> JoinSyntax {
        JoinSyntax::FromAndUsing
    }
}

impl Vendor for Snowflake {
    fn facts(&self) -> Facts {
        Facts {
            product: Some(Product::Snowflake),
            more_types: &[ValueType::Binary, ValueType::Timestamp],
            begin: Some("BEGIN"),
            has_lock: false,
            ..Facts::STANDARD
        }
    }

    fn new_column(&self, wanted: Column, _: usize) -> Column {
        match wanted.data_type() {
            integer if integer.is_integer() => wanted.with_data_type(DataType::Decimal128(38, 0)),
            DataType::Float32 => wanted.with_data_type(DataType::Float64),
            _ => wanted,
        }
    }

    fn new_name(&self, name: &Name) -> String {
        if name.is_exact() { name.as_str().to_owned() } else { name.as_str().to_uppercase() }
    }

    fn session_settings(&self, options: &SinkOptions) -> Vec<String> {
        let wait = options.lock_timeout_sec;
        vec![format!(
            "ALTER SESSION SET TIMEZONE = 'UTC', QUOTED_IDENTIFIERS_IGNORE_CASE = FALSE, LOCK_TIMEOUT = {wait}"
        )]
    }

    fn default_schema(&self, connection: &Odbc) -> Result<String> {
        let missing = || Error::usage("the URL names no schema", "add db=NAME&schema=NAME");
        connection.value("SELECT CURRENT_SCHEMA()", &[])?.ok_or_else(missing)
    }

    fn columns(&self, connection: &Odbc, table: &Location) -> Result<Vec<StoredColumn>> {
        let sql = "SELECT COLUMN_NAME, DATA_TYPE, COALESCE(CHARACTER_MAXIMUM_LENGTH, DATETIME_PRECISION, NUMERIC_PRECISION), NUMERIC_SCALE, \
            IS_NULLABLE, IS_IDENTITY, COLUMN_DEFAULT FROM INFORMATION_SCHEMA.COLUMNS WHERE TABLE_SCHEMA = ? AND TABLE_NAME = ? ORDER BY ORDINAL_POSITION";
        let columns = connection.texts(sql, &[&table.schema, &table.name])?.into_iter().map(
            |[name, declared, size, scale, nullable, identity, default]| {
                let size = size.parse::<i32>().ok();
                let data_type = match declared.as_str() {
                    "BOOLEAN" => DataType::Boolean,
                    "NUMBER" => decimal(size.unwrap_or(38).unsigned_abs(), scale.parse().unwrap_or(0)),
                    "FLOAT" => DataType::Float64,
                    "TEXT" => DataType::Utf8,
                    "BINARY" => DataType::Binary,
                    "DATE" => DataType::Date32,
                    "TIME" => DataType::Time64(TimeUnit::Microsecond),
                    "TIMESTAMP_NTZ" | "TIMESTAMP_LTZ" | "TIMESTAMP_TZ" => timestamp(declared != "TIMESTAMP_NTZ"),
                    // Bound as text, JSON would be stored as one string rather than parsed.
                    other => {
                        let cause = format!("a column of type {other} cannot be written through ODBC");
                        return Err(
                            Error::unsupported(cause, "load it as VARCHAR, and parse it in a view").in_column(&name)
                        );
                    }
                };
                let column = sized_column(&name, data_type, size, nullable == "YES").with_default(!default.is_empty());
                let column = marked(column, identity == "YES", false);
                Ok(StoredColumn {
                    declared: String::new(),
                    compares_exactly: is_exact_type(&column),
                    stage_type: self.type_name(&column)?,
                    column,
                })
            },
        );
        columns.collect()
    }

    /// Snowflake does not enforce foreign keys.
    fn foreign_keys(&self, _: &Odbc, _: &Location, _: Side) -> Result<Vec<ForeignKey>> {
        Ok(Vec::new())
    }

    fn read_expression(&self, column: &Column, quoted: &str) -> String {
        match column.data_type() {
            DataType::Time64(_) => format!("TO_VARCHAR({quoted}, 'HH24:MI:SS.FF9')"),
            DataType::Timestamp(_, None) => format!("TO_VARCHAR({quoted}, 'YYYY-MM-DD HH24:MI:SS.FF9')"),
            DataType::Timestamp(..) => format!("TO_VARCHAR({quoted}, 'YYYY-MM-DD HH24:MI:SS.FF9TZH:TZM')"),
            _ => quoted.to_owned(),
        }
    }
}
