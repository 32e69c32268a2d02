//! The meaning of every mergesink write, and the traits that connectors implement.
//!
//! A [`Write`] says what to do with an [`Input`]. A [`Sink`] binds its names to the table's, casts
//! its values, folds the events of each key, and lowers the mode to a change set: [`Part`]s whose
//! rows carry one of five [`Action`]s. A [`Destination`] stages and applies those, and never
//! learns a mode's name.

mod batch;
mod bind;
mod buckets;
mod budget;
mod capabilities;
mod cast;
mod cells;
mod change_set;
#[cfg(feature = "conformance")]
pub mod conformance;
mod destination;
mod driver;
mod error;
mod event_chunk;
mod events;
mod evolve;
mod guards;
mod incoming;
mod input;
mod keys;
mod layout;
mod limits;
mod markers;
mod memory;
mod modes;
mod names;
mod preview;
mod rejects;
mod report;
mod resolve;
mod secrets;
mod sink;
mod spec;
mod spill;
mod spool;
#[cfg(feature = "sql")]
pub mod sql;
mod stream;
mod summary;
mod table;
mod table_def;
mod table_write;
mod timeline;

pub use arrow;
pub use async_trait::async_trait;

pub use crate::capabilities::{Atomicity, Capabilities, Feature, ValueType};
pub use crate::cast::cast_exactly;
pub use crate::change_set::{Action, BatchId, Part, TablePlan};
pub use crate::destination::{BatchStream, Destination, Session};
pub use crate::error::{Error, ErrorKind, Result};
pub use crate::input::{Chunk, Input};
pub use crate::keys::KeyIndex;
pub use crate::limits::Limits;
pub use crate::memory::Memory;
pub use crate::names::Name;
pub use crate::rejects::Reject;
pub use crate::report::{Counts, Report, Status, TableReport};
pub use crate::secrets::{has_stray_password, read_secret, redact, redact_reply};
pub use crate::sink::Sink;
pub use crate::spec::{DecimalMark, Duplicates, Mode, NullKeys, OnError, Prefer, SchemaPolicy, Write};
pub use crate::spool::own_bytes;
pub use crate::stream::StreamWriter;
pub use crate::table::{Column, Table};
pub use crate::table_def::TableDef;
