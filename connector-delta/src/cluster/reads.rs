//! Reads stored rows on the cluster, and remembers what was asked, so that the MERGE can check the answers.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{Array, AsArray, RecordBatch, RecordBatchOptions, new_null_array};
use arrow::datatypes::{DataType, Field, Int64Type, Schema};
use merge_core::Result;
use merge_core::kit::cast_exactly;
use merge_lake::storage::Storage;

use super::runner::Runner;
use super::sql::{self, Keys, Stored};
use super::stage::Stage;

pub(super) struct Reads {
    /// The version that the write began with.
    base: Stored,
    storage: Arc<dyn Storage>,
    /// The keys of all lookups, by their columns and the columns that were read.
    asked: BTreeMap<(Vec<String>, Vec<String>), Asked>,
    maxima: Vec<(String, Option<i64>)>,
}

struct Asked {
    stage: Stage,
    lookups: usize,
    has_nulls: bool,
}

impl Reads {
    pub(super) fn new(base: Stored, storage: Arc<dyn Storage>) -> Self {
        Self { base, storage, asked: BTreeMap::new(), maxima: Vec::new() }
    }

    pub(super) fn rows(&mut self, runner: &Runner, keys: &RecordBatch, columns: &[String]) -> Result<Vec<RecordBatch>> {
        if keys.num_rows() == 0 {
            return Ok(Vec::new());
        }
        let names: Vec<String> = keys.schema_ref().fields().iter().map(|field| field.name().clone()).collect();
        let asked = self.asked.entry((names.clone(), columns.to_vec())).or_insert_with(|| Asked {
            stage: Stage::new(&self.storage, &self.base.table),
            lookups: 0,
            has_nulls: false,
        });
        let (shape, has_nulls) = (asked.lookups, keys.columns().iter().any(|column| column.null_count() > 0));
        asked.lookups += 1;
        asked.has_nulls |= has_nulls;
        asked.stage.add(shape, keys)?;
        asked.stage.flush()?;
        let keys = Keys { relation: asked.stage.relation(), shape: Some(shape), names, has_nulls };
        let found = runner.run(self.base.select(columns, &keys), Some(&asked.stage))?;
        found.iter().map(|rows| self.in_own_types(rows, columns)).collect()
    }

    fn in_own_types(&self, rows: &RecordBatch, columns: &[String]) -> Result<RecordBatch> {
        let (mut fields, mut arrays) = (Vec::new(), Vec::new());
        for (nth, column) in columns.iter().filter_map(|name| self.base.table.column(name)).enumerate() {
            fields.push(Field::new(column.name(), column.data_type().clone(), true));
            arrays.push(match rows.column_by_name(&format!("c{nth}")) {
                Some(values) => cast_exactly(values, column.data_type())?,
                None => new_null_array(column.data_type(), rows.num_rows()),
            });
        }
        let options = RecordBatchOptions::new().with_row_count(Some(rows.num_rows()));
        Ok(RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), arrays, &options)?)
    }

    pub(super) fn maximum(&mut self, runner: &Runner, column: &str) -> Result<Option<i64>> {
        let largest = first_number(&runner.run(self.base.maximum(column), None)?);
        self.maxima.push((column.to_owned(), largest));
        Ok(largest)
    }

    /// Queries that have a row if the table as it is `now` would give another answer.
    pub(super) fn changes(&self, now: &Stored) -> Vec<String> {
        let of_rows = self.asked.iter().map(|((names, columns), Asked { stage, has_nulls, .. })| {
            let keys = Keys { relation: stage.relation(), shape: None, names: names.clone(), has_nulls: *has_nulls };
            let others = columns.iter().filter(|name| !names.contains(name));
            sql::changed_rows(&self.base, now, &names.iter().chain(others).cloned().collect::<Vec<_>>(), &keys)
        });
        of_rows.chain(self.maxima.iter().map(|(column, seen)| sql::changed_maximum(now, column, *seen))).collect()
    }
}

pub(super) fn first_number(result: &[RecordBatch]) -> Option<i64> {
    let numbers = cast_exactly(result.first()?.columns().first()?, &DataType::Int64).ok()?;
    numbers.as_primitive::<Int64Type>().iter().next()?
}
