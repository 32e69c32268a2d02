//! Spares a session that matches keys itself a copy of the rows, and a second index of their keys.

use std::sync::Arc;

use arrow::array::UInt32Array;

use super::keys::KeyIndex;

/// Which of a [part's rows](crate::Part::rows) belong to it, and the numbers of their keys. Only a session that
/// [takes selections](crate::Session::takes_selections) gets any.
#[derive(Debug, Clone)]
pub struct Selection {
    pub(crate) positions: UInt32Array,
    pub(crate) index: Arc<KeyIndex>,
    pub(crate) key_numbers: Vec<u32>,
}

impl Selection {
    /// The positions of the part's own rows. The others must be ignored.
    pub fn positions(&self) -> &UInt32Array {
        &self.positions
    }

    /// An index of the plan's key, which the parts of a change set share. It may have keys that none of them has.
    pub fn index(&self) -> &Arc<KeyIndex> {
        &self.index
    }

    /// For each of the positions, its key's number in the index.
    pub fn key_numbers(&self) -> &[u32] {
        &self.key_numbers
    }
}
