//! The process's memory: where it comes from, when it goes back, and how much of it there may be.

mod allocator;
mod guard;

pub use self::allocator::{Allocator, return_freed_memory_soon};
pub(super) use self::allocator::{keep_freed_buffers, keep_to_limit};
pub(super) use self::guard::watch;
