//! One version of a table, as its log describes it. Everything here blocks.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use arrow::json::WriterBuilder;
use arrow::json::writer::JsonArray;
use delta_kernel::engine::arrow_data::ArrowEngineData;
use delta_kernel::scan::StatsOptions;
use delta_kernel::{Engine, Snapshot};
use deltalake::logstore::{StorageConfig, logstore_for};
use merge_core::{Error, ErrorKind, Result, Table};
use roaring::RoaringTreemap;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::Url;

use crate::deletion_vector::DeletionVector;
use crate::protocol::Protocol;
use crate::schema;
use crate::storage::{self, io_error};

/// The log's `metaData` action. Whatever this writer does not know is kept as it is.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Metadata {
    pub(crate) schema_string: String,
    pub(crate) partition_columns: Vec<String>,
    pub(crate) configuration: BTreeMap<String, String>,
    #[serde(flatten)]
    pub(crate) other: serde_json::Map<String, Value>,
}

impl Metadata {
    pub(crate) fn property(&self, name: &str) -> Option<&str> {
        self.configuration.get(name).map(String::as_str)
    }

    pub(crate) fn is_enabled(&self, name: &str) -> bool {
        self.property(name).is_some_and(|value| value.eq_ignore_ascii_case("true"))
    }
}

/// A file's value for each partition column, as text.
pub(crate) type PartitionValues = BTreeMap<String, Option<String>>;

/// The log's `add` action. The path stays as the log spells it, since a `remove` must repeat it.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct DataFile {
    pub(crate) path: String,
    #[serde(default)]
    pub(crate) partition_values: PartitionValues,
    pub(crate) size: u64,
    pub(crate) modification_time: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) stats: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) tags: Option<HashMap<String, Option<String>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) deletion_vector: Option<DeletionVector>,
}

/// A row of the kernel's scan.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ScanRow {
    #[serde(flatten)]
    file: DataFile,
    file_constant_values: Option<FileConstants>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct FileConstants {
    partition_values: Option<PartitionValues>,
    tags: Option<HashMap<String, Option<String>>>,
}

pub(crate) struct Version {
    pub(crate) table: Table,
    pub(crate) metadata: Metadata,
    pub(crate) protocol: Protocol,
    snapshot: Arc<Snapshot>,
    engine: Arc<dyn Engine>,
    files: OnceLock<Vec<DataFile>>,
}

impl Version {
    /// The latest version, or `None` if the folder holds no table.
    pub(crate) fn latest(folder: &Path) -> Result<Option<Self>> {
        if !storage::holds_table(folder)? {
            return Ok(None);
        }
        let (url, engine) = connect(folder)?;
        let snapshot = Snapshot::builder_for(url).build(engine.as_ref()).map_err(log_error)?;
        let configuration = snapshot.table_configuration();
        let metadata: Metadata = convert(configuration.metadata())?;
        let protocol = convert(configuration.protocol())?;
        let table =
            Table::new(schema::columns(&metadata.schema_string)?).partitioned_by(metadata.partition_columns.clone());
        Ok(Some(Self { table, metadata, protocol, snapshot, engine, files: OnceLock::new() }))
    }

    pub(crate) fn number(&self) -> u64 {
        self.snapshot.version()
    }

    pub(crate) fn batch_number(&self, name: &str) -> Result<Option<i64>> {
        self.snapshot.get_app_id_version(name, self.engine.as_ref()).map_err(log_error)
    }

    pub(crate) fn in_commit_timestamp(&self) -> Result<Option<i64>> {
        self.snapshot.get_in_commit_timestamp(self.engine.as_ref()).map_err(log_error)
    }

    /// The live files, oldest first. An append never needs them, so they are listed on first use.
    pub(crate) fn files(&self) -> Result<&[DataFile]> {
        if let Some(files) = self.files.get() {
            return Ok(files);
        }
        let scan = Arc::clone(&self.snapshot)
            .scan_builder()
            .with_stats(StatsOptions::json_only())
            .build()
            .map_err(log_error)?;
        let mut files = Vec::new();
        for listed in scan.scan_metadata(self.engine.as_ref()).map_err(log_error)? {
            let live = listed.and_then(|listed| listed.scan_files.apply_selection_vector()).map_err(log_error)?;
            // Explicit NULLs keep a NULL partition value in its map.
            let mut json = WriterBuilder::new().with_explicit_nulls(true).build::<_, JsonArray>(Vec::new());
            json.write(ArrowEngineData::try_from_engine_data(live).map_err(log_error)?.record_batch())?;
            json.finish()?;
            for ScanRow { mut file, file_constant_values } in
                serde_json::from_slice::<Vec<_>>(&json.into_inner()).map_err(log_error)?
            {
                if let Some(constants) = file_constant_values {
                    (file.partition_values, file.tags) =
                        (constants.partition_values.unwrap_or_default(), constants.tags);
                }
                files.push(file);
            }
        }
        files.sort_by(|left, right| (left.modification_time, &left.path).cmp(&(right.modification_time, &right.path)));
        Ok(self.files.get_or_init(|| files))
    }

    pub(crate) fn path_of(&self, file: &DataFile) -> Result<PathBuf> {
        let url = self.snapshot.table_root().join(&file.path).ok().filter(|url| url.scheme() == "file");
        url.and_then(|url| url.to_file_path().ok()).ok_or_else(|| {
            Error::new(ErrorKind::Unsupported, "the table has data files outside this machine's file system")
                .with_remedy("write to a full copy of it rather than a shallow clone")
        })
    }

    /// The positions in the file that its deletion vector hides.
    pub(crate) fn hidden_rows(&self, file: &DataFile) -> Result<RoaringTreemap> {
        match &file.deletion_vector {
            Some(vector) => vector.read(self.engine.as_ref(), self.snapshot.table_root()).map_err(log_error),
            None => Ok(RoaringTreemap::new()),
        }
    }
}

/// Writes a checkpoint of the version, so that readers need not replay the commits before it.
pub(crate) fn checkpoint(folder: &Path, version: u64) -> Result<()> {
    let (url, engine) = connect(folder)?;
    let snapshot = Snapshot::builder_for(url).at_version(version).build(engine.as_ref()).map_err(log_error)?;
    snapshot.checkpoint(engine.as_ref(), None).map_err(log_error)?;
    storage::sync_checkpoint(folder, version)
}

fn connect(folder: &Path) -> Result<(Url, Arc<dyn Engine>)> {
    let real = folder.canonicalize().map_err(|error| io_error("find", folder, &error))?;
    let url = Url::from_directory_path(&real).map_err(|()| log_error("its path is no URL"))?;
    let engine = logstore_for(&url, StorageConfig::default()).map_err(log_error)?.engine(None);
    Ok((url, engine))
}

fn convert<T: serde::de::DeserializeOwned>(action: &impl Serialize) -> Result<T> {
    serde_json::to_value(action).and_then(serde_json::from_value).map_err(log_error)
}

pub(crate) fn log_error(error: impl Display) -> Error {
    Error::new(ErrorKind::Destination, format!("the table's log cannot be used: {error}"))
        .with_remedy("check that _delta_log and the files it names are complete and readable")
}
