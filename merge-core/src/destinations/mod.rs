//! What core builds on top of a connector: sessions for stores that commit table by table, look-ups from a scan, and
//! tables in memory.

mod apply;
mod backoff;
mod blocking;
mod memory;
mod per_table;
mod scan;

pub use self::apply::apply_parts;
pub use self::backoff::backoff;
pub use self::blocking::{blocking, map_blocking, stream_of};
pub use self::memory::Memory;
pub(crate) use self::scan::Scan;
