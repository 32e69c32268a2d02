//! Runs the conformance suite on each connector's backends.

use std::process::Command;

use anyhow::{Result, ensure};
use clap::builder::PossibleValuesParser;

use crate::matrix::{Outcome, Results};
use crate::process::{cargo, succeeds};
use crate::python::Python;
use crate::servers::Servers;
use crate::stand_ins::{KINETICA, SNOWFLAKE};
use crate::{object_storage, packages, rest_catalog, sail, support_table};

pub(crate) const REPORT_VARIABLE: &str = "MERGESINK_REPORT";

pub(crate) struct Connector {
    pub(crate) name: &'static str,
    /// The names that its harnesses report under.
    backends: &'static [&'static str],
}

pub(crate) const CONNECTORS: &[Connector] = &[
    Connector { name: "memory", backends: &["memory"] },
    Connector { name: "delta", backends: &["delta", "delta_vectors", "delta_s3", "delta_azure", "delta_python"] },
    Connector { name: "iceberg", backends: &["iceberg", "iceberg_positions", "iceberg_vectors", "iceberg_rest"] },
    Connector { name: "spark", backends: &["sail", "sail_workers", "spark"] },
    Connector { name: "jdbc", backends: &["postgresql", "mariadb", "mysql", "sqlite"] },
    Connector { name: "kinetica", backends: &["kinetica"] },
    Connector { name: "snowflake", backends: &["snowflake"] },
    Connector { name: "example", backends: &["example"] },
];

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// A connector to run; repeatable [default: all]
    #[arg(long, value_name = "NAME", value_parser = PossibleValuesParser::new(CONNECTORS.iter().map(|connector| connector.name)))]
    connector: Vec<String>,
    /// Run only the cases whose BACKEND::GROUP::CASE holds this text
    #[arg(long, value_name = "PATTERN")]
    case: Option<String>,
    /// The seed of the random feeds
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// Print every outcome as JSON instead of the matrix
    #[arg(long)]
    json: bool,
    /// Rewrite the manual's support table from what the connectors declare
    #[arg(long, conflicts_with = "connector")]
    update_docs: bool,
}

pub(crate) fn run(arguments: &Arguments) -> Result<()> {
    let is_named = |connector: &&Connector| arguments.connector.iter().any(|name| name == connector.name);
    // The suites are built with all features, and one of those needs `protoc`.
    packages::install()?;
    let report = tempfile::NamedTempFile::new()?;
    let mut all_succeeded = true;
    for connector in CONNECTORS.iter().filter(|connector| arguments.connector.is_empty() || is_named(connector)) {
        let Connector { name, .. } = connector;
        // With the whole workspace's features, this shares its build with `cargo xtask test`.
        let mut suite = cargo(&format!("test --workspace --all-features --test {name}_conformance -- --quiet"));
        suite
            .args(&arguments.case)
            .env(REPORT_VARIABLE, report.path())
            .env("MERGESINK_SEED", arguments.seed.to_string());
        let servers = (*name == "jdbc").then(|| Servers::start()?.with_more()).transpose()?;
        suite.envs(servers.iter().flat_map(|servers| servers.environment.clone()));
        if *name == "delta" {
            suite.envs(Python::install()?.build_module()?);
        }
        if *name == "iceberg" {
            suite.envs([Python::install()?.variable()]).envs(Python::other_readers()?);
        }
        let running = match *name {
            "iceberg" => vec![rest_catalog::start()?],
            "delta" => vec![object_storage::start()?, object_storage::start_azurite(&Python::install()?)?],
            "spark" => sail::start(&Python::install()?)?,
            "snowflake" => vec![SNOWFLAKE.start(&Python::install()?)?],
            "kinetica" => vec![KINETICA.start(&Python::install()?)?],
            _ => Vec::new(),
        };
        suite.envs(running.iter().flat_map(|running| running.environment.clone()));
        all_succeeded &= succeeds(suite.stdout(std::io::stderr()))?;
        if *name == "kinetica"
            && arguments.case.is_none()
            && let Some(running) = running.first()
        {
            all_succeeded &= succeeds(probes(&Python::install()?).envs(running.environment.clone()))?;
        }
    }

    let results = Results::read(report.path())?;
    let verdict = (|| {
        ensure!(all_succeeded, "a suite failed, or could not be built");
        ensure!(results.cases.iter().any(|case| case.outcome != Outcome::NotRun), "no case ran");
        let is_whole_run = arguments.connector.is_empty() && arguments.case.is_none();
        check(
            &results,
            CONNECTORS.iter().filter(|connector| is_whole_run || arguments.update_docs || is_named(connector)),
        )?;
        match (arguments.update_docs, is_whole_run) {
            (true, _) => support_table::update(&results),
            (false, true) => support_table::check(&results),
            (false, false) => Ok(()),
        }
    })();
    if let Err(error) = &verdict {
        // Before the results, whose last line programs look for.
        eprintln!("error: {error:#}");
    }
    println!("{}", if arguments.json { results.to_json().to_string() } else { results.to_string() });
    verdict.map_err(|_| crate::Reported.into())
}

/// Asks Kinetica about the points that its documentation leaves open.
pub(crate) fn probes(python: &Python) -> Command {
    let mut probes = python.command();
    probes.arg("connector-kinetica/tests/probes.py").stdout(std::io::stderr());
    probes
}

/// Fails if a case failed, or if one of the `required` connectors ran none.
pub(crate) fn check<'a>(results: &Results, required: impl Iterator<Item = &'a Connector>) -> Result<()> {
    ensure!(results.cases.iter().all(|case| case.outcome != Outcome::Failed), "some cases failed");
    for connector in required {
        let mut own = results.cases.iter().filter(|case| connector.backends.contains(&case.backend.name.as_str()));
        ensure!(own.any(|case| case.outcome != Outcome::NotRun), "the connector {} ran no case", connector.name);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::matrix::tests::results;

    #[test]
    fn a_failure_or_a_connector_without_a_case_fails_the_run() {
        let delta = || CONNECTORS.iter().filter(|connector| connector.name == "delta");
        assert!(check(&results(&[("delta", "passed"), ("delta", "unsupported")]), delta()).is_ok());
        assert!(check(&results(&[("delta", "passed"), ("memory", "failed")]), delta()).is_err());
        assert!(check(&results(&[("delta", "not run"), ("memory", "passed")]), delta()).is_err());
    }
}
