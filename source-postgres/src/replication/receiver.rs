//! Takes the slot's stream on a thread of its own, and cuts it into stretches between transactions.
//!
//! It gathers the next stretch while the last is written, and keeps answering the server however long that takes.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use merge_core::kit::Following;
use merge_core::{Error, ErrorKind, Result};
use postgres_protocol::message::frontend;

use super::lsn::Lsn;
use super::messages::{Begin, Description, end_of_commit, truncated_tables};
use super::stretch::{Backlog, Stretch, TIME};
use crate::wire::{Connection, Fields, protocol_error};

/// How often the server hears from us, and how often while we wait for it to reach the goal.
const REPORT_INTERVAL: Duration = Duration::from_millis(500);
const REPORT_INTERVAL_NEAR_END: Duration = Duration::from_millis(50);
/// Wide rows end a stretch before their count does.
const STRETCH_BYTES: usize = 256 << 20;
/// A stream without changes is cut no more often, whatever the flush interval.
const SHORTEST_IDLE_STRETCH: Duration = Duration::from_millis(250);

/// What to stream.
pub(super) struct Plan {
    pub(super) slot: String,
    /// For each table, its id and the place from which it needs transactions.
    pub(super) tables: Vec<(u32, Lsn)>,
    pub(super) start: Lsn,
    /// The stream ends here.
    pub(super) goal: Option<Lsn>,
    pub(super) following: Following,
}

#[derive(Default)]
struct Shared {
    /// The place that the server may be told is safe.
    confirmed: AtomicU64,
    is_awaited: AtomicBool,
    is_closed: AtomicBool,
}

/// A running stream. Dropping it confirms what is due, and frees the slot.
pub(super) struct Receiver {
    stretches: mpsc::Receiver<Result<Stretch>>,
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

impl Receiver {
    pub(super) fn start(mut connection: Connection, plan: Plan) -> Result<Self> {
        let Plan { slot, start, .. } = &plan;
        let sql = format!(
            "START_REPLICATION SLOT \"{slot}\" LOGICAL {start} (proto_version '1', publication_names '\"{slot}\"')"
        );
        connection.send(|out| frontend::query(&sql, out))?;
        while connection.message()?.0 != b'W' {}
        let ((sender, stretches), shared) = (mpsc::channel(), Arc::new(Shared::default()));
        let (own, span) = (Arc::clone(&shared), tracing::Span::current());
        let work = move || {
            let mut stream = Stream { connection, shared: own, sender, reported: (Instant::now(), 0) };
            match span.in_scope(|| stream.run(&mut Gatherer::new(plan))) {
                Ok(()) => stream.connection.close(),
                Err(error) => drop(stream.sender.send(Err(error))),
            }
        };
        let thread = thread::Builder::new().name("replication".to_owned()).spawn(work);
        let thread =
            thread.map_err(|error| Error::new(ErrorKind::Internal, format!("cannot start a thread: {error}")))?;
        Ok(Self { stretches, shared, thread: Some(thread) })
    }

    /// Waits until a stretch is due.
    pub(super) fn next(&self) -> Result<Stretch> {
        self.shared.is_awaited.store(true, Ordering::Release);
        self.stretches.recv().map_err(|_| Error::new(ErrorKind::Internal, "the replication's thread has stopped"))?
    }

    pub(super) fn confirm(&self, position: Lsn) {
        self.shared.confirmed.store(position.0, Ordering::Release);
    }
}

impl Drop for Receiver {
    fn drop(&mut self) {
        self.shared.is_closed.store(true, Ordering::Release);
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

/// The thread's side.
struct Stream {
    connection: Connection,
    shared: Arc<Shared>,
    sender: mpsc::Sender<Result<Stretch>>,
    /// When the server last heard from us, and what it has had confirmed.
    reported: (Instant, u64),
}

impl Stream {
    fn run(&mut self, gatherer: &mut Gatherer) -> Result<()> {
        let mut has_ended = false;
        while !self.shared.is_closed.load(Ordering::Acquire) {
            self.connection.halt.check()?;
            let is_last = gatherer.is_between && (gatherer.has_reached_goal() || self.connection.halt.is_stopped());
            let is_full = is_last || gatherer.is_between && gatherer.is_full();
            let is_due = is_full || gatherer.is_between && gatherer.is_due();
            if is_due && !has_ended && self.shared.is_awaited.swap(false, Ordering::AcqRel) {
                has_ended = is_last;
                let _ = self.sender.send(Ok(gatherer.take(is_last)));
            } else if is_full {
                thread::sleep(Duration::from_millis(2));
            } else if self.read_some(gatherer)? {
                self.report(gatherer.end, false)?;
            }
            let interval =
                if gatherer.plan.goal.is_some() && !is_full { REPORT_INTERVAL_NEAR_END } else { REPORT_INTERVAL };
            if self.reported.0.elapsed() > interval || self.shared.confirmed.load(Ordering::Acquire) > self.reported.1 {
                self.report(gatherer.end, !is_full)?;
            }
        }
        self.report(gatherer.end, false)
    }

    /// Reads the messages that have come, up to the end of a transaction. Returns whether the server asks for a report.
    fn read_some(&mut self, gatherer: &mut Gatherer) -> Result<bool> {
        for _ in 0..1024 {
            match self.connection.poll()? {
                None => break,
                Some((b'd', [b'w', body @ ..])) => {
                    // The place, the log's end and the clock come first.
                    let (tag, body) = body.get(24..).and_then(<[u8]>::split_first).ok_or_else(protocol_error)?;
                    gatherer.add(*tag, body)?;
                }
                Some((b'd', [b'k', body @ ..])) => {
                    let mut fields = Fields(body);
                    let (sent, _clock, wants_report) = (Lsn(fields.u64()?), fields.u64()?, fields.u8()? == 1);
                    gatherer.pass(sent);
                    return Ok(wants_report);
                }
                Some((b'c' | b'C', _)) => {
                    return Err(Error::connection("the source has ended the stream", "run it again").transient());
                }
                Some(_) => {}
            }
            if gatherer.is_between {
                break;
            }
        }
        Ok(false)
    }

    /// Says how much has come, and confirms a place only when that is new. A server that shuts down waits until the last
    /// report is level with what it has sent, and goes by the confirmed place if that has one.
    fn report(&mut self, received: Lsn, wants_answer: bool) -> Result<()> {
        let confirmed = self.shared.confirmed.load(Ordering::Acquire);
        let flushed = if confirmed > self.reported.1 { confirmed } else { 0 };
        self.reported = (Instant::now(), confirmed);
        let places = [received.0, flushed, flushed, 0].map(u64::to_be_bytes).concat();
        let body = [b"r", places.as_slice(), &[u8::from(wants_answer)]].concat();
        self.connection.send(|out| frontend::CopyData::new(body.as_slice()).map(|message| message.write(out)))
    }
}

/// Sorts messages into the stretch that is being gathered.
struct Gatherer {
    plan: Plan,
    positions: HashMap<u32, usize>,
    /// For each table, the message that last described it, and whether its backlog has that.
    descriptions: Vec<Option<(Vec<u8>, Description, bool)>>,
    /// The last table that was described since the last change. A partition's description follows its root's.
    described: Option<u32>,
    tables: Vec<Option<Backlog>>,
    rows: u64,
    bytes: usize,
    /// When the stretch got its first row, or else when it began.
    since: Instant,
    end: Lsn,
    is_between: bool,
    /// The place of the open transaction's commit, and the latest commit time. Times never fall, whatever the clock does.
    commit: Lsn,
    time: i64,
}

impl Gatherer {
    fn new(plan: Plan) -> Self {
        Self {
            positions: plan.tables.iter().enumerate().map(|(position, (id, _))| (*id, position)).collect(),
            descriptions: plan.tables.iter().map(|_| None).collect(),
            tables: plan.tables.iter().map(|_| None).collect(),
            described: None,
            rows: 0,
            bytes: 0,
            since: Instant::now(),
            end: plan.start,
            is_between: true,
            commit: Lsn::default(),
            time: 0,
            plan,
        }
    }

    fn has_reached_goal(&self) -> bool {
        self.plan.goal.is_some_and(|goal| self.end >= goal)
    }

    fn is_full(&self) -> bool {
        self.rows >= self.plan.following.most_rows || self.bytes >= STRETCH_BYTES
    }

    fn is_due(&self) -> bool {
        let interval = self.plan.following.flush_interval;
        let longest_wait = if self.rows > 0 { interval } else { interval.max(SHORTEST_IDLE_STRETCH) };
        self.rows >= self.plan.following.batch_size || self.since.elapsed() >= longest_wait
    }

    /// Notes that the server has sent all transactions that have committed before this.
    fn pass(&mut self, sent: Lsn) {
        if self.is_between {
            self.end = self.end.max(sent);
        }
    }

    fn add(&mut self, tag: u8, body: &[u8]) -> Result<()> {
        match tag {
            b'B' => {
                let Begin { commit, time } = Begin::parse(Fields(body))?;
                self.pass(commit);
                // A transaction from the goal onwards is left for the next stream.
                if !self.has_reached_goal() {
                    (self.is_between, self.commit, self.time) = (false, commit, self.time.max(time));
                }
            }
            b'C' => (self.is_between, self.end) = (true, self.end.max(end_of_commit(Fields(body))?)),
            b'R' => {
                let description = Description::parse(Fields(body))?;
                self.described = Some(description.table);
                if let Some(&table) = self.positions.get(&description.table) {
                    self.descriptions[table] = Some((body.to_vec(), description, false));
                }
            }
            b'I' | b'U' | b'D' => self.add_change(Fields(body).u32()?, tag, body)?,
            b'T' => truncated_tables(Fields(body))?.into_iter().try_for_each(|id| self.add_change(id, tag, &[]))?,
            _ => {}
        }
        Ok(())
    }

    fn add_change(&mut self, id: u32, tag: u8, body: &[u8]) -> Result<()> {
        let partition = self.described.take().filter(|own| *own != id && tag != b'T');
        let Some(&table) = self.positions.get(&id).filter(|table| self.commit >= self.plan.tables[**table].1) else {
            return Ok(());
        };
        let backlog = self.tables[table].get_or_insert_with(|| Backlog::new(self.plan.tables.len()));
        if let Some((message, description, is_there @ false)) = &mut self.descriptions[table] {
            backlog.push(b'R', message)?;
            backlog.descriptions.push(description.clone());
            *is_there = true;
        }
        if backlog.time.replace(self.time) != Some(self.time) {
            backlog.push(TIME, &self.time.to_be_bytes())?;
        }
        backlog.partitions.extend(partition.map(|partition| (partition, self.commit)));
        backlog.has_only_inserts &= tag == b'I';
        if self.rows == 0 {
            self.since = Instant::now();
        }
        (self.rows, self.bytes) = (self.rows + 1, self.bytes + body.len());
        backlog.push(tag, body)
    }

    fn take(&mut self, is_last: bool) -> Stretch {
        self.descriptions.iter_mut().flatten().for_each(|(.., is_there)| *is_there = false);
        (self.rows, self.bytes, self.since) = (0, 0, Instant::now());
        Stretch { tables: self.tables.iter_mut().map(Option::take).collect(), end: self.end, time: self.time, is_last }
    }
}
