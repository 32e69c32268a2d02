//! Gives a SQLite source's columns the types of the values that they hold, where those are not the declared ones.

use arrow::datatypes::DataType;
use merge_core::Result;
use merge_core::sql::Dialect;

use crate::dialects::selection::{Selection, SourceColumn};
use crate::odbc::Odbc;

pub(super) fn retype_by_values(
    dialect: &dyn Dialect,
    connection: &Odbc,
    selection: &Selection,
    columns: &mut [SourceColumn],
) -> Result<()> {
    let kinds_of =
        |own: &SourceColumn| format!("group_concat(DISTINCT typeof(t.{}))", dialect.quote(own.column.name()));
    let sql = selection.select(&columns.iter().map(kinds_of).collect::<Vec<_>>());
    for (own, kinds) in columns.iter_mut().zip(connection.rows(&sql, &[])?.concat()) {
        let kinds = kinds.unwrap_or_default();
        let [integers, reals, texts, blobs] = ["integer", "real", "text", "blob"].map(|kind| kinds.contains(kind));
        let declared = own.column.data_type();
        let is_spelt_as_text =
            declared.is_temporal() || declared == &DataType::Boolean || own.declared.starts_with("decimal_text");
        let data_type = match declared {
            _ if blobs && !(integers || reals || texts) => DataType::Binary,
            _ if texts && is_spelt_as_text && !(declared.is_temporal() && (integers || reals)) => continue,
            DataType::Binary if blobs => continue,
            _ if texts => DataType::Utf8,
            DataType::Decimal128(..) | DataType::Float64 | DataType::Boolean => continue,
            _ if reals => DataType::Float64,
            _ if integers => DataType::Int64,
            _ => continue,
        };
        own.retype(data_type);
    }
    Ok(())
}
