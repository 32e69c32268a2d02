//! A table's record as a connector sees it: texts by key, stored in the same commit as the rows.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;

use super::counts::Counts;
use super::error::{Error, Result};

/// Entries of a record, by key. A key has at most 40 lower-case letters and digits. A value is ASCII, and never empty.
pub type Entries = BTreeMap<String, String>;

/// The entries to read from a record. A record can be far larger than what one query asks for.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum RecordQuery {
    /// The entries of these keys.
    Keys(Vec<String>),
    /// The entries whose keys are in this range.
    Range(Range<String>),
}

impl RecordQuery {
    /// The answer of a record that is in memory.
    pub fn select(&self, record: &Entries) -> Entries {
        let owned = |(key, value): (&String, &String)| (key.clone(), value.clone());
        match self {
            Self::Keys(keys) => keys.iter().filter_map(|key| record.get_key_value(key)).map(owned).collect(),
            Self::Range(range) => record.range(range.clone()).map(owned).collect(),
        }
    }
}

/// What a write changes in its table's record.
#[derive(Clone, derive_more::Debug)]
#[debug("RecordUpdate")]
pub struct RecordUpdate {
    pub(crate) entries: Arc<dyn Fn(Counts, Option<u64>) -> Result<Entries> + Send + Sync>,
    pub(crate) expired: Vec<Range<String>>,
    pub(crate) is_compaction: bool,
    pub(crate) remembers_events: bool,
}

impl RecordUpdate {
    /// The entries to store, each in place of any of its key. They tell of the commit's `counts`, and of the `version`
    /// that it makes if the table has versions. Ask again if either changes before the commit lands.
    ///
    /// # Errors
    /// An entry cannot be encoded.
    pub fn entries(&self, counts: Counts, version: Option<u64>) -> Result<Entries> {
        (self.entries)(counts, version)
    }

    /// The same update for rows that a commit with these `counts` and of this `version` has written already. That is
    /// for an engine which cannot store the record with the rows.
    #[must_use]
    pub fn of_commit(self, counts: Counts, version: u64) -> Self {
        let entries = Arc::clone(&self.entries);
        Self { entries: Arc::new(move |_, _| entries(counts, Some(version))), ..self }
    }

    /// The ranges of keys whose entries are no longer needed, and which never get new ones. They may be removed now or later.
    pub fn expired(&self) -> &[Range<String>] {
        &self.expired
    }

    /// Whether the user has asked for the room of expired entries, so that they should go now.
    pub fn is_compaction(&self) -> bool {
        self.is_compaction
    }

    /// Whether later writes need it to put late events in order. Such a write has a sequence, so repeating it does no harm.
    pub fn remembers_events(&self) -> bool {
        self.remembers_events
    }

    /// Changes a record that is in memory, for a table without versions.
    ///
    /// # Errors
    /// Those of [`entries`](Self::entries).
    pub fn apply_to(&self, record: &mut Entries, counts: Counts) -> Result<()> {
        record.retain(|key, _| !self.expired.iter().any(|range| range.contains(key)));
        self.entries(counts, None).map(|entries| record.extend(entries))
    }
}

/// Some rows of an earlier version of a table.
#[derive(Debug, Clone)]
pub enum PastRows {
    /// The rows that the table had at a version.
    At {
        /// A number that the record was told.
        version: u64,
        /// The keys whose rows are needed, if not all are. It does no harm to give others too.
        keys: Option<RecordBatch>,
    },
    /// The rows that the write of a version inserted or updated, as it left them.
    WrittenBy {
        /// A number that the record was told.
        version: u64,
    },
}

pub(crate) fn no_versions() -> Error {
    Error::unsupported("the destination keeps no versions of its tables", "write with --keep-undo")
}

pub(crate) fn no_record() -> Error {
    Error::unsupported("the destination keeps no record of its tables", "use a connector that does")
}
