//! The tables that events are routed to, and the markers that their rows get.

use arrow::datatypes::SchemaRef;
use merge_core::Name;

/// The column that rows get their event's `op` in.
pub(crate) const OP_COLUMN: &str = "__op";

/// What the markers mean that are Debezium's own.
pub(crate) const OP_MAP: [(&str, &str); 3] = [("c", "i"), ("r", "i"), ("t", "truncate")];

/// The tables that one input feeds.
pub(crate) struct Routes {
    pub(crate) tables: Vec<Route>,
    pub(crate) skips_others: bool,
}

pub(crate) struct Route {
    /// The source table. Without it, the input must have only one.
    pub(crate) source: Option<String>,
    pub(crate) key: Vec<Name>,
    pub(crate) sequence: Vec<Name>,
    /// The table's columns, as far as they are known.
    pub(crate) columns: SchemaRef,
}

/// Where an event is in its input.
#[derive(Clone, Copy)]
pub(crate) struct At<'a> {
    pub(crate) line: u64,
    pub(crate) text: &'a str,
    pub(crate) record: u64,
}
