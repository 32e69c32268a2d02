//! A table's record, as files in a hidden folder.
//!
//! Each commit adds a head, and a pointer to it. A head has the newest entries, and names the runs that
//! have the older ones. No file is ever changed, so the record of every version can be read.

mod head;
mod pointer;
mod run;

pub use self::head::Head;
pub use self::pointer::{Pointer, RecordFolder};
