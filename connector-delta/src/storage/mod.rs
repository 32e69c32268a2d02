//! What Delta adds to a table's storage: the names of its log, and the kernel's way to it. Everything here blocks.

mod kernel;
mod log_store;
mod names;

pub(crate) use self::kernel::{check_path, for_kernel};
pub(crate) use self::names::{LOG_FOLDER, POINTER_NAME, RECORD, commit_name, commit_number, unescaped};
