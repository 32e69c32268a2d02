//! Microsoft SQL Server. Its statements are snapshot-tested, and have not been run on a server.

use std::borrow::Cow;

use arrow::array::AsArray;
use arrow::datatypes::{DataType, TimeUnit, TimestampMicrosecondType};
use merge_core::kit::sql::{SinkOptions, Statements};
use merge_core::sql::{Dialect, JoinSyntax};
use merge_core::{Column, Result, ValueType};

use super::location::{Location, Staged, StoredColumn};
use super::types::{
    decimal, is_exact_type, marked, no_type, sized_column, timestamp, with_signed_type, without_padding,
};
use super::vendor::{Facts, Vendor, from_hex, lock_timed_out};
use crate::odbc::{Driver, Odbc, Product};

pub(super) struct SqlServer;

/// Compares code points, though like every collation here it ignores trailing spaces.
const COLLATION: &str = "Latin1_General_100_BIN2";

impl Dialect for SqlServer {
    fn quote(&self, name: &str) -> String {
        format!("[{}]", name.replace(']', "]]"))
    }

    fn type_name(&self, column: &Column) -> Result<String> {
        let length = |most: usize| {
            column.max_length().filter(|length| *length <= most).map_or("MAX".to_owned(), |length| length.to_string())
        };
        Ok(match column.data_type() {
            DataType::Boolean => "BIT".to_owned(),
            DataType::Int16 => "SMALLINT".to_owned(),
            DataType::Int32 => "INT".to_owned(),
            DataType::Int64 => "BIGINT".to_owned(),
            DataType::Float32 => "REAL".to_owned(),
            DataType::Float64 => "FLOAT".to_owned(),
            DataType::Decimal128(precision, scale @ 0..) => format!("DECIMAL({precision},{scale})"),
            DataType::Utf8 => format!("NVARCHAR({}) COLLATE {COLLATION}", length(4000)),
            DataType::Binary => format!("VARBINARY({})", length(8000)),
            DataType::Date32 => "DATE".to_owned(),
            DataType::Time64(_) => "TIME(6)".to_owned(),
            DataType::Timestamp(_, Some(_)) => "DATETIMEOFFSET(6)".to_owned(),
            DataType::Timestamp(_, None) => "DATETIME2(6)".to_owned(),
            _ => return Err(no_type(column)),
        })
    }

    fn join_syntax(&self) -> JoinSyntax {
        JoinSyntax::FromJoin
    }

    fn add_column(&self) -> &'static str {
        "ADD"
    }
}

impl Vendor for SqlServer {
    fn facts(&self) -> Facts {
        Facts {
            product: Some(Product::SqlServer),
            driver: Driver { needs_wide_text: true, count_query: Some("SELECT @@ROWCOUNT"), ..Driver::STANDARD },
            more_types: &[ValueType::Binary, ValueType::Timestamp],
            begin: Some("BEGIN TRANSACTION"),
            has_transactional_ddl: true,
            commit_frees_locks: true,
            ..Facts::STANDARD
        }
    }

    /// A clustered index holds 900 bytes, at two a character.
    fn new_column(&self, wanted: Column, key_columns: usize) -> Column {
        let needs_length =
            matches!(wanted.data_type(), DataType::Utf8 | DataType::Binary) && wanted.max_length().is_none();
        if key_columns > 0 && needs_length {
            wanted.with_max_length(440 / key_columns)
        } else {
            with_signed_type(wanted)
        }
    }

    fn session_settings(&self, options: &SinkOptions) -> Vec<String> {
        vec![format!(
            "SET XACT_ABORT ON; SET NOCOUNT ON; SET DATEFORMAT ymd; SET LOCK_TIMEOUT {}",
            options.lock_timeout_sec * 1000
        )]
    }

    fn lock(&self, connection: &Odbc, table: &Location) -> Result<()> {
        let sql = format!(
            "EXEC ('DECLARE @granted INT; EXEC @granted = sp_getapplock ''mergesink_{:016x}'', ''Exclusive''; SELECT @granted')",
            table.fingerprint()
        );
        if matches!(connection.value(&sql, &[])?.as_deref(), Some("0" | "1")) { Ok(()) } else { Err(lock_timed_out()) }
    }

    fn default_schema(&self, connection: &Odbc) -> Result<String> {
        Ok(connection.value("SELECT SCHEMA_NAME()", &[])?.unwrap_or_else(|| "dbo".to_owned()))
    }

    fn columns(&self, connection: &Odbc, table: &Location) -> Result<Vec<StoredColumn>> {
        let sql = "SELECT name, TYPE_NAME(system_type_id), max_length, precision, scale, is_nullable, is_identity, is_computed, collation_name, \
            default_object_id FROM sys.columns WHERE object_id = OBJECT_ID(?) ORDER BY column_id";
        let rows = connection.texts(sql, &[&table.quoted(self)])?;
        let columns = rows.into_iter().map(
            |[name, declared, bytes, precision, scale, nullable, identity, computed, collation, default]| {
                let [bytes, precision, scale] =
                    [bytes, precision, scale].map(|number| number.parse::<i32>().unwrap_or(0));
                let (data_type, size) = match declared.as_str() {
                    "bit" => (DataType::Boolean, None),
                    "tinyint" => (DataType::UInt8, None),
                    "smallint" => (DataType::Int16, None),
                    "int" => (DataType::Int32, None),
                    "bigint" => (DataType::Int64, None),
                    "real" => (DataType::Float32, None),
                    "float" => (DataType::Float64, None),
                    "decimal" | "numeric" | "money" | "smallmoney" => (decimal(precision.unsigned_abs(), scale), None),
                    "char" | "varchar" => (DataType::Utf8, Some(bytes)),
                    "nchar" | "nvarchar" => (DataType::Utf8, Some(bytes / 2)),
                    "binary" | "varbinary" | "timestamp" => (DataType::Binary, Some(bytes)),
                    "date" => (DataType::Date32, None),
                    "time" => (DataType::Time64(TimeUnit::Microsecond), Some(scale)),
                    // The old type rounds to a 300th of a second, so only hundredths are certain.
                    "datetime" => (timestamp(false), Some(2)),
                    "datetime2" | "smalldatetime" | "datetimeoffset" => {
                        (timestamp(declared == "datetimeoffset"), Some(scale))
                    }
                    _ => (DataType::Utf8, None),
                };
                let column = marked(
                    sized_column(&name, data_type, size, nullable == "1").with_default(default != "0"),
                    identity == "1",
                    computed == "1" || declared == "timestamp",
                );
                let column = match declared.as_str() {
                    "uniqueidentifier" => column.respelt(),
                    "char" | "nchar" => column.with_sort_key(without_padding),
                    "smalldatetime" => column.with_rule("has seconds, which the column would round", |_, ticks| {
                        ticks
                            .as_primitive::<TimestampMicrosecondType>()
                            .iter()
                            .position(|tick| tick.is_some_and(|tick| tick % 60_000_000 != 0))
                    }),
                    _ => column,
                };
                let own = self.type_name(&with_signed_type(column.clone()))?;
                let stage_type = if collation.is_empty() { own } else { own.replace(COLLATION, &collation) };
                Ok(StoredColumn { compares_exactly: is_exact_type(&column), stage_type, column, declared })
            },
        );
        columns.collect()
    }

    /// A letter that the column's code page lacks would become `?`, or one that looks like it.
    fn would_change_staged(&self, (staged, stored): &Staged) -> Option<String> {
        ["char", "varchar", "text"].contains(&stored.declared.as_str())
            .then(|| format!("CAST(CAST({staged} AS VARCHAR(MAX)) AS NVARCHAR(MAX)) COLLATE {COLLATION} <> {staged} COLLATE {COLLATION}"))
    }

    fn temporary_name(&self, name: &str) -> Option<String> {
        Some(self.quote(&format!("#{name}")))
    }

    fn create_stage(&self, name: &str, columns: &str, _: bool) -> String {
        format!("CREATE TABLE {name} ({columns})")
    }

    fn around_identity_insert(&self, _: &Statements, target: &str, _: &str) -> [Option<String>; 2] {
        ["ON", "OFF"].map(|switch| Some(format!("SET IDENTITY_INSERT {target} {switch}")))
    }

    fn read_expression(&self, column: &Column, quoted: &str) -> String {
        match column.data_type() {
            DataType::Float32 | DataType::Float64 => format!("CONVERT(VARCHAR(40), CAST({quoted} AS FLOAT), 3)"),
            DataType::Timestamp(..) => format!("CONVERT(VARCHAR(40), {quoted}, 127)"),
            _ => quoted.to_owned(),
        }
    }

    /// Times are read to the microsecond, without the seventh digit that the server's clock fills.
    fn read_text<'a>(&self, column: &Column, text: &'a str) -> Result<Cow<'a, str>> {
        Ok(match text.split_once('.').filter(|_| column.data_type().is_temporal()) {
            Some((time, fraction)) if fraction.bytes().take_while(u8::is_ascii_digit).count() == 7 => {
                format!("{time}.{}{}", &fraction[..6], &fraction[7..]).into()
            }
            _ => from_hex(column, text),
        })
    }
}
