//! The meaning of every mergesink write, and the traits that connectors implement.
//!
//! A [`Write`] says what to do with an [`Input`]. A [`Sink`] binds its names to the table's, casts
//! its values, folds the events of each key, and lowers the mode to a change set: [`Part`]s whose
//! rows carry one of five [`Action`]s. A connector stages and applies those, and never learns a
//! mode's name. It implements [`TableStore`], or [`Destination`] if it commits several tables at once.

mod bind;
mod cast;
#[cfg(feature = "conformance")]
pub mod conformance;
mod contract;
mod destinations;
mod events;
mod input;
pub mod kit;
mod modes;
mod past;
mod record;
mod shape;
mod sources;
mod spec;
#[cfg(feature = "sql")]
pub mod sql;
mod tasks;
mod write;

pub use arrow;
pub use async_trait::async_trait;

pub use crate::contract::{
    Action, Alterations, Atomicity, BatchId, BatchStream, Batches, Capabilities, Column, Counts, Destination, Entries,
    Error, ErrorKind, Feature, KeyIndex, Limits, Lookups, Name, Part, PastRows, RecordQuery, RecordUpdate, Result,
    Selection, Session, Steps, Table, TableDef, TablePlan, TableStore, Transaction, ValueType, Violation,
};
pub use crate::destinations::{Memory, apply_parts};
pub use crate::events::Reject;
pub use crate::input::{Chunk, Input};
pub use crate::record::{PastWrite, Repair, StreamPosition, TableKind, TableStatus, Task};
pub use crate::spec::{
    ByteSpelling, DecimalMark, Duplicates, Lookup, Mode, Names, NullKeys, OnError, Prefer, SchemaPolicy, Write,
};
pub use crate::tasks::{
    Alteration, Altered, CellDifference, ColumnDifferences, Erased, Forgotten, KeyDifferences, Sink, Verification,
};
pub use crate::write::{Report, Seconds, Status, StreamWriter, TableReport};
