//! A Python environment with pinned linters, readers, clients and emulators, kept in the target folder.

use std::env::consts::DLL_SUFFIX;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::process::{cargo, project_root, run, target_folder};

pub(crate) struct Python {
    programs: PathBuf,
}

impl Python {
    pub(crate) fn install() -> Result<Self> {
        Self::install_as("python", "tests/requirements.txt")
    }

    /// Another, with real Spark and ClickHouse.
    pub(crate) fn install_engines() -> Result<Self> {
        Self::install_as("python-engines", "tests/requirements-engines.txt")
    }

    /// Another, with the DuckDB that the extensions for DuckLake and Iceberg are built for.
    pub(crate) fn install_duckdb() -> Result<Self> {
        Self::install_as("python-duckdb", "tests/requirements-duckdb.txt")
    }

    /// The variables that name the interpreters of those two.
    pub(crate) fn other_readers() -> Result<[(&'static str, PathBuf); 2]> {
        let [engines, duckdb] =
            [Self::install_engines()?, Self::install_duckdb()?].map(|own| own.programs.join("python"));
        Ok([("MERGESINK_TEST_ENGINES", engines), ("MERGESINK_TEST_DUCKDB", duckdb)])
    }

    /// The same for this one.
    pub(crate) fn variable(&self) -> (&'static str, PathBuf) {
        ("MERGESINK_TEST_PYTHON", self.programs.join("python"))
    }

    fn install_as(name: &str, requirements: &str) -> Result<Self> {
        let environment = target_folder().join(name);
        if !environment.join("bin/python").exists() {
            run(Command::new("python3").args(["-m", "venv", "--clear"]).arg(&environment))?;
        }
        let python = Self { programs: environment.join("bin") };
        python.add(requirements).map(|()| python)
    }

    /// Builds the package's native module, with all else that the tests need, and links it into the package's folder.
    /// Returns the variables with which the conformance suite writes through it.
    pub(crate) fn build_module(&self) -> Result<[(&'static str, PathBuf); 2]> {
        run(&mut cargo("build --locked --workspace --all-features --all-targets"))?;
        link_module("debug")?;
        let script = project_root().join("tests/interop/python/conformance.py");
        Ok([("MERGESINK_TEST_BINDING", script), self.variable()])
    }

    pub(crate) fn add(&self, requirements: &str) -> Result<()> {
        run(self.module("pip install --quiet --disable-pip-version-check --requirement").arg(requirements))
    }

    pub(crate) fn command(&self) -> Command {
        let mut command = Command::new(self.programs.join("python"));
        // maturin looks for its own programs there.
        let path = std::env::var("PATH").unwrap_or_default();
        command.current_dir(project_root()).env("PATH", format!("{}:{path}", self.programs.display()));
        command
    }

    /// `python -m` with these arguments, separated by spaces.
    pub(crate) fn module(&self, arguments: &str) -> Command {
        let mut command = self.command();
        command.arg("-m").args(arguments.split(' '));
        command
    }
}

/// Has the package in the checkout use the native module of this profile.
pub(crate) fn link_module(profile: &str) -> Result<()> {
    let link = project_root().join("python/mergesink/_native.abi3.so");
    let _ = std::fs::remove_file(&link);
    Ok(std::os::unix::fs::symlink(target_folder().join(format!("{profile}/libmergesink_native{DLL_SUFFIX}")), link)?)
}
