//! Reads a table or a query under one snapshot.

mod extractor;
mod horizon;
mod relation;
mod scan;
mod session;
mod types;

pub use self::extractor::Extractor;
pub(crate) use self::relation::Relation;
pub(crate) use self::scan::Scan;
pub(crate) use self::session::{Scope, apply_settings, begin_reading};
pub(crate) use self::types::{Columns, Types};
