//! Runs other programs, in a way that lets every cleanup happen after Ctrl-C.

use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

static INTERRUPTED: AtomicBool = AtomicBool::new(false);

/// Turns Ctrl-C and SIGTERM into an error of the next wait, so that destructors run.
pub(crate) fn catch_interrupts() -> Result<()> {
    Ok(ctrlc::set_handler(|| INTERRUPTED.store(true, Ordering::Relaxed))?)
}

pub(crate) fn pause() -> Result<()> {
    std::thread::sleep(Duration::from_millis(50));
    ensure!(!INTERRUPTED.load(Ordering::Relaxed), "interrupted");
    Ok(())
}

/// Cargo sets the variable at run time too. A shared target folder can hold a binary built in another clone.
pub(crate) fn project_root() -> PathBuf {
    let xtask =
        std::env::var_os("CARGO_MANIFEST_DIR").map_or_else(|| PathBuf::from(env!("CARGO_MANIFEST_DIR")), PathBuf::from);
    xtask.parent().map_or(xtask.clone(), PathBuf::from)
}

pub(crate) fn target_folder() -> PathBuf {
    project_root().join(std::env::var_os("CARGO_TARGET_DIR").unwrap_or_else(|| "target".into()))
}

pub(crate) fn is_root() -> bool {
    Command::new("id").arg("-u").output().is_ok_and(|output| output.stdout == b"0\n")
}

/// A Cargo command. `arguments` are separated by spaces.
pub(crate) fn cargo(arguments: &str) -> Command {
    let mut cargo = Command::new(std::env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    cargo.current_dir(project_root()).env("CARGO_TARGET_DIR", target_folder()).args(arguments.split(' '));
    // Build scripts watch some of the variables that `cargo run` set for us, and would run again.
    for (name, _) in std::env::vars_os() {
        if name.to_str().is_some_and(|name| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_")) {
            cargo.env_remove(name);
        }
    }
    cargo
}

/// Whether the command succeeded.
pub(crate) fn succeeds(command: &mut Command) -> Result<bool> {
    let mut child = command.spawn().with_context(|| format!("cannot start {}", command.get_program().display()))?;
    loop {
        if let Err(interrupted) = pause() {
            let _ = child.kill();
            child.wait()?;
            return Err(interrupted);
        }
        if let Some(status) = child.try_wait()? {
            return Ok(status.success());
        }
    }
}

/// What a quick command prints.
pub(crate) fn output(command: &mut Command) -> Result<String> {
    let done = command.output().with_context(|| format!("cannot start {}", command.get_program().display()))?;
    ensure!(
        done.status.success(),
        "{} failed: {}",
        command.get_program().display(),
        String::from_utf8_lossy(&done.stderr)
    );
    Ok(String::from_utf8(done.stdout)?)
}

pub(crate) fn run(command: &mut Command) -> Result<()> {
    let words: Vec<_> =
        [command.get_program()].into_iter().chain(command.get_args()).map(|word| word.to_string_lossy()).collect();
    let line = words.join(" ");
    ensure!(succeeds(command)?, "`{line}` failed");
    Ok(())
}
