//! A write without a transaction: its stage, its seal in the journal, and its replay.

mod ledger;
pub(crate) mod record;
pub(crate) mod replay;
mod seal;
mod session;
mod setup;
mod stage;

pub(crate) use self::ledger::{Ledger, Progress};
pub(crate) use self::replay::Unfinished;
pub(crate) use self::session::KineticaSession;
