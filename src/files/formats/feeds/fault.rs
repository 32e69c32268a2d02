//! A fault of one event.

/// What is wrong with an event, before its line is known.
pub(super) struct Fault {
    pub(super) cause: String,
    pub(super) remedy: &'static str,
}

impl Fault {
    pub(super) fn new(cause: impl Into<String>, remedy: &'static str) -> Self {
        Self { cause: cause.into(), remedy }
    }
}
