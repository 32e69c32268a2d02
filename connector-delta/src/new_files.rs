//! Collects the rows that a write adds, by partition, and writes them out as files of a useful size.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread::JoinHandle;

use arrow::array::{Array, RecordBatch, new_null_array};
use merge_core::{Error, ErrorKind, Result};
use rayon::iter::Either;
use rayon::prelude::*;

use crate::actions::{DataFile, PartitionValues};
use crate::output::Output;
use crate::parquet_file::ParquetFile;
use crate::partition;

/// How many bytes of rows wait in memory before some are written.
const BUFFER_BYTES: usize = 96 << 20;
pub(crate) const FILE_BYTES: usize = 64 << 20;
/// A partition that brings this much at once is likely to bring more, so its file stays open. Few can.
const BUSY_BYTES: usize = BUFFER_BYTES / 16;
const ROW_GROUP_ROWS: usize = 1 << 20;

pub(crate) struct NewFiles {
    output: Arc<Output>,
    waiting: BTreeMap<PartitionValues, Waiting>,
    waiting_bytes: usize,
    open: BTreeMap<PartitionValues, ParquetFile>,
    /// Full files, which wait for the disk while the next ones are encoded.
    closing: Vec<JoinHandle<Result<DataFile>>>,
    written: Vec<DataFile>,
}

#[derive(Default)]
struct Waiting {
    batches: Vec<RecordBatch>,
    bytes: usize,
}

impl NewFiles {
    pub(crate) fn new(output: &Arc<Output>) -> Self {
        Self {
            output: Arc::clone(output),
            waiting: BTreeMap::new(),
            waiting_bytes: 0,
            open: BTreeMap::new(),
            closing: Vec::new(),
            written: Vec::new(),
        }
    }

    /// Takes rows with some of the output's columns. The others are NULL.
    pub(crate) fn add(&mut self, rows: &RecordBatch) -> Result<()> {
        if rows.num_rows() == 0 {
            return Ok(());
        }
        let partitions = partition::split(&self.complete(rows)?, &self.output.partition_by)?;
        partitions.into_iter().try_for_each(|(values, rows)| self.add_to(values, rows))
    }

    /// Takes rows of one partition, with at least the columns that its files have.
    pub(crate) fn add_to(&mut self, partition: PartitionValues, rows: RecordBatch) -> Result<()> {
        let (bytes, waiting) = (merge_core::own_bytes(&rows), self.waiting.entry(partition).or_default());
        waiting.batches.push(rows);
        waiting.bytes += bytes;
        self.waiting_bytes += bytes;
        if self.waiting_bytes > BUFFER_BYTES {
            // The small partitions wait on, so as not to end up in many small files.
            self.write(self.waiting_bytes / self.waiting.len())?;
        }
        Ok(())
    }

    pub(crate) fn finish(&mut self) -> Result<Vec<DataFile>> {
        self.write(0)?;
        for file in self.closing.drain(..) {
            self.written.push(file.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?);
        }
        Ok(std::mem::take(&mut self.written))
    }

    fn complete(&self, rows: &RecordBatch) -> Result<RecordBatch> {
        let columns = self.output.rows.fields().iter().map(|field| {
            let values = rows
                .column_by_name(field.name())
                .cloned()
                .unwrap_or_else(|| new_null_array(field.data_type(), rows.num_rows()));
            if !field.is_nullable() && values.null_count() > 0 {
                return Err(Error::new(ErrorKind::BadRow, "a new row has no value here, but the column is required")
                    .in_column(field.name())
                    .with_remedy("bring the column in the input, or give it a value with --set"));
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
            let mut file = open.map_or_else(|| ParquetFile::create(output, values.clone()), Ok)?;
            add_row_groups(&mut file, output, &waiting.batches)?;
            let stays_open = least_bytes > 0 && waiting.bytes >= BUSY_BYTES;
            Ok(if stays_open { Either::Left((values, file)) } else { Either::Right(file.finish()?) })
        });
        for outcome in outcomes.collect::<Result<Vec<_>>>()? {
            match outcome {
                Either::Left((_, file)) if file.bytes_written() >= FILE_BYTES => {
                    self.closing.push(std::thread::spawn(|| file.finish()));
                }
                Either::Left((values, file)) => drop(self.open.insert(values, file)),
                Either::Right(file) => self.written.push(file),
            }
        }
        Ok(())
    }
}

impl Drop for NewFiles {
    fn drop(&mut self) {
        // A file that was finished after a failed write had cleaned up would stay.
        self.closing.drain(..).for_each(|file| drop(file.join()));
    }
}

fn add_row_groups(file: &mut ParquetFile, output: &Output, batches: &[RecordBatch]) -> Result<()> {
    let mut rest = batches;
    while let Some(first) = rest.first() {
        let mut rows = 0;
        let is_room = |batch: &&RecordBatch| {
            rows += batch.num_rows();
            rows - batch.num_rows() < ROW_GROUP_ROWS
        };
        let (row_group, later) = rest.split_at(rest.iter().take_while(is_room).count());
        file.encode_row_group(|position| {
            let column = first.schema_ref().index_of(output.columns.field(position).name())?;
            Ok(row_group.iter().map(move |batch| Ok(batch.column(column).clone())))
        })?;
        rest = later;
    }
    Ok(())
}
