//! Reads Debezium's JSON events, and gives each table the rows of its source, with their markers.

mod event;
mod reader;
mod table;
mod values;

pub(crate) use self::reader::read_debezium;
pub(crate) use self::table::{OP_COLUMN, OP_MAP, Route, Routes};
