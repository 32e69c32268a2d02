//! Reads logs of change events, and gives each table the rows of its source, with their markers.
//!
//! Each tool's module turns its messages into [`change::Change`]s. All that follows is the same for every tool.

mod canal;
mod change;
mod debezium;
mod declared;
mod doubts;
mod encodings;
mod fault;
mod maxwell;
mod reader;
mod route;
mod table;
mod wal2json;

pub(crate) use self::encodings::is_unavailable;
pub(crate) use self::reader::read_feed;
pub(crate) use self::route::{DMS_MARKER, Route, Routes, with_own_markers};
