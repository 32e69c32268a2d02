//! The rows that a write adds to a table, and what it tells the change data feed.

use std::sync::Arc;

use arrow::array::{RecordBatch, StringArray};
use arrow::datatypes::Schema;
use merge_core::Result;

use crate::data::{NewFiles, Output};
use crate::format::{DataFile, Rules};

/// A write's outputs. There is one for `changes` only if readers of the feed could not tell them from the data files.
#[derive(Clone)]
pub(crate) struct Outputs {
    pub(crate) data: Arc<Output>,
    pub(crate) changes: Option<Arc<Output>>,
    pub(crate) rules: Option<Arc<Rules>>,
}

pub(crate) struct NewRows {
    data: NewFiles,
    changes: Option<(NewFiles, Arc<Output>)>,
    rules: Option<Arc<Rules>>,
}

#[derive(Default, Clone)]
pub(crate) struct Written {
    pub(crate) data: Vec<DataFile>,
    pub(crate) changes: Vec<DataFile>,
}

impl NewRows {
    pub(crate) fn new(outputs: &Outputs) -> Self {
        let changes = outputs.changes.as_ref().map(|output| (NewFiles::new(output), Arc::clone(output)));
        Self { data: NewFiles::new(&outputs.data), changes, rules: outputs.rules.clone() }
    }

    pub(crate) fn has_feed(&self) -> bool {
        self.changes.is_some()
    }

    pub(crate) fn insert(&mut self, rows: &RecordBatch) -> Result<()> {
        self.add(rows, "insert")
    }

    pub(crate) fn update(&mut self, rows: &RecordBatch) -> Result<()> {
        self.add(rows, "update_postimage")
    }

    fn add(&mut self, rows: &RecordBatch, kind: &'static str) -> Result<()> {
        let rows = self.rules.as_ref().map_or_else(|| Ok(rows.clone()), |rules| rules.complete(rows))?;
        self.data.add(&rows)?;
        self.record(&rows, std::iter::repeat(kind))
    }

    /// Gives the feed the rows, each with the next of the `kinds` of change.
    pub(crate) fn record(&mut self, rows: &RecordBatch, kinds: impl Iterator<Item = &'static str>) -> Result<()> {
        let Some((files, output)) = &mut self.changes else { return Ok(()) };
        let (schema, mut columns, count) = rows.clone().into_parts();
        columns.push(Arc::new(StringArray::from_iter_values(kinds.take(count).collect::<Vec<_>>())));
        let fields: Vec<_> = schema.fields().iter().chain(output.rows.fields().last()).cloned().collect();
        files.add(&RecordBatch::try_new(Arc::new(Schema::new(fields)), columns)?)
    }

    /// A commit that removes no file needs no change files, and saves writing those that still wait.
    pub(crate) fn finish(&mut self, with_changes: bool) -> Result<Written> {
        let changes = if with_changes { self.changes.as_mut() } else { None };
        let (data, changes) =
            rayon::join(|| self.data.finish(), || changes.map_or(Ok(Vec::new()), |(files, _)| files.finish()));
        Ok(Written { data: data?, changes: changes? })
    }
}
