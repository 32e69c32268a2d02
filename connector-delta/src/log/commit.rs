//! Turns one table's changes into a log entry, and makes it the next version.

use std::cell::LazyCell;
use std::collections::{BTreeMap, HashSet};

use chrono::Utc;
use merge_core::{BatchId, Counts, Entries, RecordUpdate, Result};
use merge_lake::record::Head;
use merge_lake::storage::{Storage, UncommittedFiles};
use serde_json::{Value, json};
use tracing::{debug, warn};
use uuid::Uuid;

use super::definition::Definition;
use super::restore::actions_of;
use super::version::Version;
use super::{checkpoint, expiry, manifests, row_tracking, vacuums};
use crate::error::log_error;
use crate::format::{DataFile, Metadata, actions};
use crate::storage::{POINTER_NAME, RECORD, commit_name};

/// The metric that has [`Commit::replacements`].
const REPLACEMENTS: &str = "numTargetFilesReplaced";

/// Everything that one table's commit records.
#[derive(Default)]
pub(crate) struct Commit {
    /// Spark's name and parameters, so that `DESCRIBE HISTORY` and the tools built on it understand the entry.
    pub(crate) operation: (&'static str, Value),
    pub(crate) added: Vec<DataFile>,
    /// How many of those, which come first, have only rows that the table had before.
    pub(crate) replacements: usize,
    pub(crate) removed: Vec<DataFile>,
    pub(crate) change_files: Vec<DataFile>,
    /// False if rows only move between files. Readers of changes then pass the commit over.
    pub(crate) changes_data: bool,
    pub(crate) counts: Counts,
    pub(crate) batches: Vec<BatchId>,
    /// The change to the record, with the entries that the write has read.
    pub(crate) record: Option<(RecordUpdate, Entries)>,
    /// Whether it does not depend on the rows that the table had.
    pub(crate) is_blind: bool,
}

impl Commit {
    /// Makes it the version after `base`, or returns false if another writer has. With nothing to record, it does nothing.
    pub(crate) fn write(
        &self,
        base: Option<&Version>,
        definition: &Definition,
        uncommitted: &UncommittedFiles,
    ) -> Result<bool> {
        if base.map_or(Ok(false), expiry::has_passed)? {
            return Ok(false);
        }
        let now = Utc::now().timestamp_millis();
        let (version, mut named) = (base.map_or(0, |base| base.number() + 1), HashSet::new());
        let mut numbers = base.map(Version::restored_numbers).transpose()?.cloned().unwrap_or_default();
        numbers.extend(self.batches.iter().map(|batch| (batch.name.clone(), batch.number)));
        if let Some((update, recalled)) = &self.record {
            let (empty, entries) =
                (Head::read(uncommitted.storage(), RECORD, None)?, update.entries(self.counts, Some(version))?);
            let head = base.map_or(Ok(&empty), Version::head)?;
            let (pointer, files) = head.write_next(uncommitted, version, (entries, Some(update)), recalled)?;
            numbers.insert(POINTER_NAME.to_owned(), pointer.0);
            named = files;
        }
        let actions = self.actions(base, definition, &numbers, now)?;
        if actions.is_empty() && !vacuums::is_start(self.operation.0) {
            return Ok(true);
        }
        let entry: String =
            [self.info(base, now)?].iter().chain(&actions).map(|action| format!("{action}\n")).collect();
        let files = self.added.iter().chain(&self.change_files);
        named.extend(files.flat_map(|file| actions::names(&file.path, file.deletion_vector.as_ref())));
        let publish =
            |own: &[&str]| uncommitted.storage().publish(&commit_name(version), entry.into(), own, base.is_none());
        if !uncommitted.commit(&named, publish)? {
            debug!(version, "another writer committed first");
            return Ok(false);
        }
        debug!(version, added = self.added.len(), removed = self.removed.len(), "committed");

        if let Some(base) = base {
            self.follow_up(base, &definition.metadata);
        }
        Ok(true)
    }

    /// The upkeep after the commit. The write has succeeded, whatever becomes of this.
    fn follow_up(&self, base: &Version, metadata: &Metadata) {
        let version = base.number() + 1;
        let committed = LazyCell::new(|| base.advanced_to(Some(version)));
        let attempt = |failure: &str, work: &dyn Fn(&Version) -> Result<()>| {
            let outcome = committed.as_ref().map_err(ToString::to_string);
            let outcome = outcome.and_then(|committed| work(committed).map_err(|error| error.to_string()));
            outcome.inspect_err(|error| warn!(%error, version, "{failure}")).is_ok()
        };
        let changed: Vec<&DataFile> = self.added.iter().chain(&self.removed).collect();
        if manifests::are_kept(metadata) && !changed.is_empty() {
            let failure = "could not renew the manifests, so their readers see old rows until `compact --vacuum`";
            attempt(failure, &|committed| manifests::renew(committed, Some(&changed)));
        }
        if checkpoint::is_due(base, metadata)
            && attempt("could not write a checkpoint", &|committed| checkpoint::write(committed, true))
        {
            attempt("could not remove the expired part of the log", &expiry::after_checkpoint);
        }
    }

    fn actions(
        &self,
        base: Option<&Version>,
        definition: &Definition,
        numbers: &BTreeMap<String, i64>,
        now: i64,
    ) -> Result<Vec<Value>> {
        let mut actions = Vec::new();
        if base.is_none_or(|base| base.protocol != definition.protocol) {
            actions.push(json!({"protocol": definition.protocol}));
        }
        if base.is_none_or(|base| base.metadata != definition.metadata) {
            actions.push(json!({"metaData": definition.metadata}));
        }
        actions.extend(numbers.iter().map(|(name, number)| match name == POINTER_NAME {
            // Without a time, no retention lets it expire.
            true => json!({"txn": {"appId": name, "version": number}}),
            false => json!({"txn": {"appId": name, "version": number, "lastUpdated": now}}),
        }));
        let mut added = self.added.clone();
        if let Some(base) = base.filter(|base| row_tracking::assigns_ids(base)) {
            actions.extend(row_tracking::assign(base, &mut added)?);
        }
        actions.extend(self.removed.iter().map(|file| {
            let mut remove = json!(file);
            if let Some(fields) = remove.as_object_mut() {
                fields.retain(|name, _| !matches!(name.as_str(), "clusteringProvider" | "modificationTime" | "stats"));
            }
            remove["deletionTimestamp"] = now.into();
            remove["dataChange"] = self.changes_data.into();
            remove["extendedFileMetadata"] = true.into();
            json!({"remove": remove})
        }));
        actions.extend(added.iter().map(|file| {
            let mut add = json!(file);
            add["dataChange"] = self.changes_data.into();
            json!({"add": add})
        }));
        actions.extend(self.change_files.iter().map(|file| {
            let partition_values = &file.constants.partition_values;
            json!({"cdc": {"path": file.path, "partitionValues": partition_values, "size": file.size, "dataChange": false}})
        }));
        Ok(actions)
    }

    fn info(&self, base: Option<&Version>, now: i64) -> Result<Value> {
        let mut info = json!({
            "timestamp": now,
            "operation": self.operation.0,
            "operationParameters": self.operation.1,
            "isolationLevel": if self.changes_data { "Serializable" } else { "SnapshotIsolation" },
            "isBlindAppend": self.is_blind,
            "operationMetrics": {
                "numTargetRowsInserted": self.counts.inserted.to_string(),
                "numTargetRowsUpdated": self.counts.updated.to_string(),
                "numTargetRowsDeleted": self.counts.deleted.to_string(),
                "numTargetFilesAdded": self.added.len().to_string(),
                REPLACEMENTS: self.replacements.to_string(),
                "numTargetFilesRemoved": self.removed.len().to_string(),
            },
            "engineInfo": concat!("mergesink/", env!("CARGO_PKG_VERSION")),
            // It makes every entry unique, by which a writer knows its own after a lost reply.
            "txnId": Uuid::new_v4().to_string(),
        });
        let Some(base) = base else { return Ok(json!({"commitInfo": info})) };
        info["readVersion"] = base.number().into();
        if let Some(previous) = base.in_commit_timestamp()? {
            info["inCommitTimestamp"] = now.max(previous.saturating_add(1)).into();
        }
        if base.protocol.has("rowTracking") {
            info["tags"] = json!({"delta.rowTracking.preserved": base.layout.tracking.is_some().to_string()});
        }
        Ok(json!({"commitInfo": info}))
    }
}

/// The paths of the files that have the rows which one of our commits inserted or updated.
pub(crate) fn written_files(storage: &dyn Storage, version: u64) -> Result<HashSet<String>> {
    let actions = actions_of(storage, version)?.unwrap_or_default();
    let replacements =
        actions.iter().find_map(|action| action["commitInfo"]["operationMetrics"][REPLACEMENTS].as_str()?.parse().ok());
    let replacements =
        replacements.ok_or_else(|| log_error(format!("it no longer has the commit of version {version}")))?;
    Ok(actions
        .iter()
        .filter_map(|action| action["add"]["path"].as_str())
        .skip(replacements)
        .map(str::to_owned)
        .collect())
}
