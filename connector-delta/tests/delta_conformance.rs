//! The conformance suite on real Delta tables, with and without deletion vectors.
//!
//! Tables are seeded by delta-rs's writer and read back by the Delta kernel's reader, so neither
//! route goes through the connector.

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use arrow::datatypes::Schema;
use connector_delta::DeltaLake;
use delta_kernel::Snapshot;
use delta_kernel::engine::arrow_conversion::{TryFromArrow, TryFromKernel};
use delta_kernel::engine::arrow_data::ArrowEngineData;
use delta_kernel::schema::StructType;
use deltalake::kernel::Action;
use deltalake::logstore::{StorageConfig, logstore_for};
use deltalake::operations::create::CreateBuilder;
use deltalake::writer::{DeltaWriter, RecordBatchWriter};
use merge_core::conformance::{self, Backend, Harness, HarnessResult};
use merge_core::{Destination, async_trait};
use parquet::file::properties::WriterProperties;
use tempfile::TempDir;
use url::Url;

struct Delta {
    root: TempDir,
    has_vectors: bool,
}

impl Delta {
    fn folder(&self, place: &str, table: &str) -> PathBuf {
        let name = table.replace('/', "_x2F_").replace('\\', "_x5C_").replace(':', "_x3A_").replace('%', "_x25_");
        self.root.path().join(place).join(name)
    }

    fn url(&self, place: &str, table: &str) -> HarnessResult<Url> {
        Ok(Url::from_directory_path(self.folder(place, table)).map_err(|()| "the folder has no URL")?)
    }
}

#[async_trait]
impl Harness for Delta {
    fn name(&self) -> String {
        if self.has_vectors { "delta_vectors" } else { "delta" }.to_owned()
    }

    fn backend(&self) -> Backend {
        Backend::Real
    }

    async fn destination(&self, place: &str) -> HarnessResult<Arc<dyn Destination>> {
        // Most cases then cross a checkpoint.
        let lake = DeltaLake::new(self.root.path().join(place))?.option("delta.checkpointInterval", "3")?;
        Ok(Arc::new(if self.has_vectors { lake.option("delta.enableDeletionVectors", "true")? } else { lake }))
    }

    async fn seed(&self, place: &str, table: &str, rows: RecordBatch) -> HarnessResult<()> {
        let folder = self.folder(place, table);
        std::fs::create_dir_all(&folder)?;
        let columns = StructType::try_from_arrow(rows.schema_ref().as_ref())?;
        let created =
            CreateBuilder::new().with_location(self.url(place, table)?).with_columns(columns.fields().cloned()).await?;
        // Tiny files, row groups and pages give the pruning something to get wrong.
        let properties =
            WriterProperties::builder().set_max_row_group_row_count(Some(2)).set_data_page_row_count_limit(1);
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

    async fn read_back(&self, place: &str, table: &str) -> HarnessResult<Option<RecordBatch>> {
        if !self.folder(place, table).join("_delta_log/00000000000000000000.json").exists() {
            return Ok(None);
        }
        let url = self.url(place, table)?;
        let read = move || {
            let engine = logstore_for(&url, StorageConfig::default())?.engine(None);
            let snapshot = Snapshot::builder_for(url).build(engine.as_ref())?;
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
        Ok(std::fs::remove_dir_all(self.folder(place, table))?)
    }
}

fn main() -> HarnessResult<ExitCode> {
    let harness =
        |has_vectors| Ok::<Arc<dyn Harness>, std::io::Error>(Arc::new(Delta { root: TempDir::new()?, has_vectors }));
    Ok(conformance::run(vec![harness(false)?, harness(true)?]))
}
