//! Runs requests to cloud stores for threads that block.

use std::sync::OnceLock;

use merge_core::{Error, ErrorKind, Result};
use tokio::runtime::{Builder, Handle, Runtime};

/// The runtime of all requests. The caller's may have no network driver, and may end before a cleanup does.
pub fn runtime() -> Result<Handle> {
    static RUNTIME: OnceLock<std::io::Result<Runtime>> = OnceLock::new();
    let workers = || rayon::current_num_threads().min(8);
    match RUNTIME.get_or_init(|| Builder::new_multi_thread().worker_threads(workers()).enable_all().build()) {
        Ok(runtime) => Ok(runtime.handle().clone()),
        Err(error) => Err(Error::new(ErrorKind::Destination, format!("cannot start threads: {error}"))),
    }
}

/// Starts `work`, and returns the function that waits for it. Any thread may call that, even from a destructor.
pub(super) fn start<T: Send + 'static>(
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> impl FnOnce() -> Result<T> + Send {
    let (sender, receiver) = std::sync::mpsc::channel();
    let started = runtime().map(|runtime| runtime.spawn(async move { drop(sender.send(work.await)) }));
    move || {
        started.and_then(|_| receiver.recv().map_err(|_| Error::new(ErrorKind::Destination, "a request stopped"))?)
    }
}

/// Runs `work` there, and waits for it.
pub fn wait<T: Send + 'static>(work: impl Future<Output = Result<T>> + Send + 'static) -> Result<T> {
    start(work)()
}
