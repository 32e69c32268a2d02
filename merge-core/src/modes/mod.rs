//! Lowers a mode to the parts of a change set, reading stored rows where it depends on them.
//!
//! `strategy` chooses the way, and builds the plan that a connector gets.

mod blind;
mod current;
mod frame;
mod guards;
mod history;
mod history_time;
mod identity;
mod lowered;
mod lowering;
mod missing;
mod other_key;
mod rebuild;
mod stored;
mod strategy;
mod unkeyed;

pub(crate) use self::guards::{check_batch, check_late_batch};
pub(crate) use self::identity::{lacks_identity, note_identities};
pub(crate) use self::lowered::{LazyParts, Lowered, Tally, all_at_once, ready};
pub(crate) use self::lowering::Lowering;
pub(crate) use self::other_key::BothKeys;
pub(crate) use self::strategy::Strategy;
pub(crate) use self::unkeyed::lower_unkeyed;
