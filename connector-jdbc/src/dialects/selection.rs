//! What is read of a table or a query, and its columns.

use arrow::datatypes::DataType;

use super::location::{Location, StoredColumn};
use super::types::{of_odbc, parse_type, signed, sized_column, timestamp};
use crate::odbc::DriverColumn;

/// The rows to read, which the statement calls `t`.
pub(crate) struct Selection {
    /// The table, unless they are a query's.
    pub(crate) table: Option<Location>,
    /// What follows FROM.
    pub(crate) from: String,
    pub(crate) condition: Option<String>,
    pub(crate) order: Option<String>,
}

impl Selection {
    pub(crate) fn of_table(table: Location, quoted: &str) -> Self {
        Self { table: Some(table), from: format!("{quoted} t"), condition: None, order: None }
    }

    /// The query may end with a comment.
    pub(crate) fn of_query(query: &str) -> Self {
        Self { table: None, from: format!("({query}\n) t"), condition: None, order: None }
    }

    pub(crate) fn select(&self, expressions: &[String]) -> String {
        let mut sql = format!("SELECT {} FROM {}", expressions.join(", "), self.from);
        sql.extend(self.condition.iter().map(|condition| format!(" WHERE {condition}")));
        sql.extend(self.order.iter().map(|order| format!(" ORDER BY {order}")));
        sql
    }
}

/// A column of a source.
#[derive(Clone)]
pub(crate) struct SourceColumn {
    pub(crate) column: merge_core::Column,
    /// Its type as the database names it, in lower case.
    pub(crate) declared: String,
}

impl SourceColumn {
    /// A decimal of over 38 digits is text.
    pub(crate) fn of_stored(stored: StoredColumn) -> Self {
        let is_wide = stored.column.data_type().is_decimal() && parse_type(&stored.declared).1.first() > Some(&38);
        let data_type = if is_wide { DataType::Utf8 } else { stored.column.data_type().clone() };
        Self::new(stored.column.name(), data_type, stored.declared.to_lowercase())
    }

    pub(crate) fn of_result(own: DriverColumn) -> Self {
        let is_zoned =
            ["timestamptz", "datetimeoffset", "timestamp_tz", "timestamp_ltz"].contains(&own.type_name.as_str());
        let data_type = match of_odbc(own.sql_type, &own.type_name, own.size, own.digits).0 {
            _ if is_zoned => timestamp(true),
            DataType::Decimal128(..) if own.size > Some(38) => DataType::Utf8,
            DataType::Int16 if own.is_unsigned => signed(&DataType::UInt16),
            DataType::Int32 if own.is_unsigned => signed(&DataType::UInt32),
            DataType::Int64 if own.is_unsigned => DataType::UInt64,
            other => other,
        };
        Self::new(&own.name, data_type, own.type_name)
    }

    fn new(name: &str, data_type: DataType, declared: String) -> Self {
        Self { column: sized_column(name, data_type, None, true), declared }
    }

    pub(super) fn retype(&mut self, data_type: DataType) {
        self.column = sized_column(self.column.name(), data_type, None, true);
    }
}
