//! What the command says on standard error of its own workings.

use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::fmt::format::FmtSpan;
use tracing_subscriber::prelude::*;

use super::output;

/// Keeps the panics of worker threads off standard error. A panic on a worker thread comes back as an error, which says
/// the same without a backtrace.
pub(super) fn quieten_caught_panics() {
    let print = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if std::thread::current().name() == Some("main") {
            print(panic);
        }
    }));
}

/// Sets up the trace, and returns its warnings as they gather. Other libraries' events stay out unless asked for: they repeat what our errors say.
pub(super) fn trace(verbosity: u8) -> Warnings {
    let ours = if verbosity == 0 { LevelFilter::WARN } else { LevelFilter::DEBUG };
    let others = if verbosity > 1 { LevelFilter::INFO } else { LevelFilter::OFF };
    let targets = Targets::new()
        .with_default(others)
        .with_targets(["merge", "connector_", "source_"].map(|prefix| (prefix, ours)));
    let lines = tracing_subscriber::fmt::layer().with_writer(|| output::Trace).with_ansi(false).with_target(false);
    let lines = match verbosity {
        0 => lines.without_time().boxed(),
        _ => lines.with_timer(tracing_subscriber::fmt::time::uptime()).with_span_events(FmtSpan::CLOSE).boxed(),
    };
    let warnings = Warnings::default();
    let writer = warnings.clone();
    let kept = tracing_subscriber::fmt::layer().with_writer(move || writer.clone()).with_ansi(false).with_target(false);
    let kept = kept.without_time().with_level(false).with_filter(LevelFilter::WARN);
    // A binary that has set up its own tracing keeps it.
    let _ = tracing_subscriber::registry().with(lines).with(kept).with(targets).try_init();
    warnings
}

/// The distinct warnings so far, for the report. Clones share them.
#[derive(Clone, Default)]
pub(super) struct Warnings(Arc<Mutex<Vec<String>>>);

impl Warnings {
    /// A stream may warn without end.
    const MOST: usize = 100;

    pub(super) fn all(&self) -> Vec<String> {
        self.0.lock().clone()
    }
}

impl io::Write for Warnings {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        let (mut all, text) = (self.0.lock(), String::from_utf8_lossy(event).trim().to_owned());
        if all.len() < Self::MOST && !all.contains(&text) {
            all.push(text);
        }
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
