//! A clustered table that tracks its rows, made by the Delta kernel and read back by it.

use std::collections::{BTreeMap, BTreeSet};
use std::error::Error;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
use arrow::datatypes::Int64Type;
use connector_delta::DeltaLake;
use delta_kernel::committer::FileSystemCommitter;
use delta_kernel::engine::arrow_data::ArrowEngineData;
use delta_kernel::schema::{DataType, MetadataColumnSpec, StructField, StructType};
use delta_kernel::transaction::create_table::create_table;
use delta_kernel::transaction::data_layout::DataLayout;
use delta_kernel::{Engine, Snapshot};
use delta_kernel_engine::DefaultEngineBuilder;
use merge_core::{Sink, Write};
use object_store::local::LocalFileSystem;
use serde_json::{Value, json};
use url::Url;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn engine() -> Arc<dyn Engine> {
    Arc::new(DefaultEngineBuilder::new(Arc::new(LocalFileSystem::new())).build())
}

fn rows(ids: impl IntoIterator<Item = i64>, value: i64) -> Result<RecordBatch> {
    let ids: ArrayRef = Arc::new(Int64Array::from_iter_values(ids));
    let values = Arc::new(Int64Array::from_value(value, ids.len()));
    Ok(RecordBatch::try_from_iter([("id", ids), ("v", values as ArrayRef)])?)
}

/// Each key's row id.
fn row_ids(url: &Url) -> Result<BTreeMap<i64, i64>> {
    let snapshot = Snapshot::builder_for(url).build(engine().as_ref())?;
    let schema = Arc::new(snapshot.schema().add_metadata_column("row_id", MetadataColumnSpec::RowId)?);
    let mut found = BTreeMap::new();
    for data in snapshot.scan_builder().with_schema(schema).build()?.execute(engine())? {
        let batch = RecordBatch::from(ArrowEngineData::try_from_engine_data(data?)?);
        let [keys, ids] = [0, 2].map(|column| batch.column(column).as_primitive::<Int64Type>().values().to_vec());
        found.extend(keys.into_iter().zip(ids));
    }
    Ok(found)
}

#[test]
fn row_ids_and_clustering_survive_updates_rewrites_and_checkpoints() -> Result<()> {
    for has_vectors in ["true", "false"] {
        let (folder, runtime) = (tempfile::tempdir()?, tokio::runtime::Runtime::new()?);
        let url = Url::from_directory_path(folder.path()).map_err(|()| "the folder has no URL")?;
        let schema = StructType::try_new(["id", "v"].map(|name| StructField::nullable(name, DataType::LONG)))?;
        let created = create_table(&url, Arc::new(schema), "test")
            .with_data_layout(DataLayout::clustered(["v"]))
            .with_table_properties([
                ("delta.enableRowTracking", "true"),
                ("delta.enableDeletionVectors", has_vectors),
                ("delta.dataSkippingNumIndexedCols", "1"),
                ("delta.checkpointInterval", "2"),
            ]);
        let _ = created.build(engine().as_ref(), Box::new(FileSystemCommitter::new()))?.commit(engine().as_ref())?;
        let lake = DeltaLake::new(folder.path())?;
        let (sink, upsert) = (Sink::new(lake.clone()), Write::upsert("").key(["id"]));

        runtime.block_on(sink.write(&upsert, rows(0..10, 7)?))?;
        let entry = std::fs::read_to_string(folder.path().join(format!("_delta_log/{:020}.json", 1)))?;
        let add: Value = serde_json::from_str(entry.lines().last().ok_or("no action")?)?;
        let statistics: Value = serde_json::from_str(add["add"]["stats"].as_str().ok_or("no statistics")?)?;
        assert_eq!(statistics["maxValues"], json!({"id": 9, "v": 7}));

        let mut before = row_ids(&url)?;
        for keys in [vec![3, 20], vec![3, 4, 21], (0..9).collect()] {
            runtime.block_on(sink.write(&upsert, rows(keys, 8)?))?;
            let after = row_ids(&url)?;
            assert!(before.iter().all(|(key, id)| after.get(key) == Some(id)), "{before:?} became {after:?}");
            assert_eq!(after.values().collect::<BTreeSet<_>>().len(), after.len());
            before = after;
        }
        assert!(runtime.block_on(lake.compact("", false))?.removed_files > 1);
        assert_eq!((row_ids(&url)?, before.len()), (before, 12));
        let snapshot = Snapshot::builder_for(&url).build(engine().as_ref())?;
        assert_eq!(snapshot.get_physical_clustering_columns(engine().as_ref())?.map(|columns| columns.len()), Some(1));
    }
    Ok(())
}
