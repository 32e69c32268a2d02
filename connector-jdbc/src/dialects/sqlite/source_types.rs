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
    // A long integer is one that a double would round, and a fine real one that the column's scale would.
    let kinds_of = |own: &SourceColumn| {
        let name = format!("t.{}", dialect.quote(own.column.name()));
        let is_fine = match own.column.data_type() {
            DataType::Decimal128(_, scale) => format!("round({name}, {scale}) <> {name}"),
            _ => "0".to_owned(),
        };
        format!(
            "group_concat(DISTINCT CASE WHEN typeof({name}) = 'integer' AND CAST({name} AS REAL) <> {name} THEN 'long integer' \
            WHEN typeof({name}) = 'real' AND {is_fine} THEN 'fine real' ELSE typeof({name}) END)"
        )
    };
    let sql = selection.select(&columns.iter().map(kinds_of).collect::<Vec<_>>());
    for (own, kinds) in columns.iter_mut().zip(connection.rows(&sql, &[])?.concat()) {
        let kinds = kinds.unwrap_or_default();
        let [integers, long_integers, reals, fine_reals, texts, blobs] =
            ["integer", "long", "real", "fine", "text", "blob"].map(|kind| kinds.contains(kind));
        let declared = own.column.data_type();
        let is_spelt_as_text =
            declared.is_temporal() || declared == &DataType::Boolean || own.declared.starts_with("decimal_text");
        let data_type = match declared {
            _ if blobs && !(integers || reals || texts) => DataType::Binary,
            _ if texts && is_spelt_as_text && !(declared.is_temporal() && (integers || reals)) => continue,
            DataType::Binary if blobs => continue,
            _ if texts => DataType::Utf8,
            DataType::Decimal128(..) | DataType::Boolean if !fine_reals => continue,
            _ if reals && long_integers => DataType::Utf8,
            DataType::Float64 if !long_integers => continue,
            _ if reals => DataType::Float64,
            _ if integers => DataType::Int64,
            _ => continue,
        };
        own.retype(data_type);
    }
    Ok(())
}
