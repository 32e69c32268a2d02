//! Finds the files that a table does not need once some of its snapshots have expired.
//!
//! Files are compared by the last part of their paths, since the rest can be spelt in several ways.

use std::collections::{BTreeMap, HashMap, HashSet};

use merge_core::{Error, ErrorKind, Result};
use merge_lake::read::concurrently;
use merge_lake::storage::{Listed, file_name};
use rayon::prelude::*;
use serde_json::Value;

use crate::catalog::{Loaded, parse_metadata};
use crate::format::{Metadata, RECORD, Snapshot, file_name_of};
use crate::table::{read_list, read_manifest, record_files};

const EXTENSIONS: [&str; 6] = [".parquet", ".avro", ".orc", ".puffin", ".stats", ".metadata.json"];

/// Files by their names in the table's storage, with their sizes.
pub(super) type Files = BTreeMap<String, u64>;

#[derive(Default)]
pub(super) struct Leftovers<'a> {
    /// Those that only the expired snapshots had, and those of the record that no snapshot needs.
    pub(super) expired: Files,
    /// How many more of the former are outside the table's folders, and so not its own to delete.
    pub(super) elsewhere: usize,
    /// Those that no snapshot has. A write may be about to commit them.
    pub(super) orphans: Vec<&'a Listed>,
    /// Whether another table has files in the folder too, so that there is no telling which are orphans.
    pub(super) is_shared: bool,
}

/// The locations of the files that some `snapshots` have, with their sizes where those are known.
fn files_of(table: &Loaded, snapshots: &[&Snapshot]) -> Result<HashMap<String, i64>> {
    let storage = table.storage.as_ref();
    let (mut files, mut manifests) = (HashMap::new(), Vec::new());
    for together in snapshots.chunks(64) {
        let lists = together.par_iter().map(|snapshot| read_list(storage, snapshot));
        let listed = concurrently(storage, || lists.collect::<Result<Vec<_>>>())?.into_iter().flatten();
        manifests.extend(listed.filter(|own| files.insert(own.path.clone(), own.length).is_none()));
    }
    for together in manifests.chunks(64) {
        let entries = together.par_iter().map(|manifest| read_manifest(table, manifest));
        let entries = concurrently(storage, || entries.collect::<Result<Vec<_>>>())?.into_iter().flatten();
        files.extend(entries.map(|entry| (entry.path.clone(), entry.size)));
    }
    let ids: HashSet<i64> = snapshots.iter().map(|own| own.snapshot_id).collect();
    let statistics = table.metadata.statistics.iter().chain(&table.metadata.partition_statistics);
    let statistics = statistics.filter(|own| own["snapshot-id"].as_i64().is_some_and(|id| ids.contains(&id)));
    let others = statistics.filter_map(|own| own["statistics-path"].as_str());
    files.extend(others.chain(snapshots.iter().map(|own| own.manifest_list.as_str())).map(|own| (own.to_owned(), 0)));
    Ok(files)
}

/// A `table`'s metadata files but the latest, or with it if a commit `is_due`. Their summaries may name partitions.
/// Those that were `listed` before its last commit can no longer become the latest.
pub(super) fn old_metadata(table: &Loaded, is_due: bool, listed: &[Listed]) -> Files {
    let logged = table.metadata.metadata_log.iter().filter_map(|entry| entry["metadata-file"].as_str());
    let (latest, folder) = (table.metadata_file.as_deref(), file_name_of(&table.metadata.metadata_folder()));
    let own = logged.chain(latest.filter(|_| is_due)).map(file_name_of).filter(|name| name.starts_with(&folder));
    let is_old = |name: &str| name.contains(".metadata.json") && latest.map(file_name) != Some(file_name(name));
    let listed = listed.iter().filter(|file| is_old(&file.name)).map(|file| (file.name.clone(), file.size));
    own.map(|name| (name, 0)).chain(listed).collect()
}

impl<'a> Leftovers<'a> {
    /// What a `table` leaves if its metadata becomes `after`. Its folder was `listed` before it was loaded.
    pub(super) fn find(table: &Loaded, after: &Metadata, listed: &'a [Listed]) -> Result<Self> {
        let (before, storage) = (&table.metadata, table.storage.as_ref());
        let ids: HashSet<i64> = after.snapshots.iter().map(|own| own.snapshot_id).collect();
        let (kept, expired): (Vec<_>, Vec<_>) = before.snapshots.iter().partition(|own| ids.contains(&own.snapshot_id));
        let (kept, expired) = (files_of(table, &kept)?, files_of(table, &expired)?);
        let logged = before.metadata_log.iter().map(|entry| &entry["metadata-file"]).filter_map(Value::as_str);
        let all = kept.keys().map(String::as_str).chain(logged).chain(table.metadata_file.as_deref());
        let mut known: HashSet<&str> = all.map(file_name).collect();

        let root = file_name_of(&format!("{}/", before.location.trim_end_matches('/')));
        let folders = [before.data_folder(), before.metadata_folder()].map(|own| file_name_of(&own));
        let sizes: HashMap<&str, u64> = listed.iter().map(|file| (file.name.as_str(), file.size)).collect();
        let mut leftovers = Self::default();
        for (location, size) in expired.iter().filter(|(location, _)| known.insert(file_name(location))) {
            let name = file_name_of(location);
            match name.strip_prefix(&root) {
                Some(below) => leftovers.expired.extend(sizes.get(below).map(|size| (below.to_owned(), *size))),
                None if folders.iter().any(|own| name.starts_with(own)) => {
                    _ = leftovers.expired.insert(name, size.cast_unsigned())
                }
                None => leftovers.elsewhere += 1,
            }
        }
        let unknown = Vec::from_iter(listed.iter().filter(|file| !known.contains(file_name(&file.name))));
        let is_another_s = |file: &&Listed| {
            let parsed = storage.read_all(&file.name)?.map(|bytes| parse_metadata(&bytes, &file.name));
            // One that a kill has cut short is no table's.
            let is_foreign = |error: Error| error.kind() == ErrorKind::Unsupported;
            Ok(parsed.is_some_and(|own| own.map_or_else(is_foreign, |own| own.table_uuid != before.table_uuid)))
        };
        let others = unknown.par_iter().filter(|file| file.name.contains(".metadata.json")).map(is_another_s);
        leftovers.is_shared = concurrently(storage, || others.collect::<Result<Vec<bool>>>())?.contains(&true);
        if leftovers.is_shared {
            return Ok(leftovers);
        }
        let needed = record_files(storage, after)?;
        for file in unknown {
            let is_usual = ["data/", "metadata/"].iter().any(|folder| file.name.starts_with(folder))
                && EXTENSIONS.iter().any(|extension| file.name.ends_with(extension));
            match RECORD.pointer_of(&file.name).map(|pointer| pointer.version().cast_signed()) {
                Some(version) if version > before.last_sequence_number || needed.contains(&file.name) => {}
                Some(_) => _ = leftovers.expired.insert(file.name.clone(), file.size),
                None if is_usual => leftovers.orphans.push(file),
                None => {}
            }
        }
        Ok(leftovers)
    }
}
