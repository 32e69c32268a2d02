//! The options that a table stores with a batch, so that the batch's events can be played again.

use serde_json::Value;

use super::choices::{Duplicates, Mode, OnError};
use super::declare::{Declared, Entry};
use super::markers::Event;
use super::write::Write;
use crate::contract::{Error, ErrorKind, Result};

/// The options that say what events do, once they are cast and their markers are read.
const MEANINGFUL: [&str; 26] = [
    "key",
    "upsert",
    "null_keys",
    "identity",
    "exclude",
    "ignore_null_updates",
    "skip_unchanged",
    "sequence",
    "prefer",
    "in_order",
    "soft_delete",
    "delete_missing",
    "scope",
    "where",
    "track",
    "as_of",
    "open_end",
    "end_gap",
    "time_zone",
    "valid_from",
    "valid_to",
    "is_current",
    "current_flags",
    "batch_id",
    "batch_number",
    "watermark_column",
];

/// The op column of events that are played again. No table has a column of this name.
pub(crate) const REPLAY_MARKER: &str = "\u{1}op";

impl Write {
    /// Whether a batch can be taken back, or be played again after an earlier one was.
    pub(crate) fn is_repairable(&self) -> bool {
        self.takes("redo") && self.update_when.is_none() && (self.is_keyed() || !self.truncate)
    }

    /// Whether the rows that a table writes for a batch show nearly all of it.
    pub(crate) fn is_shown_by_its_rows(&self) -> bool {
        self.only_upserts() || self.only_adds()
    }

    /// The options to store.
    pub(crate) fn to_stored(&self) -> Result<Entry> {
        let Value::Object(mut all) = serde_json::to_value(self).map_err(unreadable)? else { return Ok(Entry::new()) };
        let given: Vec<&str> = self.given().iter().map(|option| option.name).collect();
        all.retain(|name, _| name == "mode" || MEANINGFUL.contains(&name.as_str()) && given.contains(&name.as_str()));
        if self.mode == Mode::Type1 && self.delete_when.is_some() {
            all.insert("mode".to_owned(), Mode::Cdc.name().into());
        }
        Ok(all)
    }

    /// The write that plays a batch with `stored` options again. It has passed every guard once.
    pub(crate) fn of_stored(stored: &Entry, table: &str) -> Result<Self> {
        let mut write: Self = serde_json::from_value(Value::Object(stored.clone())).map_err(unreadable)?;
        table.clone_into(&mut write.table);
        if write.takes("op_column") && !write.delete_missing {
            write = write.op_column(REPLAY_MARKER).op_map("t", "truncate");
        }
        if write.takes("duplicates") {
            write.duplicates = Duplicates::Allow;
        }
        if write.delete_missing {
            write = write.allow_empty(true).max_delete_percent(100.0);
        }
        Ok(write)
    }

    /// The same write for a snapshot's rows, some of which were bad, and so only keep their keys from being deleted.
    pub(crate) fn skipping_bad_rows(self) -> Self {
        self.on_error(OnError::Skip).max_rejects(u64::MAX)
    }

    /// A write with the key and the special columns of this one, to which no rows come.
    pub(crate) fn without_events(self) -> Self {
        let mode =
            if self.is_keyed() && !self.keeps_history() && !self.key.is_empty() { Mode::Type1 } else { self.mode };
        let Self { table, key, null_keys, identity, soft_delete, open_end, valid_from, valid_to, is_current, .. } =
            self;
        let (current_flags, track, end_gap) = (self.current_flags, self.track, self.end_gap);
        let as_of = self.as_of.filter(|_| self.sequence.is_empty());
        let own = Self {
            key,
            null_keys,
            identity,
            soft_delete,
            open_end,
            valid_from,
            valid_to,
            is_current,
            ..Self::new(table, mode)
        };
        Self { current_flags, track, end_gap, as_of, sequence: self.sequence, prefer: self.prefer, ..own }
    }
}

impl Event {
    /// A marker that means this event to a write that is played again.
    pub(crate) fn replay_marker(self) -> &'static str {
        match self {
            Self::Insert => "i",
            Self::Update => "u",
            Self::Delete | Self::Before => "d",
            Self::Truncate => "t",
            Self::Upsert | Self::After | Self::PassedOver | Self::Rejected => "+u",
        }
    }
}

fn unreadable(error: serde_json::Error) -> Error {
    Error::new(ErrorKind::Destination, format!("the options of an earlier write cannot be read: {error}"))
        .with_remedy("upgrade mergesink")
}
