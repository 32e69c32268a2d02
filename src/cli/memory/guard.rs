//! Holds the command to its memory limit. Most work divides itself to fit, and this stops any that cannot.

use std::time::Duration;

use merge_core::{Error, ErrorKind};
use tokio::sync::oneshot;

/// About what the program's own code adds to the resident size. The system can drop that, so it is not watched.
const CODE_BYTES: usize = 32 << 20;
const INTERVAL: Duration = Duration::from_millis(5);

/// Watches the process from a thread of its own. The error comes once the work should be given up. If memory still
/// grows, to a quarter over the `limit`, `end` gets the error and must end the process.
pub(in crate::cli) fn watch(limit: usize, end: impl FnOnce(Error) + Send + 'static) -> oneshot::Receiver<Error> {
    let (sender, receiver) = oneshot::channel();
    let passes = move |percent: usize| {
        let most = (limit / 100).saturating_mul(percent) - CODE_BYTES;
        std::iter::from_fn(own_bytes).inspect(|_| std::thread::sleep(INTERVAL)).any(|bytes| bytes > most)
    };
    std::thread::spawn(move || {
        if passes(118) {
            drop(sender.send(outgrown(limit)));
            if passes(125) {
                end(outgrown(limit));
            }
        }
    });
    receiver
}

fn outgrown(limit: usize) -> Error {
    let cause = format!(
        "the work needs more than its memory limit of {} MiB; each table is as it was, unless its commit had begun",
        limit >> 20
    );
    Error::new(ErrorKind::Unsupported, cause).with_remedy("raise --memory-limit, or leave it out")
}

/// The resident memory that no file backs. Only Linux says.
fn own_bytes() -> Option<usize> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kilobytes = status.lines().find_map(|line| line.strip_prefix("RssAnon:")?.strip_suffix("kB"))?;
    kilobytes.trim().parse::<usize>().ok().map(|kilobytes| kilobytes << 10)
}
