//! A reader for each format, from bytes to chunks of rows.

pub(crate) mod batches;
mod chunks;
pub(crate) mod columnar;
mod csv;
mod debezium;
mod json;
pub(crate) mod json_lines;
mod records;

pub(crate) use self::chunks::{DEEPEST_NESTING, Emit, MOST_COLUMNS, Portion};
pub(crate) use self::csv::{csv_columns, read_csv};
pub(crate) use self::debezium::{OP_COLUMN, OP_MAP, Route, Routes, read_debezium};
