//! Project automation: `cargo xtask test` and `cargo xtask conformance`. It links no connector.

#![allow(clippy::print_stdout, clippy::print_stderr, reason = "this is a command")]

mod conformance;
mod matrix;
mod process;
mod python;
mod support_table;
mod test;

use std::process::ExitCode;

use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Run every check and test, installing and starting what they need
    Test,
    /// Run the conformance suite, and print a matrix of case groups by backend
    Conformance(conformance::Arguments),
}

/// A failure whose message is printed already.
#[derive(Debug)]
struct Reported;

impl std::fmt::Display for Reported {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("see above")
    }
}

impl std::error::Error for Reported {}

fn main() -> ExitCode {
    let task = Task::parse();
    let result = process::catch_interrupts().and_then(|()| match task {
        Task::Test => test::run(),
        Task::Conformance(arguments) => conformance::run(&arguments),
    });
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if error.is::<Reported>() => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
