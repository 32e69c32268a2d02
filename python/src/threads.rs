//! Starts the threads of a call. Importing starts none.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Once;
use std::time::Duration;

use merge_core::{Error, ErrorKind, Result};
use tokio::runtime::{Builder, Runtime};

use crate::warnings::Warnings;

/// Starts a thread whose warnings go to the call.
pub(crate) fn spawn(warnings: &Warnings, work: impl FnOnce() + Send + 'static) -> Result<()> {
    static SET_UP: Once = Once::new();
    SET_UP.call_once(|| {
        // A panic comes back as an error. The hook is this library's, and no other module's.
        std::panic::set_hook(Box::new(|_| {}));
        Warnings::subscribe();
        let threads = std::env::var("MERGESINK_THREADS").ok().and_then(|count| count.parse().ok());
        let _ = rayon::ThreadPoolBuilder::new().num_threads(threads.unwrap_or(0)).build_global();
    });
    let start = starter(warnings);
    let run = move || {
        start();
        work();
    };
    std::thread::Builder::new()
        .name("mergesink".to_owned())
        .stack_size(8 << 20)
        .spawn(run)
        .map(drop)
        .map_err(no_threads)
}

/// Runs a future on a runtime of its own, and then lets the clean-up of a dropped write finish.
pub(crate) fn run_to_end<T>(warnings: &Warnings, work: impl AsyncFnOnce() -> Result<T>) -> Result<T> {
    let mut builder = Builder::new_multi_thread();
    builder.worker_threads(rayon::current_num_threads()).on_thread_start(starter(warnings)).enable_all();
    let runtime = builder.build().map_err(no_threads)?;
    let outcome = catching(|| runtime.block_on(work()));
    if outcome.is_err() {
        wait_for_tasks(&runtime);
    }
    runtime.shutdown_timeout(Duration::from_secs(5));
    outcome
}

/// The work's outcome, with a panic as an error.
pub(crate) fn catching<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(Error::new(ErrorKind::Internal, format!("mergesink has failed: {}", text.unwrap_or_default())))
    })
}

/// A write that was dropped may still be cancelling its query and closing its session.
fn wait_for_tasks(runtime: &Runtime) {
    for _ in (0..300).take_while(|_| runtime.metrics().num_alive_tasks() > 0) {
        std::thread::sleep(Duration::from_millis(10));
    }
}

fn starter(warnings: &Warnings) -> impl Fn() + Send + Sync + use<> {
    let warnings = warnings.clone();
    move || warnings.collect_on_this_thread()
}

fn no_threads(error: std::io::Error) -> Error {
    Error::new(ErrorKind::Internal, format!("cannot start threads: {error}")).with_remedy("lower MERGESINK_THREADS")
}
