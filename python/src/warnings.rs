//! Gathers the library's warnings for the Python thread that waits, so that no other needs the interpreter's lock.

use std::cell::OnceCell;
use std::io;
use std::sync::{Arc, LazyLock};

use merge_core::kit::redact;
use parking_lot::Mutex;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::wording::in_python;

static OF_SHARED_THREADS: LazyLock<Warnings> = LazyLock::new(Warnings::default);
thread_local!(static OF_THREAD: OnceCell<Warnings> = const { OnceCell::new() });

/// One call's warnings that have not been logged yet. Clones share them.
#[derive(Clone, Default)]
pub(crate) struct Warnings(Arc<Mutex<Vec<String>>>);

impl Warnings {
    pub(crate) fn subscribe() {
        let writer = || OF_THREAD.with(|own| own.get().unwrap_or(&OF_SHARED_THREADS).clone());
        let lines = tracing_subscriber::fmt::layer().with_writer(writer).with_ansi(false).with_target(false);
        let targets =
            Targets::new().with_targets(["merge", "connector_", "source_"].map(|prefix| (prefix, LevelFilter::WARN)));
        let _ = tracing_subscriber::registry().with(lines.without_time().with_level(false)).with(targets).try_init();
    }

    pub(crate) fn collect_on_this_thread(&self) {
        OF_THREAD.with(|own| _ = own.set(self.clone()));
    }

    /// Takes them out, with those of the threads that belong to no call.
    pub(crate) fn take(&self) -> Vec<String> {
        [self, &OF_SHARED_THREADS].into_iter().flat_map(|own| std::mem::take(&mut *own.0.lock())).collect()
    }
}

impl io::Write for Warnings {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        let text = in_python(&redact(String::from_utf8_lossy(event).trim()));
        self.0.lock().push(text);
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
