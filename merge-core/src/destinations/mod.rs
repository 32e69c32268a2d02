//! What core builds on top of a connector: sessions for stores that commit table by table, look-ups from a scan, and
//! tables in memory.

mod apply;
mod memory;
mod per_table;
mod runtime;
mod scan;

pub use self::apply::apply_parts;
pub(crate) use self::apply::with_columns_of;
pub use self::memory::Memory;
pub use self::runtime::{backoff, blocking, map_blocking, stream_of};
pub(crate) use self::scan::{Scan, read_by_keys};
