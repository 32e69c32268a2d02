//! The versions of a table, as the Delta kernel reads them from its log. Everything here blocks.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::Int64Type;
use arrow::json::WriterBuilder;
use arrow::json::writer::JsonArray;
use chrono::{DateTime, Utc};
use delta_kernel::engine::arrow_data::ArrowEngineData;
use delta_kernel::scan::StatsOptions;
use delta_kernel::snapshot::SnapshotBuilder;
use delta_kernel::{Engine, EngineData, Snapshot};
use delta_kernel_engine::DefaultEngineBuilder;
use delta_kernel_engine::executor::tokio::TokioMultiThreadExecutor;
use merge_core::{Entries, Error, ErrorKind, RecordQuery, Result};
use merge_lake::record::{Head, Pointer};
use merge_lake::storage::{Storage, runtime};
use parking_lot::Mutex;
use roaring::RoaringTreemap;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::old_checkpoint::InMicroseconds;
use super::restore::{Undone, undone};
use super::{damage, retention};
use crate::error::log_error;
use crate::format::{Constants, DataFile, Layout, Metadata, Protocol, Zone, protocol};
use crate::storage::{POINTER_NAME, RECORD, commit_name, for_kernel};

/// One table's log, which need not exist.
pub(crate) struct Log {
    pub(crate) storage: Arc<dyn Storage>,
    partition_zone: Zone,
    /// With the stamp of its commit. A write asks for the latest version several times.
    last_seen: Mutex<Option<(Arc<Version>, String)>>,
}

impl Log {
    pub(crate) fn new(storage: Arc<dyn Storage>, partition_zone: Zone) -> Self {
        Self { storage, partition_zone, last_seen: Mutex::default() }
    }

    /// `None` if there is no table.
    pub(crate) fn latest(&self) -> Result<Option<Arc<Version>>> {
        let mut last_seen = self.last_seen.lock().clone();
        if last_seen.as_ref().map_or(Ok(false), |(seen, _)| seen.has_lost_files())? {
            last_seen = None;
        }
        let stamps =
            |seen: &Version| self.storage.stamps([&commit_name(seen.number()), &commit_name(seen.number() + 1)]);
        let stamps = last_seen.as_ref().map(|(seen, _)| stamps(seen)).transpose()?;
        let latest = match last_seen.zip(stamps) {
            Some(((seen, own), [Some(stamp), None])) if stamp == own => return Ok(Some(seen)),
            Some(((seen, own), [Some(stamp), Some(_)])) if stamp == own => seen.advanced_to(None)?,
            _ if self.storage.holds_table()? => self.load(None)?,
            _ => return Ok(None),
        };
        let stamp = std::thread::scope(|scope| {
            // Nearly every caller wants the numbers next, and meets any failure then.
            if self.storage.is_remote() {
                drop(std::thread::Builder::new().spawn_scoped(scope, || drop(latest.numbers())));
            }
            self.storage.stamp(&commit_name(latest.number()))
        })?;
        let latest = Arc::new(latest);
        *self.last_seen.lock() = stamp.map(|stamp| (Arc::clone(&latest), stamp));
        Ok(Some(latest))
    }

    /// Lets go of the version that it has read, whose checkpoint may be gone.
    pub(crate) fn forget(&self) {
        self.last_seen.lock().take();
    }

    /// The version of that `number`, or else the latest. `None` if there is no table.
    pub(crate) fn at(&self, number: Option<u64>) -> Result<Option<Arc<Version>>> {
        let Some(latest) = self.latest()? else { return Ok(None) };
        let Some(number) = number else { return Ok(Some(latest)) };
        let missing = |why: String| Error::new(ErrorKind::NotFound, format!("the table has no version {number}{why}"));
        if number > latest.number() {
            return Err(missing(String::new()).with_remedy(format!("its latest is {}", latest.number())));
        }
        Ok(Some(Arc::new(self.load(Some(number)).map_err(|error| match error.kind() {
            ErrorKind::Destination => missing(format!(" any more, or {error}")),
            _ => error,
        })?)))
    }

    fn load(&self, number: Option<u64>) -> Result<Version> {
        let (url, store) = for_kernel(self.storage.as_ref())?;
        let executor = Arc::new(TokioMultiThreadExecutor::new(runtime()?));
        let engine = Arc::new(DefaultEngineBuilder::new(store).with_task_executor(executor).build());
        Version::build(
            Snapshot::builder_for(url),
            number,
            engine,
            Arc::clone(&self.storage),
            self.partition_zone.clone(),
        )
    }
}

/// The version of a `txn` action that takes an earlier one back.
const NO_NUMBER: i64 = i64::MIN;

/// The versions of a table's `txn` actions, by their `appId`.
struct Numbers {
    /// As the log has them.
    logged: HashMap<String, i64>,
    /// Those of ours that a restore has put back. The next commit makes the log say so.
    restored: BTreeMap<String, i64>,
}

pub(crate) struct Version {
    pub(crate) metadata: Metadata,
    pub(crate) protocol: Protocol,
    pub(crate) layout: Arc<Layout>,
    pub(crate) storage: Arc<dyn Storage>,
    pub(crate) snapshot: Arc<Snapshot>,
    pub(crate) engine: Arc<dyn Engine>,
    /// When it was read from the log.
    pub(crate) read_at: SystemTime,
    files: OnceLock<Vec<DataFile>>,
    numbers: OnceLock<Numbers>,
    head: OnceLock<Head>,
}

impl Version {
    fn build(
        builder: SnapshotBuilder,
        number: Option<u64>,
        engine: Arc<dyn Engine>,
        storage: Arc<dyn Storage>,
        partition_zone: Zone,
    ) -> Result<Self> {
        let built = number.into_iter().fold(builder, SnapshotBuilder::at_version).build(engine.as_ref());
        let snapshot = built.map_err(|error| match error.to_string().contains("catalog-managed") {
            true => protocol::unsupported("catalogManaged"),
            false => log_error(error),
        })?;
        damage::check_sizes(&snapshot)?;
        let configuration = snapshot.table_configuration();
        let (metadata, protocol) = (convert(configuration.metadata())?, convert(configuration.protocol())?);
        let layout = Arc::new(Layout::new(&protocol, &metadata)?.with_rules(&protocol, &metadata, partition_zone));
        Ok(Self {
            metadata,
            protocol,
            layout,
            storage,
            snapshot,
            engine,
            read_at: SystemTime::now(),
            files: OnceLock::new(),
            numbers: OnceLock::new(),
            head: OnceLock::new(),
        })
    }

    /// Whether the checkpoint or the commits that it was read from have expired since.
    fn has_lost_files(&self) -> Result<bool> {
        let segment = self.snapshot.log_segment();
        let first = segment.listed.ascending_commit_files.first().or(segment.listed.checkpoint_parts.first());
        let written = first.and_then(|file| DateTime::from_timestamp_millis(file.location.last_modified));
        let age = written.and_then(|time| (Utc::now() - time).to_std().ok()).unwrap_or_default();
        Ok(retention::may_have_expired(&self.metadata, age)
            && self.storage.stamp(&commit_name(segment.checkpoint_version.unwrap_or(0)))?.is_none())
    }

    /// A later version, or else the latest.
    pub(crate) fn advanced_to(&self, number: Option<u64>) -> Result<Self> {
        self.rebuilt(Snapshot::builder_from(Arc::clone(&self.snapshot)), number)
    }

    /// The same version, whose files are read by another layout.
    pub(crate) fn read_as(&self, layout: Layout) -> Result<Self> {
        Ok(Self { layout: layout.into(), ..self.advanced_to(Some(self.number()))? })
    }

    /// An earlier version.
    pub(crate) fn back_to(&self, number: u64) -> Result<Self> {
        self.rebuilt(Snapshot::builder_for(self.snapshot.table_root().clone()), Some(number))
    }

    fn rebuilt(&self, builder: SnapshotBuilder, number: Option<u64>) -> Result<Self> {
        Self::build(
            builder,
            number,
            Arc::clone(&self.engine),
            Arc::clone(&self.storage),
            self.layout.partition_zone.clone(),
        )
    }

    pub(crate) fn number(&self) -> u64 {
        self.snapshot.version()
    }

    pub(crate) fn batch_number(&self, name: &str) -> Result<Option<i64>> {
        let Numbers { logged, restored } = self.numbers()?;
        Ok(restored.get(name).or(logged.get(name)).copied().filter(|number| *number != NO_NUMBER))
    }

    /// The `txn` actions that a commit on this version has to repeat, since a restore has put them back.
    pub(crate) fn restored_numbers(&self) -> Result<&BTreeMap<String, i64>> {
        Ok(&self.numbers()?.restored)
    }

    fn numbers(&self) -> Result<&Numbers> {
        if let Some(numbers) = self.numbers.get() {
            return Ok(numbers);
        }
        let (logged, mut restored) = (self.logged_numbers()?, BTreeMap::new());
        let pointer = logged.get(POINTER_NAME).copied().filter(|pointer| *pointer >= 0).map(Pointer);
        if !logged.is_empty()
            && let Some(Undone { back_to, names }) = undone(self.storage.as_ref(), pointer, self.number())?
        {
            let then = back_to.map(|number| self.back_to(number)).transpose()?;
            for name in names {
                let number = then.as_ref().map_or(Ok(None), |then| then.batch_number(&name))?;
                restored.insert(name, number.unwrap_or(NO_NUMBER));
            }
        }
        Ok(self.numbers.get_or_init(|| Numbers { logged, restored }))
    }

    /// One pass over the log serves all names. The kernel would make one for each.
    fn logged_numbers(&self) -> Result<HashMap<String, i64>> {
        let schema = delta_kernel::actions::get_commit_schema().project(&["txn"]).map_err(log_error)?;
        let mut numbers = HashMap::new();
        // The newest actions come first.
        for batch in self.snapshot.log_segment().read_actions(self.engine.as_ref(), schema).map_err(log_error)? {
            let actions = record_batch(batch.map_err(log_error)?.actions)?;
            let members = actions.column(0).as_struct_opt().and_then(|txns| {
                let names = txns.column_by_name("appId")?.as_string_opt::<i32>()?;
                Some((txns, names, txns.column_by_name("version")?.as_primitive_opt::<Int64Type>()?))
            });
            let (txns, names, versions) =
                members.ok_or_else(|| log_error("its txn actions lack an id or a version"))?;
            for row in (0..txns.len()).filter(|&row| txns.is_valid(row)) {
                numbers.entry(names.value(row).to_owned()).or_insert(versions.value(row));
            }
        }
        Ok(numbers)
    }

    pub(crate) fn pointer(&self) -> Result<Option<Pointer>> {
        Ok(self.batch_number(POINTER_NAME)?.map(Pointer))
    }

    /// The head of the table's record.
    pub(crate) fn head(&self) -> Result<&Head> {
        if let Some(head) = self.head.get() {
            return Ok(head);
        }
        let head = Head::read(self.storage.as_ref(), RECORD, self.pointer()?)?;
        Ok(self.head.get_or_init(|| head))
    }

    pub(crate) fn record(&self, query: &RecordQuery) -> Result<Entries> {
        self.head()?.select(self.storage.as_ref(), query)
    }

    /// `None` unless the table has them. The kernel would overlook a property that is spelt `True`.
    pub(crate) fn in_commit_timestamp(&self) -> Result<Option<i64>> {
        if !self.protocol.has("inCommitTimestamp") || !self.metadata.is_enabled("delta.enableInCommitTimestamps") {
            return Ok(None);
        }
        let entry = self.storage.read_all(&commit_name(self.number()))?.unwrap_or_default();
        // The protocol puts it in the first action.
        let first = serde_json::Deserializer::from_slice(&entry).into_iter::<serde_json::Value>().next();
        let time = first.and_then(|action| action.ok()?["commitInfo"]["inCommitTimestamp"].as_i64());
        time.map(Some).ok_or_else(|| log_error("its last commit lacks the timestamp that the table requires"))
    }

    /// The configuration of a domain, which is JSON.
    pub(crate) fn domain<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let json = self.snapshot.get_domain_metadata_internal(name, self.engine.as_ref()).map_err(log_error)?;
        json.map(|json| serde_json::from_str(&json).map_err(log_error)).transpose()
    }

    /// The stored path of each clustering column.
    pub(crate) fn clustering_columns(&self) -> Result<Vec<Vec<String>>> {
        let columns = self.snapshot.get_physical_clustering_columns(self.engine.as_ref()).map_err(log_error)?;
        Ok(columns.into_iter().flatten().map(|column| column.path().to_vec()).collect())
    }

    /// The live files, oldest first. An append never needs them, so they are listed on first use.
    pub(crate) fn files(&self) -> Result<&[DataFile]> {
        if let Some(files) = self.files.get() {
            return Ok(files);
        }
        // The kernel makes JSON of a checkpoint's structs only when it is asked for both.
        let is_off = |value: &str| value.eq_ignore_ascii_case("false");
        let lacks_json = self.metadata.property("delta.checkpoint.writeStatsAsJson").is_some_and(is_off);
        let with_structs =
            lacks_json.then(|| self.list_files(StatsOptions::all(), &InMicroseconds(self.engine.clone())));
        // Bounds in Spark's old calendar are of no use.
        let mut files = match with_structs {
            Some(Ok(files)) => files,
            _ => self.list_files(StatsOptions::json_only(), self.engine.as_ref())?,
        };
        files.sort_by(|left, right| (left.modification_time, &left.path).cmp(&(right.modification_time, &right.path)));
        Ok(self.files.get_or_init(|| files))
    }

    fn list_files(&self, statistics: StatsOptions, engine: &dyn Engine) -> Result<Vec<DataFile>> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct ScanRow {
            #[serde(flatten)]
            file: DataFile,
            file_constant_values: serde_json::Map<String, serde_json::Value>,
        }
        let scan = Arc::clone(&self.snapshot).scan_builder().with_stats(statistics);
        let mut files = Vec::new();
        for listed in scan.build().and_then(|scan| scan.scan_metadata(engine)).map_err(log_error)? {
            let live = listed.and_then(|listed| listed.scan_files.apply_selection_vector()).map_err(log_error)?;
            let mut live = record_batch(live)?;
            if let Ok(structs) = live.schema_ref().index_of("stats_parsed") {
                live.remove_column(structs);
            }
            for ScanRow { file, mut file_constant_values } in deserialize(&live)? {
                file_constant_values.retain(|_, value| !value.is_null());
                let constants: Constants = serde_json::from_value(file_constant_values.into()).map_err(log_error)?;
                files.push(DataFile { constants, ..file });
            }
        }
        Ok(files)
    }

    /// The `remove` actions since the last checkpoint and in it, each as an object that holds it under that name.
    pub(crate) fn removes<T: DeserializeOwned>(&self) -> Result<Vec<T>> {
        let schema = delta_kernel::actions::get_commit_schema().project(&["remove"]).map_err(log_error)?;
        let mut removes = Vec::new();
        for batch in self.snapshot.log_segment().read_actions(self.engine.as_ref(), schema).map_err(log_error)? {
            removes.extend(deserialize(&record_batch(batch.map_err(log_error)?.actions)?)?);
        }
        Ok(removes)
    }

    /// The positions in the file that its deletion vector hides.
    pub(crate) fn hidden_rows(&self, file: &DataFile) -> Result<RoaringTreemap> {
        file.deletion_vector
            .as_ref()
            .map_or_else(|| Ok(RoaringTreemap::new()), |vector| vector.read(self.storage.as_ref()))
    }
}

pub(crate) fn record_batch(data: Box<dyn EngineData>) -> Result<RecordBatch> {
    Ok(ArrowEngineData::try_from_engine_data(data).map_err(log_error)?.into())
}

fn deserialize<T: DeserializeOwned>(rows: &RecordBatch) -> Result<Vec<T>> {
    // Explicit NULLs keep a NULL partition value in its map.
    let mut json = WriterBuilder::new().with_explicit_nulls(true).build::<_, JsonArray>(Vec::new());
    json.write(rows)?;
    json.finish()?;
    serde_json::from_slice(&json.into_inner()).map_err(log_error)
}

fn convert<T: DeserializeOwned>(action: &impl Serialize) -> Result<T> {
    serde_json::to_value(action).and_then(serde_json::from_value).map_err(log_error)
}
