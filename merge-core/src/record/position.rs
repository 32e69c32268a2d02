//! How far a table has taken each stream, and whether an input that starts again is the same one.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use super::digest::Prefix;

/// How far a table has taken one stream: a pipe, a watched file, or a program's partition.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct StreamPosition {
    /// The stream's batch id.
    pub batch_id: String,
    /// The offset of the last row that was taken. For a pipe or a file, that is the count of rows.
    pub position: u64,
    /// When it last moved.
    pub time: DateTime<Utc>,
    /// For a database or a Delta table, the place in its own terms. The position then counts commits.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub place: Option<String>,
}

/// A stream's entry in the record.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct PositionEntry {
    #[serde(flatten)]
    pub(crate) stream: StreamPosition,
    /// Whether it is a file that was taken whole. Its position is then a mark, and no count.
    pub(crate) is_finished: bool,
    /// The rows up to the position, if the input replays from its start.
    pub(crate) prefix: Option<Prefix>,
}
