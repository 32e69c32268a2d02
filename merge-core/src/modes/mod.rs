//! Lowers a mode to the parts of a change set, reading stored rows where it depends on them.
//!
//! `strategy` chooses the way, and builds the plan that a connector gets.

mod blind;
mod changes;
mod current;
mod frame;
mod guards;
mod history;
mod identity;
mod keys;
mod lowered;
mod lowering;
mod missing;
mod remembered;
mod steps;
mod stored;
mod strategy;
mod table_events;
mod unkeyed;

pub(crate) use self::current::{Condition, judge_snapshot};
pub(crate) use self::guards::{check_batch, check_late_batch};
pub(crate) use self::history::{DBT_ID, Presence, Spans, adopt, beginning_of_time};
pub(crate) use self::identity::{lacks_identity, note_identities, number_new_rows};
pub(crate) use self::keys::{BothKeys, order_shifts};
pub(crate) use self::lowered::{LazyParts, Lowered, Tally, all_at_once, ready};
pub(crate) use self::lowering::Lowering;
pub(crate) use self::missing::live_rows;
pub(crate) use self::steps::Ranks;
pub(crate) use self::stored::divide;
pub(crate) use self::strategy::Strategy;
pub(crate) use self::table_events::begin_remembering;
pub(crate) use self::unkeyed::lower_unkeyed;
