//! Kills and races writers of Delta tables and of PostgreSQL, fills their disk and restarts their servers.

use std::process::Command;

use anyhow::Result;

use crate::object_storage;
use crate::process::{cargo, run as check, target_folder};
use crate::python::Python;
use crate::servers::Servers;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// How many writes to kill
    #[arg(long, value_name = "N", default_value_t = 1000)]
    kills: u32,
    /// How many merges each racing writer does
    #[arg(long, value_name = "N", default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// The seed of the feeds and the delays
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
}

pub(crate) const SHORT: Arguments = Arguments { kills: 40, rounds: 2, seed: 0 };

pub(crate) fn run(arguments: &Arguments) -> Result<()> {
    // Built as `cargo xtask test` builds it, so that the two share their dependencies.
    check(&mut cargo("test --quiet --workspace --all-features --no-run --test command"))?;
    let python = Python::install()?;
    let (databases, stores) = (Servers::start()?, [object_storage::start()?, object_storage::start_azurite(&python)?]);
    let environment = stores.iter().flat_map(|store| &store.environment).chain(&databases.environment);
    check(command(&python, arguments).envs(environment.cloned()))
}

pub(crate) fn command(python: &Python, Arguments { kills, rounds, seed }: &Arguments) -> Command {
    let mut command = python.command();
    command.arg("tests/stress.py").arg(target_folder().join("debug/mergesink"));
    command.args([kills.to_string(), rounds.to_string(), seed.to_string()]);
    command
}
