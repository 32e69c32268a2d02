//! The `mergesink` command.

use std::process::ExitCode;

#[global_allocator]
static ALLOCATOR: mergesink::cli::Allocator = mergesink::cli::Allocator;

fn main() -> ExitCode {
    mergesink::cli::main(mergesink::Connectors::new())
}
