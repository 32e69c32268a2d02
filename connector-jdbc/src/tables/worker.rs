//! Gives each connection a thread of its own, and keeps idle ones for the next write.

use parking_lot::Mutex;
use std::sync::{Arc, mpsc};

use arrow::array::RecordBatch;
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, stream};
use merge_core::{BatchStream, Error, ErrorKind, Result};
use tokio::sync::oneshot;
use tracing::Span;

use super::connection::Connection;
use crate::dialects::Vendor;
use crate::odbc::Settings;

type Job = Box<dyn FnOnce(&Connection) + Send>;

/// A connection's thread. Dropping it closes the connection, which rolls back and frees its locks.
pub(crate) struct Worker {
    jobs: mpsc::Sender<Job>,
    pub(crate) vendor: &'static dyn Vendor,
}

fn stopped() -> Error {
    Error::new(ErrorKind::Destination, "the connection's thread has stopped")
}

impl Worker {
    async fn connect(settings: Arc<Settings>) -> Result<Self> {
        let (jobs, queue) = mpsc::channel::<Job>();
        let (report, opened) = oneshot::channel();
        let serve = move || match Connection::open(settings) {
            Ok(connection) => {
                let _ = report.send(Ok(connection.vendor));
                queue.iter().for_each(|job| job(&connection));
            }
            Err(error) => drop(report.send(Err(error))),
        };
        std::thread::Builder::new().name("odbc".to_owned()).spawn(serve).map_err(|_| stopped())?;
        Ok(Self { jobs, vendor: opened.await.map_err(|_| stopped())?? })
    }

    /// Queues `work` at once. Jobs run in order, whether or not their results are awaited.
    pub(crate) fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection) -> Result<T> + Send + 'static,
    ) -> BoxFuture<'static, Result<T>> {
        let (sender, result) = oneshot::channel();
        let span = Span::current();
        let _ = self.jobs.send(Box::new(move |connection| drop(sender.send(span.in_scope(|| work(connection))))));
        result.map(|result| result.map_err(|_| stopped())?).boxed()
    }

    /// Queues `work` that hands batches to a function, which returns false once the reader has seen enough. The jobs
    /// after it wait until the stream is read or dropped.
    pub(crate) fn stream(
        &self,
        work: impl FnOnce(&Connection, &mut dyn FnMut(RecordBatch) -> bool) -> Result<()> + Send + 'static,
    ) -> BatchStream {
        let (sender, mut receiver) = tokio::sync::mpsc::channel(2);
        let end = self.run(move |connection| work(connection, &mut |batch| sender.blocking_send(batch).is_ok()));
        let failure = stream::once(end).filter_map(|end| async { end.err().map(Err) });
        stream::poll_fn(move |context| receiver.poll_recv(context)).map(Ok).chain(failure).boxed()
    }
}

pub(crate) struct Pool {
    pub(crate) settings: Arc<Settings>,
    idle: Mutex<Vec<Worker>>,
}

impl Pool {
    pub(crate) fn new(settings: Settings) -> Self {
        Self { settings: Arc::new(settings), idle: Mutex::default() }
    }

    /// An idle connection that still answers, or a new one.
    pub(crate) async fn take(&self) -> Result<Worker> {
        let next_idle = || self.idle.lock().pop();
        while let Some(worker) = next_idle() {
            if worker.run(|connection| Ok(connection.vendor.is_alive(connection))).await.unwrap_or(false) {
                return Ok(worker);
            }
        }
        Worker::connect(Arc::clone(&self.settings)).await
    }

    /// Keeps a connection for a later write. Only for a connection that is outside any transaction and holds no lock.
    pub(crate) fn give_back(&self, worker: Worker) {
        let mut idle = self.idle.lock();
        if idle.len() < 4 + self.settings.options.parallelism.unwrap_or(1) {
            idle.push(worker);
        }
    }

    /// Runs work that leaves no state on its connection.
    pub(crate) async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let worker = self.take().await?;
        let result = worker.run(work).await;
        self.give_back(worker);
        result
    }
}
