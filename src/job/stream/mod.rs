//! Jobs without end: a pipe that is followed, or a folder that is watched.

mod readiness;
mod run;
mod watched;

pub(crate) use self::run::{Stop, run_stream};
