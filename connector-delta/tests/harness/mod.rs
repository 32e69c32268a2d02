//! Delta tables for the conformance suite. delta-rs's writer seeds them and the Delta kernel's reader reads them back,
//! so neither route goes through the connector.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use arrow::datatypes::Schema;
use connector_delta::DeltaLake;
use delta_kernel::Snapshot;
use delta_kernel::engine::arrow_conversion::{TryFromArrow, TryFromKernel};
use delta_kernel::engine::arrow_data::ArrowEngineData;
use delta_kernel::schema::StructType;
use delta_kernel_engine::DefaultEngineBuilder;
use delta_kernel_engine::executor::tokio::TokioMultiThreadExecutor;
use deltalake::kernel::Action;
use deltalake::operations::create::CreateBuilder;
use deltalake::writer::{DeltaWriter, RecordBatchWriter};
use futures::{StreamExt, TryStreamExt};
use merge_core::conformance::{Backend, Harness, HarnessResult, Helper};
use merge_core::{Destination, async_trait};
use object_store::local::LocalFileSystem;
use object_store::prefix::PrefixStore;
use object_store::{ObjectStore, ObjectStoreExt};
use parquet::file::properties::WriterProperties;
use serde_json::Value;
use tempfile::TempDir;
use url::Url;

/// A URL in any cloud, whose credentials are in the environment.
pub(crate) const CLOUD: &str = "MERGESINK_TEST_CLOUD";
pub(crate) const VECTORS: (&str, &str) = ("delta.enableDeletionVectors", "true");

pub(crate) struct Delta {
    name: &'static str,
    properties: &'static [(&'static str, &'static str)],
    /// A folder or a cloud URL.
    root: String,
    store_options: BTreeMap<String, String>,
    store: Arc<dyn ObjectStore>,
    /// A variable that it needs, and that is not set.
    pub(crate) missing: Option<&'static str>,
    /// The address of a Spark Connect engine.
    pub(crate) engine: Option<String>,
    /// The Python program that makes the cases' writes.
    pub(crate) binding: Option<Helper>,
    pub(crate) gaps: Vec<(&'static str, &'static str)>,
}

impl Delta {
    pub(crate) fn new(
        name: &'static str,
        properties: &'static [(&str, &str)],
        root: String,
        store_options: BTreeMap<String, String>,
    ) -> HarnessResult<Self> {
        let store: Arc<dyn ObjectStore> = match merge_cloud::split(&root) {
            Some((bucket, _)) => merge_cloud::open(bucket, &store_options)?,
            None => Arc::new(LocalFileSystem::new()),
        };
        Ok(Self {
            name,
            properties,
            root,
            store_options,
            store,
            missing: None,
            engine: None,
            binding: None,
            gaps: Vec::new(),
        })
    }

    fn below(&self, path: &str) -> HarnessResult<Arc<dyn ObjectStore>> {
        let root = merge_cloud::split(&self.root).map_or(self.root.as_str(), |(_, path)| path);
        Ok(Arc::new(PrefixStore::new(
            Arc::clone(&self.store),
            object_store::path::Path::parse(format!("{root}/{path}"))?,
        )))
    }

    fn table(&self, place: &str, table: &str) -> HarnessResult<Arc<dyn ObjectStore>> {
        let name = table.replace('/', "_x2F_").replace('\\', "_x5C_").replace(':', "_x3A_").replace('%', "_x25_");
        self.below(&format!("{place}/{name}"))
    }
}

#[async_trait]
impl Harness for Delta {
    fn name(&self) -> String {
        self.name.to_owned()
    }

    fn backend(&self) -> Backend {
        let is_emulator = self.name == "delta_cloud" && std::env::var_os(format!("{CLOUD}_IS_DOUBLE")).is_some();
        if is_emulator || self.name == "delta_azure" { Backend::Emulator } else { Backend::Real }
    }

    fn random_feeds(&self) -> usize {
        if merge_cloud::split(&self.root).is_some() || self.engine.is_some() { 3 } else { 12 }
    }

    fn unavailable(&self) -> Option<String> {
        self.missing.map(|variable| format!("{variable} is not set"))
    }

    fn gaps(&self) -> Vec<(&'static str, &'static str)> {
        self.gaps.clone()
    }

    async fn write_by_front_end(
        &self,
        place: &str,
        request: &(dyn Fn() -> HarnessResult<Value> + Sync),
    ) -> HarnessResult<Option<Value>> {
        let Some(binding) = &self.binding else { return Ok(None) };
        let mut request = request()?;
        request["to"] = format!("{}/{place}", self.root).into();
        binding.ask(request).await.map(Some)
    }

    async fn destination(&self, place: &str) -> HarnessResult<Arc<dyn Destination>> {
        let root = format!("{}/{place}", self.root);
        let lake = if merge_cloud::split(&root).is_some() { DeltaLake::in_cloud(&root) } else { DeltaLake::new(root) };
        // Most cases then cross a checkpoint.
        let properties = self.properties.iter().copied().chain([("delta.checkpointInterval", "3")]);
        let mut options =
            self.store_options.iter().map(|(name, value)| (name.as_str(), value.as_str())).chain(properties);
        let lake = options.try_fold(lake?, |lake, (name, value)| lake.option(name, value))?;
        #[cfg(feature = "spark")]
        if let Some(engine) = &self.engine {
            return Ok(Arc::new(lake.on_cluster(engine).await?));
        }
        Ok(Arc::new(lake))
    }

    async fn seed(&self, place: &str, table: &str, rows: RecordBatch) -> HarnessResult<()> {
        let (folder, to) = (TempDir::new()?, self.table(place, table)?);
        write_with_delta_rs(folder.path(), rows).await?;
        let from = LocalFileSystem::new_with_prefix(folder.path())?;
        for file in from.list(None).try_collect::<Vec<_>>().await? {
            to.put(&file.location, from.get(&file.location).await?.bytes().await?.into()).await?;
        }
        Ok(())
    }

    async fn read_back(&self, place: &str, table: &str) -> HarnessResult<Option<RecordBatch>> {
        let store = self.table(place, table)?;
        if let Err(object_store::Error::NotFound { .. }) =
            store.head(&"_delta_log/00000000000000000000.json".into()).await
        {
            return Ok(None);
        }
        let executor = Arc::new(TokioMultiThreadExecutor::new(tokio::runtime::Handle::current()));
        let read = move || {
            let engine = Arc::new(DefaultEngineBuilder::new(store).with_task_executor(executor).build());
            let snapshot = Snapshot::builder_for("file:///").build(engine.as_ref())?;
            let schema = Arc::new(Schema::try_from_kernel(snapshot.schema().as_ref())?);
            let mut batches = Vec::new();
            for data in snapshot.scan_builder().build()?.execute(engine)? {
                batches.push(RecordBatch::from(ArrowEngineData::try_from_engine_data(data?)?));
            }
            Ok(Some(concat_batches(&batches.first().map_or(schema, RecordBatch::schema), &batches)?))
        };
        tokio::task::spawn_blocking(read).await?
    }

    async fn drop_table(&self, place: &str, table: &str) -> HarnessResult<()> {
        empty(self.table(place, table)?).await
    }

    async fn remove_place(&self, place: &str) -> HarnessResult<()> {
        empty(self.below(place)?).await
    }
}

async fn empty(store: Arc<dyn ObjectStore>) -> HarnessResult<()> {
    Ok(store
        .delete_stream(store.list(None).map_ok(|file| file.location).boxed())
        .try_for_each(async |_| Ok(()))
        .await?)
}

async fn write_with_delta_rs(folder: &Path, rows: RecordBatch) -> HarnessResult<()> {
    let columns = StructType::try_from_arrow(rows.schema_ref().as_ref())?;
    let created = CreateBuilder::new()
        .with_location(Url::from_directory_path(folder).map_err(|()| "the folder has no URL")?)
        .with_columns(columns.fields().cloned())
        .await?;
    // Tiny files, row groups and pages give the pruning something to get wrong.
    let properties = WriterProperties::builder().set_max_row_group_row_count(Some(2)).set_data_page_row_count_limit(1);
    let mut writer =
        RecordBatchWriter::for_table(&created)?.with_writer_properties(properties.set_write_batch_size(1).build());
    let mut entry = String::new();
    for start in (0..rows.num_rows()).step_by(4) {
        writer.write(rows.slice(start, 4.min(rows.num_rows() - start))).await?;
        for add in writer.flush().await? {
            entry += &(serde_json::to_string(&Action::Add(add))? + "\n");
        }
    }
    if !entry.is_empty() {
        std::fs::write(folder.join("_delta_log/00000000000000000001.json"), entry)?;
    }
    Ok(())
}
