//! The entry of a record that every write reads: the table's kind, its guesses, and its highest identity.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::keys::{PROFILE_KEY, decode, encode};
use super::kind::TableKind;
use crate::bind::{Binding, BoundColumn, ColumnSource, OpenShift};
use crate::cast::Guesses;
use crate::contract::{Column, Entries, Error, Result, Table};
use crate::events::{Rejects, Summary};
use crate::spec::{SchemaPolicy, Write};

/// The format of the record. A later one must keep the profile, and this member of it.
const FORMAT: u32 = 2;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Profile {
    format: u32,
    pub(crate) kind: TableKind,
    /// By column.
    pub(crate) guesses: BTreeMap<String, Guesses>,
    /// The largest identity that any row has had. Its row may be gone.
    pub(crate) highest_identity: Option<i64>,
    /// Whether a batch with an id has come, which may be undone. Later writes then keep what that needs.
    pub(crate) has_batch_ids: bool,
    /// The tables that its rejects have gone to, each with some of the headers that their files had.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) rejects_tables: BTreeMap<String, BTreeSet<String>>,
    #[serde(skip_serializing_if = "OpenShift::is_empty")]
    pub(crate) open_shift: OpenShift,
}

impl Default for Profile {
    fn default() -> Self {
        Self {
            format: FORMAT,
            kind: TableKind::default(),
            guesses: BTreeMap::new(),
            highest_identity: None,
            has_batch_ids: false,
            rejects_tables: BTreeMap::new(),
            open_shift: OpenShift::default(),
        }
    }
}

impl Profile {
    /// The `stored` profile, as far as it holds for the `table` as it is now. Others may have altered that.
    pub(crate) fn for_table(stored: Option<Self>, table: Option<&Table>) -> Result<Self> {
        let (Some(mut profile), Some(table)) = (stored, table) else { return Ok(Self::default()) };
        if profile.format > FORMAT {
            let cause = format!(
                "the table's record is of format {}, and this mergesink knows only format {FORMAT}",
                profile.format
            );
            return Err(Error::unsupported(cause, "upgrade mergesink"));
        }
        profile.kind = profile.kind.within(table);
        profile.guesses.retain(|name, guesses| table.column(name).is_some_and(|column| keep_for(guesses, column)));
        Ok(profile)
    }

    /// The profile without what the write has the table forget. No identity becomes free.
    pub(crate) fn kept_for(mut self, write: &Write) -> Self {
        if write.redefine {
            self.kind = TableKind::default();
        }
        if write.forget_guesses || write.schema == SchemaPolicy::Replace {
            self.guesses.clear();
        }
        self
    }

    /// The profile without the readings that a write has settled, which found it as `before`.
    pub(crate) fn unsettle(&mut self, before: &Self) {
        for (name, guesses) in &mut self.guesses {
            let earlier = before.guesses.get(name).copied().unwrap_or_default();
            (guesses.is_month_first, guesses.has_decimal_comma) = (earlier.is_month_first, earlier.has_decimal_comma);
        }
        self.guesses.retain(|_, guesses| *guesses != Guesses::default());
    }

    /// The profile after a write.
    pub(crate) fn after(&self, binding: &Binding, summary: &Summary, highest_identity: Option<i64>) -> Self {
        let mut guesses = self.guesses.clone();
        for position in binding.stored_columns() {
            let BoundColumn { source: ColumnSource::Input(_, reading), column, .. } = &binding.columns[position] else {
                continue;
            };
            let given = binding.write.columns_of(binding.before.as_ref());
            let is_new = given.iter().all(|own| !own.name().eq_ignore_ascii_case(column.name()));
            let (earlier, now) = (guesses.remove(column.name()).unwrap_or_default(), reading.settled);
            let mut both = Guesses {
                is_inferred: if is_new { now.is_inferred } else { earlier.is_inferred },
                is_top_level: now.is_top_level || earlier.is_top_level,
                is_month_first: now.is_month_first.or(earlier.is_month_first),
                has_decimal_comma: now.has_decimal_comma.or(earlier.has_decimal_comma),
            };
            if keep_for(&mut both, column) {
                guesses.insert(column.name().to_owned(), both);
            }
        }
        Self { format: FORMAT, kind: self.kind.after(binding, summary), guesses, highest_identity, ..self.clone() }
    }

    /// Notes where a write's rejects have gone, so that an erasure finds them.
    pub(crate) fn note_rejects(&mut self, table: Option<&str>, rejects: &Rejects) {
        const MOST_HEADERS: usize = 8;
        let Some(table) = table.filter(|_| !rejects.is_empty()) else { return };
        let known = self.rejects_tables.entry(table.to_owned()).or_default();
        for header in rejects.firsts().filter_map(|reject| reject.header.as_deref()) {
            if known.len() < MOST_HEADERS && !known.contains(header) {
                known.insert(header.to_owned());
            }
        }
    }

    /// The stored profile, with the names that `rename` gives its columns.
    pub(crate) fn renamed(entries: &Entries, rename: impl Fn(&str) -> String) -> Result<Entries> {
        let Some(mut profile) = decode::<Self>(entries, PROFILE_KEY)? else { return Ok(Entries::new()) };
        profile.kind.names().for_each(|name| *name = rename(name));
        profile.guesses = profile.guesses.into_iter().map(|(name, guesses)| (rename(&name), guesses)).collect();
        Ok(Entries::from([(PROFILE_KEY.to_owned(), encode(&profile)?)]))
    }
}

/// Drops the guesses that mean nothing for the column's type. Returns whether any is left.
fn keep_for(guesses: &mut Guesses, column: &Column) -> bool {
    if !column.data_type().is_numeric() {
        (guesses.is_inferred, guesses.has_decimal_comma) = (false, None);
    }
    if !column.data_type().is_temporal() {
        guesses.is_month_first = None;
    }
    *guesses != Guesses::default()
}
