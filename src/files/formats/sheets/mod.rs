//! Reads workbooks, and holds what they share with CSV: the rows that people put above and below their data.

mod cells;
pub(super) mod header;
pub(super) mod totals;
mod workbook;

pub(crate) use self::workbook::{read_workbook, workbook_columns};
