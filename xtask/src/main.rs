//! Project automation: tests, conformance, benchmarks and packages. It links no connector.

#![allow(clippy::print_stdout, clippy::print_stderr, reason = "this is a command")]

mod bench;
mod conformance;
mod imports;
mod matrix;
mod object_storage;
mod package;
mod packages;
mod process;
mod python;
mod rest_catalog;
mod sail;
mod servers;
mod stand_ins;
mod stress;
mod support_table;
mod test;
mod tidy;

use std::process::ExitCode;

use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Run the checks and tests, installing and starting what they need
    Test(test::Arguments),
    /// Run the conformance suite, and print a matrix of case groups by backend
    Conformance(conformance::Arguments),
    /// Check the architecture's invariants, the dependencies' licences and the manual's links
    Tidy,
    /// Build the crates and the wheel of the last commit, and try each way of installing
    Package(package::Arguments),
    /// Kill and race writers of Delta tables, and check that no row is lost or doubled
    Stress(stress::Arguments),
    /// Time a release build beside its peers, and check that all leave the same rows
    Bench(bench::Arguments),
    /// Run a command while the databases, emulators and test doubles are up, with their URLs in its environment
    WithServers {
        #[arg(required = true, trailing_var_arg = true)]
        command: Vec<String>,
    },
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
        Task::Test(arguments) => test::run(&arguments),
        Task::Conformance(arguments) => conformance::run(&arguments),
        Task::Tidy => tidy::run(),
        Task::Package(arguments) => package::run(&arguments),
        Task::Stress(arguments) => stress::run(&arguments),
        Task::Bench(arguments) => bench::run(&arguments),
        Task::WithServers { command } => {
            let servers = test::AllServers::start(&python::Python::install()?, true)?;
            process::run(std::process::Command::new(&command[0]).args(&command[1..]).envs(servers.environment()))
        }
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
