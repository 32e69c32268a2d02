//! Installs the system packages that the connectors, the tests and the benchmarks need, where they are missing.

use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};

use crate::process::{is_root, run, succeeds};

/// Debian's and Ubuntu's names.
const PACKAGES: [&str; 14] = [
    "unixodbc-dev",
    "odbc-postgresql",
    "odbc-mariadb",
    "libsqliteodbc",
    "postgresql",
    "pgbouncer",
    "mariadb-server",
    "mariadb-client",
    "sqlite3",
    "openssl",
    "strace",
    "time",
    "protobuf-compiler",
    "libprotobuf-dev",
];

/// Installs conda-forge's `packages` into the folder `prefix`. Returns false if there is no `micromamba` to do it with.
pub(crate) fn install_from_conda_forge(prefix: &Path, packages: &[&str]) -> Result<bool> {
    if Command::new("micromamba").arg("--version").stdout(Stdio::null()).status().is_err() {
        return Ok(false);
    }
    let create = "create --quiet --yes --override-channels --channel conda-forge --prefix";
    run(Command::new("micromamba").args(create.split(' ')).arg(prefix).args(packages).stdout(std::io::stderr()))
        .map(|()| true)
}

pub(crate) fn install() -> Result<()> {
    let status = |package: &str| {
        Command::new("dpkg-query").args(["--show", "--showformat=${db:Status-Status}", package]).output()
    };
    if status("dpkg").is_err() {
        eprintln!("this is not Debian or Ubuntu, so these are taken to be installed: {}", PACKAGES.join(" "));
        return Ok(());
    }
    let missing: Vec<&str> = PACKAGES
        .into_iter()
        .filter(|package| !status(package).is_ok_and(|output| output.stdout == b"installed"))
        .collect();
    if missing.is_empty() {
        return Ok(());
    }
    let apt = |arguments: &[&str]| {
        let mut command = Command::new(if is_root() { "env" } else { "sudo" });
        // At run level 1, installing a server does not start a system-wide one.
        command
            .args(["DEBIAN_FRONTEND=noninteractive", "RUNLEVEL=1", "apt-get", "-qq"])
            .args(arguments)
            .stdout(Stdio::null());
        command
    };
    // One source that fails does not stop the others from serving the packages.
    succeeds(&mut apt(&["update"]))?;
    run(apt(&["install", "--yes", "--no-install-recommends"]).args(&missing))
        .with_context(|| format!("cannot install {}", missing.join(" ")))
}
