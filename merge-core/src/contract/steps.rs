//! A change set as single steps, for a destination whose constraints depend on the order of the rows.

use arrow::array::{RecordBatch, UInt64Array};

use super::error::Error;

/// The places of a [`Part`](crate::Part)'s rows among the steps of their table.
///
/// A step is judged against the table as the earlier steps have left it, and a key may have any number of them.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Steps {
    /// Each row's position. Rows that share one may apply in any order. It is NULL for a delete that a snapshot implies.
    pub positions: UInt64Array,
    /// The number of the input's row that each comes from, if any.
    pub input_rows: UInt64Array,
    /// For an update that changes the key, the keys that the rows are found by. The part's rows have the new ones.
    /// It leaves a row alone whose new key the table has already.
    pub old_keys: Option<RecordBatch>,
}

/// A row of the input that the destination has refused.
#[derive(Debug)]
pub struct Violation {
    /// The table's position in the session.
    pub table: usize,
    /// See [`Steps::input_rows`].
    pub input_row: u64,
    /// The destination's reason.
    pub error: Error,
}
