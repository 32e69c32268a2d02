//! The `mergesink` command.

use std::process::ExitCode;

// Merging allocates and frees large buffers on every core, which the system allocator is slow at.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    mergesink::cli::main(mergesink::Connectors::new())
}
