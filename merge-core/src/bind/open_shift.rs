//! What a table remembers of a statement that shifts keys, in case the end of a batch has cut it.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

/// A shift of keys that may go on in the next batch. Keys are given as [hashes](super::Binding::hash_keys).
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct OpenShift {
    /// The keys that a row has taken from another. If such a key changes next, it is the other row that leaves.
    pub(crate) displaced: BTreeSet<u64>,
    /// The keys that were left in that way, with the log position of the change. A repeat of it deletes nothing either.
    pub(crate) left: BTreeSet<(u64, String)>,
    /// The log position up to which changes of key are repeats.
    pub(crate) reached: Option<String>,
}

impl OpenShift {
    pub(crate) fn is_open(&self) -> bool {
        !self.displaced.is_empty()
    }

    pub(crate) fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}
