//! Runs a job as a stream: reads its input as it comes, and commits when a batch is full or has waited long enough.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;
use merge_core::kit::own_bytes;
use merge_core::{Chunk, Entries, Error, ErrorKind, Report, Result, Sink, StreamWriter, Write};
use tokio::sync::{mpsc, watch};
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, sleep_until};
use tracing::warn;

use super::readiness::Readiness;
use super::taken::{NewFile, Taken};
use super::watched::{Look, Watched};
use crate::files::{Found, Listing, Portion, Reading, Source, is_pipe, list, read_portions};
use crate::job::definition::Job;
use crate::job::feed::Feed;
use crate::job::options::StreamSettings;

/// A batch of wide rows is committed at this size, however few they are.
const MOST_BATCH_BYTES: usize = 256 << 20;
/// After a signal, how long a pipe's reader may take to hand over what it has already read.
const LAST_ROWS: Duration = Duration::from_millis(250);

/// Becomes true when the stream is asked to commit what it has, and end.
pub(crate) type Stop = watch::Receiver<bool>;

pub(crate) async fn stopped(stop: &Stop) {
    if stop.clone().wait_for(|is_stopped| *is_stopped).await.is_err() {
        std::future::pending().await
    }
}

/// Runs the job, and returns the totals of all commits. Each input is a stream of its own.
pub(crate) async fn run_stream(job: &Job, sink: &Sink, settings: StreamSettings, stop: &Stop) -> Result<Report> {
    // With nothing fed, this checks the writes and gives a report of zeros.
    let mut totals = sink.stream(job.tables.iter().map(|table| table.write.clone()).collect())?.flush().await?;
    // A missing key should be found before a pipe's rows are used up.
    for write in job.writes() {
        let _ = sink.complete(write).await?;
    }
    let feeds = Feed::all_of(job);
    let streams = feeds.iter().map(async |feed| {
        let totals = sink.stream(feed.writes())?.flush().await?;
        let mut stream = Stream { feed, sink, settings, stop, totals };
        match feed.input {
            [] if let Some(rows) = feed.rows => stream.follow_pipe(vec![Found::in_memory(rows.clone())]).await?,
            [path] if is_pipe(path) => stream.follow_pipe(list(path, feed.options, Listing::SoFar)?).await?,
            [path] => stream.follow_files(path).await?,
            _ => return Err(Error::usage("a stream has one input", "name one folder, or - for standard input")),
        }
        Ok(feed.positions.iter().zip(stream.totals.tables))
    });
    for (&position, report) in try_join_all(streams).await?.into_iter().flatten() {
        totals.tables[position] += report;
    }
    Ok(totals)
}

/// Opens an input, on the thread that reads it.
trait Open: FnOnce() -> Result<Source> + Send + 'static {}

impl<F: FnOnce() -> Result<Source> + Send + 'static> Open for F {}

/// What follows an input.
enum Next<'a> {
    Nothing,
    File(&'a Found),
    /// A file that has not come yet.
    ToCome,
}

#[derive(PartialEq)]
enum Outcome {
    Done,
    /// The input's last row is the first half of an update, and has not been written.
    InsideUpdate,
}

/// One input of a job, and the totals of its tables.
struct Stream<'a> {
    feed: &'a Feed<'a>,
    sink: &'a Sink,
    settings: StreamSettings,
    stop: &'a Stop,
    totals: Report,
}

impl Stream<'_> {
    async fn follow_pipe(&mut self, pipes: Vec<Found>) -> Result<()> {
        if self.feed.writes().iter().any(|write| write.batch_id.is_none()) {
            warn!("without --batch-id no position is stored, so a restart applies all of its input");
        }
        for pipe in pipes {
            let reading = Arc::new(self.feed.reading(self.sink).await?);
            self.take(move || Source::new(pipe, reading), self.feed.writes(), Vec::new(), None, Next::Nothing).await?;
        }
        Ok(())
    }

    async fn follow_files(&mut self, path: &Path) -> Result<()> {
        let (mut watched, mut taken) =
            (Watched::new(path, self.feed.options), Taken::new(self.sink, path, self.feed.options, self.feed.writes()));
        let (mut open_file, mut half_taken) = (None, None);
        while !*self.stop.borrow() {
            let Look { files, mut waiting } = watched.look(&mut taken).await?;
            for (turn, found) in files.iter().enumerate().take_while(|_| !*self.stop.borrow()) {
                let own = found.clone();
                // Its turn may come long after the look.
                if spawn_blocking(move || own.has_changed()).await? {
                    waiting = Some((found.name.clone(), Readiness::Changing));
                    break;
                }
                let later = &files[turn + 1..];
                if later.is_empty() && half_taken == Some((found.name.clone(), found.stamp)) {
                    break;
                }
                let next =
                    later.first().map_or(if watched.is_folder { Next::ToCome } else { Next::Nothing }, Next::File);
                if let Some(NewFile { source, writes, entries, end }) =
                    taken.decide(found, later, self.feed.reading(self.sink).await?).await?
                    && self.take(move || Ok(source), writes, entries, Some(end), next).await? == Outcome::InsideUpdate
                {
                    warn!("{} ends with the first half of an update, which waits for the next file", found.name);
                    half_taken = Some((found.name.clone(), found.stamp));
                    break;
                }
                watched.took(found);
            }
            taken.store_recognised().await?;
            match waiting {
                None if self.settings.until_idle || !watched.is_folder => break,
                Some((name, Readiness::Open)) => {
                    if open_file.as_ref() != Some(&name) {
                        warn!("{name} and the files after it wait, since another process has it open for writing");
                    }
                    if self.settings.until_idle {
                        break;
                    }
                    open_file = Some(name);
                }
                _ => {}
            }
            tokio::select! {
                () = sleep(watched.pause) => {}
                () = stopped(self.stop) => {}
            }
        }
        Ok(())
    }

    /// Writes one input, up to its end or a signal. A file has an `end`: the position that marks it as taken.
    /// It also has `entries` for each table's record: those that go with a part of it, and those that go with its end.
    async fn take(
        &mut self,
        open: impl Open,
        writes: Vec<Write>,
        entries: Vec<[Entries; 2]>,
        end: Option<u64>,
        next: Next<'_>,
    ) -> Result<Outcome> {
        let mut receiver = self.read(open).await?;
        let mut batch =
            Batch { writer: self.sink.stream(writes)?.replaying(), after: 0, through: 0, bytes: 0, due: None };
        entries.iter().enumerate().for_each(|(table, [begun, _])| batch.writer.remember(table, begun.clone()));
        let settings = self.settings;
        let outcome = loop {
            let next = tokio::select! {
                biased;
                () = sleep_until(batch.due.unwrap_or_else(Instant::now)), if batch.due.is_some() => {
                    // After a whole interval without a row, no statement is still coming in.
                    batch.flush(batch.through > batch.after, settings, &mut self.totals).await?;
                    continue;
                }
                next = receiver.recv() => next,
                () = async { stopped(self.stop).await; sleep(LAST_ROWS).await } => None,
            };
            match next {
                Some(Ok(Some(portion))) => batch.add(portion, settings, &mut self.totals).await?,
                Some(Ok(None)) => break Ok(true),
                Some(Err(error)) => break Err(error),
                None => break Ok(false),
            }
        };
        if matches!(outcome, Ok(true)) && batch.writer.ends_inside_update()? {
            match next {
                Next::Nothing => {}
                Next::ToCome => {
                    return batch.flush(true, settings, &mut self.totals).await.map(|()| Outcome::InsideUpdate);
                }
                Next::File(file) => {
                    self.first_rows(file).await?.iter().try_for_each(|rows| batch.writer.complete_update(rows))?
                }
            }
        }
        if matches!(outcome, Ok(true)) {
            batch.writer.end();
            end.into_iter().for_each(|end| batch.writer.fed_through(end));
            entries.into_iter().enumerate().for_each(|(table, [_, taken])| batch.writer.remember(table, taken));
        }
        // The rest of a file is read again, but not that of every pipe.
        let is_midway = end.is_some() && !matches!(outcome, Ok(true));
        batch.flush(is_midway, settings, &mut self.totals).await.and(outcome.map(|_| Outcome::Done))
    }

    /// The first rows of a file, if it has any.
    async fn first_rows(&self, file: &Found) -> Result<Option<Chunk>> {
        let (file, reading) =
            (file.clone(), Reading { blank_rows: Arc::default(), ..self.feed.reading(self.sink).await? });
        let first = self.read(move || Source::new(file, Arc::new(reading))).await?.recv().await.transpose()?.flatten();
        Ok(first.and_then(|portion| portion.rows.into_iter().next()).map(|(_, rows, _)| rows))
    }

    /// Starts a thread that sends the input's portions, and then `None` if it has reached the end. The channel is
    /// short, so that a slow destination holds the reading back. A thread of the runtime's would delay the exit.
    async fn read(&self, open: impl Open) -> Result<mpsc::Receiver<Result<Option<Portion>>>> {
        let (routes, tables) = (self.feed.routes(self.sink).await?, self.feed.positions.len());
        let stop = self.stop.clone();
        let (sender, receiver) = mpsc::channel(2);
        std::thread::spawn(move || {
            let mut has_stopped = false;
            let send = |portion| {
                has_stopped = sender.blocking_send(Ok(Some(portion))).is_err() || *stop.borrow();
                if has_stopped { Err(Error::new(ErrorKind::Input, "the stream has ended")) } else { Ok(()) }
            };
            let read = open().and_then(|source| read_portions(&source, routes.as_ref(), tables, send));
            if !has_stopped {
                let _ = sender.blocking_send(read.map(|()| None));
            }
        });
        Ok(receiver)
    }
}

/// The records that wait for a commit: those `after` one number, `through` another.
struct Batch {
    writer: StreamWriter,
    after: u64,
    through: u64,
    bytes: usize,
    due: Option<Instant>,
}

impl Batch {
    async fn add(&mut self, mut portion: Portion, settings: StreamSettings, totals: &mut Report) -> Result<()> {
        while self.through < portion.last_record {
            let full = self.after.saturating_add(settings.batch_size);
            self.through = portion.last_record.min(full);
            for (table, chunk, records) in &mut portion.rows {
                let count = records.partition_point(|record| *record <= self.through);
                let (now, later) = chunk.split_at(count);
                self.bytes += own_bytes(now.rows());
                self.writer.feed(*table, now, records.drain(..count))?;
                *chunk = later;
            }
            self.due = self.due.or_else(|| Instant::now().checked_add(settings.flush_interval));
            if self.through == full || self.bytes >= MOST_BATCH_BYTES {
                self.flush(true, settings, totals).await?;
            }
        }
        Ok(())
    }

    async fn flush(&mut self, is_midway: bool, settings: StreamSettings, totals: &mut Report) -> Result<()> {
        let report = if is_midway { self.writer.flush_midway().await? } else { self.writer.flush().await? };
        totals.tables.iter_mut().zip(report.tables).for_each(|(total, report)| *total += report);
        // The reject file has them all, and the summary shows the first.
        totals.tables.iter_mut().for_each(|total| total.rejects.truncate(1));
        let due = Instant::now().checked_add(settings.flush_interval).filter(|_| is_midway && self.writer.has_rows());
        (self.after, self.bytes, self.due) = (self.through, 0, due);
        Ok(())
    }
}
