//! Reads CSV as untyped text, which the write then parses by the table's types.

mod column;
mod dms;
mod layout;
mod marks;
mod open;
mod reader;
mod rows;

pub(crate) use self::reader::{csv_columns, read_csv};
