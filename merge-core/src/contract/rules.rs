//! The rules that a table has for its rows, and that its connector evaluates itself.

use arrow::array::RecordBatch;

use super::error::Result;

/// Check constraints and generated columns. Core asks about the rows of the input, so that it can name and set aside
/// the bad ones. The connector still has to check the rows that it writes, which may have cells of several.
pub trait RowRules: std::fmt::Debug + Send + Sync {
    /// What the `rows` break. They have some of the table's columns. If they `are_new`, the others are NULL or
    /// generated. Otherwise those are unknown, and a rule that reads one is not judged. It blocks.
    ///
    /// # Errors
    /// A rule cannot be evaluated for any row.
    fn broken(&self, rows: &RecordBatch, are_new: bool) -> Result<Vec<BrokenRule>>;
}

/// A rule that one row breaks.
#[derive(Debug, Clone)]
pub struct BrokenRule {
    /// The row's position.
    pub row: usize,
    /// The columns that the rule reads.
    pub columns: std::sync::Arc<[String]>,
    /// What is wrong, as a clause.
    pub why: String,
}
