//! A write in one transaction: its lock, its stages and its MERGE statements.

mod apply;
mod identities;
pub(crate) mod query;
mod session;
mod setup;
mod stage;
mod transaction;

pub(crate) use self::session::TableSession;
