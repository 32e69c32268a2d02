//! What the options of a write add up to. The later steps ask these questions, and never name a mode.

use super::choices::{Duplicates, Mode, NullKeys, OnError, SchemaPolicy};
use super::declare::Declared;
use super::log::{LOG_POSITION, LOG_TIME};
use super::write::Write;
use crate::contract::{Column, Feature, Name, Table, TableDef};

impl Write {
    pub(crate) fn is_keyed(&self) -> bool {
        !matches!(self.mode, Mode::Append | Mode::Overwrite)
    }

    pub(crate) fn reads_stored_rows(&self) -> bool {
        matches!(self.mode, Mode::Insert | Mode::Type1Identity | Mode::Type2)
            || self.identity.is_some()
            || self.soft_delete.is_some()
            || self.unchanged_value.is_some()
            || self.ignore_null_updates
            || self.update_when.is_some()
            || self.spares_equal_rows()
    }

    /// Whether an update that would change nothing is left out.
    pub(crate) fn spares_equal_rows(&self) -> bool {
        self.skip_unchanged || self.delete_missing
    }

    /// Whether it is a snapshot that has a time.
    pub(crate) fn is_dated_snapshot(&self) -> bool {
        self.delete_missing && self.mode == Mode::Type2
    }

    /// Whether its events have a place among those of other batches, and may come late.
    pub(crate) fn may_be_late(&self) -> bool {
        !self.in_order && (!self.sequence.is_empty() || self.as_of.is_some() || self.is_dated_snapshot())
    }

    /// Whether every row that is no delete both adds and updates.
    pub(crate) fn only_upserts(&self) -> bool {
        self.updates_known_keys() || self.mode == Mode::Cdc || self.upsert
    }

    /// What the options alone need of a destination. The table and the rows may need more.
    pub(crate) fn features(&self) -> impl Iterator<Item = Feature> + use<> {
        let features = [
            (Feature::BatchIds, self.batch_id.is_some() || self.is_dated_snapshot()),
            (Feature::NullKeys, self.null_keys == NullKeys::Match),
            (Feature::StoredRows, self.reads_stored_rows()),
            (Feature::Snapshots, self.delete_missing),
        ];
        features.into_iter().filter_map(|(feature, is_needed)| is_needed.then_some(feature))
    }

    /// The names by which options refer to the input's columns that the table stores.
    pub(crate) fn column_names(&mut self) -> impl Iterator<Item = &mut String> {
        let Self { key, exclude, track, partition_by, sequence, scope, .. } = self;
        let lists = [key, exclude, track, partition_by, sequence, scope];
        lists.into_iter().flatten().chain(&mut self.identity)
    }

    /// The write for a destination where `id` means `ID`, even beside a column spelt `id`.
    pub(crate) fn with_folded_names(&self) -> Self {
        let mut write = self.clone();
        write
            .column_names()
            .filter(|name| !Name::parse(name).is_exact() && ![LOG_POSITION, LOG_TIME].contains(&name.as_str()))
            .for_each(|name| *name = Name::parse(name).folded());
        write
    }

    /// The names of a history's start, end and flag.
    pub(crate) fn validity_names(&self) -> Option<[&str; 3]> {
        let named = [(&self.valid_from, "valid_from"), (&self.valid_to, "valid_to"), (&self.is_current, "is_current")];
        (self.mode == Mode::Type2).then(|| named.map(|(given, usual)| given.as_deref().unwrap_or(usual)))
    }

    /// The columns of the table if it exists, or else of its definition if it has one.
    pub(crate) fn columns_of<'a>(&'a self, existing: Option<&'a Table>) -> &'a [Column] {
        let existing = existing.filter(|_| self.schema != SchemaPolicy::Replace);
        existing.map(Table::columns).or(self.table_def.as_ref().map(TableDef::columns)).unwrap_or_default()
    }

    /// Whether rows or cells may be set aside or changed, which the report must then count.
    pub(crate) fn is_lenient(&self) -> bool {
        self.sets_rows_aside() || self.round || self.truncate_strings
    }

    /// Whether bad rows become rejects, and do not fail the write.
    pub fn sets_rows_aside(&self) -> bool {
        self.on_error != OnError::Abort
    }

    /// How many bad rows may be set aside.
    pub(crate) fn reject_limit(&self) -> u64 {
        self.max_rejects.unwrap_or(10_000)
    }

    /// How many bad rows fail the write.
    pub(crate) fn most_bad_rows(&self) -> usize {
        if self.sets_rows_aside() {
            usize::try_from(self.reject_limit()).unwrap_or(usize::MAX).saturating_add(1)
        } else {
            1
        }
    }

    /// Whether a change closes a version and opens a new one.
    pub(crate) fn keeps_history(&self) -> bool {
        self.mode == Mode::Type2
    }

    /// Whether a row without a marker updates the stored row of its key.
    pub(crate) fn updates_known_keys(&self) -> bool {
        matches!(self.mode, Mode::Type1 | Mode::Type1Identity | Mode::Type2)
    }

    /// Whether a key that the table has, or that the batch has had, fails the write or makes a bad row.
    pub(crate) fn refuses_known_keys(&self) -> bool {
        self.mode == Mode::Insert
    }

    /// Whether the table keeps one row for a key. An overwrite by key keeps all that the batch has.
    pub(crate) fn has_unique_keys(&self) -> bool {
        self.is_keyed() && self.mode != Mode::OverwriteByKey
    }

    /// Whether a key may come several times in one batch.
    pub(crate) fn keys_may_repeat(&self) -> bool {
        self.duplicates == Duplicates::Allow
            || self.op_column.is_some()
            || !self.sequence.is_empty()
            || !self.has_unique_keys()
            || self.refuses_known_keys() && self.sets_rows_aside()
    }

    /// Whether a row with an unknown marker is passed over. Otherwise it is a bad row.
    pub(crate) fn passes_unknown_markers_over(&self) -> bool {
        self.mode == Mode::Merge
    }

    pub(crate) fn clears_table(&self) -> bool {
        self.truncate || self.replaces_table()
    }

    /// Whether it is an overwrite of all rows.
    pub(crate) fn replaces_table(&self) -> bool {
        self.mode == Mode::Overwrite && self.slice.is_empty()
    }

    /// Whether some of its rows may be deletes.
    pub(crate) fn has_deletes(&self) -> bool {
        self.op_column.is_some() || self.delete_when.is_some()
    }

    /// Each option that shapes the input, as a text.
    pub(crate) fn shaping_texts(&self) -> impl Iterator<Item = (&'static str, String)> {
        let lookups = self.lookup.iter().map(|(name, lookup)| format!("{name}={}", serde_json::json!(lookup)));
        let options = [
            ("--derive", self.derive.join("\0")),
            ("--transformations", self.transformations.clone().unwrap_or_default()),
            ("--filter", self.filter.join("\0")),
            ("--delete-when", self.delete_when.clone().unwrap_or_default()),
            ("--update-when", self.update_when.clone().unwrap_or_default()),
            ("--lookup", lookups.collect()),
        ];
        options.into_iter().filter(|(_, text)| !text.is_empty())
    }

    /// Whether it is an overwrite of the rows that `--where` selects.
    pub(crate) fn replaces_slice(&self) -> bool {
        self.mode == Mode::Overwrite && !self.slice.is_empty()
    }

    /// Whether the write takes its batch for the whole of something, and deletes stored rows that the batch lacks.
    pub fn replaces_stored_rows(&self) -> bool {
        let takes_whole_batch = matches!(self.mode, Mode::Overwrite | Mode::OverwriteByKey);
        !self.mended && (takes_whole_batch || self.truncate || self.delete_missing)
    }

    /// The write that is carried out. For mended rejects, that is this one without what deletes other rows.
    pub(crate) fn effective(self) -> Self {
        if !self.mended {
            return self;
        }
        let mode = if self.mode == Mode::Overwrite { Mode::Append } else { self.mode };
        let schema = if self.schema == SchemaPolicy::Replace { SchemaPolicy::Strict } else { self.schema };
        Self { mode, schema, truncate: false, delete_missing: false, scope: Vec::new(), ..self }
    }

    /// Whether the write has a use for the option of this name.
    pub(crate) fn takes(&self, option: &str) -> bool {
        Self::OPTIONS.iter().any(|own| own.name == option && own.is_for(self.mode.name()))
    }

    /// Whether it only adds rows, so that its place among other batches does not matter.
    pub(crate) fn only_adds(&self) -> bool {
        matches!(self.mode, Mode::Append | Mode::Insert) && !self.truncate
    }

    /// Makes an append one that fails on a known key, or without a `key` one that numbers its rows.
    pub(crate) fn key_append(&mut self, key: Vec<String>) {
        if self.mode == Mode::Append {
            self.mode = if key.is_empty() { Mode::Type1Identity } else { Mode::Insert };
            self.key = key;
        }
    }

    /// Whether rows that come after newer ones would undo them, for want of a sequence.
    #[doc(hidden)]
    pub fn follows_arrival(&self) -> bool {
        self.is_keyed() && !matches!(self.mode, Mode::Insert | Mode::InsertMissing) && self.sequence.is_empty()
    }

    /// Whether the order of the rows cannot change the result.
    pub(crate) fn ignores_order(&self) -> bool {
        !self.has_unique_keys() || !self.keys_may_repeat()
    }

    /// The name that the batch is stored under. The first write has used the id that its mended rejects come with.
    pub(crate) fn batch_name(&self) -> Option<String> {
        let id = self.batch_id.as_ref()?;
        Some(if self.mended { format!("{id} (mended)") } else { id.clone() })
    }
}
