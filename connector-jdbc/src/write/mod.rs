//! A write in one transaction: its locks, its stages, its statements and its ledger.

mod apply;
mod dependents;
mod fill;
pub(crate) mod ledger;
pub(crate) mod query;
pub(crate) mod record;
mod schedule;
mod script;
mod session;
mod setup;
mod staging;
mod statement;
mod target;
mod transaction;

pub(crate) use self::session::TableSession;
