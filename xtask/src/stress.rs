//! Kills and races writers of Delta, Iceberg and PostgreSQL, and a replication, fills their disk and restarts their servers.

use std::process::Command;

use anyhow::Result;

use crate::object_storage;
use crate::process::{cargo, run as check, target_folder};
use crate::python::Python;
use crate::servers::Servers;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// How many writes to kill. A replication is killed a tenth as often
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
    commands(&python, arguments).iter_mut().try_for_each(|command| check(command.envs(environment.clone().cloned())))
}

pub(crate) fn commands(python: &Python, Arguments { kills, rounds, seed }: &Arguments) -> [Command; 2] {
    let script = |path: &str, arguments: &[u64]| {
        let mut command = python.command();
        command.arg(path).arg(target_folder().join("debug/mergesink")).args(arguments.iter().map(u64::to_string));
        command
    };
    let (kills, rounds) = (u64::from(*kills), u64::from(*rounds));
    [
        script("tests/stress.py", &[kills, rounds, *seed]),
        script("tests/stress_replication.py", &[(kills / 10).max(10), *seed]),
    ]
}
