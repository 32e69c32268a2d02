//! Everything that CI checks.

use anyhow::{Result, ensure};

use crate::conformance::{self, EXAMPLE};
use crate::matrix::Results;
use crate::process::{cargo, run as check, succeeds, target_folder};
use crate::python::Python;
use crate::servers::Servers;
use crate::support_table;

pub(crate) fn run() -> Result<()> {
    let servers = Servers::start()?;
    let python = Python::install()?;
    for lint in ["ruff check", "ruff format --check", "mypy"] {
        check(&mut python.module(lint))?;
    }
    for manifest in ["Cargo.toml", EXAMPLE] {
        check(&mut cargo(&format!("fmt --all --check --manifest-path {manifest}")))?;
        check(&mut cargo(&format!(
            "clippy --locked --workspace --all-features --all-targets --manifest-path {manifest} -- -D warnings"
        )))?;
    }
    check(cargo("doc --locked --workspace --all-features --no-deps").env("RUSTDOCFLAGS", "-D warnings"))?;

    // The conformance suites are test targets, so one run gives both the tests and the matrix.
    let report = tempfile::NamedTempFile::new()?;
    let mut all_passed = true;
    for manifest in ["Cargo.toml", EXAMPLE] {
        let mut tests =
            cargo(&format!("test --locked --workspace --all-features --no-fail-fast --manifest-path {manifest}"));
        all_passed &=
            succeeds(tests.envs(servers.environment.clone()).env(conformance::REPORT_VARIABLE, report.path()))?;
    }
    all_passed &= succeeds(
        python
            .module("pytest -v")
            .envs(servers.environment.clone())
            .env("MERGESINK", target_folder().join("debug/mergesink")),
    )?;

    let results = Results::read(report.path())?;
    println!("{results}");
    ensure!(all_passed, "some tests failed");
    conformance::check(&results, conformance::CONNECTORS.iter())?;
    support_table::check(&results)
}
