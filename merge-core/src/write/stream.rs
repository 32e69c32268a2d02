//! Writes input without end, a batch at a time, and stores with each batch how far the input has got.

use arrow::array::ArrayRef;
use tracing::{Instrument, info_span};

use super::driver::{Driver, check_writes};
use super::replay::Replay;
use super::report::{Report, Status, TableReport};
use super::request::{Request, StreamBatch};
use crate::contract::{Entries, Error, Result, positions};
use crate::input::{Chunk, Input};
use crate::record::{PositionEntry, Prefix, StreamPosition, encode, stream_key};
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
    /// The first and last offset of the changes of key that the last flush held back.
    key_changes: Option<[u64; 2]>,
    /// The stored position, once it has been read.
    stored: Option<Option<u64>>,
    /// The position that was stored when it was last known. The rows up to it are no longer buffered.
    reached: Option<u64>,
    /// Whether the input has ended.
    has_ended: bool,
    /// `Some` if the input replays from its start.
    replay: Option<Replay>,
    /// What each commit adds to the table's record.
    entries: Entries,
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
                key_changes: None,
                stored: None,
                reached: None,
                has_ended: false,
                replay: None,
                entries: Entries::new(),
                report: TableReport::untouched(name),
            })
        });
        Ok(Self { tables: tables.collect::<Result<_>>()?, driver })
    }

    /// Says that the input is fed from its start, in this run and in every other. Each table then stores a fingerprint of
    /// its rows with its position. A flush fails if the rows that it would drop are others.
    #[must_use]
    pub fn replaying(mut self) -> Self {
        let with_id = self.tables.iter_mut().filter(|table| table.write.batch_id.is_some());
        with_id.for_each(|table| table.replay = Some(Replay::default()));
        self
    }

    /// Says that the input has ended. If it is [replaying](Self::replaying) and has not reached the stored position, the
    /// next flush fails.
    pub fn end(&mut self) {
        self.tables.iter_mut().for_each(|table| table.has_ended = true);
    }

    /// Has each commit of the table at this position add these entries to its record.
    #[doc(hidden)]
    pub fn remember(&mut self, table: usize, entries: Entries) {
        if let Some(buffer) = self.tables.get_mut(table) {
            buffer.entries = entries;
        }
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

    /// Whether some table's last row is the first half of an update.
    #[doc(hidden)]
    pub fn ends_inside_update(&self) -> Result<bool> {
        self.tables.iter().try_fold(false, |does, table| Ok(does || table.ends_inside_update()?))
    }

    /// Gives each such table the first row of the `next` input, if that is the second half. That input may then bring
    /// the row again, which changes nothing.
    #[doc(hidden)]
    pub fn complete_update(&mut self, next: &Chunk) -> Result<()> {
        let first = next.split_at(1).0;
        for table in &mut self.tables {
            if let (true, Some(offset)) = (table.ends_inside_update()?, table.last_offset())
                && table.event_of(&first)? == Some(Event::After)
            {
                table.chunks.push((first.clone(), vec![offset]));
            }
        }
        Ok(())
    }

    /// Commits the buffered rows in one write, and leaves a table alone that has none. A last row with the marker
    /// `-U` waits for the row that follows it.
    ///
    /// # Errors
    /// Those of any write. The rows stay buffered, and with a batch id it is safe to flush again.
    pub async fn flush(&mut self) -> Result<Report> {
        self.commit(false).await
    }

    /// As [`flush`](Self::flush), while more rows are still coming. Changes of key at the end wait too, since one
    /// statement may have shifted keys onto each other. A cut among those needs events that bring whole rows.
    ///
    /// # Errors
    /// Those of `flush`.
    pub async fn flush_midway(&mut self) -> Result<Report> {
        self.commit(true).await
    }

    /// Whether any rows wait for a flush.
    pub fn has_rows(&self) -> bool {
        self.tables.iter().any(|table| !table.chunks.is_empty())
    }

    async fn commit(&mut self, is_midway: bool) -> Result<Report> {
        loop {
            let (mut writes, mut flushed) = (Vec::new(), Vec::new());
            for table in &mut self.tables {
                let due = table
                    .next_batch(&self.driver, is_midway)
                    .await
                    .map_err(|error| error.in_table(&table.report.table))?;
                if let Some((write, chunks)) = due {
                    let (number, rows) = (write.batch_number, chunks.iter().map(|chunk| chunk.rows.num_rows()).sum());
                    let (request, prefix) = table.request(write, chunks).await?;
                    writes.push(request);
                    flushed.push((table, number, rows, prefix));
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
            for ((table, number, rows, prefix), report) in flushed.into_iter().zip(report.tables) {
                if report.status == Status::Applied {
                    table.take_first(rows);
                    if let Some((replay, prefix)) = table.replay.as_mut().zip(prefix) {
                        replay.applied(prefix);
                    }
                    (table.stored, table.reached, table.fed_through) = (Some(number), number, None);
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
    async fn next_batch(&mut self, driver: &Driver, is_midway: bool) -> Result<Option<(Write, Vec<Chunk>)>> {
        if self.chunks.is_empty() && self.fed_through.is_none() && !(self.has_ended && self.replay.is_some()) {
            return Ok(None);
        }
        if let (None, Some(name)) = (self.stored, &self.write.batch_id) {
            self.stored = driver.positions(&self.write.table, std::slice::from_ref(name)).await?.pop();
            if let Some(replay) = &mut self.replay {
                replay.await_position(driver.destination.as_ref(), &self.write, self.stored.flatten()).await?;
            }
        }
        let stored = self.stored.flatten();
        let is_fed_again = self.offsets().next().is_some_and(|first| Some(first) <= self.reached);
        if stored < self.reached && !is_fed_again {
            return Err(Error::destination(
                "the table has lost rows that this stream had written, as by a rollback",
                "start the stream again, and it writes them once more",
            ));
        }
        self.reached = stored;
        let replayed = self.offsets().take_while(|offset| Some(*offset) <= stored).count();
        let has_reached = self.has_ended || self.last_offset() >= stored;
        let dropped = self.take_first(replayed);
        if let Some(replay) = &mut self.replay {
            replay.pass(dropped, has_reached).await?;
        }
        self.report.replayed += replayed as u64;

        let held = if self.ends_inside_update()? { self.last_offset() } else { None };
        self.key_changes = if is_midway { self.last_key_changes()? } else { None };
        let held = self.key_changes.map(|[first, _]| first).or(held);
        let is_due = |offset: &u64| held.is_none_or(|held| *offset < held) || Some(*offset) <= self.fed_through;
        let (mut due, mut last) = (Vec::new(), None);
        for (chunk, offsets) in &self.chunks {
            let count = offsets.partition_point(is_due);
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

    /// The request for a batch that is due, and the fingerprint of the rows through its last.
    async fn request(&self, write: Write, chunks: Vec<Chunk>) -> Result<(Request, Option<Prefix>)> {
        let prefix = match &self.replay {
            Some(replay) => Some(replay.with(chunks.clone()).await?),
            None => None,
        };
        let (mut entries, is_last) = (self.entries.clone(), self.has_ended && self.fed_through.is_some());
        if let Some((batch_id, position)) = write.batch_id.clone().zip(write.batch_number) {
            let key = stream_key(&batch_id);
            let stream = StreamPosition { batch_id, position, time: chrono::Utc::now(), place: None };
            entries.insert(key, encode(&PositionEntry { stream, is_finished: is_last, prefix })?);
        }
        let is_of_files = chunks.iter().any(|chunk| chunk.origin.file.is_some());
        let input = Input::from_chunks(chunks);
        let input = if is_of_files { input.of_files() } else { input.with_open_types() };
        let stream = Some(StreamBatch { follows: self.stored.flatten(), replays: prefix.is_some(), is_last });
        Ok((Request { stream, entries, ..(write, input).into() }, prefix))
    }

    /// Whether the last row is the first half of an update. A cut there would make it a delete, and lose the table's
    /// other columns.
    fn ends_inside_update(&self) -> Result<bool> {
        let Some((chunk, _)) = self.chunks.last() else { return Ok(false) };
        Ok(self.event_of(&chunk.split_at(chunk.rows.num_rows() - 1).1)? == Some(Event::Before))
    }

    /// The first and last offset of the changes of key that the buffer ends with, apart from half an update.
    fn last_key_changes(&self) -> Result<Option<[u64; 2]>> {
        let key_of = |chunk: &Chunk, row: usize| -> Vec<ArrayRef> {
            let columns = positions(chunk.rows.schema_ref(), &self.write.key).into_iter();
            columns.map(|column| chunk.rows.column(column).slice(row, 1)).collect()
        };
        let (mut found, mut after): (Option<[u64; 2]>, _) = (None, None);
        for (chunk, offsets) in self.chunks.iter().rev() {
            let Some(events) = self.events_of(chunk)? else { return Ok(found) };
            for (row, (event, &offset)) in events.into_iter().zip(offsets).enumerate().rev() {
                match (event, after.take()) {
                    (Event::After, None) => after = Some((key_of(chunk, row), offset)),
                    (Event::Before, None) if found.is_none() => {}
                    (Event::Before, Some((key, end))) if key != key_of(chunk, row) => {
                        let last = found.map_or(end, |[_, last]| last);
                        match self.key_changes.filter(|&[first, known]| first <= offset && end <= known) {
                            Some([first, _]) => return Ok(Some([first, last])),
                            None => found = Some([offset, last]),
                        }
                    }
                    _ => return Ok(found),
                }
            }
        }
        Ok(found)
    }

    /// What the chunk's rows ask for, if they have markers.
    fn events_of(&self, chunk: &Chunk) -> Result<Option<Vec<Event>>> {
        let position = positions(chunk.rows.schema_ref(), &self.write.op_column).pop();
        position.map(|position| Markers::new(&self.write)?.read(chunk, position)).transpose()
    }

    /// What the chunk's first row asks for, if it has a marker.
    fn event_of(&self, chunk: &Chunk) -> Result<Option<Event>> {
        Ok(self.events_of(chunk)?.and_then(|events| events.first().copied()))
    }

    /// Takes so many rows out of the buffer.
    fn take_first(&mut self, mut rows: usize) -> Vec<Chunk> {
        let mut taken = Vec::new();
        self.chunks.retain_mut(|(chunk, offsets)| {
            let count = rows.min(offsets.len());
            if count > 0 {
                let (first, rest) = chunk.split_at(count);
                taken.push(first);
                *chunk = rest;
                offsets.drain(..count);
                rows -= count;
            }
            !offsets.is_empty()
        });
        taken
    }
}
