//! A second route to a backend, for a harness whose backend has its best client in Python.

use std::io::{BufRead, BufReader, Write as _};
use std::process::{ChildStdin, ChildStdout, Command, Stdio};
use std::sync::{Arc, Mutex};

use serde_json::Value;

use super::harness::HarnessResult;

/// A program that answers each line of JSON with another. It should end when its input does.
#[derive(Debug)]
pub struct Helper(Arc<Mutex<(ChildStdin, BufReader<ChildStdout>)>>);

impl Helper {
    /// Starts the interpreter that `MERGESINK_TEST_PYTHON` names, or else `python3`.
    ///
    /// # Errors
    /// It cannot be started.
    pub fn python(arguments: &[&str]) -> HarnessResult<Self> {
        let mut python = Command::new(std::env::var_os("MERGESINK_TEST_PYTHON").unwrap_or_else(|| "python3".into()));
        let child = python.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let pipes = child.stdin.zip(child.stdout.map(BufReader::new)).ok_or("the helper has no pipes")?;
        Ok(Self(Arc::new(Mutex::new(pipes))))
    }

    /// Sends one request, and waits for its answer.
    ///
    /// # Errors
    /// The program has ended, or its answer is not JSON.
    pub async fn ask(&self, request: Value) -> HarnessResult<Value> {
        let pipes = Arc::clone(&self.0);
        let ask = move || {
            let (mut pipes, mut line) = (pipes.lock().map_err(|_| "the helper is broken")?, String::new());
            pipes.0.write_all(format!("{request}\n").as_bytes())?;
            pipes.1.read_line(&mut line)?;
            Ok(serde_json::from_str(&line)?)
        };
        tokio::task::spawn_blocking(ask).await?
    }
}
