//! A write in one transaction: its locks, its stages, its statements and its ledger.

mod apply;
pub(crate) mod ledger;
pub(crate) mod query;
pub(crate) mod record;
mod session;
mod setup;
mod stage;
mod transaction;

pub(crate) use self::session::TableSession;
