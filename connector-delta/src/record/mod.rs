//! A table's record, as files below `_mergesink/`. Everything here blocks.
//!
//! Each commit adds a head, and a `txn` action that points to it. A head has the newest entries, and names the runs that
//! have the older ones. No file is ever changed, so the record of every version can be read.

mod head;
mod pointer;
mod run;

pub(crate) use self::head::Head;
pub(crate) use self::pointer::{POINTER_NAME, Pointer};
