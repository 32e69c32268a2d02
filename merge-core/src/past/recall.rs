//! What one write gets of its table's memory, and what it adds.

use std::collections::BTreeMap;

use super::events::{Mask, PastEvents};
use crate::bind::Position;

/// The part of a table's memory that one batch may need.
#[derive(Clone)]
pub(crate) struct Recall {
    /// The column of each bit of a [`Mask`].
    pub(crate) columns: Vec<String>,
    /// The columns that were added to a table with rows, each with the latest place that a row then had. In a row
    /// from no later than that, a NULL there is taken for a cell that no event has brought.
    pub(crate) added: BTreeMap<String, Position>,
    /// The events of the batch's keys. A key whose new events are later than all that is remembered may have none here.
    pub(crate) of_keys: PastEvents,
    /// The truncations and snapshots, unless all of them are earlier than the batch.
    pub(crate) of_table: PastEvents,
}

impl Recall {
    pub(crate) fn bit(&self, column: &str) -> Option<usize> {
        self.columns.iter().position(|name| name == column)
    }

    pub(crate) fn mask<'a>(&self, columns: impl IntoIterator<Item = &'a String>) -> Mask {
        columns.into_iter().filter_map(|name| self.bit(name)).collect()
    }
}

/// What a write adds to its table's memory.
#[derive(Clone, Default)]
pub(crate) struct NewPast {
    pub(crate) added: BTreeMap<String, Position>,
    pub(crate) of_keys: Vec<PastEvents>,
    pub(crate) of_table: Vec<PastEvents>,
}
