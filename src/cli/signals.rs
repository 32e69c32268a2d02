//! Ctrl-C and SIGTERM, which end the command only once it has removed what it staged.

use std::io;
use std::process::ExitCode;

#[cfg(unix)]
use tokio::signal::unix::{Signal, SignalKind, signal};

/// What a shell reports for a process that these signals have ended.
pub(super) const INTERRUPTED: u8 = 130;
#[cfg(unix)]
const TERMINATED: u8 = 143;

#[cfg(unix)]
pub(super) struct Signals(Signal, Signal);

#[cfg(unix)]
impl Signals {
    pub(super) fn catch() -> io::Result<Self> {
        Ok(Self(signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?))
    }

    /// Waits for the next, and returns its exit code.
    pub(super) async fn next(&mut self) -> ExitCode {
        tokio::select! {
            _ = self.0.recv() => INTERRUPTED.into(),
            _ = self.1.recv() => TERMINATED.into(),
        }
    }
}

#[cfg(windows)]
pub(super) struct Signals(tokio::signal::windows::CtrlC);

#[cfg(windows)]
impl Signals {
    pub(super) fn catch() -> io::Result<Self> {
        tokio::signal::windows::ctrl_c().map(Self)
    }

    pub(super) async fn next(&mut self) -> ExitCode {
        self.0.recv().await;
        INTERRUPTED.into()
    }
}
