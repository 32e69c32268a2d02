//! One call from Python. Other threads do the work, while the caller's waits without the interpreter's lock, feeds them,
//! and looks for signals.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::Duration;

use merge_core::{Error, ErrorKind};
use mergesink::files::{Progress, Rows};
use pyo3::prelude::*;
use pyo3::types::PyIterator;
use serde_json::{Value, json};
use tokio::sync::Notify;

use crate::inputs::{Demand, Supply, demanding};
use crate::tasks::{Context, Request, parse};
use crate::threads;
use crate::warnings::Warnings;
use crate::wording::describe;

/// How often the caller's thread looks for signals.
pub(crate) const TICK: Duration = Duration::from_millis(50);

enum Message {
    Demand(Demand),
    Done(Value),
}

/// What the caller's thread and the work share.
#[derive(Default)]
struct Shared {
    found_bytes: AtomicU64,
    read_bytes: AtomicU64,
    is_stream: AtomicBool,
    /// Has a stream commit what it has, and end.
    stop: Notify,
    /// Drops the work.
    cancel: Notify,
}

impl Progress for Shared {
    fn found(&self, bytes: u64) {
        self.found_bytes.fetch_add(bytes, Ordering::Relaxed);
    }

    fn read(&self, bytes: u64) {
        self.read_bytes.fetch_add(bytes, Ordering::Relaxed);
    }
}

/// Does a request, and returns JSON with its `result` or its `error`.
///
/// A table that reads no files has its pieces in `inputs`, with whether those are records and whether they are one frame.
/// `tick` gets the new warnings, the bytes found and read and the rows fed, and returns whether to stop. An exception of
/// either is raised once the work has ended.
#[pyfunction]
pub(crate) fn call<'py>(
    py: Python<'py>,
    request: String,
    inputs: Vec<Option<(Bound<'py, PyIterator>, bool, bool)>>,
    tick: Bound<'py, PyAny>,
) -> PyResult<String> {
    let ((sender, messages), shared, warnings) = (mpsc::channel(), Arc::<Shared>::default(), Warnings::default());
    let rows_of = |(position, input): (usize, &Option<(_, bool, _)>)| {
        let (&(_, are_records, _), sender) = (input.as_ref()?, sender.clone());
        let chunks = demanding(position, move |demand| drop(sender.send(Message::Demand(demand))));
        Some(if are_records { Rows::of_records(chunks) } else { Rows::of_frame(chunks) })
    };
    let rows = inputs.iter().enumerate().map(rows_of).collect();
    let (own, own_warnings) = (Arc::clone(&shared), warnings.clone());
    if let Err(error) = threads::spawn(&warnings, move || work(&request, rows, &own, &own_warnings, &sender)) {
        return Ok(json!({"error": describe(error, true, false)}).to_string());
    }
    let supplies = inputs
        .into_iter()
        .map(|input| input.map(|(pieces, _, is_one_frame)| Supply::new(pieces, is_one_frame)))
        .collect();
    Caller {
        py,
        supplies,
        tick,
        shared,
        warnings,
        fed_rows: 0,
        phase: Phase::Running,
        waiting: None,
        raised: None,
        unanswered: Vec::new(),
    }
    .wait(messages)
}

fn work(request: &str, rows: Vec<Option<Rows>>, shared: &Arc<Shared>, warnings: &Warnings, done: &Sender<Message>) {
    let own = Arc::clone(shared);
    let mut context = Context {
        rows,
        progress: Arc::clone(shared) as _,
        on_stream: Box::new(move || own.is_stream.store(true, Ordering::Relaxed)),
        is_repeatable: true,
        commits_midway: false,
    };
    let own = &mut context;
    let outcome = threads::run_to_end(warnings, async move || {
        tokio::select! {
            biased;
            () = shared.cancel.notified() => Err(Error::new(ErrorKind::CommitUnknown, CANCELLED)),
            outcome = Box::pin(parse::<Request>(request)?.run(own, shared.stop.notified())) => outcome,
        }
    });
    let _ = done.send(Message::Done(match outcome {
        Ok(result) => json!({"result": result}),
        Err(error) => json!({"error": describe(error, context.is_repeatable, context.commits_midway)}),
    }));
}

const CANCELLED: &str = "it was stopped: each table is as it was, unless its commit had begun";

#[derive(PartialEq)]
enum Phase {
    Running,
    /// A stream takes what has been drawn from its inputs, and then ends.
    Stopping,
    Cancelled,
}

/// The Python thread that has made a call.
struct Caller<'py> {
    py: Python<'py>,
    supplies: Vec<Option<Supply<'py>>>,
    tick: Bound<'py, PyAny>,
    shared: Arc<Shared>,
    warnings: Warnings,
    fed_rows: usize,
    phase: Phase,
    /// A demand whose input is still gathering its rows.
    waiting: Option<Demand>,
    /// The first exception of the caller's own code, or of a signal.
    raised: Option<PyErr>,
    /// The demands of a stream that is stopping. To refuse them would fail it.
    unanswered: Vec<Demand>,
}

impl Caller<'_> {
    fn wait(mut self, mut messages: Receiver<Message>) -> PyResult<String> {
        let answer = loop {
            if let Some(demand) = self.waiting.take() {
                self.serve(demand);
                self.listen();
                continue;
            }
            let waiting = &mut messages;
            match self.py.detach(move || waiting.recv_timeout(TICK)) {
                Ok(Message::Done(answer)) => break answer,
                Ok(Message::Demand(demand)) => self.serve(demand),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => {
                    let error = Error::new(ErrorKind::Internal, "the work has ended without an answer");
                    break json!({"error": describe(error, false, true)});
                }
            }
            self.listen();
        };
        self.listen();
        self.raised.map_or_else(|| Ok(answer.to_string()), Err)
    }

    fn serve(&mut self, demand: Demand) {
        let Some(supply) = self.supplies.get_mut(demand.input).and_then(Option::as_mut) else { return };
        let next = match self.phase {
            Phase::Running => match supply.next_chunk().transpose() {
                None => {
                    self.waiting = Some(demand);
                    return;
                }
                drawn => drawn,
            },
            Phase::Stopping => supply.rest_of_piece().map(Ok),
            Phase::Cancelled => return,
        };
        match next {
            Some(Ok(chunk)) => {
                supply.has_ended = !matches!(chunk, Ok(Some(_)));
                self.fed_rows += chunk.iter().flatten().map(|chunk| chunk.rows().num_rows()).sum::<usize>();
                let _ = demand.reply.send(chunk);
            }
            Some(Err(raised)) => {
                self.raised = Some(raised);
                self.end();
                self.serve(demand);
            }
            None => self.unanswered.push(demand),
        }
    }

    fn listen(&mut self) {
        let [found, read] = [&self.shared.found_bytes, &self.shared.read_bytes].map(|own| own.load(Ordering::Relaxed));
        let tick = || self.tick.call1((self.warnings.take(), found, read, self.fed_rows))?.is_truthy();
        match self.py.check_signals().and_then(|()| tick()) {
            Ok(true) if self.phase == Phase::Running => self.end(),
            Ok(_) => {}
            Err(raised) => {
                self.raised.get_or_insert(raised);
                self.end();
            }
        }
        // A reader asks for more once it has handed on all that it got.
        let readers = self.supplies.iter().flatten().filter(|supply| !supply.has_ended).count();
        if self.phase == Phase::Stopping && self.unanswered.len() >= readers {
            self.shared.stop.notify_one();
        }
    }

    /// A stream ends by itself when it is first asked. Anything else is dropped.
    fn end(&mut self) {
        if self.shared.is_stream.load(Ordering::Relaxed) && self.phase == Phase::Running {
            self.phase = Phase::Stopping;
        } else {
            self.phase = Phase::Cancelled;
            self.shared.cancel.notify_one();
            self.unanswered.clear();
        }
    }
}
