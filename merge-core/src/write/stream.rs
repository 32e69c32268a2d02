//! Writes input without end, a batch at a time, and stores with each batch how far the input has got.

use tracing::{Instrument, info_span};

use super::driver::{Driver, check_writes};
use super::report::{Report, Status, TableReport};
use super::table_run::Request;
use crate::contract::{Error, Name, Result};
use crate::input::{Chunk, Input};
use crate::spec::{Duplicates, Event, Markers, Write};

/// Buffers the rows that it is fed, and commits them when it is flushed.
///
/// Each row has an offset of the caller's, such as its place in a file or a Kafka partition. A table stores the
/// last one under its write's batch id, and drops rows at or below that. So after a crash, feed the input again
/// from anywhere before the stored [position](crate::Sink::positions), cut into any batches. Without a batch id,
/// no position is stored and no row dropped. Dropping the writer loses what is buffered.
///
/// ```
/// use std::sync::Arc;
/// use merge_core::arrow::array::{RecordBatch, StringArray};
/// use merge_core::{Memory, Sink, Write};
///
/// # tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap().block_on(async {
/// let pages = |pages: Vec<&str>| RecordBatch::try_from_iter([("page", Arc::new(StringArray::from(pages)) as _)]);
/// let sink = Sink::new(Memory::new());
/// let mut writer = sink.stream(vec![Write::append("clicks").batch_id("partition-0")])?;
/// writer.feed(0, pages(vec!["a", "b"])?, [7, 8])?;
/// writer.flush().await?;
/// writer.feed(0, pages(vec!["b", "c"])?, [8, 9])?;
/// let report = writer.flush().await?;
/// assert_eq!((report.tables[0].replayed, report.tables[0].inserted), (1, 1));
/// # Ok::<(), merge_core::Error>(()) }).unwrap();
/// ```
#[derive(derive_more::Debug)]
#[debug("StreamWriter({} tables)", tables.len())]
pub struct StreamWriter {
    driver: Driver,
    tables: Vec<Buffer>,
}

/// One table's rows that wait for a flush.
struct Buffer {
    write: Write,
    /// Each chunk has rows, and an offset for each.
    chunks: Vec<(Chunk, Vec<u64>)>,
    /// The offset up to which the input is known to be fed in full.
    fed_through: Option<u64>,
    /// The stored position, once it has been read.
    stored: Option<Option<u64>>,
    /// What has happened since the last flush that succeeded.
    report: TableReport,
}

impl StreamWriter {
    pub(crate) fn new(driver: Driver, writes: Vec<Write>) -> Result<Self> {
        let destination = driver.destination.as_ref();
        check_writes(destination, &writes.iter().collect::<Vec<_>>())?;
        let tables = writes.into_iter().map(|mut write| {
            let name = destination.display_name(&write.table);
            write.check_streamable().map_err(|error| error.in_table(&name))?;
            // Where a batch is cut is chance, so a key that may come in two batches may come twice in one.
            if write.is_keyed() && !write.refuses_known_keys() {
                write.duplicates = Duplicates::Allow;
            }
            Ok(Buffer {
                write,
                chunks: Vec::new(),
                fed_through: None,
                stored: None,
                report: TableReport::untouched(name),
            })
        });
        Ok(Self { tables: tables.collect::<Result<_>>()?, driver })
    }

    /// Buffers rows for the write at position `table`, with one offset each. Offsets never fall between two
    /// flushes, and rows that share one are fed before the same flush. Columns may differ from call to call,
    /// as in [`Input::from_chunks`].
    ///
    /// # Errors
    /// There is no such table, or the offsets break those rules or exceed `i64::MAX`.
    pub fn feed(&mut self, table: usize, rows: impl Into<Chunk>, offsets: impl IntoIterator<Item = u64>) -> Result<()> {
        let buffer = self
            .tables
            .get_mut(table)
            .ok_or_else(|| Error::usage(format!("the stream has no table {table}"), "count from 0"))?;
        let chunk: Chunk = rows.into();
        let offsets: Vec<u64> = offsets.into_iter().take(chunk.rows.num_rows()).collect();
        let is_in_order =
            buffer.last_offset().iter().chain(&offsets).is_sorted() && offsets.last() <= Some(&(i64::MAX as u64));
        if offsets.len() < chunk.rows.num_rows() || !is_in_order {
            let error = Error::usage(
                "the offsets are too few, too large, or fall",
                "give each row one, and flush before going back",
            );
            return Err(error.in_table(&buffer.report.table));
        }
        if !offsets.is_empty() {
            buffer.chunks.push((chunk, offsets));
        }
        Ok(())
    }

    /// Says that no more rows will come at or below `offset`, as at the end of a file. The next flush stores it for
    /// every table that exists, and holds no row back.
    pub fn fed_through(&mut self, offset: u64) {
        self.tables.iter_mut().for_each(|table| table.fed_through = Some(offset));
    }

    /// Commits the buffered rows in one write, and leaves a table alone that has none. A last row with the marker
    /// `-U` waits for the row that follows it.
    ///
    /// # Errors
    /// Those of any write. The rows stay buffered, and with a batch id it is safe to flush again.
    pub async fn flush(&mut self) -> Result<Report> {
        loop {
            let (mut writes, mut flushed) = (Vec::new(), Vec::new());
            for table in &mut self.tables {
                if let Some((write, chunks)) = table.next_batch(&self.driver).await? {
                    let (number, rows) = (write.batch_number, chunks.iter().map(|chunk| chunk.rows.num_rows()).sum());
                    writes.push(Request {
                        write,
                        input: Input::from_chunks(chunks),
                        follows: Some(table.stored.flatten()),
                    });
                    flushed.push((table, number, rows));
                }
            }
            if writes.is_empty() {
                break;
            }
            // Until the write has succeeded, nobody knows what is stored.
            flushed.iter_mut().for_each(|(table, ..)| table.stored = None);
            let span = info_span!("flush", tables = writes.len());
            let report = self.driver.run(writes).instrument(span).await?;
            // A table that another writer has moved on gets another turn, from its new position.
            for ((table, number, rows), report) in flushed.into_iter().zip(report.tables) {
                if report.status == Status::Applied {
                    table.take_first(rows);
                    (table.stored, table.fed_through) = (Some(number), None);
                    table.report += report;
                }
            }
        }
        let fresh = |table: &mut Buffer| {
            let untouched = TableReport::untouched(table.report.table.clone());
            std::mem::replace(&mut table.report, untouched)
        };
        Ok(Report { tables: self.tables.iter_mut().map(fresh).collect() })
    }
}

impl Buffer {
    fn offsets(&self) -> impl DoubleEndedIterator<Item = u64> {
        self.chunks.iter().flat_map(|(_, offsets)| offsets).copied()
    }

    fn last_offset(&self) -> Option<u64> {
        self.offsets().next_back()
    }

    /// Drops the rows that the table has, and returns the write of those that are due, if there is any to do.
    async fn next_batch(&mut self, driver: &Driver) -> Result<Option<(Write, Vec<Chunk>)>> {
        if self.chunks.is_empty() && self.fed_through.is_none() {
            return Ok(None);
        }
        if let (None, Some(name)) = (self.stored, &self.write.batch_id) {
            self.stored = driver.positions(&self.write.table, std::slice::from_ref(name)).await?.pop();
        }
        let stored = self.stored.flatten();
        let replayed = self.offsets().take_while(|offset| Some(*offset) <= stored).count();
        self.take_first(replayed);
        self.report.replayed += replayed as u64;

        let held = self.last_offset().filter(|last| Some(*last) > self.fed_through);
        let held = if self.ends_inside_update()? { held } else { None };
        let (mut due, mut last) = (Vec::new(), None);
        for (chunk, offsets) in &self.chunks {
            let count = offsets.partition_point(|offset| Some(*offset) != held);
            if count > 0 {
                due.push(chunk.split_at(count).0);
            }
            last = offsets[..count].last().copied().or(last);
        }
        let number = if self.write.batch_id.is_some() { last.max(self.fed_through) } else { None };
        if due.is_empty() && (number <= stored || driver.destination.describe(&self.write.table).await?.is_none()) {
            return Ok(None);
        }
        Ok(Some((Write { batch_number: number, ..self.write.clone() }, due)))
    }

    /// Whether the last row is the first half of an update. A cut after the image from before an update would make it a delete, and lose the table's other columns.
    fn ends_inside_update(&self) -> Result<bool> {
        let Some(((chunk, _), name)) = self.chunks.last().zip(self.write.op_column.as_ref()) else { return Ok(false) };
        let names: Vec<&String> = chunk.rows.schema_ref().fields().iter().map(|field| field.name()).collect();
        let Some(position) = Name::parse(name).find(&names)? else { return Ok(false) };
        let last_row = chunk.split_at(chunk.rows.num_rows() - 1).1;
        Ok(Markers::new(&self.write)?.read(&last_row, position)? == [Event::Before])
    }

    fn take_first(&mut self, mut rows: usize) {
        self.chunks.retain_mut(|(chunk, offsets)| {
            let count = rows.min(offsets.len());
            if count > 0 {
                *chunk = chunk.split_at(count).1;
                offsets.drain(..count);
                rows -= count;
            }
            !offsets.is_empty()
        });
    }
}
