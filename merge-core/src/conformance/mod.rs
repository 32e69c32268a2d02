//! The suite that holds every connector to the same tables, counts and errors.
//!
//! A connector's crate implements [`Harness`], and calls [`run`] from a test target with
//! `harness = false`. Every case then is a named test, `BACKEND::GROUP::CASE`.
//!
//! `MERGESINK_SEED` chooses other random feeds, and `MERGESINK_REPORT` names a file that gets each
//! outcome as a line of JSON.

mod arrival;
mod case;
mod faults;
mod faulty;
mod generated;
mod grid;
mod harness;
mod helper;
mod judge;
mod model;
mod on_account;
mod random;
mod record;
mod suite;
#[cfg(test)]
mod tests;

use std::io::Write as _;
use std::process::ExitCode;
use std::sync::Arc;

use libtest_mimic::{Arguments, Completion, Failed, Trial};
use serde_json::json;

pub use self::harness::{Backend, Harness, HarnessResult};
pub use self::helper::Helper;
#[doc(hidden)]
pub use self::on_account::{AccountCheck, CaseResult};
use self::suite::Outcome;

/// Runs every case against each harness, taking libtest's arguments from the command line.
///
/// A case that needs something undeclared checks that it is refused, and shows as ignored, as does
/// one that could not run. Neither counts as passed.
#[allow(clippy::print_stderr, reason = "this is a test binary's `main`")]
pub fn run(harnesses: Vec<Arc<dyn Harness>>) -> ExitCode {
    match trials(harnesses) {
        Ok(trials) => libtest_mimic::run(&Arguments::from_args(), trials).exit_code(),
        Err(error) => {
            eprintln!("the conformance suite cannot start: {error}");
            ExitCode::FAILURE
        }
    }
}

fn trials(harnesses: Vec<Arc<dyn Harness>>) -> HarnessResult<Vec<Trial>> {
    if harnesses.is_empty() {
        return Err("it was given no harness".into());
    }
    let seed = std::env::var("MERGESINK_SEED")
        .map_or(Ok(0), |seed| seed.parse())
        .map_err(|_| "MERGESINK_SEED is not a number")?;
    let runtime = Arc::new(tokio::runtime::Builder::new_multi_thread().enable_all().build()?);
    let mut trials = Vec::new();
    for harness in harnesses {
        for test in suite::tests(seed)?.into_iter().chain(suite::of_files(&harness.own_cases())?) {
            let (harness, runtime) = (Arc::clone(&harness), Arc::clone(&runtime));
            trials.push(Trial::ignorable_test(format!("{}::{}", harness.name(), test.name), move || {
                let (outcome, capabilities) = runtime.block_on(test.run(Arc::clone(&harness)));
                let backend = json!({"name": harness.name(), "kind": harness.backend().to_string(), "capabilities": capabilities});
                record(&json!({"backend": backend, "case": test.name, "outcome": outcome.label(), "reason": outcome.reason()}))?;
                match &outcome {
                    Outcome::Passed => Ok(Completion::Completed),
                    Outcome::Failed(why) => Err(Failed::from(why)),
                    other => Ok(Completion::ignored_with(format!("{}: {}", other.label(), other.reason()))),
                }
            }));
        }
    }
    Ok(trials)
}

fn record(line: &serde_json::Value) -> std::io::Result<()> {
    let Some(path) = std::env::var_os("MERGESINK_REPORT") else { return Ok(()) };
    // One write per line, so that the lines of parallel cases do not mix.
    std::fs::File::options().create(true).append(true).open(path)?.write_all(format!("{line}\n").as_bytes())
}
