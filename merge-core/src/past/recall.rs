//! What one write gets of its table's memory, and what it adds.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::events::{Mask, PastEvents};
use crate::bind::Position;
use crate::contract::Result;
use crate::input::SpillFile;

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
    /// The events of keys that came before those, if the batch was spilled.
    pub(crate) spilled: SpilledPast,
}

/// Events that wait in a temporary file.
#[derive(Clone, Default)]
pub(crate) struct SpilledPast {
    file: Arc<SpillFile>,
    offsets: Vec<u64>,
    pub(crate) count: usize,
    /// How many of them may be in memory at once.
    pub(crate) most_at_once: usize,
}

impl NewPast {
    /// Moves the events of keys to the file. It blocks.
    pub(crate) fn spill(&mut self, most_at_once: usize) -> Result<()> {
        self.spilled.most_at_once = most_at_once;
        for events in self.of_keys.drain(..) {
            self.spilled.offsets.push(self.spilled.file.write_batch(events.rows())?);
            self.spilled.count += events.len();
        }
        Ok(())
    }

    /// All events of keys, in their order. It blocks.
    pub(crate) fn of_all_keys(&self) -> impl Iterator<Item = Result<PastEvents>> {
        let spilled =
            self.spilled.offsets.iter().map(|offset| PastEvents::of_rows(self.spilled.file.read_batch(*offset)?));
        spilled.chain(self.of_keys.iter().cloned().map(Ok))
    }
}
