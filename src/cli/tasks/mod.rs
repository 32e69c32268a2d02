//! The subcommands that work on one table without writing a batch to it.

pub(super) mod alter;
pub(super) mod erase;
pub(super) mod history;
pub(super) mod status;
pub(super) mod undo;
pub(super) mod verify;
