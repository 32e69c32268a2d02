//! Collects the rows that a write adds, by partition, and writes them out as files of a useful size.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, UInt32Array, new_null_array};
use arrow::compute::take_record_batch;
use merge_core::kit::own_bytes;
use merge_core::{Error, KeyIndex, Result};
use rayon::iter::Either;
use rayon::prelude::*;

use super::output::Output;
use super::parquet_file::ParquetFile;
use crate::table::DataFile;

pub(crate) const FILE_BYTES: usize = 64 << 20;
const ROW_GROUP_ROWS: usize = 1 << 20;

pub(crate) struct NewFiles<F: DataFile> {
    output: Arc<Output<F>>,
    waiting: BTreeMap<F::Partition, Waiting>,
    waiting_bytes: usize,
    open: BTreeMap<F::Partition, ParquetFile<F>>,
    written: Vec<F>,
}

#[derive(Default)]
struct Waiting {
    batches: Vec<RecordBatch>,
    bytes: usize,
}

impl<F: DataFile> NewFiles<F> {
    pub(crate) fn new(output: &Arc<Output<F>>) -> Self {
        Self {
            output: Arc::clone(output),
            waiting: BTreeMap::new(),
            waiting_bytes: 0,
            open: BTreeMap::new(),
            written: Vec::new(),
        }
    }

    /// Takes rows with some of the output's columns. The others are NULL.
    pub(crate) fn add(&mut self, rows: &RecordBatch) -> Result<()> {
        if rows.num_rows() == 0 {
            return Ok(());
        }
        let partitions = self.output.format.split(&self.complete(rows)?)?;
        partitions.into_iter().try_for_each(|(values, rows)| self.add_to(values, rows))
    }

    /// Takes rows of one partition, with at least the columns that its files have.
    pub(crate) fn add_to(&mut self, partition: F::Partition, rows: RecordBatch) -> Result<()> {
        let (bytes, waiting) = (own_bytes(&rows), self.waiting.entry(partition).or_default());
        waiting.batches.push(rows);
        waiting.bytes += bytes;
        self.waiting_bytes += bytes;
        if self.waiting_bytes > self.output.buffer_bytes {
            // The small partitions wait on, so as not to end up in many small files.
            self.write(self.waiting_bytes / self.waiting.len())?;
        }
        Ok(())
    }

    pub(crate) fn finish(&mut self) -> Result<Vec<F>> {
        self.write(0)?;
        Ok(std::mem::take(&mut self.written))
    }

    fn complete(&self, rows: &RecordBatch) -> Result<RecordBatch> {
        let columns = self.output.rows.fields().iter().map(|field| {
            let values = rows
                .column_by_name(field.name())
                .cloned()
                .unwrap_or_else(|| new_null_array(field.data_type(), rows.num_rows()));
            if !field.is_nullable() && values.null_count() > 0 {
                return Err(Error::bad_row(
                    "a new row has no value here, but the column is required",
                    "bring the column in the input, or give it a value with --set",
                )
                .in_column(field.name()));
            }
            Ok(values)
        });
        Ok(RecordBatch::try_new(Arc::clone(&self.output.rows), columns.collect::<Result<_>>()?)?)
    }

    /// Writes the partitions that have at least so many bytes waiting. With 0, no file stays open.
    fn write(&mut self, least_bytes: usize) -> Result<()> {
        let output = &self.output;
        let due: Vec<_> = self.waiting.extract_if(.., |_, waiting| waiting.bytes >= least_bytes).collect();
        self.waiting_bytes -= due.iter().map(|(_, waiting)| waiting.bytes).sum::<usize>();
        let mut idle = std::mem::take(&mut self.open);
        let due: Vec<_> = due.into_iter().map(|(values, waiting)| (idle.remove(&values), values, waiting)).collect();
        self.written.extend(idle.into_values().map(ParquetFile::finish).collect::<Result<Vec<_>>>()?);
        let outcomes = due.into_par_iter().map(|(open, values, waiting)| {
            let mut file =
                open.map_or_else(|| ParquetFile::create(output, values.clone(), waiting.batches.first()), Ok)?;
            add_row_groups(&mut file, output, &waiting.batches)?;
            // A partition that brings this much at once is likely to bring more. Few can.
            let is_busy = waiting.bytes >= output.buffer_bytes / 16;
            let stays_open = least_bytes > 0 && is_busy && file.bytes_written() < FILE_BYTES;
            match stays_open {
                true => file.sync_ahead().map(|()| Either::Left((values, file))),
                false => file.finish().map(Either::Right),
            }
        });
        for outcome in outcomes.collect::<Result<Vec<_>>>()? {
            match outcome {
                Either::Left((values, file)) => drop(self.open.insert(values, file)),
                Either::Right(file) => self.written.push(file),
            }
        }
        Ok(())
    }
}

fn add_row_groups<F: DataFile>(file: &mut ParquetFile<F>, output: &Output<F>, batches: &[RecordBatch]) -> Result<()> {
    let mut rest = batches;
    while let Some(first) = rest.first() {
        let mut rows = 0;
        let is_room = |batch: &&RecordBatch| {
            rows += batch.num_rows();
            rows - batch.num_rows() < ROW_GROUP_ROWS
        };
        let (row_group, later) = rest.split_at(rest.iter().take_while(is_room).count());
        file.add_row_group(Default::default(), |position| {
            let column = first.schema_ref().index_of(output.columns.field(position).name())?;
            Ok(row_group.iter().map(move |batch| Ok(batch.column(column).clone())))
        })?;
        rest = later;
    }
    Ok(())
}

/// Splits `rows` by what the `values` have for each. Returns each part after the position of its first row.
pub fn by_values(rows: &RecordBatch, values: &[ArrayRef]) -> Result<Vec<(usize, RecordBatch)>> {
    if values.is_empty() {
        return Ok(vec![(0, rows.clone())]);
    }
    let mut index = KeyIndex::new(values.iter().map(|column| column.data_type().clone()), 0)?;
    let numbers = index.insert(values)?;
    let mut members = vec![Vec::new(); index.len()];
    for (row, number) in numbers.into_iter().enumerate() {
        members[number as usize].push(row as u32);
    }
    members.into_iter().map(|own| Ok((own[0] as usize, take_record_batch(rows, &UInt32Array::from(own))?))).collect()
}
