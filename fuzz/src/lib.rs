//! Loads a fuzzer's bytes into a table in memory. They may be refused, but must cause no panic and no internal error.

use std::sync::LazyLock;
use std::{fs, io, panic, process};

use mergesink::files::ReadOptions;
use mergesink::job::{Job, TableJob};
use mergesink::{Connectors, ErrorKind, Memory, Sink, Write};
use tempfile::TempDir;
use tokio::runtime::{Builder, Runtime};

static SETTING: LazyLock<io::Result<(Runtime, TempDir)>> = LazyLock::new(|| {
    // The readers turn a library's panic into an error, so only the project's own is a finding.
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        if panic.location().is_none_or(|place| !place.file().contains("/registry/")) {
            report(panic);
            process::abort();
        }
    }));
    Ok((Builder::new_current_thread().enable_time().build()?, TempDir::new()?))
});

/// Writes the bytes to a new table, as a file with this name.
pub fn load(bytes: &[u8], name: &str, read: ReadOptions, write: Write) {
    let (runtime, folder) = SETTING.as_ref().expect("a runtime and a temporary folder");
    let path = folder.path().join(name);
    fs::write(&path, bytes).expect("room for the input");
    let connectors = Connectors::new().register("memory", |_, _| async { Ok(Sink::new(Memory::new())) });
    let job = Job::new("memory:", vec![TableJob::new(write, [path], read).expect("a valid job")]);
    if let Err(error) = runtime.block_on(job.run(&connectors)) {
        assert_ne!(error.kind(), ErrorKind::Internal, "{error}");
    }
}
