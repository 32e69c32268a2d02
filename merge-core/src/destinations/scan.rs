//! Look-ups of stored rows by a scan of their table, for destinations that have no faster way.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{DataType, Int64Type, Schema};
use futures::{StreamExt, TryStreamExt, stream};

use super::apply::{with_columns_of, with_new_names};
use super::runtime::{blocking, map_blocking};
use crate::cast::cast_exactly;
use crate::contract::{Atomicity, BatchStream, Column, Destination, Feature, KeyIndex, Result, Table, TablePlan};

/// Answers a session's reads of one table. Rows come in the types of the plan, and its new columns are NULL.
pub(crate) struct Scan<'a> {
    pub(crate) destination: &'a dyn Destination,
    pub(crate) plan: &'a TablePlan,
}

impl Scan<'_> {
    pub(crate) async fn read(&self, keys: &RecordBatch, columns: &[String]) -> Result<BatchStream> {
        let key_names = keys.schema_ref().fields().iter().map(|field| field.name().clone());
        let key_and_columns: Vec<String> = key_names.chain(columns.iter().cloned()).collect();
        let (keys, key_width) = (keys.clone(), keys.num_columns());
        let (index, _) = blocking(move || KeyIndex::of(keys.columns())).await?;
        Ok(map_blocking(self.read_all(&key_and_columns).await?, move |rows| {
            Ok(index.filter(&rows, key_width)?.project(&Vec::from_iter(key_width..rows.num_columns()))?)
        }))
    }

    pub(crate) async fn read_all(&self, columns: &[String]) -> Result<BatchStream> {
        if self.plan.creates() {
            return Ok(stream::empty().boxed());
        }
        let wanted = columns.iter().filter_map(|name| self.plan.table.column(name));
        let schema = Arc::new(Schema::new(wanted.map(Column::nullable_field).collect::<Vec<_>>()));
        let (rows, plan) = (self.destination.scan(self.plan.name()).await?, self.plan.clone());
        Ok(map_blocking(rows, move |rows| with_columns_of(&schema, &with_new_names(&plan, &rows)?)))
    }

    pub(crate) async fn maximum(&self, column: &str) -> Result<Option<i64>> {
        let maxima = map_blocking(self.read_all(&[column.to_owned()]).await?, |rows| {
            Ok(arrow::compute::max(cast_exactly(rows.column(0), &DataType::Int64)?.as_primitive::<Int64Type>()))
        });
        Ok(maxima.try_collect::<Vec<_>>().await?.into_iter().max().flatten())
    }
}

/// The `columns` of an existing table's rows that have one of the distinct `keys`, outside of any write.
///
/// A session of the destination's own finds them without a scan. It will not do where beginning one finishes an
/// interrupted write.
pub(crate) async fn read_by_keys(
    destination: &dyn Destination,
    (name, table): (&str, &Table),
    keys: &RecordBatch,
    columns: &[String],
) -> Result<Vec<RecordBatch>> {
    let (plan, capabilities) = (TablePlan::for_reading(name, Some(table.clone())), destination.capabilities());
    if keys.num_rows() == 0 {
        return Ok(Vec::new());
    }
    if !capabilities.has(Feature::StoredRows) || capabilities.atomicity() == Atomicity::Convergent {
        return Scan { destination, plan: &plan }.read(keys, columns).await?.try_collect().await;
    }
    let mut session = destination.begin(&[plan]).await?;
    let found = async { session.read(0, keys, columns).await?.try_collect().await }.await;
    session.abort().await.and(found)
}
