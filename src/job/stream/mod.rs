//! Jobs without end: a pipe that is followed, or a folder that is watched.

mod file_entry;
mod fingerprint;
mod lateness;
mod likeness;
mod readiness;
mod run;
mod taken;
mod watched;

pub(crate) use self::run::{Stop, run_stream};
