//! What a write does when other writers commit first.

use std::time::Duration;

use merge_core::kit::backoff;
use merge_core::{Error, ErrorKind, Result};

/// The error upon which core redoes a write.
pub fn conflict(what_others_did: &str) -> Error {
    Error::new(ErrorKind::Conflict, format!("other writers {what_others_did}"))
        .with_remedy("run it again when the table is less busy")
}

/// Counts the races that a commit has lost, and spreads the losers out.
pub struct Races(Box<dyn Iterator<Item = Duration>>);

impl Default for Races {
    fn default() -> Self {
        Self(Box::new(backoff(Duration::from_micros(700), Duration::from_millis(45)).take(50)))
    }
}

impl Races {
    /// Waits before the next try, or fails after too many.
    pub fn lost(&mut self) -> Result<()> {
        self.0.next().map(std::thread::sleep).ok_or_else(|| conflict("kept committing first"))
    }
}
