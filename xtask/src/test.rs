//! Everything that CI checks.

use std::ffi::OsString;

use anyhow::{Result, ensure};

use crate::conformance::{self, EXAMPLE};
use crate::matrix::Results;
use crate::process::{cargo, run as check, succeeds, target_folder};
use crate::python::Python;
use crate::servers::Servers;
use crate::stand_ins::{KINETICA, Running, SNOWFLAKE};
use crate::{api, object_storage, sail, stress, support_table, tidy};

/// Dropping it stops them.
pub(crate) struct AllServers(Servers, Vec<Running>);

impl AllServers {
    pub(crate) fn start(python: &Python) -> Result<Self> {
        let (databases, mut others) = (Servers::start()?, sail::start(python)?);
        others.extend([KINETICA.start(python)?, SNOWFLAKE.start(python)?, object_storage::start()?]);
        Ok(Self(databases, others))
    }

    pub(crate) fn environment(&self) -> Vec<(String, OsString)> {
        self.1.iter().flat_map(|running| &running.environment).chain(&self.0.environment).cloned().collect()
    }
}

pub(crate) fn run() -> Result<()> {
    let python = Python::install()?;
    let servers = AllServers::start(&python)?;
    for lint in ["ruff check", "ruff format --check", "mypy"] {
        check(&mut python.module(lint))?;
    }
    for manifest in ["Cargo.toml", EXAMPLE] {
        check(&mut cargo(&format!("fmt --all --check --manifest-path {manifest}")))?;
        check(&mut cargo(&format!(
            "clippy --locked --workspace --all-features --all-targets --manifest-path {manifest} -- -D warnings"
        )))?;
    }
    tidy::run()?;
    api::run(&api::Arguments::default())?;

    // The conformance suites are test targets, so one run gives both the tests and the matrix.
    let report = tempfile::NamedTempFile::new()?;
    let mut all_passed = true;
    for manifest in ["Cargo.toml", EXAMPLE] {
        let mut tests =
            cargo(&format!("test --locked --workspace --all-features --no-fail-fast --manifest-path {manifest}"));
        all_passed &= succeeds(tests.envs(servers.environment()).env(conformance::REPORT_VARIABLE, report.path()))?;
    }
    all_passed &= succeeds(
        python
            .module("pytest -v")
            .envs(servers.environment())
            .env("MERGESINK", target_folder().join("debug/mergesink")),
    )?;
    all_passed &= succeeds(stress::command(&python, &stress::SHORT).envs(servers.environment()))?;
    all_passed &= succeeds(conformance::probes(&python).envs(servers.environment()))?;

    let results = Results::read(report.path())?;
    println!("{results}");
    ensure!(all_passed, "some tests failed");
    conformance::check(&results, conformance::CONNECTORS.iter())?;
    support_table::check(&results)
}
