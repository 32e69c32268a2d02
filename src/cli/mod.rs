//! The `mergesink` command, as a function, so that another binary can offer it with its own connectors.

mod args;
mod check;
mod flags;
mod infer;
mod memory;
mod output;
mod process;
mod progress;
mod read;
mod rejects;
mod replicate;
mod resources;
mod run;
mod signals;
mod tasks;
mod trace;
mod write;

pub(crate) use self::flags::DestinationOptions;
pub use self::memory::Allocator;
#[doc(hidden)]
pub use self::memory::return_freed_memory_soon;
pub use self::process::{main, main_with};
#[doc(hidden)]
pub use self::resources::bytes as memory_limit;
