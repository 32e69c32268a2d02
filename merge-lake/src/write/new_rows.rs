//! The rows that a write adds to a table, and what it tells the change data feed.

use std::sync::Arc;

use arrow::array::{RecordBatch, StringArray};
use arrow::datatypes::Schema;
use merge_core::{Part, Result};

use crate::files::{NewFiles, Output};
use crate::table::DataFile;

/// What a table adds to the rows of a write, and asks of them.
pub trait RowFiller: Send + Sync {
    /// Takes note of a part, before any of its rows is written.
    fn observe(&self, _part: &Part) -> Result<()> {
        Ok(())
    }

    /// New rows, with the values that the table gives to columns which they lack.
    fn fill(&self, rows: &RecordBatch) -> Result<RecordBatch>;

    /// New or updated rows, computed and checked by the table's rules.
    fn complete(&self, rows: &RecordBatch) -> Result<RecordBatch> {
        Ok(rows.clone())
    }
}

/// Where a write's rows go.
#[derive(Clone)]
pub struct Outputs<F> {
    /// The table's data files.
    pub data: Arc<Output<F>>,
    /// The files of a change data feed, whose last column is the kind of change.
    pub changes: Option<Arc<Output<F>>>,
    /// What the rows go through first.
    pub filler: Arc<dyn RowFiller>,
}

pub(crate) struct NewRows<F: DataFile> {
    data: NewFiles<F>,
    changes: Option<(NewFiles<F>, Arc<Output<F>>)>,
    filler: Arc<dyn RowFiller>,
}

#[derive(Clone)]
pub(crate) struct Written<F> {
    pub(crate) data: Vec<F>,
    pub(crate) changes: Vec<F>,
}

impl<F: DataFile> NewRows<F> {
    pub(crate) fn new(outputs: &Outputs<F>) -> Self {
        let changes = outputs.changes.as_ref().map(|output| (NewFiles::new(output), Arc::clone(output)));
        Self { data: NewFiles::new(&outputs.data), changes, filler: Arc::clone(&outputs.filler) }
    }

    pub(crate) fn has_feed(&self) -> bool {
        self.changes.is_some()
    }

    pub(crate) fn insert(&mut self, rows: &RecordBatch) -> Result<()> {
        self.add(&self.filler.fill(rows)?, "insert")
    }

    pub(crate) fn update(&mut self, rows: &RecordBatch) -> Result<()> {
        self.add(rows, "update_postimage")
    }

    fn add(&mut self, rows: &RecordBatch, kind: &'static str) -> Result<()> {
        let rows = self.filler.complete(rows)?;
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
    pub(crate) fn finish(&mut self, with_changes: bool) -> Result<Written<F>> {
        let changes = if with_changes { self.changes.as_mut() } else { None };
        let (data, changes) =
            rayon::join(|| self.data.finish(), || changes.map_or(Ok(Vec::new()), |(files, _)| files.finish()));
        Ok(Written { data: data?, changes: changes? })
    }
}
