//! A reader for each format, from bytes to chunks of rows.

pub(crate) mod binary;
mod chunks;
mod csv;
mod feeds;
mod in_memory;
mod json;
pub(crate) mod json_lines;
mod records;
mod sheets;

pub(crate) use self::chunks::{Emit, Portion};
pub(crate) use self::csv::{csv_columns, read_csv};
pub(crate) use self::feeds::{DMS_MARKER, Route, Routes, read_feed, with_own_markers};
pub(crate) use self::in_memory::read_rows;
pub(crate) use self::sheets::{read_workbook, workbook_columns};
