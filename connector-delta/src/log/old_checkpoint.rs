//! Reads another writer's checkpoint with its statistics intact, for the next checkpoint to copy. Everything here blocks.
//!
//! Databricks stores timestamp bounds as INT96. The kernel reads those in nanoseconds, where 9999-12-31 wraps around
//! to 1816, and every reader would then skip the file. So the kernel is given a copy in microseconds.

use std::sync::Arc;

use bytes::Bytes;
use delta_kernel::schema::SchemaRef;
use delta_kernel::{
    DeltaResult, DeltaResultIteratorStatic, Engine, EngineData, EvaluationHandler, FileDataReadResultIterator,
    FileMeta, JsonHandler, ParquetFooter, ParquetHandler, PredicateRef, StorageHandler,
};
use delta_kernel_engine::executor::tokio::TokioMultiThreadExecutor;
use delta_kernel_engine::parquet::DefaultParquetHandler;
use merge_core::Result;
use merge_lake::storage::{runtime, wait};
use merge_lake::table::Calendar;
use merge_lake::table::in_microseconds;
use object_store::ObjectStoreExt;
use object_store::memory::InMemory;
use object_store::path::Path;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::basic::Type;
use url::Url;

use crate::error::log_error;

/// An engine that differs from the one inside only in how it reads Parquet.
#[derive(Clone)]
pub(crate) struct InMicroseconds(pub(crate) Arc<dyn Engine>);

impl InMicroseconds {
    fn read(
        &self,
        file: FileMeta,
        schema: SchemaRef,
        predicate: Option<PredicateRef>,
    ) -> Result<FileDataReadResultIterator> {
        let mut read = self.0.storage_handler().read_files(vec![(file.location.clone(), None)]).map_err(log_error)?;
        let contents = without_int96(read.next().transpose().map_err(log_error)?.unwrap_or_default())?;
        let path = Path::from_url_path(file.location.path()).map_err(log_error)?;
        let (store, copy) = (InMemory::new(), FileMeta { size: contents.len() as u64, ..file });
        let store = wait(async move { store.put(&path, contents.into()).await.map(|_| store).map_err(log_error) })?;
        let executor = Arc::new(TokioMultiThreadExecutor::new(runtime()?));
        DefaultParquetHandler::new(Arc::new(store), executor)
            .read_parquet_files(&[copy], schema, predicate)
            .map_err(log_error)
    }
}

/// The same rows with INT96 as microseconds. It fails for bounds that Spark's old calendar has shifted.
fn without_int96(contents: Bytes) -> Result<Bytes> {
    let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
    let footer = ArrowReaderMetadata::load(&contents, options.clone()).map_err(log_error)?;
    let calendar = Calendar::of(footer.metadata().file_metadata());
    let has_int96 = footer.parquet_schema().columns().iter().any(|leaf| leaf.physical_type() == Type::INT96);
    if !has_int96 && !calendar.is_old {
        return Ok(contents);
    }
    let schema = Arc::new(in_microseconds(footer.schema()));
    let reader =
        ParquetRecordBatchReaderBuilder::try_new_with_options(contents, options.with_schema(Arc::clone(&schema)));
    let mut writer = ArrowWriter::try_new(Vec::new(), schema, None).map_err(log_error)?;
    for actions in reader.and_then(ParquetRecordBatchReaderBuilder::build).map_err(log_error)? {
        let actions = actions?;
        actions.columns().iter().try_for_each(|action| calendar.check_bounds(action))?;
        writer.write(&actions).map_err(log_error)?;
    }
    Ok(writer.into_inner().map_err(log_error)?.into())
}

impl ParquetHandler for InMicroseconds {
    fn read_parquet_files(
        &self,
        files: &[FileMeta],
        schema: SchemaRef,
        predicate: Option<PredicateRef>,
    ) -> DeltaResult<FileDataReadResultIterator> {
        let (engine, files) = (self.clone(), files.to_vec());
        Ok(Box::new(files.into_iter().flat_map(move |file| {
            let batches = engine.read(file, Arc::clone(&schema), predicate.clone());
            batches.unwrap_or_else(|error| Box::new(std::iter::once(Err(delta_kernel::Error::generic(error)))))
        })))
    }

    fn write_parquet_file(
        &self,
        location: Url,
        data: DeltaResultIteratorStatic<Box<dyn EngineData>>,
    ) -> DeltaResult<()> {
        self.0.parquet_handler().write_parquet_file(location, data)
    }

    fn read_parquet_footer(&self, file: &FileMeta) -> DeltaResult<ParquetFooter> {
        self.0.parquet_handler().read_parquet_footer(file)
    }
}

impl Engine for InMicroseconds {
    fn evaluation_handler(&self) -> Arc<dyn EvaluationHandler> {
        self.0.evaluation_handler()
    }

    fn storage_handler(&self) -> Arc<dyn StorageHandler> {
        self.0.storage_handler()
    }

    fn json_handler(&self) -> Arc<dyn JsonHandler> {
        self.0.json_handler()
    }

    fn parquet_handler(&self) -> Arc<dyn ParquetHandler> {
        Arc::new(self.clone())
    }
}
