//! The options of a write that verify and erase take too, and the writes that those read their input with.

use super::choices::{Duplicates, Mode, SchemaPolicy};
use super::declare::{Declaration, Declared, Entry};
use super::replay::REPLAY_MARKER;
use super::write::Write;
use crate::contract::{Error, ErrorKind, Result};

/// Beside those of the groups below.
const OF_COMPARISONS: [&str; 16] = [
    "key",
    "op_column",
    "op_map",
    "null_keys",
    "duplicates",
    "set",
    "exclude",
    "schema",
    "sequence",
    "prefer",
    "where",
    "on_error",
    "max_rejects",
    "round",
    "truncate_strings",
    "unchanged_value",
];
const OF_ERASURES: [&str; 6] = ["key", "names", "derive", "filter", "rejects_table", "dry_run"];

impl Declaration {
    /// Whether [`verify`](crate::Sink::verify) has a use for this option of a write.
    pub fn is_for_verify(&self) -> bool {
        OF_COMPARISONS.contains(&self.name)
            || ["Spelling", "Expressions"].contains(&self.group) && self.name != "update_when"
    }

    /// Whether [`erase`](crate::Sink::erase) has a use for this option of a write.
    pub fn is_for_erase(&self) -> bool {
        OF_ERASURES.contains(&self.name) || self.group == "Spelling"
    }
}

impl Write {
    fn only(&self, mode: Mode, is_kept: fn(&Declaration) -> bool) -> Result<Self> {
        let internal = |error: serde_json::Error| Error::new(ErrorKind::Internal, error.to_string());
        let mut all: Entry = serde_json::to_value(self).and_then(serde_json::from_value).map_err(internal)?;
        all.retain(|name, _| Self::OPTIONS.iter().any(|option| option.name == name && is_kept(option)));
        let mut write = Self::new(&self.table, mode);
        write.take_from(&mut all).map(|()| write)
    }

    /// The write that reads an input as this one does, and would leave its table's columns alone.
    pub(crate) fn as_comparison(&self) -> Result<Self> {
        let mode = if self.op_column.is_some() { Mode::Cdc } else { Mode::Type1 };
        let mut write = self.only(mode, Declaration::is_for_verify)?;
        if write.schema != SchemaPolicy::Ignore {
            write.schema = SchemaPolicy::Strict;
        }
        write.lookup.values_mut().for_each(|lookup| lookup.placeholder = false);
        Self { slice: Default::default(), ..write.clone() }.validate_all_but_key()?;
        Ok(write.in_order(true))
    }

    /// The write that takes each row of an input for the delete of its key.
    pub(crate) fn as_erasure(&self) -> Result<Self> {
        let write = Self { rejects_table: None, ..self.only(Mode::Cdc, Declaration::is_for_erase)? };
        let write = write.op_column(REPLAY_MARKER).set(REPLAY_MARKER, "d").schema(SchemaPolicy::Ignore);
        write.validate_all_but_key().map(|()| write.duplicates(Duplicates::Allow))
    }
}
