//! The native part of the Python package, `mergesink._native`. Requests and answers cross as JSON, and rows as Arrow.

mod call;
mod capsules;
mod inputs;
mod records;
mod rows;
mod tasks;
mod threads;
mod warnings;
mod wording;

use pyo3::prelude::*;

#[global_allocator]
static ALLOCATOR: mergesink::cli::Allocator = mergesink::cli::Allocator;

#[pymodule]
mod _native {
    use std::ffi::OsString;
    use std::process::ExitCode;

    use merge_core::kit::{Declaration, Declared, Kind, Reach};
    use mergesink::files::ReadOptions;
    use mergesink::job::JobOptions;
    use mergesink::{Connectors, Mode, Write};
    use pyo3::prelude::*;
    use serde_json::{Value, json};

    #[pymodule_export]
    use crate::call::call;
    #[pymodule_export]
    use crate::rows::{Reader, export_rejects};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    /// Runs the command, and returns its exit code.
    #[pyfunction]
    fn command(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
        let code = py.detach(|| mergesink::cli::main_with(arguments, Connectors::new()));
        (0..=u8::MAX).find(|number| ExitCode::from(*number) == code).unwrap_or(1)
    }

    /// All declared options as JSON, from which the package's types are made.
    #[pyfunction]
    fn declarations() -> String {
        let describe = |option: &Declaration, is_of_reader: bool| {
            let (kind, choices) = match option.kind {
                Kind::Choice(choices) => ("Choice".to_owned(), choices.iter().map(|(name, _)| *name).collect()),
                other => (format!("{other:?}"), Vec::new()),
            };
            let tasks = [
                ("run", option.reach == Reach::Run),
                ("replicate", option.name == "mode" || JobOptions::OF_REPLICATION.contains(&option.name)),
                ("verify", is_of_reader || option.is_for_verify()),
                ("erase", is_of_reader || option.is_for_erase()),
            ];
            let tasks: Vec<&str> = tasks.iter().filter(|(_, has)| *has).map(|(task, _)| *task).collect();
            let Declaration { name, help, value_name, .. } = option;
            json!({"name": name, "help": help, "kind": kind, "choices": choices, "value": value_name, "tasks": tasks})
        };
        let mode = Declaration::new::<Mode>("mode", "", "How incoming rows meet the table's.");
        let of_writes = [&mode].into_iter().chain(Write::OPTIONS).chain(JobOptions::OPTIONS);
        let all =
            of_writes.map(|own| describe(own, false)).chain(ReadOptions::OPTIONS.iter().map(|own| describe(own, true)));
        all.collect::<Value>().to_string()
    }
}
