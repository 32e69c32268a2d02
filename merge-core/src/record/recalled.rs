//! A table as a write finds it: its columns, and the entries of its record that the write depends on.

use std::collections::BTreeSet;

use arrow::datatypes::Schema;
use serde::de::DeserializeOwned;
use tracing::warn;

use super::batches::{BatchEntry, Series};
use super::keys::{INDEX_KEY, PROFILE_KEY, batch_key, decode, series_key, stream_key};
use super::past_index::PastIndex;
use super::position::PositionEntry;
use super::profile::Profile;
use crate::bind::Binding;
use crate::contract::{BatchId, Destination, Entries, Error, ErrorKind, Feature, RecordQuery, Result, Table};
use crate::modes::Presence;
use crate::spec::Write;

pub(crate) struct Recalled {
    pub(crate) table: Option<Table>,
    /// What was asked of the record, and its answer. `None` if the write goes without a record.
    pub(crate) answer: Option<(RecordQuery, Entries)>,
    pub(crate) profile: Profile,
    pub(crate) index: PastIndex,
    /// The renames that the record has missed, if they leave a role without its column.
    pub(crate) missed_renames: Vec<(String, String)>,
}

impl Recalled {
    /// Reads the table's columns, its profile, and the entries of the other `keys`.
    pub(crate) async fn read(destination: &dyn Destination, write: &Write, keys: Vec<String>) -> Result<Self> {
        let recalled = Self::read_unchecked(destination, write, keys).await?;
        recalled.check_names().map(|()| recalled)
    }

    /// The same, even if the record has missed renames.
    pub(crate) async fn read_unchecked(
        destination: &dyn Destination,
        write: &Write,
        mut keys: Vec<String>,
    ) -> Result<Self> {
        let table = destination.describe(&write.table).await?;
        keys.push(PROFILE_KEY.to_owned());
        // An append neither needs the remembered events nor changes them, and so does not race for them.
        if !write.only_adds() || write.redefine || write.redo {
            keys.push(INDEX_KEY.to_owned());
        }
        let (query, has_tables) = (RecordQuery::Keys(keys), destination.has_tables());
        let entries = if !destination.capabilities().keeps_record() || !has_tables && write.batch_id.is_none() {
            None
        } else if has_tables && table.is_none() {
            Some(Entries::new())
        } else {
            match destination.read_record(&write.table, &query).await {
                Err(error) if error.kind() == ErrorKind::Unsupported && write.batch_id.is_none() => {
                    warn!("the write goes on without the table's record: {error}");
                    None
                }
                entries => Some(entries?),
            }
        };
        let stored = entries.as_ref().map_or(Ok(None), |entries| decode::<Profile>(entries, PROFILE_KEY))?;
        let stored_kind = stored.as_ref().map(|profile| profile.kind.clone());
        let profile = Profile::for_table(stored, table.as_ref())?;
        let index = entries.as_ref().map_or(Ok(None), |entries| decode(entries, INDEX_KEY))?.unwrap_or_default();
        let mut missed_renames = Vec::new();
        if let Some(mut kind) = stored_kind.filter(|_| has_tables && !write.redefine) {
            let renamed = destination.renamed_columns(&write.table).await?;
            if kind.names().any(|name| renamed.iter().any(|(old, _)| old == name)) {
                missed_renames = renamed;
            }
        }
        let (answer, profile) = (entries.map(|entries| (query, entries)), profile.kept_for(write));
        Ok(Self { table, answer, profile, index, missed_renames })
    }

    /// Refuses a record that has missed renames, since a write would go on without its key, order or soft deletes.
    pub(crate) fn check_names(&self) -> Result<()> {
        if self.missed_renames.is_empty() {
            return Ok(());
        }
        let flags: Vec<_> = self.missed_renames.iter().map(|(old, new)| format!("--rename {old}={new}")).collect();
        Err(Error::schema(
            "the table's record knows columns by earlier names, after a rollback or another engine's rename",
            format!("tell it with `mergesink alter {}`", flags.join(" ")),
        ))
    }

    /// The keys that [`batch`](Self::batch) and [`applied_through`](Self::applied_through) look at.
    pub(crate) fn keys_of_batch(batch: &BatchId) -> Vec<String> {
        vec![batch_key(&batch.name, batch.number), series_key(&batch.name), stream_key(&batch.name)]
    }

    pub(crate) fn entry<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        self.answer.as_ref().map_or(Ok(None), |(_, entries)| decode(entries, key))
    }

    pub(crate) fn batch(&self, batch: &BatchId) -> Result<Option<BatchEntry>> {
        Ok(self.entry(&batch_key(&batch.name, batch.number))?.filter(|entry: &BatchEntry| !entry.is_undone))
    }

    /// The highest number of a batch name that counts as applied without an entry. `stored` is the destination's
    /// number for the name. It is ahead of the record if a writer that keeps none has stored it.
    pub(crate) fn applied_through(&self, batch_name: &str, stored: Option<i64>) -> Result<Option<i64>> {
        let series: Option<Series> = self.entry(&series_key(batch_name))?;
        let streamed: Option<PositionEntry> = self.entry(&stream_key(batch_name))?;
        let recorded =
            series.map(|series| series.highest).max(streamed.map(|entry| entry.stream.position.cast_signed()));
        Ok(if stored > recorded { stored } else { series.and_then(|series| series.applied_through) })
    }

    /// Whether the table remembers this write's events. One that goes by another key than the table's has no place among them.
    pub(crate) fn remembers(&self, binding: &Binding) -> bool {
        let (write, kind) = (&binding.write, &self.profile.kind);
        let key = binding.names(&binding.roles.key);
        let is_own_key =
            kind.key.is_empty() || write.truncate || BTreeSet::from_iter(&kind.key) == BTreeSet::from_iter(&key);
        let has_order = !binding.roles.sequence.is_empty() || write.as_of.is_some() || write.is_dated_snapshot();
        self.answer.is_some()
            && binding.capabilities.has(Feature::StoredRows)
            && write.may_be_late()
            && has_order
            && is_own_key
            && kind.history.is_some() <= write.keeps_history()
    }

    /// What shows whether a row of the table holds. Its `key` is needed if the record knows none. Such a table is a
    /// history if it has the usual columns of one, or some of them and `is_meant_as_history`.
    pub(crate) async fn presence(
        &self,
        destination: &dyn Destination,
        name: &str,
        key: &[String],
        is_meant_as_history: bool,
    ) -> Result<Presence> {
        let kind = &self.profile.kind;
        let may_be_history =
            |table: &Table| kind.key.is_empty() && (is_meant_as_history || Presence::looks_like_history(table));
        let Some(table) = self.table.as_ref().filter(|table| kind.history.is_some() || may_be_history(table)) else {
            return Ok(Presence::of_rows(kind.soft_delete.clone()));
        };
        let write = Write::history(name).key(if kind.key.is_empty() { key } else { &[] });
        Presence::of_history(self.complete(&write, None)?, table, kind.history.is_some(), destination).await
    }

    /// The write with what the table supplies. `input` has the columns that it brings, if they are known.
    pub(crate) fn complete(&self, given: &Write, input: Option<&Schema>) -> Result<Write> {
        let write = match &self.table {
            Some(table) if self.answer.is_some() => self.profile.kind.complete(given, table, input)?,
            _ => given.clone(),
        };
        let write = match input {
            Some(input) if self.profile.kind.sequence.is_empty() => write.with_order_of(input, self.table.is_none()),
            _ => write,
        };
        write.check_has_key().map(|()| write)
    }
}
