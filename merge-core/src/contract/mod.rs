//! The types that core and the connectors share: tables, change sets, capabilities, errors, and the traits to implement.

mod capabilities;
mod change_set;
mod counts;
mod destination;
mod error;
mod keys;
mod limits;
mod names;
mod record;
mod redact;
mod rules;
mod scratch;
mod steps;
mod table;
mod table_def;
mod table_store;

pub use self::capabilities::{Alterations, Atomicity, Capabilities, Feature, ValueType};
pub use self::change_set::{Action, BatchId, Part, TablePlan};
pub use self::counts::Counts;
pub use self::destination::{BatchStream, Destination, Session};
pub(crate) use self::error::suggest;
pub use self::error::{Error, ErrorKind, Result};
pub use self::keys::KeyIndex;
pub(crate) use self::keys::{distinct_rows, with_one_zero_and_nan};
pub use self::limits::{DEEPEST_NESTING, Limits, MOST_COLUMNS, is_within_depth};
pub use self::names::Name;
pub(crate) use self::names::{plain_spelling, positions};
pub(crate) use self::record::no_record;
pub use self::record::{Entries, PastRows, RecordQuery, RecordUpdate};
pub use self::redact::{has_stray_password, redact, redact_reply};
pub use self::rules::{BrokenRule, RowRules};
pub use self::scratch::Scratch;
pub use self::steps::{Steps, Violation};
pub use self::table::{Column, Table};
pub use self::table_def::TableDef;
pub use self::table_store::{Batches, Lookups, TableStore, Transaction};
