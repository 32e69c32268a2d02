//! Generates the manual's support table from the capabilities that the backends declared.

use std::fs;

use anyhow::{Result, ensure};
use serde_json::Value;

use crate::matrix::{Backend, Results};
use crate::process::project_root;

const PAGE: &str = "docs/support.md";
/// The example, and the other ways to a destination that has a column already.
const LEFT_OUT: [&str; 9] = [
    "delta_azure",
    "delta_python",
    "example",
    "iceberg_positions",
    "iceberg_rest",
    "iceberg_vectors",
    "mysql_own_driver",
    "pgbouncer",
    "postgresql_12",
];
const INTRODUCTION: &str = "\
# What each destination supports

A write that needs something marked \"no\" is refused before any row changes. The types are those that
a new table's columns can have. `cargo xtask conformance --update-docs` writes this page from the
connectors' own declarations, which also select their conformance cases.
";

pub(crate) fn update(results: &Results) -> Result<()> {
    Ok(fs::write(project_root().join(PAGE), render(results))?)
}

pub(crate) fn check(results: &Results) -> Result<()> {
    let page = fs::read_to_string(project_root().join(PAGE)).unwrap_or_default();
    ensure!(page == render(results), "{PAGE} is stale; run `cargo xtask conformance --update-docs`");
    Ok(())
}

fn render(results: &Results) -> String {
    let declared = results
        .by_backend()
        .filter_map(|cases| cases.iter().map(|case| &case.backend).find(|backend| !backend.capabilities.is_null()));
    let is_twin =
        |name: &str| LEFT_OUT.contains(&name) || ["_duckdb", "_spark"].iter().any(|reader| name.ends_with(reader));
    let backends: Vec<&Backend> = declared.filter(|backend| !is_twin(&backend.name)).collect();
    let row = |label: &str, cell: &dyn Fn(&Backend) -> String| {
        format!("| {label} | {} |\n", backends.iter().map(|backend| cell(backend)).collect::<Vec<_>>().join(" | "))
    };
    let words = |value: &Value| value.as_str().unwrap_or_default().replace('_', " ");
    let mut table = row("", &|backend| backend.name.replace('_', " ")) + &row("---", &|_| "---".to_owned());
    table += &row("Tested on", &|backend| backend.kind.clone());
    table += &row("Atomic", &|backend| words(&backend.capabilities["atomicity"]));
    table +=
        &row("Record", &|backend| if backend.capabilities["keeps_record"] == true { "yes" } else { "no" }.to_owned());
    for (list, label) in [("features", "Feature"), ("types", "Type")] {
        let mut all: Vec<&Value> =
            backends.iter().filter_map(|backend| backend.capabilities[list].as_array()).flatten().collect();
        all.sort_by_key(|item| item.as_str());
        all.dedup();
        for item in all {
            let has = |backend: &Backend| backend.capabilities[list].as_array().is_some_and(|own| own.contains(item));
            table += &row(&format!("{label}: {}", words(item)), &|backend| {
                if has(backend) { "yes" } else { "no" }.to_owned()
            });
        }
    }
    format!("{INTRODUCTION}\n{table}")
}
