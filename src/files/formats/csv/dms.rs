//! The columns of the CSV files of AWS DMS. They have a header only if asked to, and a full load may lack the marker.

use merge_core::Result;

use crate::files::bytes::Source;
use crate::files::find::is_full_load;
use crate::files::formats::DMS_MARKER;

/// The names for a file that starts with this row, or `None` if the row is its header.
pub(super) fn column_names(first: &[String], source: &Source) -> Result<Option<Vec<String>>> {
    let reading = &source.reading;
    let given = &reading.options.column_names;
    let mut names = if given.is_empty() { reading.table_columns.clone() } else { given.clone() };
    names.retain(|name| name != DMS_MARKER);
    if source.found.relative.contains("CDC_TXN") {
        return Err(source
            .error("it has the transactions of several tables", "have the task write without PreserveTransactions"));
    }
    let is_name = |cell: &String| names.iter().any(|name| name.eq_ignore_ascii_case(cell));
    if !reading.options.no_header && (first[0] == DMS_MARKER || first.iter().all(is_name)) {
        return Ok(None);
    }
    let has_marker = ["I", "U", "D"].contains(&first[0].as_str());
    match first.len().checked_sub(names.len()) {
        Some(1) if has_marker && !names.is_empty() => Ok(Some([vec![DMS_MARKER.to_owned()], names].concat())),
        Some(0) if !has_marker || is_full_load(&source.found.relative) => Ok(Some(names)),
        _ => {
            let cause = format!("its rows have {} cells, and {} columns are known", first.len(), names.len());
            Err(source.error(cause, "name the source's columns in their order with --column-names"))
        }
    }
}
