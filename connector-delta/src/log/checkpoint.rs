//! Writes a checkpoint, so that readers need not replay the commits before it.
//!
//! The kernel chooses the actions. The file is ours to write, since a power cut could leave the kernel's empty.

use arrow::array::{Array, BooleanArray, RecordBatch};
use arrow::compute::{filter_record_batch, not};
use merge_core::Result;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::Compression;
use serde_json::json;

use super::old_checkpoint::InMicroseconds;
use super::retention;
use super::version::{Version, record_batch};
use crate::error::log_error;
use crate::format::{CHECKPOINT_INTERVAL, Metadata, encoding};
use crate::storage::LOG_FOLDER;

/// Readers are pointed to it if it `is_newest`.
pub(super) fn write(version: &Version, is_newest: bool) -> Result<()> {
    let (contents, pointer) = encode(version, &["add", "remove"])?;
    // A reader may have listed another writer's checkpoint of this version, with its size, so that one stays.
    if version.storage.publish(&name(version), contents.into(), &[], false)? && is_newest {
        version.storage.replace(&format!("{LOG_FOLDER}/_last_checkpoint"), pointer.into())?;
    }
    Ok(())
}

/// The same for a version whose removed files are all gone, in place of any other. Returns its name.
pub(super) fn write_without_removes(version: &Version) -> Result<String> {
    let (contents, pointer) = encode(version, &["add"])?;
    version.storage.replace(&name(version), contents.into())?;
    version.storage.replace(&format!("{LOG_FOLDER}/_last_checkpoint"), pointer.into())?;
    version.storage.sync_log().map(|()| name(version))
}

fn name(version: &Version) -> String {
    format!("{LOG_FOLDER}/{:020}.checkpoint.parquet", version.number())
}

/// The checkpoint with these kinds of action on files, and the JSON that points to it.
fn encode(version: &Version, of_files: &[&str]) -> Result<(Vec<u8>, String)> {
    retention::check_checkpoints(&version.snapshot, &version.metadata)?;
    let engine = &InMicroseconds(version.engine.clone());
    let actions = version.snapshot.clone().create_checkpoint_writer(engine).and_then(|all| all.checkpoint_data(engine));
    let mut batches = actions
        .map_err(log_error)?
        .map(|batch| record_batch(batch.and_then(|batch| batch.apply_selection_vector()).map_err(log_error)?));
    let first: RecordBatch = batches.next().ok_or_else(|| log_error("it has no actions"))??;

    let properties = encoding::writer_properties(Compression::SNAPPY).build();
    let options = ArrowWriterOptions::new().with_properties(properties).with_skip_arrow_metadata(true);
    let mut writer = ArrowWriter::try_new_with_options(Vec::new(), first.schema(), options).map_err(log_error)?;
    let (mut size, mut adds) = (0, 0);
    // Files, batch ids and the table's definition get row groups of their own, so a reader of one kind skips the others.
    let (mut batch_ids, mut definition) = (Vec::new(), Vec::new());
    for batch in [Ok(first)].into_iter().chain(batches) {
        let batch = batch?;
        adds += batch.column_by_name("add").map_or(0, |adds| adds.len() - adds.null_count());
        let (files, others) = split(&batch, &["add", "remove"])?;
        let files = split(&files, of_files)?.0;
        size += files.num_rows() + others.num_rows();
        let (txns, others) = split(&others, &["txn"])?;
        writer.write(&files).map_err(log_error)?;
        batch_ids.push(txns);
        definition.push(others);
    }
    for group in [batch_ids, definition] {
        writer.flush().and_then(|()| group.iter().try_for_each(|batch| writer.write(batch))).map_err(log_error)?;
    }
    let contents = writer.into_inner().map_err(log_error)?;

    let number = version.number();
    let pointer = json!({"version": number, "size": size, "sizeInBytes": contents.len(), "numOfAddFiles": adds});
    Ok((contents, pointer.to_string()))
}

/// The actions of these `kinds`, and the others.
fn split(actions: &RecordBatch, kinds: &[&str]) -> Result<(RecordBatch, RecordBatch)> {
    let columns: Vec<_> = kinds.iter().filter_map(|kind| actions.column_by_name(kind)).collect();
    let is_of_kind: BooleanArray =
        (0..actions.num_rows()).map(|row| Some(columns.iter().any(|column| column.is_valid(row)))).collect();
    Ok((filter_record_batch(actions, &is_of_kind)?, filter_record_batch(actions, &not(&is_of_kind)?)?))
}

/// Whether the version after `base` gets a checkpoint.
///
/// Unless the table sets an interval, every tenth does, but not before the commits since the last checkpoint have a
/// good part of its size. Checkpoints grow with the table, and would otherwise make the log grow with the square of that.
pub(crate) fn is_due(base: &Version, metadata: &Metadata) -> bool {
    const MOST_TIMES_THE_COMMITS: u64 = 8;
    let version = base.number() + 1;
    if let Some(interval) = metadata.property(CHECKPOINT_INTERVAL).and_then(|interval| interval.parse().ok()) {
        return version.is_multiple_of(interval);
    }
    let files = &base.snapshot.log_segment().listed;
    let [checkpoint, commits] = [&files.checkpoint_parts, &files.ascending_commit_files]
        .map(|files| files.iter().map(|file| file.location.size).sum::<u64>());
    version.is_multiple_of(10) && checkpoint <= MOST_TIMES_THE_COMMITS * commits
}
