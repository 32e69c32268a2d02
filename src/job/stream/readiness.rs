//! Decides when a watched file has been written to the end.
//!
//! A file's own times are those of its server, whose clock may be anywhere. So a file has to be seen standing still.

use std::cell::LazyCell;
use std::collections::HashMap;
use std::time::{Duration, Instant};

use crate::files::{Found, ReadOptions, Stamp, Writers};

/// How long a file must stand still.
const QUIET: Duration = Duration::from_secs(1);
/// The same for CSV without a last line break, and for an object that can grow. Its writer may have paused, on a machine where it cannot be seen.
const QUIET_INSIDE_ROW: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Readiness {
    /// It has not stood still for long enough.
    Changing,
    /// It stands still, but a process has it open for writing.
    Open,
    Ready,
}

/// The files that are waited for, each as it was last seen, with the time from which it counts as quiet.
#[derive(Default)]
pub(crate) struct Waiting(HashMap<String, (Stamp, Instant)>);

impl Waiting {
    pub(crate) fn has(&self, found: &Found) -> bool {
        self.0.contains_key(&found.relative)
    }

    /// The readiness of each of the files. Any other is forgotten. It blocks.
    pub(crate) fn observe(&mut self, files: &[Found], options: &ReadOptions) -> Vec<Readiness> {
        let (before, writers) = (std::mem::take(&mut self.0), LazyCell::new(Writers::now));
        let observe = |found: &Found| {
            let (path, may_grow) = (found.saved_file(), merge_cloud::has_growing_objects(&found.name));
            // Any other object appears only when it is whole.
            if path.is_none() && !may_grow {
                return Readiness::Ready;
            }
            let known = before.get(&found.relative);
            let quiet_from = match known {
                Some((stamp, quiet_from)) if *stamp == found.stamp => *quiet_from,
                _ => Instant::now() + if may_grow || found.ends_inside_row(options) { QUIET_INSIDE_ROW } else { QUIET },
            };
            self.0.insert(found.relative.clone(), (found.stamp, quiet_from));
            match known {
                None => Readiness::Changing,
                Some(_) if Instant::now() < quiet_from => Readiness::Changing,
                Some(_) if path.is_some_and(|path| writers.have(path)) => Readiness::Open,
                Some(_) => Readiness::Ready,
            }
        };
        files.iter().map(observe).collect()
    }
}
