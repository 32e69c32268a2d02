//! The progress bar, and the lines of the steps that come before the tables.

use parking_lot::Mutex;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressState, ProgressStyle};

use crate::files::Progress;

/// A bar on standard error, if that is a terminal. Dropping it clears it.
pub(super) struct Bar {
    bar: ProgressBar,
    steps: Mutex<String>,
}

impl Bar {
    pub(super) fn new(is_shown: bool) -> Self {
        let step = |state: &ProgressState, text: &mut dyn std::fmt::Write| {
            let _ =
                text.write_str(if state.len() > Some(0) && state.fraction() > 0.999 { "writing" } else { "reading" });
        };
        let style = ProgressStyle::with_template("{spinner} {step} {wide_bar} {bytes}/{total_bytes} {elapsed}");
        let bar = if is_shown { ProgressBar::new(0) } else { ProgressBar::hidden() };
        bar.set_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()).with_key("step", step));
        if !bar.is_hidden() {
            bar.enable_steady_tick(Duration::from_millis(100));
        }
        Self { bar: bar.with_finish(ProgressFinish::AndClear), steps: Mutex::default() }
    }

    /// Clears the bar, and returns the lines of the steps that are done.
    pub(super) fn finish(&self) -> String {
        self.bar.finish_and_clear();
        self.steps.lock().clone()
    }
}

impl Progress for Bar {
    fn found(&self, bytes: u64) {
        self.bar.inc_length(bytes);
    }

    fn read(&self, bytes: u64) {
        self.bar.inc(bytes);
    }

    fn step_done(&self, text: &str) {
        self.steps.lock().push_str(text);
    }
}
