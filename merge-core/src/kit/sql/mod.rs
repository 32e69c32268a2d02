//! Renders change sets as SQL, for connectors that load a stage table and apply it with statements.
//!
//! A connector gives a [`Dialect`]. It splits each [`Part`](crate::Part) into [`Shape`]s, and loads their rows into one
//! stage per table. Then it runs what [`Statements`] renders: one MERGE, or a shape's delete, update and insert.
//! Values never appear in the text, and every name is quoted.

mod collation;
mod dialect;
mod filing;
mod json;
mod ledger;
mod ledger_row;
mod lookup;
mod merge;
mod options;
mod order;
mod query;
mod query_session;
mod record_table;
mod shape;
mod statements;

pub use self::collation::KeyNumbers;
pub use self::dialect::{Dialect, JoinSyntax};
pub use self::filing::{Filing, Identity};
pub use self::json::rounded_in_json;
pub use self::ledger::Ledger;
pub use self::ledger_row::{BatchRows, LedgerRow, find_out_commit};
pub use self::lookup::{KeyLookup, parse_maximum, with_asked_keys};
pub use self::options::{SinkOptions, after_commits};
pub use self::order::{Step, check_distinct, order_steps, parents_first};
pub use self::query::{Query, fingerprint};
pub use self::query_session::{QueryRunner, QuerySession};
pub use self::record_table::{FILING_TABLE, Namespace, RECORD_TABLE, create_record_tables, lacks_grant, write_entries};
pub use self::shape::{Contents, Purpose, Shape, StagedShape};
pub use self::statements::Statements;
