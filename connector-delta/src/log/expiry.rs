//! Removes the part of the log that is older than the table's retention, with the values in its statistics.
//! Everything here blocks.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::AsArray;
use chrono::{DateTime, TimeDelta, Utc};
use deltalake::checkpoints::cleanup_expired_logs_for;
use deltalake::logstore::{StorageConfig, default_logstore};
use futures::TryStreamExt;
use merge_core::Result;
use merge_lake::storage::{Listed, Storage, file_name, wait};
use object_store::ObjectStore;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use serde_json::Value;

use super::version::Version;
use super::{checkpoint, retention};
use crate::error::log_error;
use crate::storage::{LOG_FOLDER, commit_name, commit_number, for_kernel};

/// The part of a log that has expired.
pub(crate) struct Expired {
    /// The version that was in force when the retention time began. It stays readable.
    first_kept: u64,
    cutoff: DateTime<Utc>,
}

impl Expired {
    /// `None` if nothing has expired, or if the table keeps its log. `listed` includes the files of the log.
    pub(crate) fn of(latest: &Version, listed: &[Listed]) -> Result<Option<Self>> {
        let is_off = |value: &str| value.eq_ignore_ascii_case("false");
        // That feature has rules of its own for which commits may go together.
        if latest.metadata.property("delta.enableExpiredLogCleanup").is_some_and(is_off)
            || latest.protocol.has("checkpointProtection")
        {
            return Ok(None);
        }
        let kept = TimeDelta::from_std(retention::of_log(&latest.metadata)?).ok();
        let Some(cutoff) = kept.and_then(|kept| Utc::now().checked_sub_signed(kept)) else { return Ok(None) };
        let mut commits: Vec<_> =
            listed.iter().filter_map(|file| Some((commit_number(&file.name)?, file.modified))).collect();
        commits.sort_unstable();
        let old = commits.iter().take_while(|(number, time)| *time < cutoff && *number <= latest.number());
        Ok(old.skip(1).last().map(|&(first_kept, _)| Self { first_kept, cutoff }))
    }

    /// Whether the file is a commit, a checkpoint or a checksum of an expired version.
    pub(crate) fn holds(&self, file: &Listed) -> bool {
        version_of(&file.name).is_some_and(|version| version < self.first_kept)
    }

    /// Removes it, after writing the checkpoint that the versions which stay then start from.
    pub(crate) fn remove(&self, latest: &Version) -> Result<()> {
        let newest = latest.snapshot.log_segment().checkpoint_version;
        // Another writer may have been quicker, and have gone further.
        if newest != Some(self.first_kept) && latest.storage.stamp(&commit_name(self.first_kept - 1))?.is_some() {
            checkpoint::write(&latest.back_to(self.first_kept)?, newest < Some(self.first_kept))?;
        }
        let storage = latest.storage.as_ref();
        let (url, root) = for_kernel(storage)?;
        let log = default_logstore(table_store(storage)?, root, &url, &StorageConfig::default());
        let Self { first_kept, cutoff } = *self;
        wait(async move {
            cleanup_expired_logs_for(first_kept, log.as_ref(), cutoff.timestamp_millis(), None).await.map_err(log_error)
        })?;

        // `deltalake` leaves checksums, checkpoints in several parts or of version 2, and their sidecars.
        let listed = list_log(storage)?;
        let (mut gone, kept): (Vec<&Listed>, Vec<&Listed>) = listed.iter().partition(|file| self.holds(file));
        let is_old_sidecar = |file: &&Listed| file.name.contains("/_sidecars/") && file.modified < cutoff;
        if listed.iter().any(|file| is_old_sidecar(&file)) {
            let needed = sidecars(storage, &kept)?;
            gone.extend(listed.iter().filter(is_old_sidecar).filter(|file| !needed.contains(file_name(&file.name))));
        }
        storage.remove(&gone.into_iter().map(|file| file.name.clone()).collect::<Vec<_>>())
    }
}

/// Follows the checkpoint of the `committed` version. That takes a listing of the log, so it is done once a day.
pub(super) fn after_checkpoint(committed: &Version) -> Result<()> {
    let before = committed.snapshot.log_segment().listed.checkpoint_parts.first();
    let written = before.and_then(|part| DateTime::from_timestamp_millis(part.location.last_modified));
    let is_short = retention::of_log(&committed.metadata)?.as_secs() < 24 * 3600;
    if !is_short && written.is_some_and(|time| time.date_naive() == Utc::now().date_naive()) {
        return Ok(());
    }
    let Some(expired) = Expired::of(committed, &list_log(committed.storage.as_ref())?)? else { return Ok(()) };
    // Read afresh, it has the new checkpoint.
    expired.remove(&committed.back_to(committed.number())?)
}

/// Whether the version after `base` may have been committed and have expired since, so that its name is free again.
pub(super) fn has_passed(base: &Version) -> Result<bool> {
    let may_have = retention::may_have_expired(&base.metadata, base.read_at.elapsed().unwrap_or_default());
    Ok(may_have && base.storage.stamp(&commit_name(base.number()))?.is_none())
}

/// The version that the name of a log's file starts with. Hadoop's checksum of one has a dot before that.
pub(super) fn version_of(name: &str) -> Option<u64> {
    let name = name.strip_prefix(LOG_FOLDER)?.strip_prefix('/')?.trim_start_matches('.');
    name.split_once('.').filter(|(digits, _)| digits.len() == 20)?.0.parse().ok()
}

fn table_store(storage: &dyn Storage) -> Result<Arc<dyn ObjectStore>> {
    let (url, root) = for_kernel(storage)?;
    Ok(Arc::new(PrefixStore::new(root, Path::from_url_path(url.path()).map_err(log_error)?)))
}

pub(super) fn list_log(storage: &dyn Storage) -> Result<Vec<Listed>> {
    let files = table_store(storage)?.list(Some(&LOG_FOLDER.into()));
    let files =
        files.map_ok(|file| Listed { name: file.location.into(), size: file.size, modified: file.last_modified });
    wait(files.map_err(log_error).try_collect())
}

/// The names of the sidecars that the checkpoints among the `files` refer to.
fn sidecars(storage: &dyn Storage, files: &[&Listed]) -> Result<HashSet<String>> {
    let is_checkpoint =
        |name: &str| version_of(name).is_some() && name.contains(".checkpoint.") && !name.ends_with(".crc");
    let mut paths = Vec::new();
    for file in files.iter().filter(|file| is_checkpoint(&file.name)) {
        let Some(contents) = storage.read_all(&file.name)? else { continue };
        if file.name.ends_with(".json") {
            for action in serde_json::Deserializer::from_slice(&contents).into_iter::<Value>() {
                paths.extend(action.map_err(log_error)?["sidecar"]["path"].as_str().map(str::to_owned));
            }
            continue;
        }
        let reader = ParquetRecordBatchReaderBuilder::try_new(contents).map_err(log_error)?;
        let only_paths = ProjectionMask::columns(reader.parquet_schema(), ["sidecar.path"]);
        for actions in reader.with_projection(only_paths).build().map_err(log_error)? {
            for sidecars in actions?.columns().iter().filter_map(|column| column.as_struct_opt()) {
                let own = arrow::compute::cast(sidecars.column(0), &arrow::datatypes::DataType::Utf8)?;
                paths.extend(own.as_string::<i32>().iter().flatten().map(str::to_owned));
            }
        }
    }
    Ok(paths.iter().map(|path| file_name(path).to_owned()).collect())
}
