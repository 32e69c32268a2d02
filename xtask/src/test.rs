//! The checks and tests: those that CI runs, and with `--full` the slow ones too.

use std::ffi::OsString;
use std::time::Instant;

use anyhow::{Result, ensure};

use crate::matrix::Results;
use crate::process::{cargo, run as check, succeeds, target_folder};
use crate::python::Python;
use crate::servers::Servers;
use crate::stand_ins::{KINETICA, Running, SNOWFLAKE};
use crate::{conformance, object_storage, rest_catalog, sail, stress, support_table, tidy};

/// The connectors whose conformance is checked without `--full`: they need no server but the databases.
const QUICK_CONNECTORS: [&str; 5] = ["memory", "delta", "iceberg", "jdbc", "example"];

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Also run the slow ones: conformance on every backend, kills and large inputs
    #[arg(long)]
    full: bool,
}

/// The databases, emulators and test doubles. Dropping it stops them.
pub(crate) struct AllServers(Servers, Vec<Running>);

impl AllServers {
    pub(crate) fn start(python: &Python, has_rarer_ones: bool) -> Result<Self> {
        let databases = if has_rarer_ones { Servers::start()?.with_more()? } else { Servers::start()? };
        let mut others = sail::start(python)?;
        others.extend([KINETICA.start(python)?, SNOWFLAKE.start(python)?, object_storage::start()?]);
        others.extend(has_rarer_ones.then(|| object_storage::start_azurite(python)).transpose()?);
        others.extend(has_rarer_ones.then(rest_catalog::start).transpose()?);
        Ok(Self(databases, others))
    }

    pub(crate) fn environment(&self) -> Vec<(String, OsString)> {
        self.1.iter().flat_map(|running| &running.environment).chain(&self.0.environment).cloned().collect()
    }
}

pub(crate) fn run(&Arguments { full }: &Arguments) -> Result<()> {
    let python = timed("Python's packages", Python::install)?;
    let servers = timed("the servers", || AllServers::start(&python, full))?;
    timed("the lints", || lint(&python))?;
    let binding = timed("the build", || python.build_module())?;

    // The conformance suites are test targets, so one run gives both the tests and the matrix. A suite that is not told
    // of its server reports "not run".
    let report = tempfile::NamedTempFile::new()?;
    let mut tests = cargo("test --locked --workspace --all-features --no-fail-fast");
    tests.envs(if full { servers.environment() } else { servers.0.environment.clone() });
    tests.envs([python.variable()]);
    if full {
        tests.envs(binding).envs(Python::other_readers()?);
    }
    let mut all_passed = timed("cargo test", || succeeds(tests.env(conformance::REPORT_VARIABLE, report.path())))?;
    let mut pytest = python.module("pytest -v --durations=25");
    pytest.envs(servers.environment()).env("MERGESINK", target_folder().join("debug/mergesink"));
    if full {
        pytest.envs(Python::other_readers()?);
    } else {
        pytest.args(["-m", "not slow"]);
    }
    all_passed &= timed("pytest", || succeeds(&mut pytest))?;
    if full {
        for mut command in stress::commands(&python, &stress::SHORT) {
            all_passed &= succeeds(command.envs(servers.environment()))?;
        }
        all_passed &= succeeds(conformance::probes(&python).envs(servers.environment()))?;
    }

    let results = Results::read(report.path())?;
    println!("{results}");
    ensure!(all_passed, "some tests failed");
    let required =
        conformance::CONNECTORS.iter().filter(|connector| full || QUICK_CONNECTORS.contains(&connector.name));
    conformance::check(&results, required)?;
    if full { support_table::check(&results) } else { Ok(()) }
}

fn lint(python: &Python) -> Result<()> {
    for lint in ["ruff check", "ruff format --check", "mypy"] {
        check(&mut python.module(lint))?;
    }
    check(&mut cargo("fmt --all --check"))?;
    check(&mut cargo("clippy --locked --workspace --all-features --all-targets -- -D warnings"))?;
    tidy::run()?;
    check(cargo("doc --locked --workspace --all-features --no-deps").env("RUSTDOCFLAGS", "-D warnings"))
}

/// Says how long a step took, which shows what to move behind `--full` when CI grows slow.
fn timed<T>(step: &str, run: impl FnOnce() -> Result<T>) -> Result<T> {
    let started = Instant::now();
    let result = run();
    eprintln!("xtask: {step} took {} s", started.elapsed().as_secs());
    result
}
